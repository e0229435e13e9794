"""Attention over a token tree, in which a token's result does not depend on the rest of its pass.

In bfloat16, summing in another order changes a rounding, and a few layers later a word. oneDNN
orders a product's sums by their length alone. So each token attends to its own keys in their own
order, padded to a length that follows from its position.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vlkit.language.token_tree import TokenTree
from vlkit.runtime.attention import attend

_STEP = 128  # keys are padded to a multiple of this
# These change only the speed.
_KEYS_AT_ONCE, _SPARE_ROWS = 2048, 8


class _Run(NamedTuple):
    """Tokens in a row that attend to the same keys."""

    width: int
    length: int
    first: int  # its place in the pass
    position: int
    keys: list[int]  # their places in the cache


class TreeAttention:
    """Planned once for a pass, and called by each layer."""

    def __init__(self, tree: TokenTree, span: slice, sharing: int, dtype: torch.dtype) -> None:
        """`sharing` is the number of query heads to each key head."""
        self.batches: list[tuple[Tensor, Tensor, Tensor]] = []
        order, done = np.empty(len(tree.ids[span]), np.int64), 0
        for runs in _batches(sorted(_runs(tree, span))):
            # A row alone would be summed in another order.
            steps, width = np.arange(max(2, runs[-1].length)), runs[0].width
            rows, positions, keys = [], [], np.zeros((len(runs), width), np.int64)
            for run, own_keys in zip(runs, keys, strict=True):
                rows.append(run.first + steps.clip(max=run.length - 1))
                positions.append(run.position + steps.repeat(sharing))
                own_keys[: len(run.keys)] = run.keys
                order[run.first : run.first + run.length] = done + steps[: run.length]
                done += len(steps)
            is_later = torch.from_numpy(np.arange(width) > np.array(positions)[..., None])
            bias = torch.zeros(is_later.shape, dtype=dtype).masked_fill_(is_later, -torch.inf)
            self.batches.append((torch.tensor(np.ravel(rows)), torch.tensor(keys.ravel()), bias))
        self.order = torch.from_numpy(order)

    def __call__(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """All are (key heads, tokens, size), with the query heads that share one side by side."""
        mixed = []
        for rows, seen, bias in self.batches:
            shape = len(keys), len(bias), -1, keys.shape[-1]
            result = attend(
                queries.index_select(1, rows).view(shape),
                keys.index_select(1, seen).view(shape),
                values.index_select(1, seen).view(shape),
                bias,
            )
            mixed.append(result.reshape(len(keys), len(rows), -1))
        return torch.cat(mixed, dim=1).index_select(1, self.order)


def _runs(tree: TokenTree, span: slice) -> Iterator[_Run]:
    tokens, first = zip(tree.owners[span], tree.positions[span], strict=True), 0
    for (owner, steps), run in groupby(tokens, lambda token: (token[0], token[1] // _STEP + 1)):
        positions = [position for _, position in run]
        keys = tree.paths[owner][: positions[-1] + 1]
        yield _Run(steps * _STEP, len(positions), first, positions[0], keys)
        first += len(positions)


def _batches(runs: list[_Run]) -> Iterator[list[_Run]]:
    """Runs of one width and of like length, from sorted ones."""
    while runs:
        width, longest = runs[0].width, runs[0].length + _SPARE_ROWS
        count = sum(run.width == width and run.length <= longest for run in runs)
        count = min(count, max(1, _KEYS_AT_ONCE // width))
        yield runs[:count]
        runs = runs[count:]
