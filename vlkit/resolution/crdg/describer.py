"""Reading a dialogue with the CRDG: finding its mentions, and describing what each refers to."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from vlkit.data.dialogue import Mention, Turn
from vlkit.errors import DataError
from vlkit.language.token_tree import TokenTree
from vlkit.resolution.crdg.decoding import Branch, write
from vlkit.resolution.crdg.drafts import Drafter
from vlkit.resolution.crdg.mention_finder import mentions_in
from vlkit.resolution.crdg.model import Crdg
from vlkit.resolution.crdg.prompt import Block, Line, normalise
from vlkit.resolution.matching.wording import with_negation
from vlkit.runtime.hardware import varying_lengths
from vlkit.text.english import content_words
lazy from vlkit.language.key_values import GrowingCache

# A description may use these and the chat's own tokens, so it cannot bring in a thing that only
# the training data had.
_GLUE = "the a an one ones with without and or that is has not in on of two"
_REMEMBERED = 8
_BRANCHES_AT_ONCE = 128


@dataclass
class _Reading:
    """A block's line that has not been read before."""

    chat: tuple[Line, ...]  # its block, up to and with itself
    trunk: int  # the block's number in the tree
    tokens: range  # in that trunk, without its line break
    fork: int  # where its mentions branch off
    mentions: list[Mention]

    @property
    def line(self) -> Line:
        return self.chat[-1]


class Describer:
    """One dialogue's context and key-value cache. A late turn costs no more than an early one."""

    def __init__(self, crdg: Crdg) -> None:
        self.crdg, self.prompter = crdg, crdg.prompter
        self.block = Block()
        self._cache: Any = None
        self._written: deque[list[int]] = deque(maxlen=_REMEMBERED)  # descriptions, to draft from

    def skip(self, turns: Iterable[Turn]) -> None:
        """Take turns in as context without running the model."""
        for block in self._blocks(turns):
            self.block, self._cache = block, None

    def go_back(self, block: Block) -> None:
        """Forget the turns that came after `block` was the context."""
        if block is not self.block:
            self.block, self._cache = block, None

    def accept(self, turns: Sequence[Turn]) -> Iterator[Turn]:
        """Like `read`, for turns whose mentions are already described."""
        self.skip(turns)
        for turn in turns:
            mentions = [m.model_copy(update={"referents": None}) for m in turn.mentions or []]
            if bare := [turn.words_at(m) for m in mentions if m.description is None]:
                raise DataError(f"the mention '{bare[0]}' has no description")
            yield turn.model_copy(update={"mentions": mentions})

    def read(self, turns: Sequence[Turn]) -> Iterator[Turn]:
        """The turns with their mentions, found unless given, described and free of gold labels."""
        pending: list[Mention] = []
        for blocks in _batches(self._blocks(turns), self.crdg.shared_tokens):
            with varying_lengths():
                readings = self._read(blocks)
            for reading in readings:
                line = reading.line
                pending += reading.mentions
                if line.covers.stop == len(line.turn.text):
                    pending.sort(key=lambda mention: (mention.start, mention.end))
                    yield line.turn.model_copy(update={"mentions": pending})
                    pending = []

    def _blocks(self, turns: Iterable[Turn]) -> Iterator[Block]:
        lines = (line for turn in turns for line in self.prompter.lines(turn))
        return self.prompter.blocks(lines, self.block)

    @torch.inference_mode()
    def _read(self, blocks: list[Block]) -> list[_Reading]:
        """Blocks share passes, since each one's last few tokens would cost whole passes alone."""
        # Held aside while it changes, so that a failure cannot leave a stale cache behind.
        cache, self._cache = self._cache, None
        if cache is None or blocks[0].number != self.block.number:
            cache = GrowingCache()
        trunks = [self.prompter.trunk(block) for block in blocks]
        readings = [
            _Reading(
                block.lines[: at + 1],
                number,
                trunk.places[at],
                trunk.fork_after(at),
                line.given_mentions(),
            )
            for number, (block, trunk) in enumerate(zip(blocks, trunks, strict=True))
            for at, line in enumerate(block.lines)
            if at >= block.known
        ]
        # A trunk runs only as far as its last line with something to find or describe.
        ends = {r.trunk: r.fork for r in readings if r.mentions or _needs_finding(r.line)}
        ends.setdefault(0, cache.get_seq_length())
        needed = [trunk.ids[: ends.get(number, 0)] for number, trunk in enumerate(trunks)]
        bare = TokenTree(*needed)
        self._find(bare, [reading for reading in readings if _needs_finding(reading.line)], cache)

        branches = [[self._branch(own, mention) for mention in own.mentions] for own in readings]
        runnable = [branch for own in branches for branch in own if branch]
        for start in range(0, len(runnable), _BRANCHES_AT_ONCE):
            write(self.crdg, TokenTree(*needed), runnable[start : start + _BRANCHES_AT_ONCE], cache)
            cache.crop(len(bare) - cache.get_seq_length())
        self._written.extend(branch.written for branch in runnable)

        for reading, own in zip(readings, branches, strict=True):
            reading.mentions = list(
                map(partial(self._described, reading), reading.mentions, own, strict=False)
            )
        if root := bare.trunks[-1].start:
            cache = cache.since(root)
        self.block, self._cache = blocks[-1], cache
        return readings

    def _find(self, tree: TokenTree, readings: list[_Reading], cache: Any) -> None:
        if not readings:
            return
        cached = cache.get_seq_length()
        states = self.crdg.catch_up(tree, cache)
        starts = [tree.trunks[own.trunk][own.tokens.start] - cached for own in readings]
        lines = [
            states[at : at + len(own.tokens)] for at, own in zip(starts, readings, strict=True)
        ]
        for reading, logits in zip(readings, self.crdg.finder(lines), strict=True):
            reading.mentions += _found(reading.line, logits)

    def _branch(self, reading: _Reading, mention: Mention) -> Branch | None:
        prompter, turn = self.prompter, reading.line.turn
        if (question := prompter.question(turn, mention)) is None:
            return None
        words = prompter.word_ids(turn.words_at(mention))
        chat = [line.ids for line in reading.chat]
        allowed = sorted({*chain(*chat), *words, prompter.end, *prompter.fixed(f" {_GLUE}")})
        is_pronoun = not content_words(turn.words_at(mention))
        drafter = Drafter(chat, self._written, words, is_pronoun, prompter.end)
        among = torch.tensor(allowed, device=self.crdg.model.device)
        return Branch(reading.trunk, reading.fork, question, among, drafter)

    def _described(self, reading: _Reading, mention: Mention, branch: Branch | None) -> Mention:
        written = self.prompter.text_of(branch.written) if branch else ""
        own_words = " ".join(normalise(reading.line.turn.words_at(mention)).split())
        return mention.model_copy(update={"description": written or own_words, "referents": None})


def _batches(blocks: Iterable[Block], tokens: int) -> Iterator[list[Block]]:
    """Each holds at most that many tokens of text, or else one block."""
    batch: list[Block] = []
    for block in blocks:
        if batch and sum(len(line.ids) for own in [*batch, block] for line in own.lines) > tokens:
            yield batch
            batch = []
        batch.append(block)
    if batch:
        yield batch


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
