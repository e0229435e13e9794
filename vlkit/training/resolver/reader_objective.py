"""Training the request reader, on marked turns that are varied anew in each epoch."""

import random
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import batched

import torch
import torch.nn.functional as F
from torch import Tensor

from vlkit.resolution.requests.reader import Passage, Reader, Tags, phrases_in, word_spans
from vlkit.resolution.requests.request import CONDITIONS, DIMENSIONS, KINDS, MOVES, ORDERS, ROLES
from vlkit.resolution.tags import BEGIN, INSIDE, OUTSIDE
from vlkit.training.objective import Objective
from vlkit.training.processes import map_across_processes
from vlkit.training.resolver.marked_turns import MarkedTurn, Piece

_UNLABELLED = -100
_SORTED_TOGETHER, _RUN = 2048, 32
# The chance of each change to a turn.
_SWAP, _OTHER_LINE_BEFORE, _BARE, _CHATTER, _TYPO = 0.25, 0.6, 0.2, 0.08, 0.015
_SWAP_PHRASE = 0.15
_NUMBER_OF: dict[str | None, str] = dict.fromkeys(["one", "drop", "ref"], "one")
_NUMBER_OF |= dict.fromkeys(["many", "drops"], "many")
_MARKS = re.compile(r"[?!,;']|\.(?!\d)")


class ReaderObjective(Objective):
    def __init__(
        self, reader: Reader, turns: Sequence[MarkedTurn], held_out: Sequence[MarkedTurn]
    ) -> None:
        super().__init__()
        self.reader, self.turns, self.held_out = reader, turns, held_out
        self.lines = [turn.before or turn.text for turn in turns]
        self.chatter = [t.text for t in turns if len(t.pieces) == 1 and t.before is None]
        self.fillers: dict[object, list[str]] = defaultdict(list)
        for piece in (piece for turn in turns for piece in turn.pieces if piece.part):
            self.fillers[_slot(piece)].append(piece.text)
        self.phrases: dict[str | None, dict[str, list[list[Piece]]]] = defaultdict(dict)
        for own in (own for turn in turns for own in _stretches(turn.pieces) if _can_move(own)):
            for kind in dict.fromkeys(piece.part.kind for piece in own if piece.part):
                self.phrases[own[0].role].setdefault(kind, []).append(own)
        self.examples: list[tuple[Passage, Tensor]] = []

    def __len__(self) -> int:
        return len(self.turns)

    def epoch(self, generator: torch.Generator) -> list[int]:
        """Turns of like length come in runs, so that little of a batch is padding."""
        rng = random.Random(int(torch.randint(2**31, (), generator=generator)))
        self.examples = [self._encoded(self._varied(turn, rng)) for turn in self.turns]
        parts = batched(super().epoch(generator), _SORTED_TOGETHER, strict=False)
        ordered = (sorted(part, key=self.cost) for part in parts)
        runs = [run for part in ordered for run in batched(part, _RUN, strict=False)]
        runs[:-1] = rng.sample(runs[:-1], len(runs) - 1)
        return [example for run in runs for example in run]

    def _varied(self, turn: MarkedTurn, rng: random.Random) -> MarkedTurn:
        pieces, before = list(turn.pieces), turn.before
        if before is None:
            before = rng.choice(self.lines) if rng.random() < _OTHER_LINE_BEFORE else ""
            for at, piece in enumerate(pieces):
                if piece.part and piece.part.kind == "is" and rng.random() < _SWAP:
                    pieces[at] = piece._replace(text=rng.choice(self.fillers[_slot(piece)]))
            pieces = [piece for own in _stretches(pieces) for piece in self._swapped(own, rng)]
        if self.chatter and rng.random() < _CHATTER:
            chatter = Piece(f" {rng.choice(self.chatter)} ")
            pieces.insert(rng.choice([0, len(pieces)]), chatter)
        if rng.random() < _BARE:
            pieces = [p._replace(text=_MARKS.sub("", p.text) or " ") for p in pieces]
        mistyped = [p._replace(text=_mistyped(p.text, rng)) for p in pieces]
        return turn._replace(before=before, pieces=mistyped)

    def _swapped(self, phrase: list[Piece], rng: random.Random) -> list[Piece]:
        """Each kind of part is as likely, so that rare ones are met in every role and frame."""
        role = phrase[0].role
        kinds = self.phrases.get(_NUMBER_OF.get(role))
        if not kinds or not _can_move(phrase) or rng.random() >= _SWAP_PHRASE:
            return phrase
        return [own._replace(role=role) for own in rng.choice(rng.choice([*kinds.values()]))]

    def _encoded(self, turn: MarkedTurn) -> tuple[Passage, Tensor]:
        """The turn as the reader takes it, and each word's four right classes."""
        text, rows, opened = turn.text, [], None
        owners = [piece for piece in turn.pieces for _ in piece.text]
        spans = word_spans(text) or [(0, len(text))]
        for piece in (owners[start] for start, _ in spans):
            is_first, opened = piece.opens and piece is not opened, piece
            rows.append(_classes(piece, is_first))
        words = [text[start:end] for start, end in spans]
        return self.reader.passage(turn.before or "", words), torch.tensor(rows)

    def cost(self, example: int) -> float:
        return len(self.examples[example][0].ids)

    def forward(self, examples: Sequence[int]) -> Tensor:
        passages, classes = zip(*(self.examples[example] for example in examples), strict=True)
        wanted = torch.cat(classes).to(self.device).unbind(dim=1)
        pairs = zip(self.reader(passages), wanted, strict=True)
        return torch.stack([F.cross_entropy(*pair, reduction="sum") for pair in pairs]).sum()

    def validate(self) -> float | None:
        if not self.held_out:
            return None
        return sum(map_across_processes(self.are_right, self.held_out, _RUN)) / len(self.held_out)

    @torch.no_grad()
    def are_right(self, turns: Sequence[MarkedTurn]) -> list[bool]:
        """A turn is read rightly if it has the right phrases, each with the right kinds of part."""
        passages, classes = zip(*map(self._encoded, turns), strict=True)
        logits = [own.cpu().split([len(c) for c in classes]) for own in self.reader(passages)]

        def shape(turn: MarkedTurn, tags: Tags) -> object:
            phrases = phrases_in(turn.text, word_spans(turn.text), tags)
            return [(own.role, {(p.kind, p.dimension) for p in own.parts}) for own in phrases]

        def certain(right: Tensor) -> Tags:
            columns = zip(right.clamp(min=0).unbind(dim=1), self.reader.sizes, strict=True)
            return Tags(*(20.0 * F.one_hot(*column) for column in columns))

        return [
            shape(turn, Tags(*found)) == shape(turn, certain(right))
            for turn, right, *found in zip(turns, classes, *logits, strict=True)
        ]


