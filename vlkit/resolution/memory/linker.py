"""Which entity a mention continues, judged from the dialogue alone.

It sees how mentions relate (recency, shared words, likeness of meaning) and never the words that
describe, so what it learns on one kind of image holds for the others.
"""

import math
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor, nn

from vlkit.loading.hub import loading
from vlkit.resolution.matching.observation import Entity, Observation, Vector
from vlkit.resolution.matching.wording import stem_of
from vlkit.text.english import COLOURS

LINKER_WEIGHTS = "linker.safetensors"

_OWN_CUES = [
    set(words.split())
    for words in (
        "it its it's he she his her him he's she's",
        "that this",
        "other another different",
        "same again still",
        "a an",
        "the",
        "yes yeah yep yup ok okay",
        "no not nope don't dont",
        "have got",
        "you your yours",
    )
]
_LEAD_CUES = [
    set(words.split())
    for words in ("and or than", "then next now about after", "yes yeah ok okay agree sure", "but")
]
_MOVING_ON = {
    *"next then now after second third fourth last followed leaves remaining rest".split()
}
_TALK_CUES = [
    _MOVING_ON,
    {*"ok okay yes yeah yep sure agree agreed good great cool done fine alright".split()},
    {*"mean meant referring refer which talking sorry".split()},
    {*"or but than instead rather also another prefer".split()},
    {"is", "was"},
]
_OPENINGS = {*"the a an that this it its".split()}
_COLOUR_STEMS = set(map(stem_of, COLOURS))

# New features go last, so that an older linker gives them no weight and is otherwise as it was.
MENTION_FEATURES = len(_OWN_CUES) + len(_LEAD_CUES) + 7 + len(_TALK_CUES) + 5
PAIR_FEATURES = 27
SAME_ROUND = 20  # among the pair features
ENTITY_FEATURES = 12


class Links(NamedTuple):
    """Features of one mention against some entities. A batch adds a leading dimension."""

    mention: Tensor  # (MENTION_FEATURES,)
    entities: Tensor  # (entities, ENTITY_FEATURES)
    pairs: Tensor  # (entities, members, PAIR_FEATURES), each entity's latest member first
    present: Tensor  # (entities, members): False for padding

    @property
    def likeness(self) -> Tensor:
        """(entities, members): the cosine of the two gists, or 0 if either describes nothing."""
        return self.pairs[..., 0] / 2


def link_features(
    mention: Observation, entities: Sequence[Entity], previous: Observation | None
) -> Links:
    # Entities share most of their members, so each is looked at once. Row 0 is for padding.
    everyone = list(chain.from_iterable(entity.members[::-1] for entity in entities))
    members = list(dict.fromkeys(everyone))
    row_of = {member: row for row, member in enumerate(members, 1)}
    sizes = np.array([len(entity.members) for entity in entities], int)
    present = np.arange(sizes.max(initial=1)) < sizes[:, None]
    rows = np.zeros(present.shape, int)
    rows[present] = list(map(row_of.__getitem__, everyone))
    pairs = [[0.0] * PAIR_FEATURES, *(_pair_features(mention, member) for member in members)]
    return Links(
        torch.tensor(_mention_features(mention, previous), dtype=torch.float32),
        torch.from_numpy(_entity_features(mention, entities, members, rows)),
        torch.from_numpy(np.array(pairs, np.float32)[rows]),
        torch.from_numpy(present),
    )


def _mention_features(mention: Observation, previous: Observation | None) -> list[float]:
    wording = mention.wording
    opening, lead = set(wording.words[:5]), set(wording.lead)
    return [
        *(bool(cues & opening) for cues in _OWN_CUES),
        *(bool(cues & lead) for cues in _LEAD_CUES),
        not wording.content,
        math.log1p(min(len(wording.content), 12)) - 1,
        wording.is_question,
        wording.is_whole_message and len(wording.words) > 4,
        not lead,
        previous is not None and previous.turn == mention.turn,
        previous is not None and previous.wording.is_plural,
        *(bool(cues & lead) for cues in _TALK_CUES),
        not {"last", "remaining", "final", "next"}.isdisjoint(wording.words),
        not _MOVING_ON.isdisjoint(wording.trail),
        "right" in wording.trail,
        wording.trail[:1] == ["?"],
        _OPENINGS.isdisjoint(wording.words[:1]),
    ]


