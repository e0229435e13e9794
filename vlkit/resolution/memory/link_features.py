"""What the linker sees: how mentions relate (recency, shared words, likeness of meaning).

It never sees the words that describe, so what it learns on one kind of image holds for the others.
"""

import math
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vlkit.resolution.arrays import Indices, Vector
from vlkit.resolution.matching.wording import stem_of
from vlkit.resolution.memory.entity import Entity
from vlkit.resolution.memory.observation import Observation
from vlkit.text.english import COLOURS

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

# New features go last, so that `loading/upgrades.py` can give them no weight in an older linker.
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
    likeness: Tensor  # (entities, members): the cosine of the gists; 0 if either describes nothing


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
    pairs = np.zeros((1 + len(members), PAIR_FEATURES), np.float32)
    likeness = np.zeros(len(pairs), np.float32)
    if members:
        likeness[1:] = _likeness(mention, members)
        pairs[1:] = _pair_features(mention, members, likeness[1:])
    return Links(
        torch.tensor(_mention_features(mention, previous), dtype=torch.float32),
        torch.from_numpy(_entity_features(mention, entities, members, rows, likeness)),
        torch.from_numpy(pairs.take(rows, axis=0)),
        torch.from_numpy(present),
        torch.from_numpy(likeness[rows]),
    )


def _likeness(mention: Observation, members: Sequence[Observation]) -> list[float]:
    """One at a time, since a matrix product would copy the gists and wake NumPy's threads."""
    cosine, describes = mention.gist.dot, mention.wording.content
    return [cosine(own.gist) if describes and own.wording.content else 0 for own in members]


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
    rows: Indices,
    likeness: Vector,
) -> Vector:
    own = sorted(mention.wording.stems)
    said = [frozenset[str](), *(member.wording.stems for member in members)]
    flat = np.array([stem in stems for stems in said for stem in own], bool)
    uses = flat.reshape(len(said), len(own))
    counts = uses.take(rows.T, axis=0).sum(axis=0)  # (entities, the mention's stems)
    describing = np.array([bool(stems) for stems in said])[rows].sum(axis=1)
    unheard = (counts == 0).sum(axis=1)
    # "The Ferrari" has only ever been said of one car, and "the red one" of three.
    shares = counts / uses.sum(axis=0).clip(min=1)
    latest = rows[:, 0] - 1  # among the members
    is_this_round = np.array([one.round == mention.round for one in members], bool)[latest]
    is_done = np.array([mention.number - one.number > 4 for one in members], bool)[latest]
    columns = [
        counts.sum(axis=1) / (describing * len(own)).clip(min=1),
        (len(own) - unheard) / max(1, len(own)),
        np.log1p(unheard.clip(max=6)) / 2,
        bool(own) & (unheard == 0),
        np.log((rows > 0).sum(axis=1)) / 2,
        describing == 0,
        likeness[rows].sum(axis=1) / np.array([entity.gist_length for entity in entities]),
        is_this_round & is_done,
        (~is_this_round & bool(own)) / 2,
        shares.max(axis=1, initial=0),
        shares.sum(axis=1) / max(1, uses.any(axis=0).sum()),
        np.log1p(shares.sum(axis=1)),
    ]
    return np.array(columns, np.float32).T


def _pair_features(
    mention: Observation, members: Sequence[Observation], likeness: Vector
) -> Vector:
    """A column at a time, since a long chat has hundreds of members."""
    wording, earlier = mention.wording, [member.wording for member in members]
    own, stems, colours = wording.content, wording.stems, wording.content & COLOURS
    not_colours = stems - _COLOUR_STEMS
    shared = np.array([len(stems & theirs.stems) for theirs in earlier])
    their_stems = np.array([len(theirs.stems) for theirs in earlier])
    their_words = np.array([len(theirs.content) for theirs in earlier])
    has_colour = np.array([not COLOURS.isdisjoint(theirs.content) for theirs in earlier])
    same_colour = np.array([not colours.isdisjoint(theirs.content) for theirs in earlier])
    mentions = mention.number - np.array([member.number for member in members])
    turns = mention.turn - np.array([member.turn for member in members])
    columns = [
        2 * likeness,
        2 * likeness.clip(min=0).astype(float) ** 3,
        shared / max(1, len(stems)),
        shared / np.maximum(1, their_stems),
        np.log1p(np.minimum(shared, 6)),
        bool(own) & np.array([own == theirs.content for theirs in earlier]),
        same_colour,
        bool(colours) & has_colour & ~same_colour,
        their_words == 0,
        np.log1p(np.minimum(their_words, 12)) - 1,
        [theirs.is_question for theirs in earlier],
        [theirs.is_other for theirs in earlier],
        mentions == 1,
        mentions == 2,
        np.log(np.minimum(mentions, 40)) / 2 - 1,
        turns == 0,
        turns == 1,
        turns == 2,
        np.log1p(np.minimum(turns, 40)) / 2 - 1,
        [mention.speaker == member.speaker for member in members],
        [mention.round == member.round for member in members],
        [not not_colours.isdisjoint(theirs.stems) for theirs in earlier],
        [not wording.phrases.isdisjoint(theirs.phrases) for theirs in earlier],
        bool(own) & (shared == len(stems)),
        (their_words > 0) & (shared == their_stems),
        (shared > 0) & (shared < np.minimum(len(stems), their_stems)),
        [len(wording.words) - len(theirs.words) > 2 for theirs in earlier],
    ]
    return np.array(columns, np.float32).T
