"""One sequence that holds trunks and their branches, so that mentions share a dialogue's tokens."""

from collections.abc import Sequence

import torch
from torch import Tensor


class TokenTree:
    """A branch sees its trunk up to the fork, and itself: exactly what it would see alone."""

    def __init__(self, *trunks: Sequence[int]) -> None:
        self.ids: list[int] = []
        self.positions: list[int] = []
        self.owners: list[int] = []  # trunks and branches are numbered alike
        self.paths: list[list[int]] = [[] for _ in trunks]  # for each, the places that it sees
        self.trunks = [self.grow(number, ids) for number, ids in enumerate(trunks)]

    def __len__(self) -> int:
        return len(self.ids)

    def fork(self, after: int, trunk: int = 0) -> int:
        """Start a branch after that many of a trunk's tokens."""
        self.paths.append(self.paths[trunk][:after])
        return len(self.paths) - 1

    def grow(self, branch: int, ids: Sequence[int]) -> range:
        """Add tokens to a branch, and return where they lie in the sequence."""
        path, places = self.paths[branch], range(len(self), len(self) + len(ids))
        self.ids += ids
        self.positions += range(len(path), len(path) + len(ids))
        self.owners += [branch] * len(ids)
        path += places
        return places

    def drop(self, branch: int, count: int) -> None:
        """Take back a branch's last tokens. They stay in the cache, where nothing sees them."""
        del self.paths[branch][len(self.paths[branch]) - count :]

    def visible(self, span: slice = slice(0, None)) -> Tensor:
        """(tokens in the span, all up to its end): True where the first may see the second."""
        seen = torch.zeros(len(self.paths), len(self), dtype=torch.bool)
        for owner in set(self.owners[span]):
            seen[owner, self.paths[owner]] = True
        return seen[self.owners[span], : span.stop].tril_(span.start)
