"""The private operators of torch that reach oneDNN, its CPU back end, and whether they work."""

import torch
from torch import Tensor


def pack(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight)


def linear(inputs: Tensor, packed: Tensor, bias: Tensor | None, name: str, variant: str) -> Tensor:
    """`name` and `variant` are oneDNN's for the activation that follows."""
    return torch.ops.mkldnn._linear_pointwise(inputs, packed, bias, name, list[float](), variant)


def can_pack(dtype: torch.dtype) -> bool:
    """Found by trying: a torch may lack the operators, and ONEDNN_MAX_CPU_ISA may bar a format."""
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    ones = torch.ones(2, 2, dtype=dtype, device="cpu")
    try:
        linear(ones, pack(ones), None, "none", "")
    except AttributeError, RuntimeError:
        return False
    return True
