"""ORT's geometry attention (Herdade et al., NeurIPS 2019), and the orderings it is compared to."""

import torch
from torch import Tensor, nn

GEOMETRY_SIZE = 64
_FLOOR = 1e-3


def sinusoids(values: Tensor, size: int, base: float) -> Tensor:
    """(...) to (..., size)."""
    steps = torch.arange(size // 2, device=values.device) / (size // 2)
    angles = values[..., None] / base**steps
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


def embed_geometry(boxes: Tensor, signed: bool) -> Tensor:
    """How each key box lies relative to each query box: (images, queries, keys, 64), float32."""
    corner, opposite = boxes.float().chunk(2, dim=-1)
    centre, size = (corner + opposite) / 2, (opposite - corner).clamp(min=_FLOOR)
    offset = (centre[:, None] - centre[:, :, None]) / size[:, :, None]
    if signed:
        offset = offset.sign() * offset.abs().log1p()
    else:
        offset = offset.abs().clamp(min=_FLOOR).log()
    relation = torch.cat([offset, (size[:, None] / size[:, :, None]).log()], dim=-1)
    return sinusoids(100 * relation, GEOMETRY_SIZE // 4, base=1000).flatten(-2)


def embed_order(boxes: Tensor, mask: Tensor, by: str, width: int) -> Tensor:
    """Each box's rank by `area` (largest first), `x` or `y`: (images, boxes, width)."""
    left, top, right, bottom = boxes.unbind(dim=-1)
    key = {"area": (left - right) * (bottom - top), "x": left + right, "y": top + bottom}[by]
    # Counting those ahead gives ties one rank, so the order of the regions cannot matter.
    rank = ((key[:, None] < key[:, :, None]) & mask[:, None]).sum(dim=-1)
    return sinusoids(rank.float(), width, base=10_000)


class GeometryAttention(nn.Module):
    """The bias log G that is added to the attention logits. AORA adds r·G, or else r·log G."""

    def __init__(
        self, heads: int, relation_weights: nn.Module | None = None, as_power: bool = False
    ) -> None:
        super().__init__()
        self.project = nn.Linear(GEOMETRY_SIZE, heads)
        # Start above the ReLU's dead zone, in which a relation is cut and gets no gradient.
        nn.init.ones_(self.project.bias)
        self.relation_weights, self.as_power = relation_weights, as_power

    def forward(self, regions: Tensor, geometry: Tensor) -> Tensor:
        """(images, heads, queries, keys)."""
        with torch.autocast(geometry.device.type, enabled=False):
            strength: Tensor = self.project(geometry).relu().permute(0, 3, 1, 2)
        bias = strength.clamp(min=1e-6).log()
        if self.relation_weights is not None:
            bias = bias + self.relation_weights(regions) * (bias if self.as_power else strength)
        return bias
