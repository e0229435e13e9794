"""Frozen linear layers whose weights are laid out once for oneDNN, PyTorch's CPU back end.

A plain layer has its matrix laid out anew for every product, which is most of the work for a few
tokens. These are the operators that `torch.compile` would choose, without its minute of compiling.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vlkit.runtime import onednn
from vlkit.runtime.hardware import fastest_dtype

# By their names in transformers: oneDNN's name and variant, and the plain function.
ACTIVATIONS: dict[str, tuple[str, str, Callable[[Tensor], Tensor]]] = {
    "": ("none", "", nn.Identity()),
    "gelu": ("gelu", "none", F.gelu),
    "gelu_pytorch_tanh": ("gelu", "tanh", nn.GELU("tanh")),
    "silu": ("swish", "", F.silu),
}


class FrozenLinear(nn.Module):
    """A linear layer and the activation after it. Stays on its weight's device."""

    def __init__(self, weight: Tensor, bias: Tensor | None, activation: str = "") -> None:
        super().__init__()
        self.is_packed, self.activation = _can_pack(weight), ACTIVATIONS[activation]
        self.offset = None if bias is None else bias.detach().to(weight.dtype, copy=True)
        self.matrix = weight.detach()
        if self.is_packed:
            self.matrix = onednn.pack(self.matrix)

    def forward(self, inputs: Tensor) -> Tensor:
        inputs, (name, variant, activate) = inputs.to(self.matrix.dtype), self.activation
        if not self.is_packed:
            return activate(F.linear(inputs, self.matrix, self.offset))
        if inputs.numel() == inputs.shape[-1]:  # a row alone would be summed in another order
            return self.forward(torch.stack([inputs, inputs]))[0]
        return onednn.linear(inputs, self.matrix, self.offset, name, variant)


def pack_linears(model: nn.Module, dtype: torch.dtype | None = None) -> None:
    """For a model that will only run from now on, and only where it is."""
    for name in [name for name, part in model.named_modules() if type(part) is nn.Linear]:
        part = model.get_submodule(name)
        if isinstance(part, nn.Linear) and _can_pack(weight := part.weight.to(dtype=dtype)):
            model.set_submodule(name, FrozenLinear(weight, part.bias))


def _can_pack(weight: Tensor) -> bool:
    if weight.is_cpu and weight.dtype == torch.float32:
        return onednn.can_pack(weight.dtype)
    return weight.is_cpu and weight.dtype == fastest_dtype(weight.device)
