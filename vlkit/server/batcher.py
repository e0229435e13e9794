"""Putting the pictures of concurrent requests into the same batches."""

import asyncio
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from vlkit.captioning.captioner import Captioner
from vlkit.captioning.results import Caption, Failure
from vlkit.server.lane import Lane


class _Picture(NamedTuple):
    content: bytes
    result: asyncio.Future[Caption | Failure]


class Batcher:
    """A batch is whatever has come while the last one ran, so a request alone never waits."""

    def __init__(self, captioner: Captioner, lane: Lane) -> None:
        self._captioner, self._lane = captioner, lane
        self._requests: deque[deque[_Picture]] = deque()
        self._task: asyncio.Task[None] | None = None

    async def caption(self, images: Sequence[bytes]) -> list[Caption | Failure]:
        loop = asyncio.get_running_loop()
        pictures = [_Picture(image, loop.create_future()) for image in images]
        self._requests.append(deque(pictures))
        if self._task is None or self._task.done():
            self._task = loop.create_task(self._drain())
        return await asyncio.gather(*(picture.result for picture in pictures))

    async def _drain(self) -> None:
        while batch := self._next_batch():
            try:
                results = await self._lane.run(self._write, batch)
            except Exception as error:
                for picture in batch:
                    if not picture.result.cancelled():
                        picture.result.set_exception(error)
            else:
                for picture, result in zip(batch, results, strict=True):
                    if not picture.result.cancelled():
                        picture.result.set_result(result)

    def _next_batch(self) -> list[_Picture]:
        """A picture from each request in turn, so that a short one need not wait out a long one."""
        batch: list[_Picture] = []
        while self._requests and len(batch) < self._captioner.writer.batch_size:
            if request := self._requests.popleft():
                batch.append(request.popleft())
                self._requests.append(request)
        return batch

    def _write(self, batch: list[_Picture]) -> list[Caption | Failure]:
        return list(self._captioner([picture.content for picture in batch]))
