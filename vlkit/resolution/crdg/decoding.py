"""Greedy decoding of many descriptions. A pass also checks their drafts, so few are needed."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from vlkit.language.token_tree import TokenTree
from vlkit.resolution.crdg.drafts import Drafter
from vlkit.resolution.crdg.model import Crdg
from vlkit.resolution.crdg.prompt import DESCRIPTION_TOKENS


@dataclass
class Branch:
    trunk: int
    fork: int
    question: list[int]
    allowed: Tensor
    drafter: Drafter
    written: list[int] = field(default_factory=list)

    def accept(self, choices: list[int], draft: list[int], end: int) -> int | None:
        """Keep choices up to the first that leaves the draft: how many, or None at the end."""
        for count, (choice, drafted) in enumerate(zip(choices, [*draft, None], strict=True), 1):
            if choice == end or len(self.written) == DESCRIPTION_TOKENS:
                break
            self.written.append(choice)
            if (looped := _loop_length(self.written)) > 0:
                del self.written[-looped:]
                break
            if choice != drafted:
                return count
        return None


def write(crdg: Crdg, tree: TokenTree, branches: Iterable[Branch], cache: Any) -> None:
    """Fill in each branch's `written`. The tree and the cache grow."""
    active = {tree.fork(branch.fork, branch.trunk): branch for branch in branches}
    while active:
        cached, asked = cache.get_seq_length(), []
        for number, branch in active.items():
            draft = branch.drafter(branch.written, len(active))
            places = tree.grow(number, (branch.written[-1:] or branch.question) + draft)
            asked.append((number, branch, draft, places.stop - cached))
        states = crdg.catch_up(tree, cache)
        for number, branch, draft, stop in asked:
            logits = crdg.logits(states[stop - len(draft) - 1 : stop], branch.allowed)
            choices = branch.allowed[logits.argmax(dim=-1)].tolist()
            if (accepted := branch.accept(choices, draft, crdg.prompter.end)) is None:
                del active[number]
            else:
                tree.drop(number, len(choices) - accepted)


def _loop_length(ids: list[int]) -> int:
    """The length of a phrase that has just been written twice in a row, or 0."""
    sizes = range(2, len(ids) // 2 + 1)
    return next((size for size in sizes if ids[-size:] == ids[-2 * size : -size]), 0)
