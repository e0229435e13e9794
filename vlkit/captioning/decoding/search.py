"""Batched beam search and sampling, with a key-value cache."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from vlkit.captioning.config import CaptionerConfig
from vlkit.captioning.decoding.endings import Endings, Hypothesis
from vlkit.captioning.decoding.grammar import Grammar, SubwordGrammar
from vlkit.captioning.decoding.strategies import Beams, Sampling
from vlkit.errors import ModelError
from vlkit.settings import Settings
from vlkit.text.vocabulary import START

_SHRINK_AT = 0.8  # finished images leave the batch once only this share of it is still going


class SearchSettings(Settings):
    beams: int = Field(10, ge=1, le=64)  # 1 is greedy
    sample: bool = False
    temperature: float = Field(1.0, gt=0)  # for sampling
    n_best: int = Field(1, ge=1, le=64)
    max_words: int | None = Field(None, ge=2, le=1000)  # the model's own limit by default
    seed: int = 0  # for sampling

    @model_validator(mode="after")
    def _temperature_needs_sampling(self) -> Self:
        if self.temperature != 1 and not self.sample:
            raise ValueError("a temperature only applies to sampling")
        return self


class Pictures(Protocol):
    """Encoded pictures, each of which serves the same number of consecutive rows."""

    @property
    def device(self) -> torch.device: ...
    def __len__(self) -> int: ...
    def select(self, pictures: Tensor, /) -> Self: ...


class Decoder(Protocol):
    config: CaptionerConfig

    def step(self, ids: Tensor, memory: Any, past: Any) -> tuple[Tensor, list[Any]]:
        """Logits after each row's last token, and the rows' past, whose parts can `select` rows."""


@torch.no_grad()
def search(
    model: Decoder,
    grammar: Grammar | SubwordGrammar,
    memory: Pictures,
    settings: SearchSettings,
    seeds: Sequence[int] | None = None,
    guidance: Tensor | None = None,
    spares: int = 0,
) -> list[list[Hypothesis]]:
    """Each image's `n_best` captions, best first. No image's result depends on the others.

    A beam search comes across more captions than it waits for: it adds up to `spares` of those.
    Sampling takes a seed for each image, or else torch's own random numbers.
    """
    max_words = settings.max_words or model.config.architecture.max_words
    steps, images = grammar.most_tokens(max_words) + 1, len(memory)
    strategy: Beams | Sampling = Beams(settings.beams, settings.n_best)
    if settings.sample:
        strategy = Sampling(settings.n_best, settings.temperature, seeds or [None] * images, steps)
    rows = _Rows.start(memory, guidance, strategy.groups, strategy.width)
    endings = Endings(len(rows.live), steps, strategy.width, memory.device)
    for length in range(1, steps + 1):
        step = strategy.choose(rows.extensions(model, grammar, max_words), rows.live, length)
        endings.add(
            rows.live, rows.ids, step.ended.masked_fill(rows.done, -torch.inf), step.natural
        )
        rows.done |= strategy.is_done(step, endings, rows.live, length)
        if rows.done.all():
            break
        rows.advance(step.totals, step.parents, step.tokens)
    found, each = endings.best(strategy.wanted, spares), strategy.groups
    joined = [sum(found[image * each : (image + 1) * each], []) for image in range(images)]
    if not all(joined):
        raise ModelError("the model's vocabulary has no words that make a sentence")
    return [sorted(own, key=lambda hypothesis: -hypothesis.score) for own in joined]


@dataclass
class _Rows:
    """The captions being written. An image has some groups of them, and a group some rows."""

    memory: Pictures
    guidance: Tensor | None
    live: Tensor  # the groups that are still in the batch
    done: Tensor  # (groups, 1)
    totals: Tensor  # (groups, rows): log-probabilities so far
    ids: Tensor  # (all rows, length)
    past: Any = None

    @classmethod
    def start(cls, memory: Pictures, guidance: Tensor | None, groups: int, width: int) -> Self:
        live = torch.arange(len(memory) * groups, device=memory.device)
        totals = torch.full((len(live), width), -torch.inf, device=memory.device)
        totals[:, 0] = 0
        done, ids = totals[:, :1].isinf(), live.new_full((totals.numel(), 1), START)
        return cls(memory, guidance, live, done, totals, ids)

    def extensions(self, model: Decoder, grammar: Grammar | SubwordGrammar, limit: int) -> Tensor:
        """Each row's total after each token: (groups, rows, tokens)."""
        logits, self.past = model.step(self.ids[:, -1], self.memory, self.past)
        log_p = logits.log_softmax(-1).masked_fill_(grammar(self.ids, limit), -torch.inf)
        if self.guidance is not None:
            log_p.view(len(self.guidance), -1, log_p.shape[1]).add_(self.guidance[:, None])
        return log_p.view(*self.totals.shape, -1).add_(self.totals[..., None])

    def advance(self, totals: Tensor, parents: Tensor, tokens: Tensor) -> None:
        """Add each row's token to its parent's, and let finished images go."""
        (groups, width), device = totals.shape, totals.device
        rows, each = (
            parents + width * torch.arange(groups, device=device)[:, None],
            groups // len(self.memory),
        )
        (unfinished,) = (~self.done.view(-1, each).all(dim=1)).nonzero(as_tuple=True)
        if len(unfinished) <= _SHRINK_AT * len(self.memory):
            kept = (each * unfinished[:, None] + torch.arange(each, device=device)).flatten()
            self.live, self.done = self.live[kept], self.done[kept]
            totals, rows, tokens = totals[kept], rows[kept], tokens[kept]
            self.memory = self.memory.select(unfinished)
            self.guidance = None if self.guidance is None else self.guidance[unfinished]
        if width > 1 or rows.numel() < len(self.ids):
            self.past = [layer.select(rows.flatten()) for layer in self.past]
        self.totals, self.ids = totals, torch.cat([self.ids[rows.flatten()], tokens.view(-1, 1)], 1)
