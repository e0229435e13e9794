import pytest
import torch
from torch import nn

from vlkit.runtime.packing import FrozenLinear, pack_linears


@pytest.mark.parametrize("dtype, tolerance", [(torch.float32, 1e-5), (torch.bfloat16, 3e-2)])
def test_packed_layers_compute_the_same(dtype, tolerance):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(24, 40), nn.GELU("tanh"), nn.Linear(40, 8, bias=False)).to(
        dtype
    )
    inputs = torch.randn(5, 3, 24, dtype=dtype).transpose(0, 1)
    hidden, output = model[:2](inputs), model(inputs)
    fused = FrozenLinear(model[0].weight, model[0].bias, "gelu_pytorch_tanh")
    pack_linears(model)
    torch.testing.assert_close(fused(inputs), hidden, atol=tolerance, rtol=0)
    torch.testing.assert_close(model(inputs), output, atol=tolerance, rtol=0)
    torch.testing.assert_close(model(inputs[:1, :1]), output[:1, :1], atol=tolerance, rtol=0)
