"""Models that are a frozen base with a trained LoRA adapter, and a head."""

from pathlib import Path

from torch import Tensor, nn
lazy from peft.tuners.lora import LoraLayer

from vlkit.errors import ModelError
from vlkit.loading.hub import loading
from vlkit.loading.model_folder import read_weights, write_weights


def _trained(model: nn.Module) -> dict[str, Tensor]:
    return {name: p.detach() for name, p in model.named_parameters() if p.requires_grad}


def save_trained(model: nn.Module, path: Path) -> None:
    write_weights(path, _trained(model))


def load_trained(model: nn.Module, path: Path, base: str) -> None:
    with loading(path.parent):
        weights = read_weights(path.parent, path.name)
        if weights.keys() != _trained(model).keys():
            raise ModelError(f"{path} does not fit {base}")
        model.load_state_dict(weights, strict=False)


def merge_adapter(model: nn.Module) -> None:
    """Fold the adapter into the weights: faster to run, but no longer trainable."""
    for name, part in list(model.named_modules()):
        if isinstance(part, LoraLayer):
            part.merge()
            model.set_submodule(name, part.get_base_layer())
