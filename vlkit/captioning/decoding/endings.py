"""The captions that a search has come across, and their order."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from vlkit.text.vocabulary import PAD

# Puts a caption that the length limit cut behind every one that ended of its own accord.
_CUT_PENALTY = 100.0


class Hypothesis(NamedTuple):
    ids: list[int]  # with neither start nor end
    score: float  # mean log-probability of the tokens and the end, with any guidance added


class Endings:
    """Every row may end at every step. This holds what it would then say, and its score."""

    def __init__(self, groups: int, steps: int, width: int, device: torch.device) -> None:
        self.said: list[Tensor] = []
        self.scores = torch.full((groups, steps, width), -torch.inf, device=device)

    def add(self, live: Tensor, ids: Tensor, totals: Tensor, natural: Tensor) -> None:
        (groups, _, width), length = self.scores.shape, ids.shape[1]
        self.said.append(ids.new_full((groups, width, length), PAD))
        self.said[-1][live] = ids.view(len(live), width, -1)
        self.scores[live, length - 1] = totals / length - _CUT_PENALTY * ~natural

    def least_of_best(self, live: Tensor, count: int) -> Tensor:
        return self.scores[live, : len(self.said)].flatten(1).topk(count).values[:, -1:]

    def best(self, count: int, spares: int) -> list[list[Hypothesis]]:
        """Each group's best, and then some spares, none of which was cut."""
        steps = len(self.said)
        endings = self.scores[:, :steps].flatten(1)
        scores, places = endings.topk(min(count + spares, endings.shape[1]))
        scores[:, count:].masked_fill_(scores[:, count:] <= -_CUT_PENALTY, -torch.inf)
        scores = scores.where(scores > -_CUT_PENALTY, scores + _CUT_PENALTY)
        padded = [F.pad(ids, (0, steps - ids.shape[2]), value=PAD) for ids in self.said]
        written = torch.cat(padded, dim=1).take_along_dim(places[..., None], dim=1)[..., 1:]
        return [
            [
                Hypothesis([token for token in ids if token != PAD], score)
                for ids, score in zip(own_ids, own_scores, strict=True)
                if score > -torch.inf
            ]
            for own_ids, own_scores in zip(written.tolist(), scores.tolist(), strict=True)
        ]


def reranked(hypotheses: list[Hypothesis], recognised: Tensor, weight: float) -> list[Hypothesis]:
    totals = recognised.new_tensor([score for _, score in hypotheses]) + weight * recognised
    # The winner keeps its score, which so still says how sure the model is of what it sees.
    changes = weight * (recognised - recognised[totals.argmax()])
    pairs = zip(hypotheses, changes.tolist(), strict=True)
    changed = (Hypothesis(ids, score + change) for (ids, score), change in pairs)
    return sorted(changed, key=lambda hypothesis: -hypothesis.score)
