"""The captioning API."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, Protocol, Self, overload

from PIL import Image
from pydantic import ValidationError

from vlkit.captioning.model import KIND
from vlkit.captioning.relation_writer import RelationWriter
from vlkit.captioning.results import Caption, Failure
from vlkit.captioning.search import SearchSettings
from vlkit.captioning.transformers_writer import TransformersWriter
from vlkit.errors import DataError, ImageError, explain
from vlkit.hardware import choose_device
from vlkit.model_folder import copy_model, kind_of, locate
from vlkit.vision.batches import prepare_ahead
from vlkit.vision.bottom_up import read_bottom_up
from vlkit.vision.images import ImageSource, path_of
from vlkit.vision.regions import Regions


class Writer(Protocol):
    batch_size: int

    def prepare(self, source: ImageSource) -> Any:
        """Decode one image. Runs on other threads."""

    def write(self, batch: Sequence[Any]) -> list[Caption]: ...


class Captioner:
    """Captions images: `Captioner.from_pretrained()("cat.jpg").caption`."""

    def __init__(self, writer: Writer, folder: Path) -> None:
        self.writer, self.folder = writer, folder

    @classmethod
    def from_pretrained(
        cls,
        name: str | Path | None = None,
        *,
        device: str | None = None,
        prompt: str | None = None,
        explanations: bool = False,
        **search: Any,
    ) -> Self:
        """Load the bundled model, or a vlkit or transformers captioner from a folder or the Hub.

        `search` takes beams (1 is greedy), sample, temperature, seed, n_best and max_words.
        `prompt` is for transformers models. `explanations` fills `Caption.explanation`.
        """
        try:
            settings = SearchSettings(**search)
        except ValidationError as error:
            raise DataError(explain(error)) from error
        hardware, folder = choose_device(device), locate(name, KIND)
        if kind_of(folder) is None:
            return cls(TransformersWriter(folder, hardware, settings, prompt), folder)
        if prompt is not None:
            raise DataError("a prompt needs a transformers model; vlkit's own head takes none")
        return cls(RelationWriter(folder, hardware, settings, explanations), folder)

    def save_pretrained(self, folder: str | Path) -> None:
        """Write a folder that `from_pretrained` loads, and that can go on the Hub as it is."""
        copy_model(self.folder, Path(folder))

    @overload
    def __call__(self, images: ImageSource) -> Caption: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, images: Iterable[ImageSource]) -> Iterator[Caption | Failure]: ...
    def __call__(
        self, images: ImageSource | Iterable[ImageSource]
    ) -> Caption | Iterator[Caption | Failure]:
        """Caption a path, bytes or a PIL image, which raises `ImageError` if it is bad.

        An iterable of them gives a lazy iterator, with a `Failure` in the place of a bad image.
        """
        if not isinstance(images, str | os.PathLike | bytes | Image.Image):
            return self._stream(images)
        (result,) = self._stream([images])
        if isinstance(result, Failure):
            raise ImageError(f"{result.image}: {result.error}" if result.image else result.error)
        return result

    def _stream(self, images: Iterable[ImageSource]) -> Iterator[Caption | Failure]:
        for batch in prepare_ahead(images, self.writer.prepare, self.writer.batch_size):
            written = iter(
                self.writer.write([p for _, p in batch if not isinstance(p, ImageError)])
            )
            for source, prepared in batch:
                result = (
                    Failure(str(prepared)) if isinstance(prepared, ImageError) else next(written)
                )
                yield replace(result, image=path_of(source))

    @property
    def reads_features(self) -> bool:
        """True for a model that was trained on bottom-up features, and takes no images."""
        return isinstance(self.writer, RelationWriter) and self.writer.encoder is None

    def from_features(self, path: str | Path) -> Iterator[Caption | Failure]:
        """Caption each image of a bottom-up TSV or NPZ file, or of a folder of them."""
        writer = self.writer
        if not (isinstance(writer, RelationWriter) and self.reads_features):
            raise DataError("this model was trained on images, not on bottom-up features")
        entries = read_bottom_up(Path(path), writer.model.config.feature_size)
        while batch := list(islice(entries, writer.batch_size)):
            good = [regions for _, regions in batch if isinstance(regions, Regions)]
            written = iter(writer.write_regions(Regions.join(good)) if good else [])
            for name, regions in batch:
                result = next(written) if isinstance(regions, Regions) else Failure(str(regions))
                yield replace(result, image=name)
