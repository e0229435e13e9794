"""Relation-aware image captioning, and reference resolution in dialogue."""

import logging
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vlkit.captioning.captioner import Captioner as Captioner
    from vlkit.captioning.results import Caption as Caption
    from vlkit.captioning.results import Failure as Failure
    from vlkit.data.dialogue import Dialogue as Dialogue
    from vlkit.data.dialogue import Mention as Mention
    from vlkit.data.dialogue import Turn as Turn
    from vlkit.data.dialogue_files import read_dialogues as read_dialogues
    from vlkit.errors import DataError as DataError
    from vlkit.errors import ImageError as ImageError
    from vlkit.errors import ModelError as ModelError
    from vlkit.errors import VlkitError as VlkitError
    from vlkit.resolution.conversation import Conversation as Conversation
    from vlkit.resolution.resolver import Resolver as Resolver
    from vlkit.resolution.results import Ranked as Ranked
    from vlkit.resolution.results import Resolution as Resolution
    from vlkit.resolution.results import Status as Status

__version__ = "0.6.0"

# Imported on first use, so that `import vlkit` and `vlkit --help` do not wait for torch.
_HOMES = {
    "Captioner": "captioning.captioner",
    "Caption": "captioning.results",
    "Failure": "captioning.results",
    "Resolver": "resolution.resolver",
    "Conversation": "resolution.conversation",
    **dict.fromkeys(["Resolution", "Ranked", "Status"], "resolution.results"),
    **dict.fromkeys(["Dialogue", "Turn", "Mention"], "data.dialogue"),
    "read_dialogues": "data.dialogue_files",
    **dict.fromkeys(["VlkitError", "DataError", "ImageError", "ModelError"], "errors"),
}
__all__ = list(_HOMES)

logging.getLogger(__name__).addHandler(logging.NullHandler())


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vlkit' has no attribute '{name}'")
    return getattr(import_module(f"vlkit.{_HOMES[name]}"), name)
