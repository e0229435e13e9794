"""The errors that vlkit raises on purpose. Each message names its cause."""

from collections.abc import Iterable

from pydantic import ValidationError


class VlkitError(Exception):
    """Base of all errors that vlkit raises on purpose."""


class ImageError(VlkitError):
    """An image cannot be read."""


class DataError(VlkitError):
    """A dialogue, caption file, config or argument cannot be used."""


class ModelError(VlkitError):
    """A model cannot be found, downloaded or loaded."""


def explain(error: Exception) -> str:
    """One line that says what went wrong, without a library's boilerplate."""
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return explain_fault(first["loc"], first["msg"])
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return str(error).strip().partition("\n")[0] or type(error).__name__


def explain_fault(location: Iterable[object], message: str) -> str:
    """The same for one of the faults that pydantic found."""
    place, cause = ".".join(map(str, location)), message.removeprefix("Value error, ")
    return f"{place}: {cause}" if place else cause


def some_of(names: list[str], shown: int = 5) -> str:
    rest = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + rest