def _classes(piece: Piece, is_first: bool) -> list[int]:
    if piece.role is None:
        return [OUTSIDE, _UNLABELLED, _UNLABELLED, _UNLABELLED]
    part = piece.part
    return [
        BEGIN if is_first else INSIDE,
        ROLES.index(piece.role),
        KINDS.index(part.kind) if part else len(KINDS),
        DIMENSIONS.index(part.dimension)
        if part and part.kind in ORDERS + CONDITIONS
        else _UNLABELLED,
    ]


def _stretches(pieces: list[Piece]) -> list[list[Piece]]:
    """The phrases, and what lies between them."""
    stretches: list[list[Piece]] = []
    for piece in pieces:
        if piece.opens or piece.role is None:
            stretches.append([])
        stretches[-1].append(piece)
    return stretches


def _can_move(phrase: list[Piece]) -> bool:
    """It is a noun phrase that needs no other, unlike "the one under" or "which are"."""
    kinds = {piece.part.kind for piece in phrase if piece.part}
    words = "".join(piece.text for piece in phrase).lower().split()
    is_whole = kinds.isdisjoint([*MOVES, "like", "option"]) and words[-1:] != ["than"]
    return bool(kinds) and is_whole and not words[0].startswith("wh")


def _slot(piece: Piece) -> object:
    """Descriptions can stand in for each other if they have the same number and footing."""
    return piece.role, piece.opens, piece.text.split()[0] in ("one", "ones")


def _mistyped(text: str, rng: random.Random) -> str:
    def slip(word: re.Match[str]) -> str:
        at = rng.randrange(1, len(word[0]))
        return word[0][:at] + word[0][at + 1 :] if rng.random() < _TYPO else word[0]

    return re.sub(r"[a-z]{4,}", slip, text)
