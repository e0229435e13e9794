"""What a resolver is made of."""

from typing import Any

from pydantic import Field, field_validator

from vlkit.loading.backbone import BackboneName
from vlkit.settings import Settings

KIND = "resolver"


class CrdgConfig(Settings):
    language_model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    revision: str | None = None
    lora_rank: int = Field(16, ge=1)
    # A mention sees at least `window` earlier messages (0: all that fit the model). The context
    # then grows for `stride` messages before it is cut back, so those share their tokens.
    # A stride of 1 is the paper's exact sliding window.
    window: int = Field(7, ge=0)
    stride: int = Field(12, ge=1)
    short_questions: bool = True  # quote the words before a mention only if they tell two apart


class MemorySettings(Settings):
    # From text to evidence about images.
    scale: float = Field(80.0, gt=0)  # from a cosine to a logit
    centring: float = Field(0.5, ge=0, le=1)  # share of an image's pull on any text taken off
    description_share: float = Field(0.2, ge=0, le=1)  # beside the mention's own words
    # Pooling an entity's mentions.
    groupings: int = Field(64, ge=1)  # guesses at the links that are kept
    # Added to a new entity's logit. A wrong link costs more than a missed one, since it also
    # stops two look-alikes from pushing each other onto their own images.
    newness: float = 1.0
    support: float = Field(0.5, ge=0)  # weight, in a link, of both sides fitting the same image
    repeat_weight: float = Field(0.4, ge=0, le=1)  # of a mention that says nothing new
    discount: float = Field(0.5, ge=0, le=1)  # 0 adds the evidence up, and 1 averages it
    own_words: float = Field(0.25, ge=0)  # extra weight of the mention being answered
    # Different entities are different images.
    elsewhere: float = Field(0.005, gt=0)  # weight of an entity being in no image
    doubt: float = Field(0.001, gt=0, le=1)  # chance that two entities are one image after all
    # An entity with one mention is often a missed link, so it holds its image only this firmly.
    lone_claim: float = Field(0.3, ge=0, le=1)


class Calibration(Settings):
    power: float = Field(1.0, gt=0)  # below 1 softens memory's probabilities
    sure: float = Field(0.65, ge=0, le=1)  # an answer less probable than this is ambiguous
    # Logistic weights for `Answerer.absence_signs`. These never say no_match.
    absence: tuple[float, float, float, float, float] = (-1.0, 0.0, 0.0, 0.0, 0.0)


class ResolverConfig(Settings):
    backbone: BackboneName = BackboneName()
    crdg: CrdgConfig = CrdgConfig()
    memory: MemorySettings = MemorySettings()
    calibration: Calibration = Calibration()

    @field_validator("crdg", mode="before")
    @classmethod
    def _long_questions_before_format_5(cls, stored: Any) -> Any:
        return {"short_questions": False} | stored if isinstance(stored, dict) else stored
