"""What a resolver is made of."""

from pydantic import Field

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
    lacking: float = Field(0.4, ge=0)  # weight, against an image, of what it is said to lack
    in_play: float = 4.0  # an image's logit for being a candidate; people do name others at times
    noun_share: float = Field(0.75, gt=0, le=1)  # of the images that a noun must suit to be a topic
    plural_rest: float = Field(0.02, ge=0, lt=1)  # left to the images that a plural does not take
    # Pooling an entity's mentions.
    groupings: int = Field(64, ge=1)  # guesses at the links that are kept
    entities: int = Field(32, ge=1)  # in each; the longest unmentioned goes first
    members: int = Field(8, ge=3)  # an entity's mentions that the linker sees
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
    # Logits for an image that leaves play being the entity talked of last, or the one before.
    withdrawn: float = 8.0
    withdrawn_earlier: float = 2.0
    withdrawn_at_once: int = Field(3, ge=0)  # more images that leave together say nothing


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
