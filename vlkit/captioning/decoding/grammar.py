"""What search may not write next, so that every caption is a whole sentence without loops."""

import torch
from torch import Tensor, nn

from vlkit.text.english import COLOURS, DANGLING, FUNCTION_WORDS
from vlkit.text.vocabulary import END, PAD, START, UNKNOWN, Vocabulary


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

    def forward(self, ids: Tensor) -> Tensor:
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
        return banned
