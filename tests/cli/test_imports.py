import subprocess
import sys

from tests.samples import PHOTOS, ROOT

FOR_RARE_INPUTS = {"rawpy", "imagecodecs", "striprtf", "transformers", "accelerate", "datasets"}


def imported_by(*arguments):
    code = (
        "import sys; from vlkit.cli.app import app;"
        "assert not app(sys.argv[1:], standalone_mode=False); print('\\n', *sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", code, *arguments], cwd=ROOT)
    return set(output.splitlines()[-1].decode().split())


def test_help_imports_nothing_slow():
    slow = {"torch", "numpy", "PIL", "pyarrow", "huggingface_hub", "filelock", *FOR_RARE_INPUTS}
    assert imported_by("--help") & {"typer", *slow} == {"typer"}


def test_a_jpeg_needs_no_other_formats_library(tiny_captioner):
    modules = imported_by("caption", PHOTOS / "cat.jpg", "--model", tiny_captioner)
    assert modules & {"torch", *FOR_RARE_INPUTS} == {"torch"}
