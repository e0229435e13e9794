"""How a search chooses its next tokens: the best few, or at random."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from vlkit.captioning.decoding.endings import Endings
from vlkit.text.vocabulary import END

# Beams that differ only in an "a" or a "the" are no choice, so an extension is held back by this
# for each better one that adds the same word.
_SAME_WORD_PENALTY = 0.5
_SHORTLIST = 4  # extensions that are looked at, for each beam


class Step(NamedTuple):
    """All are (groups, rows)."""

    totals: Tensor  # of the rows that go on
    parents: Tensor
    tokens: Tensor
    ended: Tensor  # each present row's total, were it to end here
    natural: Tensor  # whether it would choose to


class Beams:
    groups = 1  # for each image

    def __init__(self, beams: int, wanted: int) -> None:
        self.width, self.wanted = max(beams, wanted), wanted

    def choose(self, extended: Tensor, live: Tensor, length: int) -> Step:
        ended, size = extended[..., END].clone(), extended.shape[2]
        extended[..., END] = -torch.inf
        totals, chosen = _varied(extended.flatten(1), self.width, size)
        natural = ended >= torch.cat([totals, ended], dim=1).topk(self.width).values[:, -1:]
        return Step(totals, chosen // size, chosen % size, ended, natural)

    def is_done(self, step: Step, endings: Endings, live: Tensor, length: int) -> Tensor:
        return endings.least_of_best(live, self.wanted) >= step.totals[:, :1] / length


class Sampling:
    """A sample is a beam of one that chooses at random."""

    width = wanted = 1

    def __init__(
        self, count: int, temperature: float, seeds: Sequence[int | None], steps: int
    ) -> None:
        self.groups, self.temperature = count, temperature
        generators = (None if s is None else torch.Generator().manual_seed(s) for s in seeds)
        self.shares = 1 - torch.cat([torch.rand(steps, count, generator=g) for g in generators], 1)

    def choose(self, extended: Tensor, live: Tensor, length: int) -> Step:
        scores, shares = extended[:, 0], self.shares[length - 1].to(live.device)[live, None]
        chosen = _draw(scores, shares, self.temperature)
        return Step(scores.gather(1, chosen), 0 * chosen, chosen, extended[..., END], chosen == END)

    def is_done(self, step: Step, endings: Endings, live: Tensor, length: int) -> Tensor:
        return step.natural | step.totals.isinf()


def _varied(scores: Tensor, width: int, words: int) -> tuple[Tensor, Tensor]:
    """`topk`, but for the penalty on adding the same word. The scores stay as they are."""
    scores, places = scores.topk(min(_SHORTLIST * width, scores.shape[1]))
    added = places % words
    better = (added[..., None] == added[:, None]).tril(-1).sum(dim=-1)
    kept = (scores - _SAME_WORD_PENALTY * better).topk(width).indices
    return scores.gather(1, kept), places.gather(1, kept)


def _draw(scores: Tensor, shares: Tensor, temperature: float) -> Tensor:
    """From one random number a row, where `torch.multinomial` would draw one for every word."""
    cumulative = (scores * (1 / temperature)).softmax(dim=-1).cumsum_(dim=-1)
    return torch.searchsorted(cumulative, shares * cumulative[:, -1:]).clamp(
        max=scores.shape[1] - 1
    )
