"""Who may use the server: the checks of `Host`, `Origin` and the API key."""

import hmac
import ipaddress
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fastapi import Response
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from vlkit.data.text_files import read_text
from vlkit.errors import DataError
from vlkit.server.refusals import refusal

KEY_VARIABLE = "VLKIT_API_KEY"
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?")
_ORIGIN = re.compile(rf"[a-z][a-z0-9+.-]*://{_HOST.pattern}")


def read_key(file: Path | None) -> str | None:
    """Never from an argument, which other users of the machine could see."""
    if file is None and not os.environ.get(KEY_VARIABLE):
        return None
    key = (read_text(file) if file else os.environ[KEY_VARIABLE]).strip()
    if not re.fullmatch("[!-~]+", key):
        raise DataError(f"{file or KEY_VARIABLE} must hold one API key, in ASCII with no spaces")
    return key


@dataclass(frozen=True)
class Access:
    address: str = "127.0.0.1"  # where the server listens
    key: str | None = field(default=None, repr=False)
    hosts: Sequence[str] = ()  # its other names
    origins: Sequence[str] = ()  # other sites whose pages may call it

    def __post_init__(self) -> None:
        if not (self.key or _is_loopback(self.address)):
            raise DataError(
                f"other machines could reach '{self.address}', so it needs an API key: "
                f"set {KEY_VARIABLE}, or use --api-key-file"
            )
        if bad := [host for host in self.hosts if not _name_in(host)]:
            raise DataError(f"a host looks like vlkit.example.com, and not like '{bad[0]}'")
        if bad := [origin for origin in self.origins if not _ORIGIN.fullmatch(origin)]:
            raise DataError(f"an origin looks like https://example.com, and not like '{bad[0]}'")

    def knows_host(self, host: str) -> bool:
        """A site can point a name of its own at this machine, and so pass for the same origin."""
        if (name := _name_in(host)) is None:
            return False
        if _is_loopback(name) or name in (self.address.lower(), *map(_name_in, self.hosts)):
            return True
        return _as_ip(name) is not None and not _is_loopback(self.address)

    def knows_origin(self, origin: str, host: str) -> bool:
        return origin in (f"http://{host}", f"https://{host}", *self.origins)

    def knows_key(self, authorization: str) -> bool:
        if self.key is None:
            return True
        scheme, _, given = authorization.partition(" ")
        is_same = hmac.compare_digest(given.strip().encode(), self.key.encode())
        return is_same and scheme.lower() == "bearer"


class AccessCheck:
    """Runs before a body is read, so a stranger costs nothing."""

    def __init__(self, app: ASGIApp, access: Access, public: frozenset[str]) -> None:
        """The paths in `public` need no key."""
        self.app, self.access, self.public = app, access, public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refused = self._refusal(scope) if scope["type"] == "http" else None
        await (refused or self.app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        access, headers = self.access, Headers(scope=scope)
        if not access.knows_host(host := headers.get("host", "")):
            return refusal(403, "the server does not go by that Host; see --allow-host")
        if "origin" in headers and not access.knows_origin(headers["origin"], host):
            return refusal(403, "pages from that Origin may not call it; see --allow-origin")
        if scope["path"] in self.public or access.knows_key(headers.get("authorization", "")):
            return None
        cause = "send the API key as 'Authorization: Bearer KEY'"
        return refusal(401, cause, {"WWW-Authenticate": "Bearer"})


def _name_in(host: str) -> str | None:
    found = _HOST.fullmatch(host.lower())
    return (found[1] or found[2]) if found else None


def _as_ip(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    return address.is_loopback if (address := _as_ip(name)) else name == "localhost"
