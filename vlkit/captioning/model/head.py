"""What the two kinds of captioner share: the region encoder, the concept words and the folder."""

import json
from pathlib import Path
from typing import Self

from torch import nn

from vlkit.captioning.config import KIND, CaptionerConfig
from vlkit.captioning.model.concepts import WordScores
from vlkit.captioning.model.relations.encoder import build_encoder
from vlkit.loading.model_folder import (
    read_config,
    read_weights,
    write_config,
    write_json,
    write_weights,
)
from vlkit.text.vocabulary import Vocabulary

WEIGHTS = "model.safetensors"


class Head(nn.Module):
    concepts: WordScores | None

    def __init__(self, config: CaptionerConfig, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.config, self.vocabulary = config, vocabulary
        self.encoder = build_encoder(config)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        write_weights(folder / WEIGHTS, self.state_dict())
        write_json(folder / "vocabulary.json", self.vocabulary.words)
        write_config(folder, KIND, self.config)

    def with_weights(self, folder: Path) -> Self:
        self.load_state_dict(read_weights(folder, WEIGHTS))
        return self.eval()


def read_captioner_config(folder: Path) -> CaptionerConfig:
    return read_config(folder, KIND, CaptionerConfig)


def read_vocabulary(folder: Path) -> Vocabulary:
    return Vocabulary(json.loads((folder / "vocabulary.json").read_bytes()))
