"""From a user's data sets to a `Corpus`: reading, splitting, and filling the feature store."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from accelerate import PartialState
from torch import Tensor

from vlkit.data.captions import CaptionedImage, locate_images, read_captions
from vlkit.errors import DataError, ImageError, VlkitError
from vlkit.text.cleaning import words_of
from vlkit.training.captioner.corpus import Photos
from vlkit.training.loop import Report, Reporter
from vlkit.training.processes import own_share
from vlkit.vision.bottom_up import feature_files, feature_names, read_bottom_up
from vlkit.vision.encoder import ImageEncoder
from vlkit.vision.files import find_images
from vlkit.vision.regions import Regions
from vlkit.vision.store import FeatureStore

log = logging.getLogger(__name__)

_MAX_HELD_OUT = 1000
_NAMED_IN_WARNINGS = 10

Keys = Sequence[str | VlkitError]  # each image's key in the store, or why it has none


def read_training_images(paths: Sequence[Path], locate: bool) -> list[CaptionedImage]:
    """Everything outside the test split. Where a data set has splits, only what they list."""
    images = []
    for path in paths:
        own = read_captions(path)
        has_splits = any(image.split == "train" for image in own)
        own = [image for image in own if image.split != "test" and (image.split or not has_splits)]
        if locate:
            locate_images(own, path)
        for image in own:
            image.captions = [caption for caption in image.captions if words_of(caption)]
        _skip([(image.name, "it has no caption") for image in own if not image.captions])
        images += [image for image in own if image.captions]
    return images


def encode_images(
    images: Sequence[CaptionedImage], encoder: ImageEncoder, report: Reporter
) -> tuple[FeatureStore, Keys]:
    store, state = FeatureStore(encoder.identity), PartialState()
    sources = [image.image for image in images if image.image is not None]
    own, done = own_share(sources), 0

    def progress(count: int) -> None:
        nonlocal done
        done += count
        if state.is_main_process:
            report(Report("features", done, len(own)))

    keys = store.fill(encoder, own, progress)
    if state.num_processes > 1:
        state.wait_for_everyone()
        store.refresh()
        keys = store.fill(encoder, sources)  # encodes only where machines do not share the cache
    found = iter(keys)
    absent = ImageError("there is no such image")
    return store, [absent if image.image is None else next(found) for image in images]


def embed_rivals(folder: Path, limit: int, encoder: ImageEncoder, report: Reporter) -> Tensor:
    """The embeddings of a folder's photos, or of an even spread of them."""
    paths = list(find_images([folder])) if folder.is_dir() else []
    images = [
        CaptionedImage(name=str(path), captions=[], image=path)
        for path in paths[:: -(-len(paths) // limit) or 1]
    ]
    store, keys = encode_images(images, encoder, report)
    if not (readable := [key for _, key in _usable(images, keys)]):
        raise DataError(f"rivals: {folder} is not a folder with a readable photo")
    photos = Photos([[]] * len(readable), lambda rows: store.read([readable[r] for r in rows]))
    return photos.sample_embeddings()[1]


def import_features(images: Sequence[CaptionedImage], path: Path) -> tuple[FeatureStore, Keys]:
    """Bottom-up features go by image id: COCO's, the file's stem, or the number that ends it."""
    digest = hashlib.sha256()
    for file in feature_files(path):
        with file.open("rb") as content:
            digest.update(file.name.encode() + hashlib.file_digest(content, "sha256").digest())
    with PartialState().local_main_process_first():
        store = FeatureStore({"source": "imported", "content": digest.hexdigest()})
        store.write(_new_entries(path, store))

    def key(image: CaptionedImage) -> str | VlkitError:
        names = feature_names(image.name or "", image.image_id)
        return next((n for n in names if n and n in store), DataError(f"it is not in {path}"))

    return store, [key(image) for image in images]


def _new_entries(path: Path, store: FeatureStore) -> Iterator[tuple[list[str], Regions]]:
    for name, regions in read_bottom_up(path):
        if isinstance(regions, DataError):
            _skip([(name, str(regions))])
        elif name not in store:
            yield [name], regions


def split_photos(
    images: Sequence[CaptionedImage], store: FeatureStore, keys: Keys, validation_share: float
) -> tuple[Photos, Photos | None]:
    """The data's own validation split, or else a share of the photos, chosen by their content."""
    usable = _usable(images, keys)
    held_out = {key for image, key in usable if image.split == "validation"}
    if not held_out:
        count = min(_MAX_HELD_OUT, int(validation_share * len(usable)))
        shuffled = sorted(
            {key for _, key in usable}, key=lambda k: hashlib.sha1(k.encode()).digest()
        )
        held_out = set(shuffled[:count]) if count > 1 else set()

    def photos(validating: bool) -> Photos:
        own = [(image, key) for image, key in usable if (key in held_out) == validating]
        captions = [image.captions for image, _ in own]
        return Photos(captions, lambda rows: store.read([own[row][1] for row in rows]))

    train, validation = photos(False), photos(True)
    if not len(train):
        raise DataError("there is no readable photo with a caption to train on")
    return train, validation if len(validation) > 1 else None


def _usable(images: Sequence[CaptionedImage], keys: Keys) -> list[tuple[CaptionedImage, str]]:
    pairs = list(zip(images, keys, strict=True))
    _skip([(image.name, str(key)) for image, key in pairs if not isinstance(key, str)])
    return [(image, key) for image, key in pairs if isinstance(key, str)]


def _skip(causes: list[tuple[str | None, str]]) -> None:
    for name, cause in islice(causes, _NAMED_IN_WARNINGS):
        log.warning("Skipping %s: %s", name, cause)
    if len(causes) > _NAMED_IN_WARNINGS:
        log.warning("Skipping %d more images", len(causes) - _NAMED_IN_WARNINGS)
