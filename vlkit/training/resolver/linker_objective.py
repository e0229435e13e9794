"""Training the linker: each labelled mention should choose its gold entity, or a new one."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vlkit.data.dialogue import Dialogue
from vlkit.resolution.matching.queries import Queries
from vlkit.resolution.matching.wording import read_wording
from vlkit.resolution.memory.entity import Entity
from vlkit.resolution.memory.link_features import SAME_ROUND, Links, link_features
from vlkit.resolution.memory.linker import Linker
from vlkit.resolution.memory.observation import Observation
from vlkit.training.objective import Objective

_NEW = -1


def link_examples(dialogue: Dialogue, queries: Queries) -> Iterator[tuple[Links, int]]:
    """Needs no images."""
    labelled = dialogue.labelled()
    wordings = [read_wording(dialogue.turns[turn], m, queries.noun) for turn, m in labelled]
    queries.prefetch((wording, wording.wanted) for wording in wordings)
    entities: dict[str, Entity] = {}
    previous, settings, no_images = None, queries.settings, np.ones(0, bool)
    for (number, mention), wording in zip(labelled, wordings, strict=True):
        turn = dialogue.turns[number]
        seen = Observation.after(previous, number, turn, wording, queries, (), no_images)
        referent, *others = mention.referents or []
        if not others:
            if entities:
                target = list(entities).index(referent) if referent in entities else _NEW
                yield link_features(seen, list(entities.values()), previous), target
            entity = entities.pop(referent, Entity.unseen(seen))
            entities[referent] = entity.joined_by(seen, 1.0, settings.members)
            entities = dict(list(entities.items())[-settings.entities :])
        previous = seen


class LinkerObjective(Objective):
    def __init__(self, linker: Linker, examples: Sequence[tuple[Links, int]]) -> None:
        super().__init__()
        self.linker, self.examples = linker, examples

    def __len__(self) -> int:
        return len(self.examples)

    def forward(self, examples: Sequence[int]) -> Tensor:
        links, targets = zip(*(self.examples[index] for index in examples), strict=True)
        batch = Links(*(_stack_padded(part).to(self.device) for part in zip(*links, strict=True)))
        if self.training:  # most chats have no rounds, so the linker must also do without
            batch.pairs[torch.rand(len(examples)) < 0.3, ..., SAME_ROUND] = 1
        logits = torch.cat(self.linker(batch), dim=-1)
        wanted = torch.tensor(targets, device=self.device) % logits.shape[1]
        return F.cross_entropy(logits, wanted, reduction="sum")


def _stack_padded(tensors: Sequence[Tensor]) -> Tensor:
    shape = np.max([tensor.shape for tensor in tensors], axis=0)
    stacked = tensors[0].new_zeros(len(tensors), *shape)
    for row, tensor in zip(stacked, tensors, strict=True):
        row[tuple(map(slice, tensor.shape))] = tensor
    return stacked
