"""The requests of the HTTP API. Their docstrings are part of the OpenAPI document."""

from dataclasses import replace
from itertools import islice
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Path, Query, Request, Response
from fastapi.security import HTTPBearer

from vlkit.captioning.results import as_record
from vlkit.data.dialogue import MAX_CANDIDATES
from vlkit.data.image_fields import as_fields
from vlkit.errors import DataError
from vlkit.server import schemas
from vlkit.server.limits import NAME_LENGTH
from vlkit.server.schemas import errors
from vlkit.server.service import Service
from vlkit.server.uploads import read_picture, read_pictures


async def _service(request: Request) -> Service:
    return request.app.state.service


Serving = Annotated[Service, Depends(_service)]
ChatId = Annotated[str, Path(description="The conversation's id.")]
Name = Annotated[str, Path(min_length=1, max_length=NAME_LENGTH, description="The picture's name.")]
Key = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=NAME_LENGTH,
        description="Sent again with this key, the request gets its first reply and does nothing.",
    ),
]

_WITH_BODY, _IN_CHAT = errors(400, 408, 413), errors(404, 409)
# This only describes the key. `AccessCheck` asks for it, before any body is read.
_BEARER = HTTPBearer(auto_error=False, description="The server's API key, if it has one.")

router = APIRouter(
    prefix="/v1", dependencies=[Depends(_BEARER)], responses=errors(401, 403, 422, 503)
)


@router.post(
    "/captions",
    response_model=schemas.Captions,
    responses=_WITH_BODY,
    openapi_extra=schemas.PICTURES,
)
async def caption(request: Request, service: Serving) -> Any:
    """Caption pictures, which are not stored. A bad one gets an error record in its place."""
    with service.caption_lane.place():
        uploads = await read_pictures(request, service.limits.pictures)
        results = await service.batcher.caption([upload.content for upload in uploads])
    pairs = zip(results, uploads, strict=True)
    return {"results": [as_record(replace(own, image=upload.name)) for own, upload in pairs]}


@router.post("/conversations", response_model=schemas.Created, responses=_WITH_BODY)
async def create_conversation(service: Serving, body: schemas.NewConversation | None = None) -> Any:
    """Start a conversation. It lasts until it is deleted."""
    return {"id": await service.chat_lane.queue(service.chats.create, body.topic if body else None)}


@router.get("/conversations/{id}", response_model=schemas.Conversation, responses=_IN_CHAT)
async def describe_conversation(id: ChatId, service: Serving) -> Any:
    """Tell how far a conversation has come, and which pictures it has."""
    return await service.chat_lane.queue(service.chats.describe, id)


@router.delete("/conversations/{id}", status_code=204, responses=errors(404))
async def delete_conversation(id: ChatId, service: Serving) -> None:
    """Remove all of a conversation from the server's files."""
    await service.chat_lane.queue(service.chats.delete, id)


@router.post(
    "/conversations/{id}/turns", response_model=schemas.Mentions, responses=_WITH_BODY | _IN_CHAT
)
async def add_turn(id: ChatId, turn: schemas.NewTurn, service: Serving, key: Key = None) -> Any:
    """Add a turn and resolve its mentions. Catalogue pictures that it names join the chat."""
    if len(turn.text) > (limit := service.limits.turn_length):
        raise DataError(f"the turn is over the limit of {limit:,} characters")
    return await service.chat_lane.queue(service.chats.add_turn, id, turn.as_turn(), key)


@router.post(
    "/conversations/{id}/corrections",
    response_model=schemas.Mentions,
    responses=_WITH_BODY | _IN_CHAT,
)
async def correct(id: ChatId, fix: schemas.Correction, service: Serving, key: Key = None) -> Any:
    """Say which picture an earlier mention meant, and get its new answer."""
    correct = service.chats.correct
    return await service.chat_lane.queue(correct, id, fix.turn, fix.start, fix.image, key)


@router.put(
    "/conversations/{id}/images/{name:path}",
    response_model=schemas.Images,
    responses=_WITH_BODY | _IN_CHAT,
    openapi_extra=schemas.PICTURE,
)
async def put_image(id: ChatId, name: Name, request: Request, service: Serving) -> Any:
    """Add a picture, or replace the one of that name. Only its embedding and fields are stored."""
    with service.picture_lane.place():
        await service.chat_lane.queue(service.chats.describe, id)  # a wrong id should cost nothing
        image, given = await read_picture(request)
        try:
            fields = as_fields(given)
        except ValueError as error:
            raise DataError(str(error)) from error
        await service.picture_lane.run(service.chats.embed, image)
        return await service.chat_lane.run(service.chats.put_image, id, name, image, fields)


@router.delete(
    "/conversations/{id}/images/{name:path}", response_model=schemas.Images, responses=_IN_CHAT
)
async def remove_image(id: ChatId, name: Name, service: Serving) -> Any:
    """Take a picture out of play."""
    return await service.chat_lane.queue(service.chats.remove_image, id, name)


@router.get("/catalogue", response_model=schemas.CataloguePage)
async def list_catalogue(
    service: Serving,
    offset: Annotated[int, Query(ge=0, le=MAX_CANDIDATES)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> Any:
    """List the pictures that any conversation can name."""
    catalogue = service.catalogue
    names = islice(catalogue.files, offset, offset + limit)
    images = [{"name": name, "fields": catalogue.fields.get(name, {})} for name in names]
    return {"total": len(catalogue.files), "images": images}


@router.get(
    "/catalogue/{name:path}",
    response_class=Response,
    responses={200: {"content": {"image/jpeg": {}}}} | errors(404, 409),
)
async def thumbnail(name: Name, service: Serving) -> Response:
    """Get a small JPEG of a picture of the catalogue."""
    content = await service.picture_lane.queue(service.catalogue.thumbnail, name)
    return Response(content, media_type="image/jpeg")
