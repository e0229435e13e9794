"""A pretrained Llama with a low-rank adapter (LoRA; Hu et al., ICLR 2022), to train or to run."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vlkit.language.layer import LlamaLayer, Rotation
from vlkit.language.pretrained import PretrainedLlama
from vlkit.runtime import onednn
from vlkit.runtime.int8 import Product, int8_linear
from vlkit.runtime.packing import ACTIVATIONS, FrozenLinear

_SCALE = 6.0  # so that the adapter learns at the rates that suit the rest of a captioner
_TOO_SPIKY = ("heads", "down")  # their inputs have outliers, beside which a byte loses the rest
# As `layer.Attention`, after the layer's number.
LayerAttention = Callable[[int, Tensor, Tensor, Tensor], Tensor]


class AdaptedLinear(nn.Module):
    weight: Tensor
    bias: Tensor | None

    def __init__(self, weight: Tensor, bias: Tensor | None, activation: str, rank: int) -> None:
        super().__init__()
        self.register_buffer("weight", weight, persistent=False)
        self.register_buffer("bias", bias, persistent=False)
        self.activation, (outputs, inputs) = activation, weight.shape
        self.narrow = nn.Parameter(torch.empty(rank, inputs).uniform_(-1, 1) * inputs**-0.5)
        self.widen = nn.Parameter(torch.zeros(outputs, rank))
        self.rounded: Product | None = None

    def forward(self, inputs: Tensor) -> Tensor:
        low = inputs @ self.narrow.to(inputs.dtype).T
        if self.rounded and torch.is_grad_enabled():
            plain = self.rounded(inputs)
        else:
            plain = F.linear(inputs, self.weight, self.bias)
        adapted = plain.addmm_(low, self.widen.to(inputs.dtype).T, alpha=_SCALE)
        return ACTIVATIONS[self.activation][2](adapted)

    def merged(self) -> FrozenLinear:
        widen, narrow = (part.detach().to(self.weight) for part in (self.widen, self.narrow))
        weight = self.weight.addmm_(widen, narrow, alpha=_SCALE)
        return FrozenLinear(weight, self.bias, self.activation)


class AdaptedLlama(nn.Module):
    """Only the adapter is trained and saved. The rest stays in `dtype`, under autocast or not."""

    def __init__(self, base: PretrainedLlama, rank: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.config, self.dtype = base.config, dtype

        def linear(_: str, weight: Tensor, bias: Tensor | None, activation: str) -> AdaptedLinear:
            return AdaptedLinear(weight, bias, activation, rank)

        self.layers = nn.ModuleList(
            LlamaLayer(base.layer(number, torch.device("cpu"), dtype), base.config, linear)
            for number in range(base.config.num_hidden_layers)
        )

    def forward(self, states: Tensor, positions: Tensor, attention: LayerAttention) -> Tensor:
        """From embeddings (tokens, size) to normed last states. There may be spare `positions`."""
        rotation = self._rotation(positions)
        states = F.pad(states, (0, 0, 0, len(positions) - (count := len(states))))
        with torch.autocast(states.device.type, enabled=False):
            for number, layer in enumerate(self.layers):
                states = layer(states, rotation, partial(attention, number))
            return F.rms_norm(states[:count], states.shape[-1:], eps=self.config.rms_norm_eps)

    def train_in_int8(self) -> None:
        """For a model that stays on the CPU. It does nothing where that would be no quicker."""
        if self.dtype == torch.float32 and onednn.can_pack(torch.int8):
            for name, part in self.named_modules():
                if isinstance(part, AdaptedLinear):
                    part.rounded = int8_linear(part.weight, part.bias, name.endswith(_TOO_SPIKY))

    def merge(self) -> None:
        """Fold the adapter in. The model is then quicker, and cannot be trained, moved or saved."""
        for layer in self.layers:
            for name, part in list(layer.named_children()):
                assert isinstance(part, AdaptedLinear)
                layer.set_submodule(name, part.merged())

    def _rotation(self, positions: Tensor) -> Rotation:
        first = self.layers[0]
        assert isinstance(first, LlamaLayer)
        steps = torch.arange(0, first.size, 2, device=positions.device) / first.size
        angles = (positions[:, None] / self.config.rope_theta**steps).tile(2)
        return Rotation.of(angles.cos(), angles.sin(), self.dtype)
