"""Training the CRDG: loss on the descriptions alone, and on the mention finder's tags."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from vlkit.data.dialogue import Dialogue, Turn
from vlkit.errors import DataError
from vlkit.language.token_tree import TokenTree
from vlkit.resolution.crdg.mention_finder import tags_of
from vlkit.resolution.crdg.model import Crdg
from vlkit.resolution.crdg.prompt import DESCRIPTION_TOKENS, Block, Prompter
from vlkit.text.english import DETERMINERS
from vlkit.training.objective import Objective
from vlkit.training.processes import map_across_processes
from vlkit.training.resolver.descriptions import with_targets


@dataclass(frozen=True)
class Packed:
    """A block of a dialogue with all of its mentions, as one sequence."""

    tree: TokenTree
    places: list[int]  # the tokens whose successors are learnt
    targets: list[int]
    tagged: list[tuple[int, list[int]]]  # where a line starts, and its tags


def pack(prompter: Prompter, block: Block) -> Packed:
    trunk = prompter.trunk(block)
    packed = Packed(TokenTree(trunk.ids), [], [], [])
    for index, line in list(enumerate(block.lines))[block.known :]:
        if line.ids and _shows_spans(line.turn):
            packed.tagged.append((trunk.places[index].start, tags_of(line)))
        for mention in line.given_mentions():
            if mention.description and (question := prompter.question(line.turn, mention)):
                answer = prompter.word_ids(mention.description)[:DESCRIPTION_TOKENS]
                branch = packed.tree.fork(trunk.fork_after(index))
                places = packed.tree.grow(branch, question + answer)
                packed.places.extend(places[len(question) - 1 :])
                packed.targets.extend([*answer, prompter.end])
    return packed


def _shows_spans(turn: Turn) -> bool:
    """A mark on all of "do you have a red bus?" says that it refers, but not with which words."""
    if turn.mentions is None or turn.partial:
        return False
    whole = any(mention.end - mention.start == len(turn.text) for mention in turn.mentions)
    return not whole or turn.text.split()[0].lower() in DETERMINERS


class CrdgObjective(Objective):
    def __init__(
        self, crdg: Crdg, train: Sequence[Dialogue], validation: Sequence[Dialogue]
    ) -> None:
        super().__init__()
        self.crdg = crdg
        self.examples, self.held_out = self._pack_all(train), self._pack_all(validation)
        if not any(example.targets for example in self.examples):
            raise DataError(
                "no mention has a description or referents, so there is nothing to learn"
            )

    def _pack_all(self, dialogues: Sequence[Dialogue]) -> list[Packed]:
        prompter, examples = self.crdg.prompter, []
        for dialogue in dialogues:
            turns = with_targets(dialogue, prompter.config.window).turns
            lines = (line for turn in turns for line in prompter.lines(turn))
            examples += [pack(prompter, block) for block in prompter.blocks(lines)]
        return [example for example in examples if example.targets or example.tagged]

    def __len__(self) -> int:
        return len(self.examples)

    def weight(self, examples: Sequence[int]) -> float:
        return sum(_terms(self.examples[index]) for index in examples)

    def forward(self, examples: Sequence[int]) -> Tensor:
        return torch.stack([self.loss(self.examples[index]) for index in examples]).sum()

    def loss(self, example: Packed) -> Tensor:
        states = self.crdg(example.tree)
        targets = torch.tensor(example.targets, dtype=torch.long, device=self.device)
        loss = F.cross_entropy(self.crdg.logits(states[example.places]), targets, reduction="sum")
        if example.tagged:
            lines = [states[start : start + len(tags)] for start, tags in example.tagged]
            tags = torch.tensor([t for _, own in example.tagged for t in own], device=self.device)
            loss = loss + F.cross_entropy(torch.cat(self.crdg.finder(lines)), tags, reduction="sum")
        return loss

    def validate(self) -> float | None:
        if not self.held_out:
            return None
        losses = map_across_processes(lambda one: [self.loss(one[0]).item()], self.held_out, 1)
        return -sum(losses) / sum(map(_terms, self.held_out))


def _terms(example: Packed) -> int:
    return len(example.targets) + sum(len(tags) for _, tags in example.tagged)
