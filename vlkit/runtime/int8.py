"""Products with a frozen matrix in 8 bits, for training on a CPU that has no fast bfloat16.

They take half the time of float32. Their rounding is noise, which gradient descent averages out.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vlkit.runtime import onednn

Product = Callable[[Tensor], Tensor]  # from (rows, inputs) to (rows, outputs)
_LARGEST_WEIGHT = 63  # AVX2 sums pairs of products in 16 bits, which a full byte would overflow
_ZERO = 128


def _rounded(weight: Tensor) -> Product:
    """Each input row has its own step, so it gets the same result in any batch."""
    gains = weight.norm(dim=0).clamp(min=1e-6)  # moved over to the inputs
    weight = weight / gains
    steps = weight.abs().amax(dim=1).clamp(min=1e-12) / _LARGEST_WEIGHT
    packed = onednn.pack_int8((weight / steps[:, None]).round().to(torch.int8).contiguous())

    def product(inputs: Tensor) -> Tensor:
        inputs = inputs * gains
        step = inputs.abs().amax(dim=-1, keepdim=True).clamp_(min=1e-20) / (_ZERO - 1)
        codes = torch.addcdiv(torch.tensor(_ZERO + 0.5), inputs, step).to(torch.uint8)
        return onednn.int8_linear(codes, _ZERO, packed, steps).mul_(step)

    return product


class _BothWays(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, forward: Product, backward: Product) -> Tensor:
        context.product = backward
        return forward(inputs)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return context.product(*gradients), None, None


def int8_linear(weight: Tensor, bias: Tensor | None, exact_forward: bool) -> Product:
    """A linear layer that rounds its gradient, and its result too unless `exact_forward`."""
    forward = (lambda inputs: F.linear(inputs, weight)) if exact_forward else _rounded(weight)
    backward = _rounded(weight.T)

    def linear(inputs: Tensor) -> Tensor:
        outputs: Tensor = _BothWays.apply(inputs, forward, backward)
        return outputs if bias is None else outputs + bias

    return linear
