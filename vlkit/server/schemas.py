"""The bodies of requests and replies, from which the OpenAPI document is made."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter, WithJsonSchema

from vlkit.captioning import results as captioning
from vlkit.data.dialogue import Mention, Turn
from vlkit.resolution import results as resolution
from vlkit.server.limits import MENTIONS, NAME_LENGTH
from vlkit.settings import Settings

_Row = list[str | None]


def _sent_as(form: Any) -> WithJsonSchema:
    """For a field that `Turn` takes in more forms than it keeps."""
    return WithJsonSchema(TypeAdapter(form).json_schema())


class NewConversation(Settings):
    topic: str | None = Field(
        None, max_length=NAME_LENGTH, description="What the pictures show, such as 'dogs'."
    )


class NewTurn(Turn):
    """One message. Keys that are not listed here are passed over."""

    text: str = Field(examples=["do you like the striped one?"])
    speaker: str | None = Field(None, max_length=NAME_LENGTH)
    shown: Annotated[list[_Row] | None, _sent_as(list[_Row] | _Row | None)] = Field(
        None, description="The screen from now on: rows of names, or one row. Null is a gap."
    )
    about: Annotated[list[str] | None, _sent_as(list[str] | str | None)] = Field(
        None, description="The pictures that you know the turn to be about, as from a click."
    )
    candidates: list[str] | None = Field(None, description="The only pictures that it can mean.")
    mentions: list[Mention] | None = Field(
        None, max_length=MENTIONS, description="The spans to resolve. By default they are found."
    )

    def as_turn(self) -> Turn:
        return Turn.model_validate(self.model_dump())


class Correction(BaseModel):
    turn: int = Field(description="The mention's `turn`.")
    start: int = Field(description="The mention's `start`.")
    image: str = Field(description="The picture that it meant.")


class Health(BaseModel):
    status: Literal["ok"]


class Error(BaseModel):
    error: str


class Caption(BaseModel):
    image: str = Field(description="The upload's file name.")
    caption: str
    score: float = Field(description="At most 0, and higher is surer.")
    status: captioning.Status


class Failure(BaseModel):
    image: str = Field(description="The upload's file name.")
    error: str = Field(description="Why it could not be read.")


class Captions(BaseModel):
    results: list[Caption | Failure] = Field(description="In the order of the uploads.")


class Created(BaseModel):
    id: str = Field(description="Keep it secret: it gives access to the conversation.")


class Images(BaseModel):
    images: list[str] = Field(description="The names of the conversation's pictures.")


class Conversation(Created, Images):
    topic: str | None
    turns: int = Field(description="How many it has had.")


class Ranked(BaseModel):
    image: str
    probability: float


class Resolution(BaseModel):
    dialogue: str = Field(description="The conversation's id.")
    turn: int = Field(description="Counted from 0.")
    start: int = Field(description="An offset in the turn's text, in code points.")
    end: int = Field(description="The offset after the mention's last code point.")
    mention: str
    description: str = Field(description="The mention, rewritten to stand alone.")
    status: resolution.Status
    referents: list[str] = Field(description="The pictures that it means.")
    ranking: list[Ranked] = Field(description="Every picture in play, best first.")


class Mentions(BaseModel):
    mentions: list[Resolution]


class CataloguePicture(BaseModel):
    name: str
    fields: dict[str, str | float]


class CataloguePage(BaseModel):
    total: int
    images: list[CataloguePicture]


# Uploads are read by `uploads.py` and not by FastAPI, so their bodies are described by hand.
_FILE = {"type": "string", "format": "binary"}
_FIELDS = {
    "type": "string",
    "description": "A JSON object with your own facts about the picture.",
    "examples": ['{"title": "Vulcan Tank", "price": 28}'],
}


def _form(required: str, **parts: Any) -> dict[str, Any]:
    schema = {"type": "object", "required": [required], "properties": parts}
    return {"multipart/form-data": {"schema": schema}}


def _body(content: dict[str, Any]) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": content}}


PICTURES = _body(_form("images", images={"type": "array", "minItems": 1, "items": _FILE}))
PICTURE = _body(
    _form("image", image=_FILE, fields=_FIELDS) | {"application/octet-stream": {"schema": _FILE}}
)

_CAUSES = {
    400: "The body cannot be parsed.",
    401: "The server has an API key, and the request lacks it.",
    403: "The Host or the Origin is not allowed.",
    404: "There is no such conversation or picture.",
    408: "The body came too slowly.",
    409: "The server can no longer read the conversation, or a picture of its catalogue.",
    413: "The body is over the limit.",
    422: "The request cannot be used, or is over a limit.",
    503: "The queue is full, or the state cannot be written. Try again.",
}
_RETRY_AFTER = {"Retry-After": {"description": "Seconds to wait.", "schema": {"type": "integer"}}}


def errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {
        status: {"model": Error, "description": _CAUSES[status]}
        | ({"headers": _RETRY_AFTER} if status == 503 else {})
        for status in statuses
    }
