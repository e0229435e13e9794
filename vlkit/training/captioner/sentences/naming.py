"""Fitting the lexicon's lens, so that the best name is the one that people would use."""

from collections.abc import Sequence

import torch
from torch import Tensor

from vlkit.captioning.model.lexicon import Lexicon
from vlkit.text.cleaning import words_of
from vlkit.text.english import ARTICLES, COLOURS, FUNCTION_WORDS, PREPOSITIONS, numberless

_STEPS, _BATCH, _LONGEST = 60, 512, 5
_WITHIN_A_SUBJECT = ARTICLES | {"of", "and"}
_NOUNS_IN_ING = set(
    "building painting drawing engraving carving ring ceiling railing swing".split()
)


class Subjects:
    """Finds the names in a caption's opening phrase: "A bowl of soup on a table" has two."""

    def __init__(self, lexicon: Lexicon) -> None:
        self.numbers = {
            numberless(words_of(phrase)): number
            for synonyms in (slice(1, None), slice(1))  # a name's own spelling wins
            for number, name in enumerate(lexicon.names)
            for phrase in name.looks[synonyms]
        }
        # "Sky" and "skis" share a key.
        self.exact = {tuple(words_of(n.text)): number for number, n in enumerate(lexicon.names)}

    def __call__(self, caption: str) -> list[int]:
        words, found = words_of(caption), list[int]()
        while words:
            size, number = self._longest(words)
            word, is_last = words[0], not words[1:] or words[1] in PREPOSITIONS
            # "An orange cat" has no orange in it, and "a dog swimming in a lake" is about the dog.
            is_colour = size == 1 and word in COLOURS and not is_last
            is_verb = size == 1 and word.endswith("ing") and word not in _NOUNS_IN_ING
            if word in FUNCTION_WORDS - _WITHIN_A_SUBJECT or (is_verb and found):
                break
            if number is not None and not is_colour:
                found.append(number)
            del words[:size]
        return found

    def _longest(self, words: list[str]) -> tuple[int, int | None]:
        for size in range(min(_LONGEST, len(words)), 0, -1):
            number = self.exact.get(tuple(words[:size]), self.numbers.get(numberless(words[:size])))
            if number is not None:
                return size, number
        return 1, None


def fit_naming(lexicon: Lexicon, embeddings: Tensor, subjects: Sequence[list[int]]) -> None:
    """Teach the lexicon to prefer a picture's subject, under an everyday name.

    The steps are few and small, or it would learn to prefer the training photos' names.
    """
    usable = torch.tensor([row for row, own in enumerate(subjects) if own], dtype=torch.long)
    is_rare = torch.tensor([not name.is_everyday for name in lexicon.names])[lexicon.owners]
    mean, identity = embeddings.mean(dim=0), torch.eye(embeddings.shape[1])
    change, shift = (torch.zeros_like(own, requires_grad=True) for own in (identity, mean))
    scalars = torch.tensor([1.1, 0.5, 2.0], requires_grad=True)
    rates = [(change, 2e-4), (shift, 3e-4), (scalars, 0.03)]
    optimizer = torch.optim.Adam([{"params": [part], "lr": rate} for part, rate in rates])
    generator = torch.Generator().manual_seed(0)
    for _ in range(_STEPS if len(usable) else 0):
        lexicon.lens, lexicon.bias = scalars[0] * identity + change, -scalars[2] * is_rare
        lexicon.offset = shift - scalars[1] * mean - mean @ change
        rows = usable[torch.randperm(len(usable), generator=generator)[:_BATCH]]
        is_named = torch.zeros(len(rows), len(lexicon.names), dtype=torch.bool)
        for place, row in enumerate(rows.tolist()):
            is_named[place, subjects[row]] = True
        probabilities = lexicon.logits(lexicon.focus(embeddings[rows])).softmax(dim=-1)
        # The floor lets go of a picture whose captions speak of something quite different.
        found = (probabilities * is_named[:, lexicon.owners]).sum(dim=-1) + 1e-4
        optimizer.zero_grad()
        (-found.log().mean()).backward()
        optimizer.step()
    for name in ("lens", "offset", "bias"):
        setattr(lexicon, name, getattr(lexicon, name).detach())
