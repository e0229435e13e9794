"""What a captioning model is made of."""

from typing import Literal, Self

from pydantic import Field, model_validator

from vlkit.loading.backbone import BackboneName
from vlkit.settings import Settings
from vlkit.vision.regions import RegionSettings


class Architecture(Settings):
    width: int = Field(384, ge=8)
    heads: int = Field(6, ge=1)
    encoder_layers: int = Field(1, ge=1)
    decoder_layers: int = Field(3, ge=1)
    dropout: float = Field(0.1, ge=0, lt=1)
    max_words: int = Field(40, ge=1)
    # Geometry attention; the rank of each box by area or by centre; or nothing.
    positions: Literal["geometry", "signed_geometry", "area", "x", "y", "none"] = "geometry"
    asfa: bool = True
    aora: Literal["none", "one_sided", "two_sided"] = "two_sided"
    # Other readings of the talk: the gate scales what the decoder reads; r is a power of G.
    asfa_scales: Literal["attention", "features"] = "attention"
    aora_form: Literal["product", "power"] = "product"
    concepts: int = Field(16, ge=0)  # best-matching words that the decoder is shown

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError("width must be a multiple of twice the number of heads")
        if self.aora != "none" and "geometry" not in self.positions:
            raise ValueError("AORA weights geometry, so it needs one of the geometry positions")
        return self


class CaptionerConfig(Settings):
    backbone: BackboneName | None  # None for a head trained on imported features
    regions: RegionSettings
    architecture: Architecture
    embedding_size: int
    feature_size: int
    concept_words: int = 0
    listener_words: int = 0  # the vocabulary's size when the listener was made; 0 for no listener
    listener_rivals: int = 0
