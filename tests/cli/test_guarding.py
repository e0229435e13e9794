"""No command harms a file that it reads, that is the user's, or that another run is writing."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import datasets
import pytest

from tests.samples import ROOT, shape, tiny_captioner_fields
from vlkit import Captioner, DataError, Resolver
from vlkit.data.image_sets.parquet import ParquetFiles
from vlkit.storage.guard import Guard


@pytest.fixture
def caption(vlkit, tiny_captioner, album):
    return lambda *arguments: vlkit("caption", "--model", tiny_captioner, *arguments)


@pytest.fixture
def no_models(monkeypatch):
    for head in (Captioner, Resolver):
        monkeypatch.setattr(head, "from_pretrained", lambda *_, **__: pytest.fail("work began"))


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


SCORE = "evaluate captions --predictions mine.csv --references"


@pytest.mark.parametrize(
    "command",
    [
        "caption album -o album/a.png",
        "caption album -o album/../album/a.png",
        "caption album -o soft",
        "caption album -o hard",
        "caption soft --html album/a.png",
        "caption --dataset album -o album/a.png",
        "caption --dataset album -o hard",
        "caption album --names album/a.txt --sidecar",
        "caption --list album/a.txt -o album/a.txt",
        "caption --list album/a.txt --sidecar",
        "resolve chat.txt --images album -o chat.txt",
        "resolve chat.txt --images album --html album/b.png",
        "resolve chats.jsonl -o hard",
        "resolve talks --images album -o talks/chat.txt",
        f"{SCORE} gold/captions.csv --per-image mine.csv",
        f"{SCORE} gold/captions.csv --baseline other.csv --per-image other.csv",
        f"{SCORE} gold --per-image gold/captions.csv",
    ],
)
def test_an_output_that_is_an_input_is_refused(vlkit, write_chats, no_models, command):
    Path("soft").symlink_to("album/a.png")
    Path("hard").hardlink_to("album/a.png")
    Path("album/a.txt").write_text("album/a.png\n")
    write_chats("chats.jsonl", 0)
    for name in ("chat.txt", "talks/chat.txt"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("Ana: the red one\n")
    for name in ("mine.csv", "other.csv", "gold/captions.csv"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("image,caption\na.png,a box\nb.png,a cat\n")
    for name in ("album/.a.png.vlkit", "talks/.chat.txt.vlkit"):
        Path(name).touch()  # left by results that once had the name
    before = snapshot()
    result = vlkit(*command.split(), "--overwrite")
    assert result.code == 2 and "input" in result.err and snapshot() == before


@pytest.mark.parametrize(
    "save, place, cell",
    [
        ("to_parquet", "set", "album/b.png"),
        ("to_parquet", "set", {"bytes": None, "path": "album/b.png"}),
        ("to_parquet", "set", {"bytes": None, "path": "zip://b.png::album.zip"}),
        ("save_to_disk", "set", {"bytes": None, "path": "album/b.png"}),
        ("to_csv", "set/train.csv", "album/b.png"),
    ],
)
def test_a_photo_that_a_cell_names_is_an_input(
    vlkit, album, datasets_cache, no_models, save, place, cell
):
    Path(place).parent.mkdir(exist_ok=True)
    getattr(datasets.Dataset.from_dict({"photo": [None, cell], "label": [1, 2]}), save)(place)
    out = Path(shutil.make_archive("album", "zip", album) if "zip" in str(cell) else "album/b.png")
    before = out.read_bytes()
    result = vlkit("caption", "--dataset", "set", "--column", "photo", "-o", out, "--overwrite")
    assert "also an input" in result.err and out.read_bytes() == before


def test_cells_are_gone_through_only_to_replace_a_file_of_the_users(caption, monkeypatch):
    datasets.Dataset.from_dict({"photo": ["album/a.png"]}).to_parquet("set")
    arguments = "--dataset", "set", "--column", "photo", "-o", "out.jsonl"
    Path("out.jsonl").write_text("notes")
    assert caption(*arguments, "--overwrite").code == 0
    monkeypatch.setattr(ParquetFiles, "paths", lambda *_: pytest.fail("a pass over the table"))
    assert caption(*arguments, "--resume").code == 0
    Path("out.jsonl").unlink()
    assert caption(*arguments).code == 0


def test_a_file_on_standard_input_is_an_input(album):
    paths = Path("paths.txt")
    command = [sys.executable, "-m", "vlkit", "caption", "-", "-o", paths.resolve(), "--overwrite"]
    paths.write_text(text := f"{album}\n")
    with paths.open() as stdin:
        result = subprocess.run(command, stdin=stdin, capture_output=True, text=True, cwd=ROOT)
    assert "also an input" in result.stderr and paths.read_text() == text


def test_the_model_is_an_input(vlkit, tiny_captioner, album):
    shutil.copytree(tiny_captioner, "model")
    before = snapshot()
    result = vlkit("caption", "album", "--model", "model", "-o", "model/config.json", "--overwrite")
    assert "also an input" in result.err and snapshot() == before


@pytest.mark.parametrize("option", ["--data", "--texts", "--config", "lexicon"])
def test_training_replaces_none_of_its_inputs(vlkit, backbone, shapes, album, option):
    fields = tiny_captioner_fields(backbone)
    text = '{"a.png": ["a red box"]}'
    if option == "--config":
        text = json.dumps(fields)
    elif option == "lexicon":
        text = "-: box"
        fields |= {"lexicon": "model/vocabulary.json", "language_model": {"name": backbone}}
    Path("recipe.json").write_text(json.dumps(fields))
    Path("model").mkdir()
    Path("model/config.json").write_text('{"vlkit": "captioner", "format_version": 5}')
    Path("model/vocabulary.json").write_text(text)
    more = [] if option == "lexicon" else [option, "model/vocabulary.json"]
    before = snapshot()
    arguments = "--data", shapes, "--config", "recipe.json", *more, "-o", "model", "--overwrite"
    result = vlkit("train", "captioner", *arguments)
    assert "vocabulary.json is also an input" in result.err and snapshot() == before


def test_scores_that_lie_among_the_references_can_be_written_again(vlkit, album):
    for name in ("mine.csv", "album/captions.csv"):
        Path(name).write_text("image,caption\na.png,a box\nb.png,a cat\n")
    for _ in range(2):
        assert vlkit(*f"{SCORE} album --per-image album/each.jsonl --overwrite".split()).code == 0


def test_results_never_share_a_file_with_a_sidecar(caption, no_models):
    assert "the same file" in caption("album", "--sidecar", "-o", "album/a.txt").err


def test_a_second_run_is_refused_and_a_killed_one_blocks_nothing(caption, tmp_path):
    caption("album", "-o", "out.jsonl")
    whole = Path("out.jsonl").read_text()
    Path("link.jsonl").symlink_to("out.jsonl")
    script = (
        "import sys, pathlib; from vlkit.cli.output.destination import Output;"
        "first = Output(pathlib.Path(sys.argv[1]), None, False, True);"
        "first.claim(None); print(flush=True); input()"
    )
    command = [sys.executable, "-c", script, tmp_path / "out.jsonl"]
    with subprocess.Popen(command, stdin=-1, stdout=-1, cwd=ROOT) as first:
        first.stdout.readline()
        for more in (["out.jsonl", "--resume"], ["link.jsonl", "--overwrite"]):
            second = caption("album", "-o", *more)
            assert second.code == 2 and "another run is writing" in second.err
        first.kill()
    assert Path("out.jsonl").read_text() == whole
    assert caption("album", "-o", "out.jsonl", "--resume").code == 0
    assert sorted(os.listdir()) == [".out.jsonl.vlkit", "album", "link.jsonl", "out.jsonl"]


def test_the_lock_is_held_while_rows_are_written(caption, monkeypatch):
    def meanwhile(self, images):
        with pytest.raises(DataError, match="another run"), Guard() as guard:
            guard.lock(Path("out.jsonl"), "out.jsonl")
        yield from real(self, images)

    real = Captioner.__call__
    monkeypatch.setattr(Captioner, "__call__", meanwhile)
    assert caption("album", "-o", "out.jsonl").code == 0


def test_resuming_replaces_only_a_page_that_vlkit_wrote(caption):
    caption("album", "-o", "out.jsonl")
    Path("notes.html").write_text("<p>mine</p>")
    result = caption("album", "-o", "out.jsonl", "--resume", "--html", "notes.html")
    assert result.code == 2 and Path("notes.html").read_text() == "<p>mine</p>"


def test_a_read_only_folder_is_named_before_any_work(caption, read_only_folder, no_models):
    with read_only_folder() as folder:
        results = [caption(ROOT / "examples", to, folder / "new") for to in ("--html", "-o")]
    message = f"error: cannot write {folder / 'new'}: permission denied\n"
    assert [(result.code, result.err) for result in results] == [(2, message)] * 2


@pytest.mark.parametrize("blank", [b"", b"\xef\xbb\xbf \r\n"])
def test_an_empty_sidecar_is_filled(caption, album, blank):
    (album / "a.txt").write_bytes(blank)
    (album / "b.txt").write_bytes(theirs := "caf\xe9".encode("cp1252"))
    assert caption("album", "--sidecar").code == 0
    assert "red" in (album / "a.txt").read_text() and (album / "b.txt").read_bytes() == theirs


NAME = "\x1b[2J\x9b2J\x7f.png"


@pytest.mark.parametrize("format", ["csv", "jsonl", "coco"])
def test_control_characters_reach_a_terminal_as_text(caption, monkeypatch, format):
    shape("red").save(NAME)
    screen, keyboard = pytest.importorskip("pty").openpty()
    with open(keyboard, "w", encoding="utf-8") as stdout, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stdout)
        assert caption(NAME, "--format", format).code == 0
        shown = ""
        while ".png" not in shown:
            shown += os.read(screen, 4096).decode()
    os.close(screen)
    assert shown.count("2J") >= 2 and not {*shown} & {*"\x1b\x9b\x7f"}


def test_control_characters_stay_exact_in_files(caption):
    shape("red").save(NAME)
    for out in ("out.csv", "out.jsonl"):
        caption(NAME, "-o", out)
    assert NAME in Path("out.csv").read_text("utf-8")
    line = Path("out.jsonl").read_text("utf-8")
    assert json.loads(line)["image"] == NAME and line.strip().isprintable()
