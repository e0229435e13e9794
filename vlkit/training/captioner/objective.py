"""What training either kind of captioner has in common: the examples, and the validation score."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor

from vlkit.metrics.captions import score_captions
from vlkit.training.captioner.corpus import Corpus
from vlkit.training.loop import Schedule
from vlkit.training.objective import Objective
from vlkit.training.processes import map_across_processes
from vlkit.vision.regions import Regions

Group = tuple[Regions, list[int]]


class CaptionSchedule(Schedule):
    texts: float = Field(0.0, ge=0)  # photo-less examples in an epoch, for each photo
    regions: bool = True  # False trains on the embedding alone, which is much quicker


class CrossEntropySchedule(CaptionSchedule):
    label_smoothing: float = Field(0.1, ge=0, lt=1)  # for the word-level decoder


class CaptionObjective(Objective):
    def __init__(self, corpus: Corpus, schedule: CaptionSchedule) -> None:
        super().__init__()
        self.corpus, self.use_regions = corpus, schedule.regions
        self.text_count = round(schedule.texts * len(corpus.photos)) if corpus.texts else 0

    def __len__(self) -> int:
        return len(self.corpus.photos) + self.text_count

    def epoch(self, generator: torch.Generator) -> list[int]:
        photos, texts = len(self.corpus.photos), len(self.corpus.texts)
        drawn = torch.randperm(max(texts, self.text_count), generator=generator)[: self.text_count]
        examples = torch.cat([torch.arange(photos), photos + drawn % max(1, texts)])
        return examples[torch.randperm(len(examples), generator=generator)].tolist()

    def forward(self, examples: Sequence[int]) -> Tensor:
        photos = [example for example in examples if example < len(self.corpus.photos)]
        texts = [example for example in examples if example >= len(self.corpus.photos)]
        groups = []
        if photos:
            groups.append((self._prepared(self.corpus.photos.read(photos)), photos))
        if texts:
            groups.append((self._without_regions(self.imagine(texts)), texts))
        return torch.stack([self.loss(*group) for group in self.regrouped(groups)]).sum()

    def regrouped(self, groups: list[Group]) -> list[Group]:
        """Photos and texts stay apart, so that texts are not padded with regions."""
        return groups

    @abstractmethod
    def loss(self, regions: Regions, examples: list[int]) -> Tensor: ...

    def _prepared(self, regions: Regions) -> Regions:
        return (
            regions.to(self.device)
            if self.use_regions
            else self._without_regions(regions.embedding)
        )

    def _without_regions(self, embedding: Tensor) -> Regions:
        nothing = torch.zeros(len(embedding), 0, 4)
        return Regions.dense(embedding, nothing, nothing).to(self.device)

    @abstractmethod
    def imagine(self, examples: list[int]) -> Tensor:
        """Embeddings for the photos that these examples lack."""

    @abstractmethod
    def write(self, regions: Regions) -> list[str]: ...

    def validate(self) -> float | None:
        """CIDEr-D, with a narrow beam, which is enough to choose an epoch by."""
        if (photos := self.corpus.validation) is None:
            return None
        written = map_across_processes(
            lambda batch: self.write(self._prepared(photos.read(batch))), range(len(photos)), 64
        )
        return score_captions(written, photos.captions).corpus["cider_d"]
