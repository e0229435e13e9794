"""`vlkit features`."""

from pathlib import Path
from typing import Annotated

import typer

from vlkit.cli.output import terminal
from vlkit.errors import DataError, ImageError
from vlkit.storage import cache_folder
from vlkit.vision.files import find_images
lazy from vlkit.loading.model_folder import locate, read_config
lazy from vlkit.resolution.config import KIND, ResolverConfig
lazy from vlkit.training.captioner.recipe import CaptionerRecipe, shape_of
lazy from vlkit.training.processes import join_processes, own_share
lazy from vlkit.training.run import read_recipe
lazy from vlkit.vision.embeddings import EmbeddingSource
lazy from vlkit.vision.encoder import ImageEncoder
lazy from vlkit.vision.store import FeatureStore, clear_stores, list_stores


def features(
    paths: Annotated[list[Path] | None, typer.Argument(help="Images, and folders of them.")] = None,
    config: Annotated[
        Path | None, typer.Option(help="The captioner recipe that will use them.")
    ] = None,
    for_resolving: Annotated[
        bool, typer.Option("--for-resolving", help="Store what `vlkit resolve` needs instead.")
    ] = False,
    clear: Annotated[bool, typer.Option("--clear", help="Delete all stored features.")] = False,
    device: terminal.Device = None,
) -> None:
    """Fill the feature store ahead of time. With no path, show what it holds."""
    if clear:
        clear_stores()
        terminal.say("Cleared the feature store.")
    if paths:
        _fill(paths, config, for_resolving, device)
    elif not clear:
        terminal.say(f"The cache is {cache_folder()}; VLKIT_CACHE moves it.")
        rows = [
            [
                *(str(s.identity.get(key, "")) for key in ("backbone", "source")),
                f"{s.images:,}",
                f"{s.size / 1e6:,.0f}",
            ]
            for s in list_stores()
        ]
        terminal.print_table(["Backbone", "Regions", "Images", "MB"], rows)


def _fill(paths: list[Path], config: Path | None, for_resolving: bool, device: str | None) -> None:
    if not (images := list(find_images(paths))):
        raise DataError(f"there are no images in {', '.join(map(str, paths))}")

    terminal.allow_large_images()
    hardware = join_processes(device)
    if for_resolving:
        backbone = read_config(locate(None, KIND), KIND, ResolverConfig).backbone
        encoder = EmbeddingSource(backbone.fetch(), hardware).encoder
    else:
        shape = shape_of(read_recipe(config, CaptionerRecipe))
        if shape.backbone is None or shape.regions.source == "imported":
            raise DataError("that recipe trains on imported features, so there are none to compute")
        encoder = ImageEncoder(shape.backbone.fetch(), shape.regions, hardware)

    own, tally = own_share(images), terminal.Tally()
    with terminal.progress("Encoding", len(own)) as advance:
        keys = FeatureStore(encoder.identity).fill(encoder, own, advance)
    for image, key in zip(own, keys, strict=True):
        if isinstance(key, ImageError):
            tally.failure(f"{image}: {key}")
        else:
            tally.done += 1
    terminal.say(f"The store has the features of {tally.done:,} of these images.")
    tally.exit()
