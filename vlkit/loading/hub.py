"""Turning a model's name into a local folder, and loading transformers models from it."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from huggingface_hub.utils import tqdm

from vlkit.errors import ModelError, VlkitError, explain

log = logging.getLogger(__name__)

# Data only. Pickled weights and a repository's own code are never fetched.
_FILES = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"]


class _NoBar(tqdm):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"disable": True})


def fetch(name: str | Path, revision: str | None = None) -> Path:
    """The folder `name`, or the cached copy of that Hub model, downloaded on first use."""
    if Path(name).is_dir():
        return Path(name)
    download = partial(
        snapshot_download,
        str(name),
        revision=revision,
        allow_patterns=_FILES,
        ignore_patterns=["*/*"],
    )
    with suppress(OSError, ValueError):
        cached = Path(str(download(local_files_only=True)))
        if any(cached.glob("*.safetensors")):
            return cached
    try:
        files: Any = download(dry_run=True, tqdm_class=_NoBar)
        size = sum(file.file_size for file in files if file.will_download)
        log.info("Downloading %s (%.0f MB). Later runs work offline.", name, size / 1e6)
        return Path(str(download()))
    except Exception as error:  # each HTTP client has errors of its own
        raise ModelError(
            f"'{name}' is not a folder, is not cached, and could not be downloaded "
            f"from the Hugging Face Hub: {explain(error)}"
        ) from error


def pin(name: str, folder: Path) -> tuple[str, str | None]:
    """A name and revision that will find these very weights again, from any working folder."""
    return (str(folder.resolve()), None) if Path(name).is_dir() else (name, revision_of(folder))


def revision_of(folder: Path) -> str:
    """What identifies a model: its Hub commit, or else a hash of its weights and configs."""
    if folder.parent.name == "snapshots":
        return folder.name
    digest = hashlib.sha256()
    for path in sorted([*folder.glob("*.safetensors"), *folder.glob("*config.json")]):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


@contextmanager
def loading(name: str | Path) -> Iterator[None]:
    """Turn whatever a library raises while it loads a model into one `ModelError`."""
    try:
        yield
    except VlkitError:
        raise
    except Exception as error:
        raise ModelError(f"cannot load the model '{name}': {explain(error)}") from error


@contextmanager
def loading_quietly(name: str | Path) -> Iterator[None]:
    """The same for transformers, whose notes and progress bars are held back meanwhile."""
    from transformers.utils import logging as chatter

    verbosity, bars = chatter.get_verbosity(), chatter.is_progress_bar_enabled()
    chatter.set_verbosity_error()
    chatter.disable_progress_bar()
    try:
        with loading(name):
            yield
    finally:
        chatter.set_verbosity(verbosity)
        if bars:
            chatter.enable_progress_bar()


def load_weights(model_class: Any, folder: Path, **options: Any) -> Any:
    """`from_pretrained`, except that missing weights are an error instead of being random."""
    model, report = model_class.from_pretrained(
        folder,
        use_safetensors=True,
        trust_remote_code=False,
        use_kernels=False,  # on a GPU, the default downloads compiled code from the Hub and runs it
        output_loading_info=True,
        **options,
    )
    if missing := sorted(report["missing_keys"]):
        raise ModelError(f"the model in {folder} lacks weights, such as {missing[0]}")
    return model.eval().requires_grad_(False)
