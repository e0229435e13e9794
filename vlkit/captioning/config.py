"""What a captioning model is made of."""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import Field, model_validator

from vlkit.loading.backbone import BackboneName
from vlkit.settings import Settings
from vlkit.vision.regions import RegionSettings

KIND = "captioner"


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


class LanguageModel(Settings):
    """The pretrained model that writes the sentences: a Llama, alone or inside a larger model."""

    name: str = "HuggingFaceTB/SmolVLM-256M-Instruct"
    revision: str | None = None
    rank: int = Field(16, ge=1)  # of the adapter
    picture_tokens: int = Field(8, ge=0)  # 0 leaves the relation-aware encoder out

    @model_validator(mode="after")
    def _has_a_query(self) -> Self:
        if self.picture_tokens == 1:
            raise ValueError("picture_tokens is 0, or at least 2")
        return self


class Naming(Settings):
    """Which of the lexicon's names the language model is shown."""

    shown: int = Field(5, ge=1)
    least: float = 0.04  # probability, for all but the first
    clear_share: float = 0.5  # of its look-alikes' probability, or a name gives way to their cover
    added_bias: float = 2.0  # the logit that a user's own name starts with


class Ranking(Settings):
    """How the language model's captions are chosen."""

    beams: int = Field(4, ge=1)
    # In search, a word loses `doubt` for each nat by which its probability is under `plausible`.
    doubt: float = Field(0.5, ge=0)
    plausible: float = Field(0.15, gt=0, le=1)
    ending: float = 0.0  # what ending the sentence gains
    named: float = 0.3  # what a finished caption gains, times the probability of its best name
    # It also gains this, times how far the probability of each of its words is over `evident`.
    borne_out: float = 0.2
    evident: float = 0.35


class Trust(Settings):
    """A logistic model of whether a caption is right, from the fields of its `Signs`."""

    weights: tuple[float, float, float, float] = (0.0, 1.0, 0.0, 0.0)
    bias: float = -0.3  # a caption is `ok` where the logit is positive

    def logit(self, signs: Sequence[float]) -> float:
        return self.bias + sum(w * sign for w, sign in zip(self.weights, signs, strict=True))


class WordChoice(Settings):
    """The word-level decoder's numbers for choosing a caption, and for doubting it."""

    # In search, a concept word loses for a logit under `plausible`, and for standing less than
    # `specific` above its prior.
    plausible: float = -3.0
    improbable_weight: float = 0.5
    specific: float = 4.0
    unspecific_weight: float = 0.15
    listener_weight: float = 0.6
    word_cost: float = 0.08  # the recognition that a word must add, or long captions would win
    min_support: float = 0.14  # the mean probability of an `ok` caption's concept words
    min_score: float = -1.5
    clear_support: float = 0.3  # a scene this plain is described, even if it looks like a screen


class CaptionerConfig(Settings):
    backbone: BackboneName | None  # None for a head trained on imported features
    regions: RegionSettings
    architecture: Architecture
    embedding_size: int
    feature_size: int
    concept_words: int = 0
    listener_words: int = 0  # the vocabulary's size when the listener was made; 0 for no listener
    listener_rivals: int = 0
    language_model: LanguageModel | None = None  # None for the word-level decoder
    word_choice: WordChoice = WordChoice()
    naming: Naming = Naming()
    ranking: Ranking = Ranking()
    trust: Trust = Trust()
