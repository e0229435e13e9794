"""Batched beam search and sampling, with a key-value cache."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, Self

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor

from vlkit.captioning.config import CaptionerConfig
from vlkit.captioning.decoding.grammar import Grammar, SubwordGrammar
from vlkit.settings import Settings
from vlkit.text.vocabulary import END, PAD, START

# Puts a caption that the length limit cut behind every one that ended of its own accord.
_CUT_PENALTY = 100.0
_SHRINK_AT = 0.8  # finished images leave the batch once only this share of it is still going
# Beams that differ only in an "a" or a "the" are no choice, so an extension is held back by this
# for each better one that adds the same word.
_SAME_WORD_PENALTY = 0.5
_SHORTLIST = 4  # extensions that are looked at, for each beam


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


class Hypothesis(NamedTuple):
    ids: list[int]  # the words alone
    score: float  # mean log-probability of the words and the end, with any guidance added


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
    images, device = len(memory), memory.device
    # A sample is a beam of one that chooses at random.
    groups = images * settings.n_best if settings.sample else images
    width = 1 if settings.sample else max(settings.beams, settings.n_best)
    wanted = 1 if settings.sample else settings.n_best
    max_words = settings.max_words or model.config.architecture.max_words
    limit = grammar.most_tokens(max_words)

    each = groups // images
    if settings.sample:
        generators = [torch.Generator().manual_seed(s) for s in seeds] if seeds else [None] * images
        shares = 1 - torch.cat([torch.rand(limit + 1, each, generator=g) for g in generators], 1)
    ids = torch.full((groups * width, 1), START, device=device)
    totals = torch.full((groups, width), -torch.inf, device=device)
    totals[:, 0] = 0
    live = torch.arange(groups, device=device)  # the groups that are still being decoded
    done = torch.zeros(groups, 1, dtype=torch.bool, device=device)
    # Every beam may end at every step. These hold what it would then say, and its score.
    prefixes: list[Tensor] = []
    endings = totals.new_full((groups, limit + 1, width), -torch.inf)
    past = None
    for length in range(1, limit + 2):
        logits, past = model.step(ids[:, -1], memory, past)
        log_p = logits.log_softmax(-1).masked_fill_(grammar(ids, max_words), -torch.inf)
        if guidance is not None:
            log_p.view(len(guidance), each * width, -1).add_(guidance[:, None])
        extended = log_p.view(len(live), width, -1).add_(totals[..., None]).flatten(1)
        ends = extended[:, END :: log_p.shape[1]]
        ended = ends.clone()
        if settings.sample:
            drawn = shares[length - 1].to(device)[live, None]
            chosen = _draw(extended, drawn, settings.temperature)
            natural, totals = chosen == END, extended.gather(1, chosen)
        else:
            ends.fill_(-torch.inf)
            totals, chosen = _varied(extended, width, log_p.shape[1])
            natural = ended >= torch.cat([totals, ended], dim=1).topk(width).values[:, -1:]
        prefixes.append(ids.new_full((groups, width, length), PAD))
        prefixes[-1][live] = ids.view(len(live), width, -1)
        scores = ended / length - _CUT_PENALTY * ~natural
        endings[live, length - 1] = scores.masked_fill(done, -torch.inf)

        if settings.sample:
            done |= natural | totals.isinf()
        else:
            last_wanted = endings[live, :length].flatten(1).topk(wanted).values[:, -1:]
            done |= last_wanted >= totals[:, :1] / length
        if done.all():
            break
        rows = torch.arange(len(live), device=device)[:, None] * width + chosen // log_p.shape[1]
        (unfinished,) = (~done.view(-1, each).all(dim=1)).nonzero(as_tuple=True)
        if len(unfinished) <= _SHRINK_AT * len(memory):
            kept = (each * unfinished[:, None] + torch.arange(each, device=device)).flatten()
            live, done, totals, chosen, rows = (t[kept] for t in (live, done, totals, chosen, rows))
            memory = memory.select(unfinished)
            guidance = None if guidance is None else guidance[unfinished]
        if width > 1 or rows.numel() < len(ids):
            past = [layer.select(rows.flatten()) for layer in past]
        ids = torch.cat([ids[rows.flatten()], (chosen % log_p.shape[1]).view(-1, 1)], dim=1)

    found = _best(prefixes, endings[:, :length].flatten(1), wanted, spares)
    joined = (sum(found[image * each : (image + 1) * each], []) for image in range(images))
    return [sorted(own, key=lambda hypothesis: -hypothesis.score) for own in joined]


def reranked(hypotheses: list[Hypothesis], recognised: Tensor, weight: float) -> list[Hypothesis]:
    totals = recognised.new_tensor([score for _, score in hypotheses]) + weight * recognised
    # The winner keeps its score, which so still says how sure the model is of what it sees.
    changes = weight * (recognised - recognised[totals.argmax()])
    pairs = zip(hypotheses, changes.tolist(), strict=True)
    changed = (Hypothesis(ids, score + change) for (ids, score), change in pairs)
    return sorted(changed, key=lambda hypothesis: -hypothesis.score)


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


def _best(
    prefixes: list[Tensor], endings: Tensor, count: int, spares: int
) -> list[list[Hypothesis]]:
    scores, places = endings.topk(min(count + spares, endings.shape[1]))
    scores[:, count:].masked_fill_(scores[:, count:] <= -_CUT_PENALTY, -torch.inf)  # no cut spares
    scores = scores.where(scores > -_CUT_PENALTY, scores + _CUT_PENALTY)
    padded = [F.pad(ids, (0, len(prefixes) - ids.shape[2]), value=PAD) for ids in prefixes]
    written = torch.cat(padded, dim=1).take_along_dim(places[..., None], dim=1)[..., 1:]
    return [
        [
            Hypothesis([word for word in ids if word != PAD], score)
            for ids, score in zip(own_ids, own_scores, strict=True)
            if score > -torch.inf
        ]
        for own_ids, own_scores in zip(written.tolist(), scores.tolist(), strict=True)
    ]
