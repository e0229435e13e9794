"""What search may not write next, so that every caption is a whole sentence without loops."""

import torch
from torch import Tensor, nn

from vlkit.text.english import COLOURS, DANGLING, FUNCTION_WORDS, NEVER_LAST
from vlkit.text.subwords import Subwords
from vlkit.text.vocabulary import END, PAD, START, UNKNOWN, Vocabulary

_LOOP = 4  # a run of this many subwords comes once, if it spans two words
_MOST_SUBWORDS_A_WORD = 8  # as in a script that the language model spells in bytes


class Grammar(nn.Module):
    dangling: Tensor
    free: Tensor
    function: Tensor

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        classes = {
            "dangling": DANGLING | {vocabulary.words[START]},
            "function": FUNCTION_WORDS | {vocabulary.words[START]},
            "free": FUNCTION_WORDS | COLOURS,  # words that good captions use twice
        }
        for name, members in classes.items():
            flags = torch.tensor([word in members for word in vocabulary.words])
            self.register_buffer(name, flags, persistent=False)

    def most_tokens(self, max_words: int) -> int:
        return max_words

    def forward(self, ids: Tensor, max_words: int | None = None) -> Tensor:
        """True for each word that cannot follow `ids` (rows, words): (rows, vocabulary)."""
        last, earlier, following = ids[:, -1:], ids[:, :-1], ids[:, 1:]
        same_last = earlier == last
        # "A laptop and a laptop": a thing comes up again only with a word that sets it apart.
        repeats = self.function[last] & ~self.free[following]
        # A pair of words comes once, unless it is as empty as "in a"; a triple always comes once.
        repeats |= same_last & ~(self.free[last] & self.free[following])
        repeats[:, 1:] |= same_last[:, 1:] & (ids[:, :-2] == ids[:, -2:-1])
        # "White white" and "white and white".
        repeats[:, -1:] = True
        repeats[:, -2:-1] |= self.function[last] & ~self.function[following[:, -2:-1]]

        banned = torch.zeros(len(ids), len(self.free), dtype=torch.bool, device=ids.device)
        banned.scatter_(1, following.where(repeats, PAD), True)
        banned[:, [PAD, START, UNKNOWN]] = True
        banned[:, END] = self.dangling[last[:, 0]]
        # The last word must be one that a sentence can end on.
        return banned | self.dangling if ids.shape[1] == max_words else banned


class SubwordGrammar(nn.Module):
    """A language model needs few rules: no loops, no ending on "with a", and the word limit."""

    dangling: Tensor
    starts_word: Tensor

    def __init__(self, subwords: Subwords) -> None:
        super().__init__()
        spellings = subwords.spellings()
        dangling = torch.tensor([starts and word in NEVER_LAST for starts, word in spellings])
        dangling[START] = True
        self.register_buffer("dangling", dangling, persistent=False)
        starts = torch.tensor([starts for starts, _ in spellings])
        self.register_buffer("starts_word", starts, persistent=False)

    def most_tokens(self, max_words: int) -> int:
        return _MOST_SUBWORDS_A_WORD * max_words

    def forward(self, ids: Tensor, max_words: int) -> Tensor:
        """True for each subword that cannot follow `ids`. Past the limit, none can.

        A row may run past the limit and be lost, since each of its prefixes is an ending too.
        """
        banned = torch.zeros(len(ids), len(self.dangling), dtype=torch.bool, device=ids.device)
        if ids.shape[1] > _LOOP:
            earlier = ids.unfold(1, _LOOP, 1)
            repeats = (earlier[..., :-1] == ids[:, None, 1 - _LOOP :]).all(dim=-1)
            repeats &= self.starts_word[earlier].sum(dim=-1) > 1
            banned.scatter_(1, earlier[..., -1].where(repeats, PAD), True)
        banned[:, [PAD, START, UNKNOWN]] = True
        banned[:, END] = self.dangling[ids[:, -1]]
        words = min(1, ids.shape[1] - 1) + self.starts_word[ids[:, 2:]].sum(dim=1, keepdim=True)
        # The last word must be one that a sentence can end on.
        return banned | (words > max_words) | (self.dangling & (words == max_words - 1))
