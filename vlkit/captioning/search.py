"""Batched beam search and sampling, with a key-value cache."""

from typing import NamedTuple, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from vlkit.captioning.grammar import Grammar
from vlkit.captioning.model import CaptionModel, Memory
from vlkit.settings import Settings
from vlkit.text.vocabulary import END, START

# Puts a caption that the length limit cut behind every one that ended of its own accord.
_CUT_PENALTY = 1e3


class SearchSettings(Settings):
    beams: int = Field(3, ge=1, le=64)  # 1 is greedy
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


class Hypothesis(NamedTuple):
    ids: list[int]  # the words alone
    score: float  # mean log-probability of the words and the end, with any guidance added


@torch.no_grad()
def search(
    model: CaptionModel,
    grammar: Grammar,
    memory: Memory,
    settings: SearchSettings,
    generator: torch.Generator | None = None,
    guidance: Tensor | None = None,
) -> list[list[Hypothesis]]:
    """Each image's `n_best` captions, best first. No image's result depends on the others."""
    images, device = len(memory.bias), memory.bias.device
    # A sample is a beam of one that chooses at random.
    groups = images * settings.n_best if settings.sample else images
    width = 1 if settings.sample else max(settings.beams, settings.n_best)
    wanted = 1 if settings.sample else settings.n_best
    limit = settings.max_words or model.config.architecture.max_words

    ids = torch.full((groups * width, 1), START, device=device)
    totals = torch.full((groups, width), -torch.inf, device=device)
    totals[:, 0] = 0
    first_rows = torch.arange(groups, device=device)[:, None] * width
    done = torch.zeros(groups, 1, dtype=torch.bool, device=device)
    prefixes, endings, past = [], [], None
    for length in range(1, limit + 2):
        states, past = model.decode(ids[:, -1:], memory, past)
        log_p = model.logits(states[:, 0]).log_softmax(-1).masked_fill_(grammar(ids), -torch.inf)
        if length == limit:  # the last word must be one that a sentence can end on
            log_p.masked_fill_(grammar.dangling, -torch.inf)
        if guidance is not None:
            log_p += guidance.repeat_interleave(len(log_p) // images, dim=0)
        extended = totals[..., None] + log_p.view(groups, width, -1)
        ending = extended[..., END] / length
        if settings.sample:
            chosen = _draw(log_p / settings.temperature, generator)
            natural = chosen == END
        else:
            natural = extended[..., END] >= extended.flatten(1).topk(width).values[:, -1:]
            extended[..., END] = -torch.inf
            chosen = extended.flatten(1).topk(width).indices
        prefixes.append(ids)
        endings.append((ending.double() - _CUT_PENALTY * ~natural).masked_fill(done, -torch.inf))

        totals = extended.flatten(1).gather(1, chosen)
        if settings.sample:
            done |= natural
        else:
            last_wanted = torch.cat(endings, dim=1).topk(wanted).values[:, -1:]
            done |= last_wanted >= totals[:, :1] / length
        if done.all():
            break
        rows = (first_rows + chosen // log_p.shape[1]).flatten()
        ids = torch.cat([ids[rows], (chosen % log_p.shape[1]).view(-1, 1)], dim=1)
        if width > 1:
            past = [layer.select(rows) for layer in past]

    found = _best(prefixes, torch.cat(endings, dim=1), width, wanted)
    each = groups // images
    joined = (sum(found[image * each : (image + 1) * each], []) for image in range(images))
    return [sorted(own, key=lambda hypothesis: -hypothesis.score) for own in joined]


def _draw(logits: Tensor, generator: torch.Generator | None) -> Tensor:
    """One random number a row, where `torch.multinomial` would draw one for every word."""
    cumulative = logits.softmax(dim=-1).cumsum(dim=-1)
    share = 1 - torch.rand(len(logits), 1, generator=generator).to(logits.device)
    return torch.searchsorted(cumulative, share * cumulative[:, -1:]).clamp(max=logits.shape[1] - 1)


def _best(
    prefixes: list[Tensor], endings: Tensor, width: int, count: int
) -> list[list[Hypothesis]]:
    scores, places = endings.topk(count)
    scores = scores.where(scores > -_CUT_PENALTY, scores + _CUT_PENALTY)
    written = [prefix.cpu() for prefix in prefixes]
    return [
        [
            Hypothesis(written[place // width][group * width + place % width, 1:].tolist(), score)
            for score, place in zip(own_scores, own_places, strict=True)
            if score > -torch.inf
        ]
        for group, (own_scores, own_places) in enumerate(
            zip(scores.tolist(), places.tolist(), strict=True)
        )
    ]
