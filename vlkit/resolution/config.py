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
    # Logistic weights for `Recollection.absence_signs`. These never say no_match.
    absence: tuple[float, float, float, float, float] = (-1.0, 0.0, 0.0, 0.0, 0.0)


class ReaderConfig(Settings):
    encoder: str = "sentence-transformers/all-MiniLM-L12-v2"  # a BERT
    revision: str | None = None
    rank: int = Field(32, ge=1)  # of the adapter
    eagerness: float = 1.0  # a logit for a word's being in some phrase


class RequestSettings(Settings):
    """How a request's pictures are chosen, and when that choice is sure."""

    # Logits that a picture gains, beside that of fitting the description.
    shown: float = 2.0  # for being on the screen
    fresh: float = 1.0  # for being among a few that were just named
    offered: float = 3.0  # the same, if they were named in a question
    pointed: float = 4.0  # for being the last one talked of, after "that jacket"
    talked_of: float = 1.5  # after "the one from before"; twice, if it came up on its own
    recalled: float = 2.0  # for each of that phrase's words that was said of it
    likeness: float = 10.0  # times its likeness to the picture that it should be like
    # Probabilities of fitting.
    present: float = 0.25  # if all pictures together have less, none fits
    present_unshown: float = 0.1  # the same with no screen, where look-alikes are hard to word
    least_fit: float = 0.1  # enough for a picture that a place or a pronoun has already picked
    clear_fit: float = 0.2  # a set is sure if no picture is nearer than this to one half
    sure: float = 0.75  # for one picture among its rivals
    sure_reading: float = 0.8  # the reader's own probability


class ResolverConfig(Settings):
    backbone: BackboneName = BackboneName()
    crdg: CrdgConfig = CrdgConfig()
    memory: MemorySettings = MemorySettings()
    calibration: Calibration = Calibration()
    reader: ReaderConfig | None = None  # None for a model that reads no requests
    requests: RequestSettings = RequestSettings()
