"""The relation-aware encoder, and the builder that composes it from a config."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from vlkit.captioning.config import CaptionerConfig
from vlkit.captioning.model.layers import EncoderLayer
from vlkit.captioning.model.relations.aora import OneSidedAora, TwoSidedAora
from vlkit.captioning.model.relations.asfa import Asfa
from vlkit.captioning.model.relations.geometry import GeometryAttention, embed_geometry, embed_order
from vlkit.vision.regions import Regions


class RegionEncoder(nn.Module):
    embedding_mean: Tensor
    embedding_scale: Tensor

    def __init__(
        self, config: CaptionerConfig, salience: nn.Module | None, layers: Sequence[EncoderLayer]
    ) -> None:
        super().__init__()
        width = config.architecture.width
        self.positions = config.architecture.positions
        # A backbone's embeddings share most of their length, which would hide what differs.
        self.register_buffer("embedding_mean", torch.zeros(config.embedding_size))
        self.register_buffer("embedding_scale", torch.tensor(config.embedding_size**0.5))
        self.project_embedding = nn.Linear(config.embedding_size, width)
        self.project_regions = nn.Sequential(
            nn.LayerNorm(config.feature_size), nn.Linear(config.feature_size, width)
        )
        self.input_norm, self.output_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = nn.Dropout(config.architecture.dropout)
        self.salience = salience
        self.gates_features = config.architecture.asfa_scales == "features"
        self.layers = nn.ModuleList(layers)

    def forward(self, regions: Regions) -> tuple[Tensor, Tensor]:
        """Tokens (images, 1 + regions, width), and the bias on the attention that each receives."""
        tokens, boxes, mask = self.embed(regions)
        bias = torch.zeros_like(mask, dtype=torch.float32).masked_fill(~mask, -torch.inf)
        gates = self.salience(tokens, mask) if self.salience else torch.zeros_like(bias)
        if not self.gates_features:
            bias = bias + gates
        geometry = self.geometry(boxes)
        for layer in self.layers:
            tokens = layer(tokens, bias[:, None, None], geometry)
        tokens = self.output_norm(tokens)
        return tokens * gates.exp()[..., None] if self.gates_features else tokens, bias

    def embed(self, regions: Regions) -> tuple[Tensor, Tensor, Tensor]:
        """Tokens, boxes and mask. The first token is the whole image, which is also its box."""
        tokens = self.project_embedding(self.dropout(self.standardise(regions.embedding)))[:, None]
        if regions.mask.shape[1]:
            tokens = torch.cat([tokens, self.project_regions(regions.features)], dim=1)
        whole = regions.boxes.new_tensor([0, 0, 1, 1]).expand(len(regions), 1, 4)
        boxes = torch.cat([whole, regions.boxes], dim=1)
        mask = nn.functional.pad(regions.mask, (1, 0), value=True)
        tokens = self.input_norm(tokens.float())
        if self.positions in ("area", "x", "y"):
            tokens = tokens + embed_order(boxes, mask, self.positions, tokens.shape[-1])
        return self.dropout(tokens), boxes, mask

    def standardise(self, embedding: Tensor) -> Tensor:
        return (embedding - self.embedding_mean) * self.embedding_scale

    def geometry(self, boxes: Tensor) -> Tensor | None:
        if "geometry" not in self.positions:
            return None
        return embed_geometry(boxes, signed=self.positions == "signed_geometry")


def build_encoder(config: CaptionerConfig) -> RegionEncoder:
    parts = config.architecture
    aora = {"one_sided": OneSidedAora, "two_sided": TwoSidedAora}.get(parts.aora)

    def relations() -> GeometryAttention | None:
        if "geometry" not in parts.positions:
            return None
        weights = aora(parts.width, parts.heads) if aora else None
        return GeometryAttention(parts.heads, weights, parts.aora_form == "power")

    layers = [
        EncoderLayer(parts.width, parts.heads, parts.dropout, relations())
        for _ in range(parts.encoder_layers)
    ]
    return RegionEncoder(config, Asfa(parts.width) if parts.asfa else None, layers)
