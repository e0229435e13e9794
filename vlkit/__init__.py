"""Relation-aware image captioning, and reference resolution in dialogue."""

import logging

# Lazy, so that `import vlkit` and `vlkit --help` do not wait for torch.
lazy from vlkit.captioning.captioner import Captioner
lazy from vlkit.captioning.results import Caption, Failure
lazy from vlkit.data.dialogue import Dialogue, Mention, Turn
lazy from vlkit.data.dialogue_files import read_dialogues
lazy from vlkit.errors import DataError, ImageError, ModelError, VlkitError
lazy from vlkit.resolution.conversation import Conversation
lazy from vlkit.resolution.resolver import Resolver
lazy from vlkit.resolution.results import Ranked, Resolution, Status

__version__ = "0.6.0"
__all__ = [
    "Caption",
    "Captioner",
    "Conversation",
    "DataError",
    "Dialogue",
    "Failure",
    "ImageError",
    "Mention",
    "ModelError",
    "Ranked",
    "Resolution",
    "Resolver",
    "Status",
    "Turn",
    "VlkitError",
    "read_dialogues",
]

logging.getLogger(__name__).addHandler(logging.NullHandler())
