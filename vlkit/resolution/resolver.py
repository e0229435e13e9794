"""The reference resolution API."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, Self

import torch

from vlkit.data.dialogue import Dialogue
from vlkit.errors import DataError
from vlkit.loading.model_folder import copy_model, locate, read_config
from vlkit.resolution.config import KIND, ResolverConfig
from vlkit.resolution.conversation import Conversation, Images
from vlkit.resolution.crdg.model import Crdg
from vlkit.resolution.history import History
from vlkit.resolution.matching.nouns import Nouns
from vlkit.resolution.memory.linker import Linker
from vlkit.resolution.models import Models
from vlkit.resolution.results import Resolution
from vlkit.runtime.hardware import choose_device
from vlkit.text.encoder import TextEncoder
from vlkit.vision.embeddings import EmbeddingSource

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
        linker = Linker().load(folder) if method == "memory" else None
        crdg = Crdg(config.crdg, hardware, torch.float32).load(folder).frozen()
        backbone = config.backbone.fetch()
        texts = TextEncoder.repeatable(backbone, hardware)
        images = EmbeddingSource(backbone, hardware)
        return cls(Models(config, crdg, linker, Nouns.load(folder), texts, images), folder)

    def save_pretrained(self, folder: str | Path) -> None:
        """Write a folder that `from_pretrained` loads, and that can go on the Hub as it is."""
        copy_model(self.folder, Path(folder))

    def conversation(self, images: Images = (), *, topic: str | None = None) -> Conversation:
        """Start a chat. `topic` says what kind of thing the images show, such as "dogs"."""
        return Conversation.start(self.models, images, topic)

    def restore(self, path: str | Path) -> Conversation:
        """Go on with a chat that `Conversation.save` wrote."""
        history = History.load(Path(path), self.models.memory_fingerprint)
        folder = self.models.text_encoder.backbone.folder
        # Up to 0.5.0, any model in a folder under snapshots/ went by that folder's name.
        former = [folder.name] if folder.parent.name == "snapshots" else []
        if history.backbone not in (self.models.backbone_revision, *former):
            raise DataError(f"{path} was saved with another backbone (revision {history.backbone})")
        return Conversation(self.models, history)

    def resolve(self, dialogue: Dialogue, *, described: bool = False) -> Iterator[Resolution]:
        """Answer every mention of a whole dialogue, in order.

        With `described`, the mentions' own descriptions take the place of the CRDG's.
        """
        chat = self.conversation(dialogue.images, topic=dialogue.topic)
        return chat.stream(dialogue.turns, described=described)
