"""The reference resolution API."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, Self

from vlkit.data.dialogue import Dialogue
from vlkit.data.image_fields import with_fields
from vlkit.data.text_files import decode_text, read_text
from vlkit.errors import DataError
from vlkit.loading.model_folder import copy_model, locate, read_config
from vlkit.resolution.config import KIND, ResolverConfig
from vlkit.resolution.conversation import Conversation, Images
from vlkit.resolution.history import History
from vlkit.resolution.models import Models
from vlkit.resolution.results import Resolution
from vlkit.runtime.hardware import choose_device

Method = Literal["memory", "plain"]


class Resolver:
    """Tells which image a mention means: `Resolver.from_pretrained().conversation(images)`."""

    def __init__(self, models: Models, folder: Path) -> None:
        self.models, self.folder = models, folder

    @classmethod
    def from_pretrained(
        cls,
        name: str | Path | None = None,
        *,
        revision: str | None = None,
        device: str | None = None,
        method: Method = "memory",
    ) -> Self:
        """Load the bundled model, or one from a folder or the Hub.

        `revision` is a branch, tag or commit of a Hub model.
        The `plain` method is the paper's: each description is matched to the images on its own.
        """
        if method not in ("memory", "plain"):
            raise DataError(f"the method must be 'memory' or 'plain', not '{method}'")
        hardware, folder = choose_device(device), locate(name, KIND, revision)
        config = read_config(folder, KIND, ResolverConfig)
        return cls(Models.load(folder, config, hardware, method == "plain").frozen(), folder)

    def save_pretrained(self, folder: str | Path) -> None:
        """Write a folder that `from_pretrained` loads, and that can go on the Hub as it is."""
        copy_model(self.folder, Path(folder))

    def conversation(self, images: Images = (), *, topic: str | None = None) -> Conversation:
        """Start a chat. `topic` says what kind of thing the images show, such as "dogs"."""
        return Conversation.start(self.models, images, topic)

    def restore(self, path: str | Path | bytes) -> Conversation:
        """Go on with a chat from the file of `Conversation.save`, or the bytes of `to_bytes`."""
        if isinstance(path, bytes):
            source = "the saved conversation"
            text = decode_text(io.BytesIO(path), source)
        else:
            source, text = str(path), read_text(Path(path))
        history = History.parse(text, source, self.models.memory_fingerprint)
        self.models.check_backbone(history.backbone, source)
        return Conversation(self.models, history)

    def resolve(self, dialogue: Dialogue, *, described: bool = False) -> Iterator[Resolution]:
        """Answer every mention of a whole dialogue, in order.

        With `described`, the mentions' own descriptions take the place of the CRDG's.
        """
        images = with_fields(dialogue.images, dialogue.image_fields)
        chat = self.conversation(images, topic=dialogue.topic)
        return chat.stream(dialogue.turns, described=described)
