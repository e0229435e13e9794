"""A line for each request, with nothing in it that a client wrote."""

import logging
import time
import traceback
from http import HTTPMethod
from pathlib import Path

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vlkit.server.refusals import refusal

log = logging.getLogger(__name__)


class RequestLog:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        start, status = time.perf_counter(), None

        async def note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, note_status)
        except ClientDisconnect:
            pass
        except Exception as error:
            log.error("%s", _without_message(error))
            if status is None:
                await refusal(500, "the server failed; see its log")(scope, receive, note_status)
        # The route's pattern, since whoever reads a chat's id can use the chat.
        route = getattr(scope.get("route"), "path_format", "-")
        method = scope["method"] if scope["method"] in HTTPMethod else "-"
        level = logging.DEBUG if route == "/health" else logging.INFO
        milliseconds = 1000 * (time.perf_counter() - start)
        log.log(level, "%s %s %s %.0f ms", method, route, status or "abandoned", milliseconds)


def _without_message(error: Exception) -> str:
    """Where it came from. Its message could quote a chat."""
    frames = reversed(traceback.extract_tb(error.__traceback__))
    places = (f"{'/'.join(Path(own.filename).parts[-2:])}:{own.lineno}" for own in frames)
    return f"{type(error).__name__} at {' < '.join(places)}"
