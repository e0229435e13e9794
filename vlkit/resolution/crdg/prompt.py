"""How a dialogue is laid out for the language model, in training and in use alike.

A: look at the dog wearing a beanie          <- the trunk, a message a line
B: oh i love that one!
 that one = the dog wearing a beanie         <- a branch for each mention
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from vlkit.data.dialogue import Mention, Turn
from vlkit.resolution.config import CrdgConfig

LINE_TOKENS = 96  # a longer message takes several lines
DESCRIPTION_TOKENS = 48
_LEAD_WORDS = 5  # enough to tell one "it" of a message from another
_NEARBY = 1000  # characters, so that a long message takes no longer for each mention
_BRANCH_ROOM = 256
MIN_CONTEXT = _BRANCH_ROOM + LINE_TOKENS + 8  # one line and a branch
_MAX_CONTEXT = 4096  # attention masks grow with the square of this
_OUR_MARKS = re.compile(r"(?<=>)>|(?<=<)<|\s")


def normalise(text: str) -> str:
    """Lower case, one line and free of our marks, with every offset unchanged."""
    lowered = text.lower()
    if len(lowered) != len(text):
        lowered = "".join(character.lower()[0] for character in text)
    return _OUR_MARKS.sub(" ", lowered.replace("’", "'"))


@dataclass(frozen=True)
class Line:
    """A message, or a piece of a long one."""

    turn: Turn
    ids: list[int]
    offsets: list[tuple[int, int]]  # of each token, in the turn's text
    covers: range  # a mention belongs to the line that covers its last character

    def given_mentions(self) -> list[Mention]:
        return [mention for mention in self.turn.mentions or [] if mention.end - 1 in self.covers]


@dataclass(frozen=True)
class Block:
    """Lines that share a trunk. The first `known` are only context for the rest."""

    lines: tuple[Line, ...] = ()
    known: int = 0
    number: int = 0  # changes whenever the start of the context moves


@dataclass(frozen=True)
class Trunk:
    ids: list[int]
    places: list[range]  # of each line's own tokens, which a line break follows

    def fork_after(self, line: int) -> int:
        """How many tokens a branch sees whose mention is in that line: all up to its line break."""
        return self.places[line].stop + 1


class Prompter:
    def __init__(self, tokenizer: Any, config: CrdgConfig, context: int) -> None:
        self.tokenizer, self.config = tokenizer, config
        self.budget = min(context, _MAX_CONTEXT) - _BRANCH_ROOM
        self.fixed = lru_cache(maxsize=256)(self.token_ids)
        self.end = self.fixed("\n")[-1]

    def _tokenize(self, text: str) -> Any:
        return self.tokenizer(
            text, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True
        )

    def token_ids(self, text: str) -> list[int]:
        return list(self._tokenize(text).input_ids)

    def word_ids(self, text: str) -> list[int]:
        """With a leading space, so that a word has the same tokens wherever it stands."""
        return self.token_ids("".join(f" {word}" for word in normalise(text).split()))

    def text_of(self, ids: list[int]) -> str:
        return " ".join(self.tokenizer.decode(ids).split())

    def lines(self, turn: Turn) -> list[Line]:
        text = f" {normalise(turn.text)}"
        tokens = self._tokenize(text)
        offsets = [(max(0, start - 1), max(0, end - 1)) for start, end in tokens.offset_mapping]
        cuts = [0]
        while len(offsets) - cuts[-1] > LINE_TOKENS:
            places = range(cuts[-1] + LINE_TOKENS, cuts[-1] + LINE_TOKENS // 2, -1)
            # The latest end of a sentence, or else of a word.
            before = {place: text[offsets[place][0] :][:2] for place in places}
            cuts.append(max(places, key=lambda p: (before[p][0] in ".!?", before[p][1:] == " ")))
        edges = [0, *(offsets[cut][0] for cut in cuts[1:]), len(turn.text)]
        pieces = zip(cuts, [*cuts[1:], None], edges, edges[1:], strict=False)
        return [
            Line(turn, tokens.input_ids[a:b], offsets[a:b], range(c, d)) for a, b, c, d in pieces
        ]

    def blocks(self, lines: Iterable[Line], previous: Block = Block()) -> Iterator[Block]:
        """Group the lines after `previous`. One at a time or all at once, they see the same."""
        block = replace(previous, known=len(previous.lines))
        window = self.config.window or self.budget
        for line in lines:
            kept = block.lines
            if len(kept) >= window + self.config.stride or _size([*kept, line]) > self.budget:
                if len(kept) > block.known:
                    yield block
                kept = kept[-window:]
                while kept and _size([*kept, line]) > self.budget * 3 // 4:
                    kept = kept[1:]
                block = Block(kept, len(kept), block.number + 1)
            block = replace(block, lines=(*kept, line))
        if len(block.lines) > block.known:
            yield block

    def trunk(self, block: Block) -> Trunk:
        """Speakers become letters, so that their names cannot change an answer."""
        trunk = Trunk(list(self.fixed("Chat:\n")), [])
        speakers: dict[str | None, int] = {}
        for line, before in zip(block.lines, [block.lines[0], *block.lines], strict=False):
            if line.turn.round != before.turn.round:
                trunk.ids.extend(self.fixed("---\n"))
            letter = chr(ord("A") + speakers.setdefault(line.turn.speaker, len(speakers)) % 26)
            trunk.ids.extend(self.fixed(f"{letter}:"))
            trunk.places.append(range(len(trunk.ids), len(trunk.ids) + len(line.ids)))
            trunk.ids.extend([*line.ids, self.end])
        return trunk

    def question(self, turn: Turn, mention: Mention) -> list[int] | None:
        """The start of a mention's branch. None if the mention is so long that it says it all."""
        words = self.word_ids(turn.words_at(mention))
        if len(words) >= DESCRIPTION_TOKENS:
            return None
        if self.config.short_questions and _is_unique(turn, mention):
            return [*words, *self.fixed(" =")]
        lead = turn.text[max(0, mention.start - 60) : mention.start].split()[-_LEAD_WORDS:]
        before = [*self.fixed(">"), *self.word_ids(" ".join(lead))[-LINE_TOKENS:]]
        return [*before, *self.fixed(" >>"), *words, *self.fixed(" << =")]


def _is_unique(turn: Turn, mention: Mention) -> bool:
    """True if its message says the words nowhere else. "With" does not say "it"."""
    text, start, end = turn.text, mention.start, mention.end
    words = " +".join(map(re.escape, normalise(turn.words_at(mention)).split()))
    opening = "" if text[start - 1 : start].isalnum() else r"(?<!\w)"
    closing = "" if text[end : end + 1].isalnum() else r"(?!\w)"
    nearby = normalise(text[max(0, start - _NEARBY) : end + _NEARBY])
    return len(re.findall(opening + words + closing, nearby)) == 1


def _size(lines: Iterable[Line]) -> int:
    return sum(len(line.ids) + 8 for line in lines)  # with room for the speaker and line breaks
