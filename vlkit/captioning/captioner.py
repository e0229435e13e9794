"""The captioning API."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, Protocol, Self, overload

import torch
from PIL import Image
from pydantic import ValidationError

from vlkit import __version__
from vlkit.captioning.config import KIND
from vlkit.captioning.decoding.relation_writer import RelationWriter
from vlkit.captioning.decoding.search import SearchSettings
from vlkit.captioning.decoding.sentence_writer import SentenceWriter
from vlkit.captioning.decoding.transformers_writer import TransformersWriter
from vlkit.captioning.decoding.word_writer import WordWriter
from vlkit.captioning.model.head import read_captioner_config
from vlkit.captioning.results import Caption, Failure
from vlkit.data.name_lists import parse_names, read_names
from vlkit.errors import DataError, ImageError, explain
from vlkit.loading.model_folder import copy_model, kind_of, locate
from vlkit.runtime.hardware import choose_device, one_thread_if_forked
from vlkit.storage.fingerprint import fingerprint
from vlkit.vision.batches import prepare_ahead
from vlkit.vision.bottom_up import read_bottom_up
from vlkit.vision.images import ImageSource, path_of
from vlkit.vision.regions import Regions
lazy from vlkit.captioning.decoding.distinct import DistinctWriter, Judge

_SINGLE = (str, os.PathLike, bytes, Image.Image)
_FIRST_PROCESS = os.getpid()


class Writer(Protocol):
    batch_size: int

    def prepare(self, source: ImageSource) -> Any:
        """Decode one image. Runs on other threads."""

    def write(self, batch: Sequence[Any]) -> list[Caption]: ...


class Captioner:
    """Captions images: `Captioner.from_pretrained()("cat.jpg").caption`."""

    def __init__(self, writer: Writer, folder: Path, options: dict[str, Any]) -> None:
        """`options` are the arguments with which `from_pretrained` makes this one again."""
        self.writer, self.folder, self._options = writer, folder, options
        self._judge: Judge | None = None
        self._process = os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled as the way to load it. `datasets` hashes that, and sends it to its workers."""
        made_from = fingerprint({"vlkit": __version__, "model": self.folder, **self._options})
        return _load_again, (os.path.abspath(self.folder), self._options, made_from)

    @classmethod
    def from_pretrained(
        cls,
        name: str | Path | None = None,
        *,
        revision: str | None = None,
        device: str | None = None,
        prompt: str | None = None,
        names: Iterable[str] | str | Path | None = None,
        explanations: bool = False,
        **search: Any,
    ) -> Self:
        """Load the bundled model, or a vlkit or transformers captioner from a folder or the Hub.

        `revision` is a branch, tag or commit of a Hub model.
        `search` takes beams (1 is greedy), sample, temperature, seed, n_best and max_words.
        `names` are words of your own for the captions to use: a list, or a file with one a line.
        `prompt` is for transformers models. `explanations` fills `Caption.explanation`.
        """
        try:
            settings = SearchSettings(**search)
        except ValidationError as error:
            raise DataError(explain(error)) from error
        hardware, folder = choose_device(device), locate(name, KIND, revision)
        is_own = kind_of(folder) is not None
        has_lexicon = is_own and read_captioner_config(folder).language_model is not None
        if names is not None and not has_lexicon:
            raise DataError("names need a captioner with a lexicon, such as the bundled one")
        if names is not None:
            names = Path(os.path.abspath(names)) if isinstance(names, str | Path) else list(names)
        options = settings.model_dump(exclude_unset=True) | {"explanations": explanations}
        options |= {"device": device and str(device), "prompt": prompt, "names": names}
        if not is_own:
            return cls(TransformersWriter(folder, hardware, settings, prompt), folder, options)
        if prompt is not None:
            raise DataError("a prompt needs a transformers model; vlkit's own head takes none")
        if not has_lexicon:
            return cls(WordWriter(folder, hardware, settings, explanations), folder, options)
        own = read_names(names) if isinstance(names, Path) else parse_names(names or ())
        return cls(SentenceWriter(folder, hardware, settings, explanations, own), folder, options)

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
        one_thread_if_forked(self._process)
        if not isinstance(images, _SINGLE):
            return _stream(self.writer, images)
        (result,) = _stream(self.writer, [images])
        if isinstance(result, Failure):
            raise ImageError(f"{result.image}: {result.error}" if result.image else result.error)
        return result

    def distinct(
        self, images: Iterable[ImageSource], among: Iterable[ImageSource] | None = None
    ) -> Iterator[Caption | Failure]:
        """Captions that pick out each image from the others, or from those in `among`."""
        one_thread_if_forked(self._process)
        if not isinstance(self.writer, RelationWriter):
            raise DataError("distinct captions need vlkit's own head, not a transformers model")
        if isinstance(images, _SINGLE) or isinstance(among, _SINGLE):
            raise DataError("distinct captions need a list of images")
        if among is None:
            images = among = list(images)
        self._judge = self._judge or Judge(self.writer)
        if len(group := self._judge.embed_group(among)) == 0:
            return self(images)
        return _stream(DistinctWriter(self.writer, self._judge, torch.stack(group)), images)

    @property
    def reads_features(self) -> bool:
        """True for a model that was trained on bottom-up features, and takes no images."""
        return isinstance(self.writer, RelationWriter) and self.writer.encoder is None

    def from_features(self, path: str | Path) -> Iterator[Caption | Failure]:
        """Caption each image of a bottom-up TSV or NPZ file, or of a folder of them."""
        writer = self.writer
        if not (isinstance(writer, WordWriter) and self.reads_features):
            raise DataError("this model was trained on images, not on bottom-up features")
        entries = read_bottom_up(Path(path), writer.model.config.feature_size)
        while batch := list(islice(entries, writer.batch_size)):
            good = [regions for _, regions in batch if isinstance(regions, Regions)]
            written = iter(writer.write_regions(Regions.join(good)) if good else [])
            for name, regions in batch:
                result = next(written) if isinstance(regions, Regions) else Failure(str(regions))
                yield replace(result, image=name)


def _load_again(folder: str, options: dict[str, Any], made_from: object) -> Captioner:
    """`made_from` is there so that a pickle changes when the weights do."""
    one_thread_if_forked(_FIRST_PROCESS)
    return Captioner.from_pretrained(folder, **options)


def _stream(writer: Writer, images: Iterable[ImageSource]) -> Iterator[Caption | Failure]:
    for batch in prepare_ahead(images, writer.prepare, writer.batch_size):
        written = iter(writer.write([p for _, p in batch if not isinstance(p, ImageError)]))
        for source, prepared in batch:
            result = Failure(str(prepared)) if isinstance(prepared, ImageError) else next(written)
            yield replace(result, image=path_of(source))
