"""Reading a dialogue with the CRDG: finding its mentions, and describing what each refers to."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from vlkit.data.dialogue import Mention, Turn
from vlkit.hardware import varying_lengths
from vlkit.resolution.crdg import Crdg
from vlkit.resolution.drafts import Drafter
from vlkit.resolution.mention_finder import mentions_in
from vlkit.resolution.prompt import DESCRIPTION_TOKENS, Block, Line, normalise
from vlkit.resolution.token_tree import TokenTree
from vlkit.resolution.wording import with_negation
from vlkit.text.english import content_words

# A description may use these and the chat's own tokens, so it cannot bring in a thing that only
# the training data had.
_GLUE = "the a an one ones with without and or that is has not in on of two"
_REMEMBERED = 8
_BRANCHES_AT_ONCE = 32


@dataclass
class _Branch:
    question: list[int]
    fork: int
    allowed: Tensor
    drafter: Drafter
    draft: list[int]
    written: list[int] = field(default_factory=list)


class Describer:
    """One dialogue's context and key-value cache. A late turn costs no more than an early one."""

    def __init__(self, crdg: Crdg) -> None:
        self.crdg, self.prompter = crdg, crdg.prompter
        self.block = Block()
        self._cache: Any = None
        self._written: deque[list[int]] = deque(maxlen=_REMEMBERED)  # descriptions, to draft from

    def skip(self, turns: Iterable[Turn]) -> None:
        """Take turns in as context without running the model."""
        lines = (line for turn in turns for line in self.prompter.lines(turn))
        for block in self.prompter.blocks(lines, self.block):
            self.block, self._cache = block, None

    def read(self, turns: Sequence[Turn]) -> Iterator[Turn]:
        """The turns with their mentions, found unless given, described and free of gold labels."""
        lines = (line for turn in turns for line in self.prompter.lines(turn))
        pending: list[Mention] = []
        for block in self.prompter.blocks(lines, self.block):
            with varying_lengths():
                by_line = self._read(block)
            for line, described in zip(block.lines[block.known :], by_line, strict=True):
                pending += described
                if line.covers.stop == len(line.turn.text):
                    pending.sort(key=lambda mention: (mention.start, mention.end))
                    yield line.turn.model_copy(update={"mentions": pending})
                    pending = []

    @torch.inference_mode()
    def _read(self, block: Block) -> list[list[Mention]]:
        from transformers import DynamicCache

        # Held aside while it changes, so that a failure cannot leave a stale cache behind.
        cache, self._cache = self._cache, None
        if cache is None or block.number != self.block.number:
            cache = DynamicCache()
        trunk, new = self.prompter.trunk(block), range(block.known, len(block.lines))
        mentions = {index: block.lines[index].given_mentions() for index in new}
        if unknown := [i for i in new if _needs_finding(block.lines[i])]:
            cached = cache.get_seq_length()
            _, states = self.crdg(TokenTree(trunk.ids), cache)
            own = [states[trunk.starts[i] - cached : trunk.ends[i] - 1 - cached] for i in unknown]
            for index, logits in zip(unknown, self.crdg.finder(own), strict=True):
                mentions[index] += _found(block.lines[index], logits)

        asked = [(index, mention) for index in new for mention in mentions[index]]
        branches = [self._branch(block.lines[: i + 1], trunk.ends[i], m) for i, m in asked]
        runnable = [branch for branch in branches if branch]
        for start in range(0, len(runnable), _BRANCHES_AT_ONCE):
            self._write(TokenTree(trunk.ids), runnable[start : start + _BRANCHES_AT_ONCE], cache)
            cache.crop(len(trunk.ids) - cache.get_seq_length())

        self._written.extend(branch.written for branch in runnable)
        described: dict[int, list[Mention]] = {index: [] for index in new}
        for (index, mention), branch in zip(asked, branches, strict=True):
            written = self.prompter.decode(branch.written) if branch else ""
            own_words = " ".join(normalise(block.lines[index].turn.words_at(mention)).split())
            described[index].append(
                mention.model_copy(update={"description": written or own_words, "referents": None})
            )
        self.block, self._cache = block, cache
        return list(described.values())

    def _branch(self, lines: Sequence[Line], fork: int, mention: Mention) -> _Branch | None:
        prompter, turn = self.prompter, lines[-1].turn
        if (question := prompter.question(turn, mention)) is None:
            return None
        words = prompter.encode_words(turn.words_at(mention))
        chat = [line.ids for line in lines]
        allowed = sorted({*chain(*chat), *words, prompter.end, *prompter.fixed(f" {_GLUE}")})
        is_pronoun = not content_words(turn.words_at(mention))
        drafter = Drafter(chat, self._written, words, is_pronoun, prompter.end)
        device = self.crdg.model.device
        return _Branch(question, fork, torch.tensor(allowed, device=device), drafter, drafter([]))

    def _write(self, tree: TokenTree, branches: list[_Branch], cache: Any) -> None:
        """Greedy decoding. A pass also checks a draft copied from the chat, so few are needed."""
        active = {tree.fork(branch.fork): branch for branch in branches}
        while active:
            cached = cache.get_seq_length()
            grown = {
                number: tree.grow(number, (branch.written[-1:] or branch.question) + branch.draft)
                for number, branch in active.items()
            }
            states, _ = self.crdg(tree, cache)
            for number, places in grown.items():
                branch = active[number]
                first = places.stop - len(branch.draft) - 1
                logits = self.crdg.logits(
                    states[first - cached : places.stop - cached], branch.allowed
                )
                accepted = self._accept(branch, branch.allowed[logits.argmax(dim=-1)].tolist())
                if accepted is None:
                    del active[number]
                else:
                    tree.drop(number, range(first + accepted, places.stop))
                    branch.draft = branch.drafter(branch.written)

    def _accept(self, branch: _Branch, choices: list[int]) -> int | None:
        """Keep choices up to the first that leaves the draft: how many, or None at the end."""
        for count, (choice, drafted) in enumerate(
            zip(choices, [*branch.draft, None], strict=True), 1
        ):
            if choice == self.prompter.end or len(branch.written) == DESCRIPTION_TOKENS:
                break
            branch.written.append(choice)
            if (looped := _loop_length(branch.written)) > 0:
                del branch.written[-looped:]
                break
            if choice != drafted:
                return count
        return None


def _needs_finding(line: Line) -> bool:
    return bool(line.ids) and (line.turn.mentions is None or line.turn.partial)


def _found(line: Line, logits: Tensor) -> list[Mention]:
    turn = line.turn
    found = (with_negation(turn, mention) for mention in mentions_in(line, logits))
    return [
        mention.model_copy(update={"silent": turn.mentions is not None})
        for mention in found
        if not any(m.start < mention.end and mention.start < m.end for m in turn.mentions or [])
    ]


def _loop_length(ids: list[int]) -> int:
    """The length of a phrase that has just been written twice in a row, or 0."""
    sizes = range(2, len(ids) // 2 + 1)
    return next((size for size in sizes if ids[-size:] == ids[-2 * size : -size]), 0)
