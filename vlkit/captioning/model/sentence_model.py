"""The captioner for any picture: regions and names in, a language model's sentence out."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from vlkit.captioning.config import CaptionerConfig
from vlkit.captioning.model.concepts import WordScores
from vlkit.captioning.model.head import WEIGHTS, Head, read_captioner_config, read_vocabulary
from vlkit.captioning.model.hints import EVIDENCE_SIZE, HintReader, Hints
from vlkit.captioning.model.lexicon import Lexicon
from vlkit.captioning.model.summary import Summary
from vlkit.data.name_lists import Name
from vlkit.language.adapted import AdaptedLlama
from vlkit.language.groups import GrowingGroups, WholeGroups
from vlkit.language.pretrained import PretrainedLlama
from vlkit.loading.hub import fetch, loading
from vlkit.loading.model_folder import read_weights, write_json
from vlkit.runtime.packing import FrozenLinear
from vlkit.text.subwords import FIRST, Subwords
from vlkit.text.vocabulary import END, PAD, START, UNKNOWN, Vocabulary
from vlkit.vision.regions import Regions

_NAMES = "names.json"


@dataclass(frozen=True)
class Prefixes:
    """Pictures that the language model has read, as search holds them."""

    cache: GrowingGroups
    evidence: Tensor

    def __len__(self) -> int:
        return len(self.evidence)

    @property
    def device(self) -> torch.device:
        return self.evidence.device

    def select(self, pictures: Tensor) -> Prefixes:
        return Prefixes(self.cache.select(pictures), self.evidence[pictures])


class Ancestry(NamedTuple):
    visible: Tensor  # (rows, keys)

    def select(self, rows: Tensor) -> Ancestry:
        return Ancestry(self.visible[rows])


class SentenceModel(Head):
    concepts: WordScores
    reader: HintReader
    inputs: Tensor  # the language model's embeddings of `subwords`
    outputs: Tensor
    token_scale: Tensor  # their usual size
    locator: Tensor  # from a region's features to its share of the picture's embedding

    def __init__(
        self,
        config: CaptionerConfig,
        vocabulary: Vocabulary,
        concepts: WordScores,
        lexicon: Lexicon,
        tokens: Sequence[int],
        dtype: torch.dtype,
    ) -> None:
        super().__init__(config, vocabulary)
        assert (language := config.language_model) is not None
        folder = fetch(language.name, language.revision)
        with loading(language.name):
            self.base = PretrainedLlama(folder)
            self.language = AdaptedLlama(self.base, language.rank, dtype)
            subwords = Subwords.of_model(folder, tokens)
        size, parts = self.base.config.hidden_size, config.architecture
        self.concepts, self.lexicon, self.summary = concepts, lexicon, None
        if language.picture_tokens:
            self.summary = Summary(language.picture_tokens, parts.width, parts.heads, size)
        self.weigh_evidence = nn.Linear(size, EVIDENCE_SIZE)
        nn.init.zeros_(self.weigh_evidence.weight)
        nn.init.constant_(self.weigh_evidence.bias, 0.5)
        # A caption's end stands for its last full stop. This tells that from one inside it.
        self.is_last_stop = nn.Linear(size, 1)
        nn.init.zeros_(self.is_last_stop.weight)
        nn.init.constant_(self.is_last_stop.bias, 5.0)
        self.register_buffer("locator", torch.zeros(config.feature_size, config.embedding_size))
        self.packed_output: FrozenLinear | None = None
        self.subwords = subwords
        self.learn_to_spell([] if tokens else self._known_texts())
        self.register_buffer("token_scale", self.inputs[FIRST:].std())

    def _known_texts(self) -> list[str]:
        return [*self.vocabulary.words[FIRST:], *(name.text for name in self.lexicon.names)]

    def learn_to_spell(self, texts: Sequence[str]) -> None:
        """Take in the subwords that these need. That changes no trained weight."""
        own, device = self.subwords.extended([*texts, "a."]), self.locator.device
        stop, bos = own.mark("."), self.base.config.bos_token_id
        # No caption holds the four special ids, so they can stand for the prefix's punctuation.
        marks = {PAD: stop if bos is None else bos, START: own.mark(":"), END: stop}
        tokens = [*(marks | {UNKNOWN: own.mark(",")}).values(), *own.tokens]
        self.register_buffer("inputs", self.base.inputs(tokens).to(device), persistent=False)
        self.register_buffer("outputs", self.base.outputs(tokens).to(device), persistent=False)
        reader = HintReader(self.vocabulary, self.concepts, own, self.inputs.shape[1]).to(device)
        if hasattr(self, "reader"):
            reader.load_state_dict(self.reader.state_dict())
        self.subwords, self.reader, self.stop = own, reader, FIRST + own.tokens.index(stop)

    def use_lexicon(self, lexicon: Lexicon) -> None:
        self.lexicon = lexicon.to(self.locator.device)
        plurals = [f"{name}s" for name in sorted(lexicon.own)]
        self.learn_to_spell([*(name.text for name in lexicon.names), *plurals])

    def focus(self, embedding: Tensor) -> Tensor:
        """Embeddings through the lexicon's lens and the concept words': (pictures, 2, size)."""
        with torch.autocast(embedding.device.type, enabled=False):
            for_words = self.encoder.standardise(embedding) @ self.concepts.lens
            return torch.stack([self.lexicon.focus(embedding), for_words], dim=1)

    def hints(self, embedding: Tensor) -> Hints:
        return self.hints_of_focused(self.focus(embedding))

    def hints_of_focused(self, focused: Tensor) -> Hints:
        with torch.autocast(focused.device.type, enabled=False):
            names = self.lexicon(focused[:, 0], self.config.naming)
            return Hints(names, self.concepts.logits_of_focused(focused[:, 1]))

    def prefixes(self, regions: Regions, hints: Hints) -> list[Tensor]:
        """Each picture's (tokens, size): a first token, the picture's own, and then the hints'."""
        first = self.inputs[PAD].expand(len(regions), 1, -1)
        if self.summary is not None:
            seen = self.summary(*self.encoder(regions)) * self.token_scale
            first = torch.cat([first, seen], dim=1)
        told = self.reader(hints, self.inputs, separator=UNKNOWN)
        return [torch.cat(parts) for parts in zip(first, told, strict=True)]

    def caption_losses(
        self, regions: Regions, hints: Hints, captions: Sequence[Sequence[list[int]]]
    ) -> Tensor:
        """The loss on each token and each end. A picture's captions share its prefix."""
        rows, parts, device = [], [], self.inputs.device
        for prefix, own in zip(self.prefixes(regions, hints), captions, strict=True):
            rows += [prefix, self.inputs[[token for ids in own for token in (START, *ids)]]]
            sizes = torch.tensor([len(prefix), *(len(ids) + 1 for ids in own)])
            parts.append(torch.repeat_interleave(sizes))
        layout = pad_sequence(parts, batch_first=True, padding_value=-1).to(device)
        groups = WholeGroups(layout)
        states = self.language(torch.cat(rows), groups.positions, groups)[layout[layout >= 0] > 0]
        weights = self.weigh_evidence(states).float().split((layout > 0).sum(dim=1).tolist())
        evidence = self.reader.evidence(hints, self.concepts.bias)
        with torch.autocast(device.type, enabled=False):
            borne_out = torch.cat([own @ seen for own, seen in zip(weights, evidence, strict=True)])
        wanted = [token for own in captions for ids in own for token in (*ids, END)]
        logits = self._logits(states) + borne_out
        return F.cross_entropy(logits, torch.tensor(wanted, device=device), reduction="none")

    def read(self, regions: Regions, hints: Hints) -> Prefixes:
        prefixes = self.prefixes(regions, hints)
        zeros = [prefix.new_zeros(len(prefix), dtype=torch.long) for prefix in prefixes]
        groups = WholeGroups(pad_sequence(zeros, batch_first=True, padding_value=-1))
        self.language(torch.cat(prefixes), groups.positions, groups)
        evidence = self.reader.evidence(hints, self.concepts.bias)
        return Prefixes(GrowingGroups.after(groups), evidence)

    def step(
        self, ids: Tensor, memory: Prefixes, past: list[Ancestry] | None
    ) -> tuple[Tensor, list[Ancestry]]:
        visible = memory.cache.step(past[0].visible if past else None, len(ids))
        states = self.language(self.inputs[ids], visible.sum(dim=1) - 1, memory.cache)
        weights = self.weigh_evidence(states).float().unflatten(0, (len(memory), -1))
        with torch.autocast(ids.device.type, enabled=False):
            borne_out = (weights @ memory.evidence).flatten(0, 1)
        return self._logits(states).add_(borne_out), [Ancestry(visible)]

    def _logits(self, states: Tensor) -> Tensor:
        if self.packed_output is None:
            logits = F.linear(states, self.outputs).float()
        else:
            logits = self.packed_output.forward(states).float()
        is_last = self.is_last_stop(states).float()
        never = is_last.new_full((len(states), 3), -1e4)
        changes = [F.logsigmoid(is_last), F.logsigmoid(-is_last), never]
        places = torch.tensor([END, self.stop, PAD, START, UNKNOWN], device=states.device)
        return logits.index_add_(1, places, torch.cat(changes, dim=1))

    def pack(self) -> None:
        """Make the model quicker. It can then no longer be trained, moved or saved."""
        self.language.merge()
        self.packed_output = FrozenLinear(self.outputs.to(self.language.dtype), None)

    def save(self, folder: Path) -> None:
        super().save(folder)
        lists = {"names": self.lexicon.names, "subwords": self.subwords.tokens}
        write_json(folder / _NAMES, lists)

    @classmethod
    def load(cls, folder: Path, dtype: torch.dtype) -> Self:
        config = read_captioner_config(folder)
        with loading(folder):
            lists = json.loads((folder / _NAMES).read_bytes())
            names = [Name(text, tuple(looks), *rest) for text, looks, *rest in lists["names"]]
            concepts = WordScores(config.concept_words, config.embedding_size)
            concepts.word_ids = read_weights(folder, WEIGHTS)["concepts.word_ids"]
            parts = read_vocabulary(folder), concepts, Lexicon(names, config.embedding_size)
            return cls(config, *parts, lists["subwords"], dtype).with_weights(folder)
