"""Whether each picture fits a description, by its looks, its fields and what was said of it.

A cosine only ranks pictures. To say "these three" or "none", it is set beside others: those of
the picture's rivals, of its own kind of thing, and of each colour.
"""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from vlkit.loading.hub import loading
from vlkit.loading.model_folder import read_weights, write_weights
from vlkit.resolution.arrays import Vector
from vlkit.resolution.matching.nouns import Nouns
from vlkit.resolution.matching.queries import Queries
from vlkit.resolution.matching.terms import spelt_as, terms_of
from vlkit.text.english import COLOURS

_WEIGHTS = "fit.safetensors"
_COLOURS = sorted({*COLOURS, "beige", "teal", "navy"} - {"grey"})
_COLOUR_TERMS = {term: at for at, colour in enumerate(_COLOURS) for term in terms_of(colour)}
_SIGNS, _WIDTH = 21, 48


class Pictures(NamedTuple):
    embeddings: Vector
    fields: Sequence[frozenset[str]]  # each one's terms
    remarks: Sequence[frozenset[str]]


class Fit(nn.Module):
    colours: Tensor  # their text embeddings
    usual: Tensor  # the mean embedding of pictures

    def __init__(self, nouns: Nouns) -> None:
        super().__init__()
        self.nouns = torch.stack(list(nouns.embeddings.values())).float()
        self.register_buffer("colours", torch.zeros(len(_COLOURS), self.nouns.shape[1]))
        self.register_buffer("usual", torch.zeros(self.nouns.shape[1]))
        self.judge = nn.Sequential(
            nn.Linear(_SIGNS, _WIDTH),
            nn.SiLU(),
            nn.Linear(_WIDTH, _WIDTH),
            nn.SiLU(),
            nn.Linear(_WIDTH, 1),
        )

    def ground(self, embed: Callable[[Sequence[str]], Tensor], pictures: Tensor) -> None:
        self.colours = embed([f"a {colour} object" for colour in _COLOURS]).clone()
        self.usual = pictures.mean(dim=0)

    def forward(self, signs: Tensor) -> Tensor:
        """A logit for each picture."""
        return self.judge(signs)[..., 0]

    def signs(self, words: str, is_several: bool, queries: Queries, pictures: Pictures) -> Tensor:
        """(pictures, signs), each of about unit size."""
        images, terms = torch.from_numpy(pictures.embeddings), terms_of(words)
        text = torch.from_numpy(queries.meaning(f"the {words}"))  # so that "one" can be a noun
        neutral = torch.from_numpy(queries.plain(queries.neutral))
        match, kind = 30 * images @ text, (30 * images @ self.nouns.T).max(dim=1)
        gain = match - 30 * images @ neutral
        colours = [_COLOUR_TERMS[term] for term in sorted(terms) if term in _COLOUR_TERMS]
        shades = (100 * (images - self.usual / 2) @ self.colours.T).log_softmax(dim=1)
        signs = [
            match - 2,
            gain,
            match - kind.values,
            _lead(match),
            _lead(gain),
            match - match.median(),
            30 * text @ self.usual,
            5 * (self.nouns @ text)[kind.indices] - 4,
            5 * text @ neutral - 4,
            shades[:, colours].sum(dim=1) / (3 * max(len(colours), 1)),
            bool(colours),
            math.log(1 + len(terms)) - 1,
            is_several,
            *_word_signs(terms, pictures),
        ]
        columns = (torch.as_tensor(own, dtype=torch.float32).expand(len(images)) for own in signs)
        return torch.stack(list(columns), dim=1)

    def save(self, folder: Path) -> None:
        write_weights(folder / _WEIGHTS, self.state_dict())

    def load(self, folder: Path) -> Self:
        with loading(folder):
            self.load_state_dict(read_weights(folder, _WEIGHTS))
        return self


def _lead(scores: Tensor) -> Tensor:
    """Each one's lead over the best of the others."""
    if len(scores) == 1:
        return torch.ones(1)
    best, second = scores.topk(2).values
    return (scores - torch.where(scores == best, second, best)).clamp(-3, 3)


def holding(terms: frozenset[str], *bags: Sequence[frozenset[str]]) -> list[Tensor]:
    """For each list of bags, which bag holds which term: (bags, terms)."""
    known = frozenset().union(*(bag for own in bags for bag in own))
    spelt = [spelt_as(term, known) for term in sorted(terms)]
    return [torch.tensor([[t in bag for t in spelt] for bag in own]).float() for own in bags]


def _word_signs(terms: frozenset[str], pictures: Pictures) -> list[Tensor]:
    in_fields, in_remarks = holding(terms, pictures.fields, pictures.remarks)
    held, count = in_fields.maximum(in_remarks), max(len(terms), 1)
    is_colour = torch.tensor([term in _COLOUR_TERMS for term in sorted(terms)]).float()
    telling = held @ ((1 - held.mean(dim=0)) * (1 - is_colour))
    has_colour = torch.tensor([not own.isdisjoint(_COLOUR_TERMS) for own in pictures.fields])
    share = held.sum(dim=1) / count
    return [
        2 * in_fields.sum(dim=1) / count,
        2 * in_remarks.sum(dim=1) / count,
        2 * (share == 1),
        2 * (share - share.max()),
        2 * share.max(),
        telling.clamp(max=2),
        (telling - telling.max()).clamp(min=-2),
        has_colour * ((2 * in_fields - 1) @ is_colour).clamp(-1, 1),
    ]
