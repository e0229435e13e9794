"""A thread for one kind of work, so that no kind waits for another, nor `/health` for any."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from starlette.exceptions import HTTPException

from vlkit.server.refusals import RETRY_SOON


class Lane:
    """Work runs in the order that it came. Use it from the event loop only."""

    def __init__(self, name: str, depth: int) -> None:
        self.name, self.depth, self.admitted = name, depth, 0
        self._thread = ThreadPoolExecutor(1, name)

    @contextmanager
    def place(self) -> Iterator[None]:
        """Hold a place in the queue. Taken before an upload is read, it bounds memory too."""
        if self.admitted >= self.depth:
            cause = f"the queue for {self.name} is at its limit of {self.depth:,} requests"
            raise HTTPException(503, cause, RETRY_SOON)
        self.admitted += 1
        try:
            yield
        finally:
            self.admitted -= 1

    async def run[*Arguments, Result](
        self, work: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """For a caller that holds a place, or needs none."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    async def queue[*Arguments, Result](
        self, work: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        with self.place():
            return await self.run(work, *arguments)

    def close(self) -> None:
        self._thread.shutdown()
