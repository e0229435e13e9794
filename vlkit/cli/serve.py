"""`vlkit serve`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer
from platformdirs import user_state_path

from vlkit.cli.output import terminal
from vlkit.errors import DataError
from vlkit.server.limits import MEBIBYTE, Limits
lazy from vlkit.captioning.captioner import Captioner
lazy from vlkit.resolution.resolver import Resolver
lazy from vlkit.server.access import Access, read_key
lazy from vlkit.server.catalogue import Catalogue
lazy from vlkit.server.listening import bind, build_server, limit_pixels, run
lazy from vlkit.server.service import Service
lazy from vlkit.server.state import State


def _access(help: str) -> Any:
    return typer.Option(help=help, rich_help_panel="Access")


def _limit(help: str) -> Any:
    return typer.Option(min=1, help=help, rich_help_panel="Limits")


def serve(
    host: Annotated[str, typer.Option(help="Any but loopback needs an API key.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    state: Annotated[
        Path | None, typer.Option(help="The folder for chats; one of your user's by default.")
    ] = None,
    images: Annotated[
        list[Path] | None, typer.Option(help="Pictures that any chat can name. Repeatable.")
    ] = None,
    captioner: Annotated[str | None, typer.Option(help="A captioner's folder or Hub id.")] = None,
    resolver: Annotated[str | None, typer.Option(help="A resolver's folder or Hub id.")] = None,
    device: terminal.Device = None,
    api_key_file: Annotated[Path | None, _access("Holds the key; or set VLKIT_API_KEY.")] = None,
    allow_host: Annotated[list[str] | None, _access("A name of this server. Repeatable.")] = None,
    allow_origin: Annotated[
        list[str] | None, _access("A site whose pages may call it. Repeatable.")
    ] = None,
    max_body: Annotated[int, _limit("MiB a request.")] = Limits.body_bytes // MEBIBYTE,
    max_pictures: Annotated[int, _limit("Pictures a request.")] = Limits.pictures,
    max_turn_length: Annotated[int, _limit("Characters a turn.")] = Limits.turn_length,
    max_queue: Annotated[int, _limit("Requests in each queue.")] = Limits.queue,
    live_chats: Annotated[
        int, _limit("Chats in memory; the rest are on disk.")
    ] = Limits.live_chats,
) -> None:
    """Caption pictures and follow chats over HTTP, with a page for trying both."""
    if not all(map(find_spec, ("fastapi", "python_multipart", "uvicorn"))):
        raise DataError("the server needs vlkit's `serve` extra")
    access = Access(host, read_key(api_key_file), allow_host or [], allow_origin or [])
    limits = Limits(
        body_bytes=max_body * MEBIBYTE,
        pictures=max_pictures,
        turn_length=max_turn_length,
        queue=max_queue,
        live_chats=live_chats,
    )
    folder = state or user_state_path("vlkit") / "server"
    with State(folder) as stored, bind(host, port) as listener:
        catalogue = Catalogue.find(images or [])
        terminal.say(f"Loading the models. Chats are kept in {folder}.")
        limit_pixels(limits)
        captions = Captioner.from_pretrained(captioner, device=device)
        chats = Resolver.from_pretrained(resolver, device=device)
        with terminal.progress("Reading images", len(catalogue.files)) as advance:
            catalogue = catalogue.embedded(chats, advance)
        run(build_server(Service(captions, chats, stored, catalogue, limits), access), listener)
