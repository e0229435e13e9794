"""The processes that a launcher started for one command. The first of them does all the writing."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

lazy from accelerate import PartialState
lazy from accelerate.utils import gather_object

from vlkit.runtime.launcher import launched_processes
lazy from vlkit.training.processes import from_main_process, join_processes

_AT_ONCE = 128  # results that each process has ready when they meet


class Team:
    """With no launcher it is this process alone, and accelerate, slow to import, stays unloaded."""

    def __init__(self, device: str | None) -> None:
        self.size, self.rank, self.device = launched_processes(), 0, device
        if self.size > 1:
            self.device = str(join_processes(device))
            self.rank = PartialState().process_index
        self.is_leader = self.rank == 0

    def _gather[Item](self, own: Item) -> list[Item]:
        return list(gather_object([own]))

    def from_leader[Result](self, work: Callable[[], Result]) -> Result:
        """The leader works once all have come this far, and all get its result or its error."""
        if self.size == 1:
            return work()
        return from_main_process(work)

    def in_order[Item, Result](
        self, work: Callable[[Sequence[Item]], Iterator[Result]], items: Sequence[Item]
    ) -> Iterator[Result]:
        """Deal `items` out like cards, and yield every process's results as they come."""
        own = work(items[self.rank :: self.size])
        if self.size == 1:
            yield from own
            return
        while any(shares := self._gather(list(islice(own, _AT_ONCE)))):
            for place in range(len(shares[0])):
                yield from (share[place] for share in shares if place < len(share))
