import os
import subprocess
import sys

import pytest
import torch
from torch import nn

from vlkit.runtime.hardware import fastest_dtype, repeatable_dtype
from vlkit.runtime.packing import ACTIVATIONS, FrozenLinear, pack_linears

CPU = torch.device("cpu")
TOLERANCES = {torch.float32: 1e-5, torch.bfloat16: 3e-2}
PLAIN = {
    "": nn.Identity(),
    "gelu": nn.GELU(),
    "gelu_pytorch_tanh": nn.GELU("tanh"),
    "silu": nn.SiLU(),
}


def should_pack(dtype):
    """Asked of torch, so that a mistake in vlkit's own check cannot excuse itself."""
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not (is_x86 and torch.backends.mkldnn.is_available()):
        return False
    has_bfloat16 = torch.cpu._is_avx512_bf16_supported()
    return dtype == torch.float32 or has_bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def some_layers(dtype):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(24, 40), nn.GELU("tanh"), nn.Linear(40, 8, bias=False))
    return model.to(dtype), torch.randn(5, 3, 24, dtype=dtype).transpose(0, 1)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_layers_are_packed_and_compute_the_same(dtype):
    model, inputs = some_layers(dtype)
    expected, close = model(inputs), {"atol": TOLERANCES[dtype], "rtol": 0}
    pack_linears(model)
    for layer in (model[0], model[2]):
        assert (isinstance(layer, FrozenLinear) and layer.matrix.is_mkldnn) == should_pack(dtype)
    torch.testing.assert_close(model(inputs), expected, **close)
    torch.testing.assert_close(model(inputs[:1, :1]), expected[:1, :1], **close)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_fused_activation_is_the_plain_one(activation, dtype):
    (layer, *_), inputs = some_layers(dtype)
    fused = FrozenLinear(layer.weight, layer.bias, activation)
    assert fused.matrix.is_mkldnn == should_pack(dtype)
    expected = PLAIN[activation](layer(inputs))
    torch.testing.assert_close(fused(inputs), expected, atol=TOLERANCES[dtype], rtol=0)


@pytest.mark.parametrize("lost", ["_reorder_linear_weight", "_linear_pointwise"])
def test_a_torch_without_an_operator_takes_the_plain_path(lost, monkeypatch):
    operators = torch.ops.mkldnn

    class Without:
        def __getattr__(self, name):
            return getattr(operators, "_no_such_operator" if name == lost else name)

    monkeypatch.setattr(torch.ops, "mkldnn", Without())
    assert fastest_dtype(CPU) == repeatable_dtype(CPU) == torch.float32
    for dtype in TOLERANCES:
        model, inputs = some_layers(dtype)
        expected, fused = model(inputs), FrozenLinear(model[0].weight, model[0].bias, "silu")
        pack_linears(model)
        assert torch.equal(model(inputs), expected)
        assert torch.equal(fused(inputs), nn.SiLU()(model[0](inputs)))


def test_a_torch_that_does_not_tell_the_cpus_features_gets_float32(monkeypatch):
    monkeypatch.delattr(torch.cpu, "_is_amx_tile_supported")
    assert repeatable_dtype(CPU) == torch.float32
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported")
    assert fastest_dtype(CPU) == torch.float32


def test_onednn_held_to_avx2_takes_the_plain_path_for_bfloat16():
    code = """
import torch
from vlkit.runtime.hardware import fastest_dtype
from vlkit.runtime.packing import FrozenLinear
for dtype in (torch.bfloat16, torch.float32):
    ones = torch.ones(8, 8, dtype=dtype)
    assert FrozenLinear(ones, None)(ones).eq(8).all()
assert fastest_dtype(torch.device("cpu")) == torch.float32"""
    if not should_pack(torch.float32):
        pytest.skip("nothing is packed here")
    limited = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    done = subprocess.run([sys.executable, "-c", code], env=limited, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
