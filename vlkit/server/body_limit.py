"""Bounds on a request's body. Starlette's own has no deadline, and does not name its limit."""

import asyncio

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vlkit.server.limits import Limits


class BodyLimit:
    def __init__(self, app: ASGIApp, limits: Limits) -> None:
        self.app, self.limits = app, limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers = Headers(scope=scope)
        limit, seconds = self.limits.body_bytes, self.limits.body_seconds
        if "json" in headers.get("content-type", "").partition(";")[0].lower():
            limit = min(limit, self.limits.json_bytes)
        deadline, size = asyncio.get_running_loop().time() + seconds, 0

        def check(size: int) -> None:
            if size > limit:
                raise HTTPException(413, f"the body is over the limit of {limit:,} bytes")

        async def receive_within_limits() -> Message:
            nonlocal size
            check(int(headers.get("content-length", 0)))
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                cause = f"the body took longer than the limit of {seconds:g} seconds"
                raise HTTPException(408, cause, {"Connection": "close"}) from None
            check(size := size + len(message.get("body", b"")))  # a chunked one states no length
            return message

        await self.app(scope, receive_within_limits, send)
