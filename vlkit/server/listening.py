"""The socket, and uvicorn on it."""

import gc
import logging
import os
import signal
import socket
import warnings

import uvicorn
from PIL import Image

from vlkit.errors import DataError, explain
from vlkit.server.access import Access
from vlkit.server.app import HEADERS, build_app
from vlkit.server.limits import Limits
from vlkit.server.service import Service

log = logging.getLogger(__name__)


def bind(host: str, port: int) -> socket.socket:
    """Apart from listening, so that a port in use is reported before the models load."""
    listener = None
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            host, port, socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_STREAM
        )[0]
        listener = socket.socket(family, kind, protocol)
        if os.name == "posix":  # to restart at once; on Windows this would share the port
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        if listener:
            listener.close()
        raise DataError(f"cannot listen on {host}, port {port}: {explain(error)}") from error
    return listener


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def build_server(service: Service, access: Access) -> uvicorn.Server:
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # it quotes bad bodies
    config = uvicorn.Config(
        build_app(service, access),
        headers=list(HEADERS.items()),
        log_config=None,
        access_log=False,  # its lines hold chats' ids
        server_header=False,
        ws="none",
    )
    return uvicorn.Server(config)


def limit_pixels(limits: Limits) -> None:
    """Pillow's guard is global, so this is for a process that does nothing but serve."""
    Image.MAX_IMAGE_PIXELS = limits.pixels // 2  # Pillow refuses at twice this
    warnings.filterwarnings("ignore", module="PIL")


def run(server: uvicorn.Server, listener: socket.socket) -> None:
    """Serve until a stop signal, and then finish the requests that were accepted."""
    # The command line all but turns the collector off. Chats that leave memory need it, so it is
    # turned on again, for all but the models.
    gc.freeze()
    gc.set_threshold(*gc.get_threshold()[:2], 10)
    gc.collect()
    # uvicorn raises the signal again as it ends, which would kill us before the state is closed.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, server.handle_exit)
    listener.listen()
    log.info("Serving on %s. Ctrl+C stops it.", url_of(listener))
    server.run([listener])
