"""Every photo of a folder, loose or zipped, whatever `datasets` would make of their names."""

import zipfile
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path, PurePosixPath

from vlkit.data.captions import split_named
from vlkit.errors import DataError, ImageError, explain
from vlkit.vision.files import is_clutter, is_excluded, pick_images, walk

_MAX_UNZIPPED = 2**30  # bytes of one photo


class PhotoFolder:
    """A zip counts as a folder, so a photo in one is named like `photos/more.zip/a.jpg`."""

    def __init__(self, root: Path, exclude: Sequence[str]) -> None:
        self._root, self._open = root, lru_cache(maxsize=2)(zipfile.ZipFile)
        self._zipped: dict[Path, tuple[Path, zipfile.ZipInfo]] = {}
        files = list(walk(root, exclude)) if root.is_dir() else [root]
        loose = [file for file in files if file.suffix.lower() != ".zip"]
        self.archives = [file for file in files if file.suffix.lower() == ".zip"]
        for archive in self.archives:
            self._list(archive, exclude)
        self.photos, self.others = pick_images([*loose, *self._zipped])

    def _list(self, archive: Path, exclude: Sequence[str]) -> None:
        try:
            members = self._open(archive).infolist()
        except (OSError, zipfile.BadZipFile) as error:
            raise DataError(f"{archive}: {explain(error)}") from error
        for member in sorted(members, key=lambda member: member.filename):
            inner = PurePosixPath(member.filename.replace("\\", "/").lstrip("/"))
            if not (
                member.is_dir()
                or any(map(is_clutter, inner.parts))
                or any(is_excluded(archive / part, exclude) for part in [inner, *inner.parents])
            ):
                self._zipped[archive / inner] = archive, member

    def splits(self) -> dict[str, str]:
        """Only folders name splits: `steam train.jpg` is just a photo."""
        named = {str(photo): self._split_of(photo) for photo in self.photos}
        return named if any(named.values()) else dict.fromkeys(named, "train")

    def _split_of(self, photo: Path) -> str:
        folders = photo.relative_to(self._root).parts[:-1]
        names = (split_named(folder.lower().removesuffix(".zip")) for folder in folders)
        return next(filter(None, names), "")

    def load(self, name: str) -> str | bytes:
        if Path(name) not in self._zipped:
            return name
        archive, member = self._zipped[Path(name)]
        if member.file_size > _MAX_UNZIPPED:
            raise ImageError("unzipped, the file is over the limit of 1 GiB")
        return self._open(archive).read(member)
