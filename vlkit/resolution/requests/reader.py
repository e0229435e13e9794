"""The request reader: a small text encoder with an adapter, which tags each word of a turn."""

import re
from collections.abc import Iterator, Sequence
from itertools import batched, groupby
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
lazy from peft import LoraConfig, get_peft_model
lazy from transformers import AutoModel

from vlkit.loading.hub import fetch, load_tokenizer, load_weights, loading_quietly, pin
from vlkit.resolution.adapters import load_trained, merge_adapter, save_trained
from vlkit.resolution.config import ReaderConfig
from vlkit.resolution.requests.grouping import requests_of
from vlkit.resolution.requests.request import (
    CONDITIONS,
    DIMENSIONS,
    KINDS,
    ORDERS,
    ROLES,
    Part,
    Phrase,
    Request,
)
from vlkit.resolution.tags import BEGIN, INSIDE, OUTSIDE, best_tags

_WEIGHTS = "reader.safetensors"
_WORD = re.compile(r"\d+(?:[.,]\d+)+|\w+(?:['’]\w+)?|\S")
_WORDS_AT_ONCE, _WORDS_BEFORE, _PIECES_A_WORD = 80, 20, 4

Span = tuple[int, int]


class Tags(NamedTuple):
    """Logits, or in training the right classes, with a row for each word."""

    edges: Tensor
    roles: Tensor
    kinds: Tensor  # the last class is for a word in no part
    dimensions: Tensor


class Passage(NamedTuple):
    """A turn's words as the encoder takes them, after the end of the line before."""

    ids: list[int]
    own_from: int
    firsts: list[int]  # where each word starts


def word_spans(text: str) -> list[Span]:
    return [word.span() for word in _WORD.finditer(text)]


class Reader(nn.Module):
    def __init__(self, config: ReaderConfig, device: torch.device) -> None:
        super().__init__()
        folder = fetch(config.encoder, config.revision)
        name, revision = pin(config.encoder, folder)
        self.config = config.model_copy(update={"encoder": name, "revision": revision})
        with loading_quietly(name):
            # Training varies its turns instead, and dropout is slow on a CPU.
            no_dropout = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
            base = load_weights(AutoModel, folder, add_pooling_layer=False, **no_dropout)
            lora = LoraConfig(
                r=config.rank, lora_alpha=2 * config.rank, target_modules="all-linear"
            )
            self.encoder: Any = get_peft_model(base, lora).get_base_model()
            self.tokenizer = load_tokenizer(folder)
        for part, weights in self.encoder.named_parameters():
            if weights.ndim == 1 or "token_type" in part:  # few, and the adapter cannot reach them
                weights.requires_grad_()
        self.sizes = [3, len(ROLES), len(KINDS) + 1, len(DIMENSIONS)]
        width = base.config.hidden_size
        self.classify = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, width),
            nn.GELU(),
            nn.Linear(width, sum(self.sizes)),
        )
        self.to(device)

    def passage(self, before: str, words: Sequence[str]) -> Passage:
        tokenizer, earlier = self.tokenizer, _WORD.findall(before[-400:])[-_WORDS_BEFORE:]
        spelt = tokenizer([*earlier, *words], add_special_tokens=False).input_ids
        spelt = [ids[:_PIECES_A_WORD] or [tokenizer.unk_token_id] for ids in spelt]
        ids = [tokenizer.cls_token_id, *sum(spelt[: len(earlier)], []), tokenizer.sep_token_id]
        own_from, firsts = len(ids), []
        for pieces in spelt[len(earlier) :]:
            firsts.append(len(ids))
            ids += pieces
        return Passage([*ids, tokenizer.sep_token_id], own_from, firsts)

    def forward(self, passages: Sequence[Passage]) -> Tags:
        device = self.encoder.device
        ids = pad_sequence([torch.tensor(p.ids) for p in passages], True, -1).to(device)
        starts = ids.new_tensor([passage.own_from for passage in passages])
        states = self.encoder(
            input_ids=ids.clamp(min=0),
            attention_mask=ids >= 0,
            token_type_ids=(torch.arange(ids.shape[1], device=device) >= starts[:, None]).long(),
        ).last_hidden_state
        rows = [row for row, passage in enumerate(passages) for _ in passage.firsts]
        words = states[rows, [at for passage in passages for at in passage.firsts]]
        return Tags(*self.classify(words).float().split(self.sizes, dim=-1))

    @torch.inference_mode()
    def read(self, text: str, before: str) -> list[Request]:
        """Each passage runs alone, so that a turn reads the same live and in a file."""
        phrases: list[Phrase] = []
        for spans in batched(word_spans(text), _WORDS_AT_ONCE, strict=False):
            tags = self([self.passage(before, [text[slice(*span)] for span in spans])])
            tags.edges[:, OUTSIDE] -= self.config.eagerness
            phrases += phrases_in(text, spans, Tags(*(own.cpu() for own in tags)))
            before = text[spans[0][0] : spans[-1][1]]
        return requests_of(text, phrases)

    def save(self, folder: Path) -> None:
        save_trained(self, folder / _WEIGHTS)

    def load(self, folder: Path) -> Self:
        load_trained(self, folder / _WEIGHTS, self.config.encoder)
        return self

    def frozen(self) -> Self:
        merge_adapter(self.encoder)
        return self.eval().requires_grad_(False)


def phrases_in(text: str, spans: Sequence[Span], logits: Tags) -> Iterator[Phrase]:
    tags = Tags(*(own.log_softmax(dim=-1) for own in logits))
    groups: list[list[int]] = []
    for at, edge in enumerate(best_tags(tags.edges.tolist())):
        if edge == BEGIN:
            groups.append([at])
        elif edge == INSIDE:
            groups[-1].append(at)
    kinds = tags.kinds.argmax(dim=-1).tolist()
    for group in groups:
        role = tags.roles[group].mean(dim=0).max(dim=0)
        parts, sureness = [], [float(role.values)]
        for kind, run in groupby(group, kinds.__getitem__):
            words = list(run)
            if kind < len(KINDS):
                said = text[spans[words[0]][0] : spans[words[-1]][1]]
                dimension = int(tags.dimensions[words].sum(dim=0).argmax())
                dimension *= KINDS[kind] in ORDERS + CONDITIONS
                parts.append(Part(kind=KINDS[kind], text=said, dimension=DIMENSIONS[dimension]))
                sureness.append(float(tags.kinds[words, kind].max()))
        yield Phrase(
            role=ROLES[int(role.indices)],
            start=spans[group[0]][0],
            end=spans[group[-1]][1],
            parts=parts,
            sureness=round(float(torch.tensor(min(sureness)).exp()), 3),
        )
