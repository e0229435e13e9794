"""The word-level captioner: regions and concept words in, next-word logits out."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vlkit.captioning.config import CaptionerConfig
from vlkit.captioning.model.concepts import Concepts
from vlkit.captioning.model.head import Head, read_captioner_config, read_vocabulary
from vlkit.captioning.model.layers import DecoderLayer, KeysValues
from vlkit.captioning.model.listener import Listener, recognition
from vlkit.captioning.model.relations.geometry import sinusoids
from vlkit.loading.hub import loading
from vlkit.runtime.hardware import like_lengths
from vlkit.runtime.packing import FrozenLinear, pack_linears
from vlkit.text.vocabulary import START, Vocabulary, pad
from vlkit.vision.regions import Regions


@dataclass(frozen=True)
class Memory:
    """Encoded images, as the decoder reads them."""

    layers: list[KeysValues]
    bias: Tensor  # (images, 1, 1, tokens)

    def __len__(self) -> int:
        return len(self.bias)

    @property
    def device(self) -> torch.device:
        return self.bias.device

    def select(self, images: Tensor) -> Memory:
        return Memory([layer.select(images) for layer in self.layers], self.bias[images])


class WordEmbedding(nn.Embedding):
    """Small weights, which the output layer shares, scaled up to unit size on the way in."""

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=self.embedding_dim**-0.5)

    def forward(self, input: Tensor) -> Tensor:
        scaled: Tensor = super().forward(input) * self.embedding_dim**0.5
        return scaled


class WordModel(Head):
    concepts: Concepts | None

    def __init__(self, config: CaptionerConfig, vocabulary: Vocabulary) -> None:
        super().__init__(config, vocabulary)
        parts = config.architecture
        self.concepts = None
        if config.concept_words:
            sizes = config.concept_words, config.embedding_size, parts.width, parts.concepts
            self.concepts = Concepts(*sizes)
        self.listener = None
        if config.listener_words:
            self.listener = Listener(
                config.listener_words, config.listener_rivals, config.embedding_size
            )
        self.words = WordEmbedding(len(vocabulary), parts.width)
        self.word_bias = nn.Parameter(torch.zeros(len(vocabulary)))
        self.layers = nn.ModuleList(
            DecoderLayer(parts.width, parts.heads, parts.dropout)
            for _ in range(parts.decoder_layers)
        )
        self.norm = nn.LayerNorm(parts.width)
        self.dropout = nn.Dropout(parts.dropout)
        self.packed_output: FrozenLinear | None = None

    def encode(self, regions: Regions) -> Memory:
        return self.remember(*self.tokens_of(regions))

    def tokens_of(self, regions: Regions) -> tuple[Tensor, Tensor]:
        """The regions' and the concept words' tokens, and the bias on the attention each gets."""
        tokens, bias = self.encoder(regions)
        if self.concepts is not None:
            concepts = self.concepts(self.encoder.standardise(regions.embedding), self.words)
            tokens, bias = torch.cat([tokens, concepts], 1), F.pad(bias, (0, concepts.shape[1]))
        return tokens, bias

    def remember(self, tokens: Tensor, bias: Tensor) -> Memory:
        layers = [layer.cross_attention.remember(tokens) for layer in self._decoder_layers]
        return Memory(layers, bias[:, None, None])

    def guidance(self, regions: Regions) -> Tensor:
        """A penalty for each word that the image does not bear out: (images, vocabulary)."""
        penalties = regions.embedding.new_zeros(len(regions), len(self.vocabulary))
        if self.concepts is not None:
            embedding = self.encoder.standardise(regions.embedding)
            penalties[:, self.concepts.word_ids] = self.concepts.guidance(
                embedding, self.config.word_choice
            )
        return penalties

    def hear(self, captions: list[list[int]]) -> Tensor:
        """The listener's embedding of each caption."""
        assert self.listener is not None and self.concepts is not None
        device = self.word_bias.device
        groups = like_lengths(torch.tensor([len(ids) for ids in captions]), device)
        parts = (pad([captions[row] for row in rows.tolist()]) for rows in groups)
        heard = torch.cat([self.listener(ids.to(device), self.concepts) for ids in parts])
        return heard[torch.cat(groups).argsort()]

    def recognise(self, captions: list[list[int]], embeddings: Tensor) -> Tensor:
        """How surely each caption picks out its image from among the listener's rivals."""
        assert self.listener is not None
        heard = F.normalize(self.hear(captions), dim=-1)
        return recognition(heard, embeddings, self.listener.rivals)

    def decode(
        self, ids: Tensor, memory: Memory, past: list[KeysValues] | None = None
    ) -> tuple[Tensor, list[KeysValues]]:
        """States for `ids` (rows, words), which follow the words in `past`, and the new past.

        Each image of `memory` serves the same number of consecutive rows. With no `past`, a row
        may hold several captions end to end: each begins with START, and sees only itself.
        """
        if past:
            positions, bias = ids.new_full((1,), past[0].keys.shape[2]), None
        else:
            places = torch.arange(ids.shape[1], device=ids.device)
            starts = (places * (ids == START)).cummax(dim=1).values
            positions = places - starts
            seen_words = (starts[..., None] <= places) & (places <= places[:, None])
            bias = torch.where(seen_words, 0.0, -torch.inf)[:, None]
        states = self.dropout(self.words(ids) + sinusoids(positions, self.words.embedding_dim, 100))
        present = []
        for index, (layer, image) in enumerate(zip(self.layers, memory.layers, strict=True)):
            states, seen = layer(states, bias, image, memory.bias, past and past[index])
            present.append(seen)
        return self.norm(states), present

    def step(
        self, ids: Tensor, memory: Memory, past: list[KeysValues] | None
    ) -> tuple[Tensor, list[KeysValues]]:
        states, past = self.decode(ids[:, None], memory, past)
        return self.logits(states[:, 0]), past

    def learn(self, part: Literal["listener", "writer"]) -> None:
        """Leave only that part open to training."""
        self.requires_grad_(part == "writer")
        if self.listener is not None:
            self.listener.requires_grad_(part == "listener")

    def pack(self, dtype: torch.dtype) -> None:
        """Make the model quicker. It can then no longer be trained, moved or saved."""
        pack_linears(self.layers, dtype)
        if self.listener is not None:
            pack_linears(self.listener, dtype)
        self.packed_output = FrozenLinear(self.words.weight.to(dtype), self.word_bias)

    def logits(self, states: Tensor) -> Tensor:
        if self.packed_output is not None:
            return self.packed_output.forward(states).float()
        return F.linear(states, self.words.weight, self.word_bias).float()

    @property
    def _decoder_layers(self) -> list[DecoderLayer]:
        return list(self.layers)  # type: ignore[arg-type]

    @classmethod
    def load(cls, folder: Path) -> Self:
        with loading(folder):
            return cls(read_captioner_config(folder), read_vocabulary(folder)).with_weights(folder)
