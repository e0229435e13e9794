"""The private operators of torch that reach oneDNN, its CPU back end, and whether they work."""

from collections.abc import Callable

import torch
from torch import Tensor


def pack(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight)


def linear(inputs: Tensor, packed: Tensor, bias: Tensor | None, name: str, variant: str) -> Tensor:
    """`name` and `variant` are oneDNN's for the activation that follows."""
    return torch.ops.mkldnn._linear_pointwise(inputs, packed, bias, name, list[float](), variant)


def pack_int8(weight: Tensor) -> Tensor:
    return torch.ops.onednn.qlinear_prepack(weight, None)


def int8_linear(codes: Tensor, zero: int, packed: Tensor, steps: Tensor) -> Tensor:
    """`codes` are unsigned, and `steps` scale the weight's rows. The result is in float32."""
    weight = packed, steps, torch.zeros_like(steps, dtype=torch.long)
    result = 1.0, 0, torch.float32, "none", list[float](), ""
    return torch.ops.onednn.qlinear_pointwise(codes, 1.0, zero, *weight, None, *result)


def can_pack(dtype: torch.dtype) -> bool:
    ones = torch.ones(2, 2, dtype=dtype, device="cpu")
    if dtype == torch.int8:
        return _works(lambda: int8_linear(ones.byte(), 0, pack_int8(ones), ones[0].float()))
    return _works(lambda: linear(ones, pack(ones), None, "none", ""))


def _works(product: Callable[[], Tensor]) -> bool:
    """Found by trying: a torch may lack the operators, and ONEDNN_MAX_CPU_ISA may bar a format."""
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    try:
        product()
    except AttributeError, RuntimeError:
        return False
    return True
