"""The pictures of `--images`, which any chat can name."""

import io
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from starlette.exceptions import HTTPException

from vlkit.data.dialogue import name_images
from vlkit.data.image_fields import Fields, read_fields, with_fields
from vlkit.errors import DataError, ImageError
from vlkit.resolution.conversation import Conversation
from vlkit.resolution.resolver import Resolver
from vlkit.vision.files import find_images
from vlkit.vision.images import open_image
from vlkit.vision.store import Progress

log = logging.getLogger(__name__)

_THUMBNAIL_SIDE = 384


@dataclass(frozen=True)
class Catalogue:
    """A name is only ever looked up here, so no request can reach any other file."""

    files: dict[str, Path] = field(default_factory=dict)
    fields: dict[str, Fields] = field(default_factory=dict)

    @classmethod
    def find(cls, paths: Sequence[Path]) -> Self:
        if missing := [path for path in paths if not path.exists()]:
            raise DataError(f"there is no file or folder {missing[0]}")
        named = name_images(find_images(paths)).items()
        # A file's name need not be UTF-8, and one in JSON must be.
        files = {name.encode(errors="replace").decode(): file for name, file in named}
        if paths and not files:
            raise DataError(f"there are no images in {', '.join(map(str, paths))}")
        return cls(files, read_fields(paths, files))

    def embedded(self, resolver: Resolver, progress: Progress = lambda count: None) -> Self:
        """Fill the feature store, so that no turn waits for that. Bad files are left out."""
        results, files = resolver.models.embed_images(self.files.values(), progress), {}
        for (name, file), result in zip(self.files.items(), results, strict=True):
            if isinstance(result, ImageError):
                log.warning("Left out of the catalogue: %s", result)
            else:
                files[name] = file
        return type(self)(files, self.fields)

    def lend(self, names: Iterable[str], chat: Conversation) -> None:
        try:
            chat.add_images(with_fields({name: self.files[name] for name in names}, self.fields))
        except ImageError as error:
            raise _gone(error) from error

    def thumbnail(self, name: str) -> bytes:
        if name not in self.files:
            raise HTTPException(404, "the catalogue has no such picture")
        try:
            image = open_image(self.files[name], min_side=_THUMBNAIL_SIDE)
        except ImageError as error:
            raise _gone(error) from error
        image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
        image.save(buffer := io.BytesIO(), "JPEG", quality=85)
        return buffer.getvalue()


def _gone(error: ImageError) -> HTTPException:
    """The cause may name a path, which is for the operator and not for a client."""
    log.warning("A picture of the catalogue can no longer be read: %s", error)
    return HTTPException(409, "a picture of the catalogue can no longer be read")
