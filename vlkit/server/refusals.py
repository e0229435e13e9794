"""Every way in which a request can fail, as a status and `{"error": cause}`."""

import json
import sqlite3
from collections.abc import Mapping

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from vlkit.errors import DataError, ImageError, explain_fault

RETRY_SOON = {"Retry-After": "1"}


def refusal(status: int, cause: str, headers: Mapping[str, str] | None = None) -> Response:
    # In ASCII, since a cause may quote half a character, which UTF-8 cannot hold.
    return Response(json.dumps({"error": cause}), status, headers, "application/json")


def add_refusals(app: FastAPI) -> None:
    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: HTTPException) -> Response:
        return refusal(error.status_code, error.detail, error.headers)

    @app.exception_handler(DataError)
    @app.exception_handler(ImageError)
    async def unusable(request: Request, error: Exception) -> Response:
        return refusal(422, str(error))

    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> Response:
        if isinstance(error.body, bytes):
            return refusal(422, "send the body as JSON, with 'Content-Type: application/json'")
        first = error.errors()[0]
        if first["type"] == "json_invalid":
            return refusal(422, f"broken JSON: {first['ctx']['error']}")
        return refusal(422, explain_fault(first["loc"][1:], first["msg"]))

    @app.exception_handler(sqlite3.OperationalError)
    async def unsaved(request: Request, error: Exception) -> Response:
        return refusal(503, f"the server cannot use its state: {error}", RETRY_SOON)