def _entity_features(
    mention: Observation,
    entities: Sequence[Entity],
    members: Sequence[Observation],
    rows: NDArray[np.int64],
) -> Vector:
    own = sorted(mention.wording.stems)
    said = [frozenset[str](), *(member.wording.stems for member in members)]
    uses = np.array([[stem in stems for stem in own] for stems in said], bool)
    counts = uses[rows].sum(axis=1)  # (entities, the mention's stems)
    describing = np.array([bool(stems) for stems in said])[rows].sum(axis=1)
    unheard = (counts == 0).sum(axis=1)
    # "The Ferrari" has only ever been said of one car, and "the red one" of three.
    shares = counts / uses.sum(axis=0).clip(min=1)
    latest = [entity.members[-1] for entity in entities]
    is_this_round = np.array([last.round == mention.round for last in latest], bool)
    is_done = np.array([mention.number - last.number > 4 for last in latest], bool)
    columns = [
        counts.sum(axis=1) / (describing * len(own)).clip(min=1),
        (len(own) - unheard) / max(1, len(own)),
        np.log1p(unheard.clip(max=6)) / 2,
        bool(own) & (unheard == 0),
        np.log((rows > 0).sum(axis=1)) / 2,
        describing == 0,
        [mention.gist @ entity.gist if own else 0 for entity in entities],
        is_this_round & is_done,
        (~is_this_round & bool(own)) / 2,
        shares.max(axis=1, initial=0),
        shares.sum(axis=1) / max(1, uses.any(axis=0).sum()),
        np.log1p(shares.sum(axis=1)),
    ]
    return np.array(columns, np.float32).T


def _pair_features(mention: Observation, earlier: Observation) -> list[float]:
    own, theirs = mention.wording.content, earlier.wording.content
    own_stems, their_stems = mention.wording.stems, earlier.wording.stems
    shared = len(own_stems & their_stems)
    likeness = float(mention.gist @ earlier.gist) if own and theirs else 0.0
    mentions, turns = mention.number - earlier.number, mention.turn - earlier.turn
    return [
        2 * likeness,
        2 * max(0.0, likeness) ** 3,
        shared / max(1, len(own_stems)),
        shared / max(1, len(their_stems)),
        math.log1p(min(shared, 6)),
        bool(own) and own == theirs,
        bool(own & theirs & COLOURS),
        bool(own & COLOURS and theirs & COLOURS and not own & theirs & COLOURS),
        not theirs,
        math.log1p(min(len(theirs), 12)) - 1,
        earlier.wording.is_question,
        earlier.wording.is_other,
        mentions == 1,
        mentions == 2,
        math.log(min(mentions, 40)) / 2 - 1,
        turns == 0,
        turns == 1,
        turns == 2,
        math.log1p(min(turns, 40)) / 2 - 1,
        mention.speaker == earlier.speaker,
        mention.round == earlier.round,
        bool(own_stems & their_stems - _COLOUR_STEMS),
        bool(mention.wording.phrases & earlier.wording.phrases),
        bool(own) and own_stems <= their_stems,
        bool(theirs) and their_stems <= own_stems,
        0 < shared < min(len(own_stems), len(their_stems)),
        len(mention.wording.words) - len(earlier.wording.words) > 2,
    ]


class Linker(nn.Module):
    def __init__(self, width: int = 48) -> None:
        super().__init__()
        self.pair = nn.Linear(PAIR_FEATURES, width)
        self.mention = nn.Linear(MENTION_FEATURES, width)
        self.entity = nn.Sequential(
            nn.Dropout(0.2),
            nn.Linear(3 * width + ENTITY_FEATURES, width),
            nn.GELU(),
            nn.Linear(width, 1),
        )
        self.new = nn.Linear(MENTION_FEATURES, 1)

    def forward(self, links: Links) -> tuple[Tensor, Tensor]:
        """A logit for each entity, and one for a new entity."""
        present = links.present[..., None]
        hidden = (self.pair(links.pairs) + self.mention(links.mention)[..., None, None, :]).relu()
        hidden = hidden * present
        mean = hidden.sum(dim=-2) / present.sum(dim=-2).clamp(min=1)
        summary = [hidden[..., 0, :], hidden.amax(dim=-2), mean, 3 * links.entities]
        logits = self.entity(torch.cat(summary, dim=-1))
        known = logits[..., 0].float().masked_fill(~links.present[..., 0], -torch.inf)
        return known, self.new(links.mention).float()

    def load(self, folder: Path) -> Self:
        with loading(folder):
            weights = load_file(folder / LINKER_WEIGHTS)
            for name, own in self.state_dict().items():
                if own.dim() == 2:  # before format 4 there were fewer features
                    missing = max(0, own.shape[1] - weights[name].shape[1])
                    weights[name] = F.pad(weights[name], (0, missing))
            self.load_state_dict(weights)
        return self.eval()
