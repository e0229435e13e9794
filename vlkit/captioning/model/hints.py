"""What the backbone knows of a picture, in a form that a language model can use.

The likeliest names and concept words go into its prefix. Every word's score also reaches the
output layer, so that a word which the picture does not bear out is less likely to be written.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vlkit.captioning.model.concepts import WordScores
from vlkit.captioning.model.lexicon import Guess
from vlkit.text.cleaning import words_of
from vlkit.text.english import FUNCTION_WORDS
from vlkit.text.subwords import Subwords
from vlkit.text.vocabulary import PAD, Vocabulary, pad

EVIDENCE_SIZE = 4
_SHOWN_WORDS = 8
_MOST_DOUBT = 4.0


class Hints(NamedTuple):
    names: list[list[Guess]]
    words: Tensor  # (pictures, concept words): logits


class HintReader(nn.Module):
    spellings: Tensor  # (concept words, longest): each one's subwords
    is_content: Tensor  # for each subword; "a" begins "aardvark", but is no evidence of one

    def __init__(
        self, vocabulary: Vocabulary, concepts: WordScores, subwords: Subwords, size: int
    ) -> None:
        super().__init__()
        self.vocabulary, self.subwords = vocabulary, subwords
        self.words = vocabulary.decode(concepts.word_ids.tolist())
        self.rows = {word: row for row, word in enumerate(self.words)}
        flags = [starts and word not in FUNCTION_WORDS for starts, word in subwords.spellings()]
        self.register_buffer("spellings", pad(subwords.encode(self.words)), persistent=False)
        self.register_buffer("is_content", torch.tensor(flags), persistent=False)
        # Each turns (1, probability, its logarithm) into a mark that is added to an embedding.
        self.mark_name, self.mark_word = (nn.Linear(3, size, bias=False) for _ in range(2))
        nn.init.zeros_(self.mark_name.weight)
        nn.init.zeros_(self.mark_word.weight)

    def forward(self, hints: Hints, embeddings: Tensor, separator: int) -> list[Tensor]:
        """Each picture's tokens: its concept words, a token each, and then its names, spelt out."""
        logits = hints.words.clone()
        for row, guesses in enumerate(hints.names):
            said = [self.rows[w] for g in guesses for w in words_of(g.name) if w in self.rows]
            logits[row, said] = -20
        logits, best = logits.topk(min(_SHOWN_WORDS, len(self.words)))
        pieces = self.spellings[best]
        is_piece = (pieces != PAD)[..., None]
        words = (embeddings[pieces] * is_piece).sum(dim=2) / is_piece.sum(dim=2).sqrt()
        words = words + self.mark_word(_sureness(logits.sigmoid()))

        tokens = []
        for own, guesses in zip(words, hints.names, strict=True):
            spelt = [[*ids, separator] for ids in self.subwords.encode([g.name for g in guesses])]
            sureness = [g.probability for g, ids in zip(guesses, spelt, strict=True) for _ in ids]
            names = embeddings[sum(spelt, [])] + self.mark_name(_sureness(own.new_tensor(sureness)))
            tokens.append(torch.cat([own, names]))
        return tokens

    @torch.no_grad()
    def evidence(self, hints: Hints, prior: Tensor) -> Tensor:
        """What speaks for the words that each subword begins: (pictures, 4, subwords)."""
        logits, empty = hints.words, hints.words.new_zeros(len(hints.words), 3, len(self.subwords))
        measures = [(logits + 3).clamp(max=0) / 2, 2 * logits.sigmoid(), (logits - prior) / 4]
        firsts = self.spellings[:, 0].expand(len(logits), 3, -1)
        of_words = empty.scatter_reduce(
            2, firsts, torch.stack(measures, dim=1), "amax", include_self=False
        )
        of_names = torch.zeros_like(empty[:, :1])
        for own, guesses in zip(of_names, hints.names, strict=True):
            spelt = self.subwords.encode([guess.name for guess in guesses])
            for guess, ids in reversed(list(zip(guesses, spelt, strict=True))):
                own[0, ids[0]] = 2 * guess.probability**0.5
        return torch.cat([of_words, of_names], dim=1) * self.is_content

    def shortfalls(self, hints: Hints, plausible: float) -> Tensor:
        """Nats by which the likeliest word that each subword begins is under that probability."""
        lacking = (math.log(plausible) - F.logsigmoid(hints.words)).clamp(0, _MOST_DOUBT)
        firsts = self.spellings[:, 0].expand(len(lacking), -1)
        empty = lacking.new_zeros(len(lacking), len(self.subwords))
        nats = empty.scatter_reduce(1, firsts, lacking, "amin", include_self=False)
        for own, guesses in zip(nats, hints.names, strict=True):
            own[sum(self.subwords.encode([guess.name for guess in guesses]), [])] = 0
        return nats * self.is_content

    def support(self, logits: Tensor, words: Sequence[str]) -> Tensor:
        """From one picture's logits, the log-probability of each of the words that has one."""
        return F.logsigmoid(logits[[self.rows[word] for word in words if word in self.rows]])


def _sureness(probabilities: Tensor) -> Tensor:
    logarithms = probabilities.clamp(min=1e-4).log() / 3
    return torch.stack([torch.ones_like(probabilities), probabilities, logarithms], dim=-1)
