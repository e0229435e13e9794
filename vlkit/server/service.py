"""The models and the state, with the threads that work on them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from PIL import Image

from vlkit.captioning.captioner import Captioner
from vlkit.resolution.resolver import Resolver
from vlkit.server.batcher import Batcher
from vlkit.server.catalogue import Catalogue
from vlkit.server.chats import Chats
from vlkit.server.lane import Lane
from vlkit.server.limits import Limits
from vlkit.server.state import State


class Service:
    def __init__(
        self,
        captioner: Captioner,
        resolver: Resolver,
        state: State,
        catalogue: Catalogue,
        limits: Limits,
    ) -> None:
        self.catalogue, self.limits = catalogue, limits
        self.caption_lane = Lane("captions", limits.queue)
        self.picture_lane = Lane("pictures", limits.queue)  # chats' uploads, and thumbnails
        self.chat_lane = Lane("chats", limits.queue)
        self.batcher = Batcher(captioner, self.caption_lane)
        self.chats = Chats(resolver, state, catalogue, limits)
        _warm_up(captioner, resolver)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        sweeper = asyncio.create_task(self._drop_idle_chats())
        try:
            yield
        finally:
            sweeper.cancel()
            for lane in (self.caption_lane, self.picture_lane, self.chat_lane):
                lane.close()

    async def _drop_idle_chats(self) -> None:
        while True:
            await asyncio.sleep(self.limits.idle_seconds / 10)
            await self.chat_lane.run(self.chats.live.expire)


def _warm_up(captioner: Captioner, resolver: Resolver) -> None:
    """The towers load on first use. That should not be in a request, and nor should a failure."""
    picture = Image.radial_gradient("L")
    captioner(picture)
    resolver.models.embed_texts(["a picture"])
    resolver.conversation({"picture": picture}).add(None, "I like the grey one")
