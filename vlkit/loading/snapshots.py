"""The Hugging Face cache: a snapshot is the folder of one commit, which others may part fill."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import constants, get_cached_repo_tree, model_info, snapshot_download
from huggingface_hub.errors import (
    CachedRepoTreeNotFoundError,
    HfHubHTTPError,
    IncompleteSnapshotError,
)
from huggingface_hub.file_download import REGEX_COMMIT_HASH
from huggingface_hub.utils import filter_repo_objects, tqdm

from vlkit.errors import ModelError, some_of
from vlkit.loading.hub_failures import explain_failure

log = logging.getLogger(__name__)

# Data only. Pickled weights and a repository's own code are never fetched.
_FILES: dict[str, Any] = {
    "allow_patterns": ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"],
    "ignore_patterns": ["*/*"],
}
# Seconds. People set a huge timeout to mean none, and past 2**31 ms the HTTP client overflows.
_LONGEST_WAIT = 2_000_000


class _NoBar(tqdm):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"disable": True})


@dataclass(frozen=True)
class _Cached:
    folder: Path
    missing: list[str] | None  # None if the cache has no list of the commit's files


def snapshot(repository: str, revision: str | None) -> Path:
    """A whole snapshot. With one at hand, the Hub is asked only where a branch or tag now is."""
    cached = _look_up(repository, revision)
    can_move = revision is not None and not REGEX_COMMIT_HASH.fullmatch(revision)
    if cached and cached.missing == [] and not can_move:
        return cached.folder
    try:
        # Completing the cached commit keeps its weights, and the features that came from them.
        return _download(repository, cached.folder.name if cached and not can_move else revision)
    except Exception as error:  # each HTTP client has errors of its own
        name = f"{repository}@{revision}" if revision else repository
        cause = explain_failure(error, repository)
        if (cached := _look_up(repository, revision)) is None:
            raise ModelError(f"'{name}' is not a folder and is not cached, and {cause}") from error
        if cached.missing:
            lacking = some_of(cached.missing)
            raise ModelError(f"the cached '{name}' lacks {lacking}, and {cause}") from error
        log.warning("Using the cached '%s' unchecked, because %s", name, cause)
        return cached.folder


def commit_of(folder: Path) -> str | None:
    """None unless the folder is a snapshot. A copy of one is not, since its files may change."""
    if folder.parent.name != "snapshots" or not REGEX_COMMIT_HASH.fullmatch(folder.name):
        return None
    cache = Path(constants.HF_HUB_CACHE).expanduser().resolve()
    is_in_cache = folder.parent.parent.parent.resolve() == cache
    is_linked = all(path.is_symlink() for path in folder.glob("*.safetensors"))
    is_in_other_cache = is_linked and (folder.parent.parent / "blobs").is_dir()
    return folder.name if is_in_cache or is_in_other_cache else None


def _look_up(repository: str, revision: str | None) -> _Cached | None:
    """What the cache holds of a model, if that includes any weights."""
    try:
        found = snapshot_download(repository, revision=revision, local_files_only=True, **_FILES)
    except IncompleteSnapshotError as error:
        found = error.snapshot_path
    except OSError, ValueError:
        return None
    if not any((folder := Path(str(found))).glob("*.safetensors")):
        return None
    try:
        listed = [file.path for file in get_cached_repo_tree(repository, revision=folder.name)]
    except CachedRepoTreeNotFoundError:
        return _Cached(folder, None)
    wanted: list[str] = list(filter_repo_objects(listed, **_FILES))
    return _Cached(folder, [name for name in wanted if not (folder / name).exists()])


def _download(repository: str, revision: str | None) -> Path:
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT)
    # With no network this fails at once, where listing the files would retry for 23 seconds.
    with suppress(HfHubHTTPError):
        model_info(repository, revision="main", timeout=constants.HF_HUB_ETAG_TIMEOUT)
    download: Any = partial(snapshot_download, repository, **_FILES)
    files = download(revision=revision, dry_run=True, tqdm_class=_NoBar)
    if new := [file for file in files if file.will_download]:
        size = sum(file.file_size for file in new)
        log.info("Downloading %s (%.0f MB). Later runs work offline.", repository, size / 1e6)
        # By commit, or the cached branch would move first, and a failure would lose the old model.
        download(revision=new[0].commit_hash)
    return Path(download(revision=revision, tqdm_class=_NoBar))
