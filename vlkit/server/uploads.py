"""Reading uploaded pictures, in memory only."""

import sys
from typing import Any, NamedTuple

from fastapi import Request
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from vlkit.data.text_files import parse_json
from vlkit.errors import DataError


class Upload(NamedTuple):
    name: str  # as the client gave it: a label, and never a path
    content: bytes


class _Parser(MultiPartParser):
    spool_max_size = sys.maxsize  # Starlette would put a file of over 1 MB in a temporary one


async def read_pictures(request: Request, limit: int) -> list[Upload]:
    """The files that a form has under `images`."""
    parts = (await _read_form(request, limit)).getlist("images") if _is_form(request) else []
    files = [part for part in parts if isinstance(part, UploadFile)]
    if not parts or len(files) < len(parts):
        raise DataError("send the pictures as multipart/form-data, each a file under 'images'")
    return [Upload(file.filename or "", await file.read()) for file in files]


async def read_picture(request: Request) -> tuple[bytes, Any]:
    """A picture and its fields. The body is a form with both, or else the picture itself."""
    if not _is_form(request):
        return await request.body(), {}
    form = await _read_form(request, 2)  # some clients send the fields as a file
    parts = [part for name, part in form.multi_items() if name != "fields"]
    if len(parts) != 1 or not isinstance(parts[0], UploadFile):
        raise DataError("send one file under 'image', and any fields as JSON under 'fields'")
    text = form.get("fields", "")
    if not isinstance(text, str):
        text = (await text.read()).decode(errors="replace")
    fields, *more = [value for _, value in parse_json(text, "fields")] or [{}]
    if more:
        raise DataError("fields must be one JSON object")
    return await parts[0].read(), fields


def _is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


async def _read_form(request: Request, limit: int) -> FormData:
    try:
        return await _Parser(request.headers, request.stream(), max_files=limit).parse()
    except MultiPartException as error:
        if error.message.startswith("Too many files"):
            raise DataError(f"the request is over the limit of {limit:,} pictures") from error
        raise DataError(f"the form cannot be read: {error.message}") from error
