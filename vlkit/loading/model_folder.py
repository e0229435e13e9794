"""The folder that a trained head lives in: a versioned `config.json`, and safetensors weights."""

import filecmp
import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save

from vlkit.errors import DataError, ModelError
from vlkit.loading.hub import fetch, loading
from vlkit.loading.upgrades import upgraded_config, upgraded_weights
from vlkit.settings import Settings
from vlkit.storage import atomic

FORMAT_VERSION = 7  # `upgrades.py` brings earlier ones up to it
BUNDLED = Path(__file__).parents[1] / "pretrained"


def locate(name: str | Path | None, kind: str, revision: str | None = None) -> Path:
    """The bundled model of that kind, a local folder, or a model on the Hub."""
    if revision is not None and (name is None or Path(name).is_dir()):
        raise DataError("a revision needs the name of a model on the Hub")
    return BUNDLED / kind if name is None else fetch(name, revision)


def kind_of(folder: Path) -> str | None:
    """`captioner` or `resolver`, or None for a model that is not vlkit's."""
    return _read(folder).get("vlkit")


def read_config[Config: Settings](folder: Path, kind: str, config_class: type[Config]) -> Config:
    fields = _read(folder)
    if fields.pop("vlkit", None) != kind:
        raise ModelError(f"{folder} does not hold a vlkit {kind}")
    with loading(folder):
        if (version := fields.pop("format_version")) > FORMAT_VERSION:
            raise ModelError(
                f"{folder} has model format {version}, and this vlkit reads up to "
                f"{FORMAT_VERSION}: upgrade vlkit"
            )
        return config_class.model_validate(upgraded_config(kind, version, fields))


def read_weights(folder: Path, name: str) -> dict[str, torch.Tensor]:
    """One of a model's files, as the present format has it."""
    header = _read(folder)
    with loading(folder):
        kind, version = header["vlkit"], header["format_version"]
        return upgraded_weights(kind, version, name, lambda: load_file(folder / name))


def write_config(folder: Path, kind: str, config: Settings) -> None:
    header = {"vlkit": kind, "format_version": FORMAT_VERSION}
    write_json(folder / "config.json", header | config.model_dump(mode="json"))


def copy_model(source: Path, target: Path) -> None:
    """Copy a model's files. A different model that is already there is not replaced."""
    files = [path for path in source.iterdir() if path.is_file() and not path.name.startswith(".")]
    for path in files:
        if (there := target / path.name).exists() and not filecmp.cmp(path, there, shallow=False):
            raise DataError(f"{there} exists; save to a new folder")
    target.mkdir(parents=True, exist_ok=True)
    for path in files:
        with atomic(target / path.name) as scratch:
            shutil.copyfile(path, scratch)


def write_json(path: Path, content: object) -> None:
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n", "utf-8")


def write_weights(path: Path, weights: Mapping[str, torch.Tensor]) -> None:
    """Save in float16, which halves the size and does not move the scores."""
    compact = {
        name: (tensor.half() if tensor.is_floating_point() else tensor).cpu().contiguous()
        for name, tensor in weights.items()
    }
    with atomic(path) as scratch:
        scratch.write_bytes(save(compact))  # `save_file` would make it unreadable to other users


def _read(folder: Path) -> dict[str, Any]:
    if not (folder / "config.json").exists():
        raise ModelError(f"{folder} is not a model folder: it has no config.json")
    with loading(folder):
        return dict(json.loads((folder / "config.json").read_bytes()))
