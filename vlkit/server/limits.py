"""How much a client may ask of the server."""

from dataclasses import dataclass

MEBIBYTE = 2**20
NAME_LENGTH = 256  # characters, for a picture's name, a speaker, a topic or an idempotency key
MENTIONS = 100  # spans that a client marks in one turn


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 32 * MEBIBYTE
    json_bytes: int = MEBIBYTE  # less, since JSON is parsed where it holds up all other requests
    body_seconds: float = 60  # so that a stalled upload cannot keep its place in a queue
    pixels: int = 100_000_000
    pictures: int = 64  # in one request for captions
    chat_pictures: int = 1000
    turn_length: int = 4000  # characters
    queue: int = 64  # requests in each lane, running or waiting
    live_chats: int = 32  # in memory; the rest are on disk only
    idle_seconds: float = 600  # after which a chat leaves memory
