"""Which device and number format to compute with."""

import os
from contextlib import AbstractContextManager

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from vlkit.errors import DataError, explain
from vlkit.runtime import onednn


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or the best one present."""
    if name is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise DataError(f"cannot use the device '{name}': {explain(error)}") from error


def one_thread_if_forked(parent: int) -> None:
    """In a fork of that process, OpenMP would wait for ever for threads that were not copied."""
    if os.getpid() != parent:
        torch.set_num_threads(1)


def has_fast_bfloat16(device: torch.device) -> bool:
    """True only where bfloat16 is native: emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return (
        device.type == "cpu" and bool(_cpu_has("avx512_bf16")) and onednn.can_pack(torch.bfloat16)
    )


def fastest_dtype(device: torch.device) -> torch.dtype:
    return torch.bfloat16 if has_fast_bfloat16(device) else torch.float32


def repeatable_dtype(device: torch.device) -> torch.dtype:
    """The fastest one in which a row of a product does not depend on how many rows there are.

    That is only known of AVX-512's bfloat16, and not of AMX or GPUs. In float32 it hardly matters.
    """
    is_known = device.type == "cpu" and _cpu_has("amx_tile") is False
    return fastest_dtype(device) if is_known else torch.float32


def _cpu_has(feature: str) -> bool | None:
    """None if this torch lacks the private function that tells."""
    return getattr(torch.cpu, f"_is_{feature}_supported", lambda: None)()


def like_lengths(lengths: Tensor, device: torch.device) -> tuple[Tensor, ...]:
    """Rows in groups of like length, since on a CPU padding costs as much as words."""
    return lengths.argsort(stable=True).chunk(4 if device.type == "cpu" else 1)


def varying_lengths() -> AbstractContextManager[None]:
    """Keep attention off cuDNN, which spends longer planning each new shape than running it."""
    return sdpa_kernel(
        [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    )
