"""One sequence that holds a trunk and many branches, so that mentions share a dialogue's tokens."""

from collections.abc import Sequence

import torch
from torch import Tensor

_TRUNK, _DROPPED = -1, -2


class TokenTree:
    """A branch sees the trunk up to its fork, and itself: exactly what it would see alone."""

    def __init__(self, trunk: Sequence[int]) -> None:
        self.ids = list(trunk)
        self.positions = list(range(len(trunk)))
        self._owners = [_TRUNK] * len(trunk)
        self._reach = [0] * len(trunk)
        self._forks: list[int] = []
        self._lengths: list[int] = []

    def __len__(self) -> int:
        return len(self.ids)

    def fork(self, after: int) -> int:
        """Start a branch after that many trunk tokens."""
        self._forks.append(after)
        self._lengths.append(0)
        return len(self._forks) - 1

    def grow(self, branch: int, ids: Sequence[int]) -> range:
        """Add tokens to a branch, and return where they lie in the sequence."""
        first = self._forks[branch] + self._lengths[branch]
        self.ids += ids
        self.positions += range(first, first + len(ids))
        self._owners += [branch] * len(ids)
        self._reach += [self._forks[branch]] * len(ids)
        self._lengths[branch] += len(ids)
        return range(len(self) - len(ids), len(self))

    def drop(self, branch: int, places: range) -> None:
        """Take back a branch's last tokens. They stay in the cache, where nothing sees them."""
        self._owners[places.start : places.stop] = [_DROPPED] * len(places)
        self._lengths[branch] -= len(places)

    def visible(self, start: int) -> Tensor:
        """(tokens from `start` on, all tokens): True where the first may attend to the second."""
        owners, reach = torch.tensor(self._owners), torch.tensor(self._reach)
        places = torch.arange(len(self))
        own = (owners[start:, None] == owners) & (places <= places[start:, None])
        return own | (places < reach[start:, None])
