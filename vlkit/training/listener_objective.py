"""Training the listener to give a caption the embedding that the text tower gives it."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from pydantic import Field
from torch import Tensor

from vlkit.captioning.model import CaptionModel
from vlkit.training.caption_corpus import Corpus
from vlkit.training.loop import Schedule
from vlkit.training.objective import Objective
from vlkit.training.processes import map_across_processes


class ListenerSchedule(Schedule):
    captions: int = Field(18_000, ge=1)  # that the text tower embeds, which is the slow part


class Distillation(Objective):
    def __init__(
        self,
        model: CaptionModel,
        corpus: Corpus,
        embed: Callable[[Sequence[str]], Tensor],
        schedule: ListenerSchedule,
    ) -> None:
        super().__init__()
        self.model, self.embed = model, embed
        model.learn("listener")
        self.captions = _with_rare_words(corpus, schedule.captions)
        limit = model.config.architecture.max_words
        self.ids = [model.vocabulary.encode(words[:limit]) for words in self.captions]
        # An error matters as far as photos differ in its direction.
        variances, axes = torch.linalg.eigh(
            corpus.photos.sample_embeddings()[1].T.cov(correction=0)
        )
        self.metric = (
            axes * (variances.clamp(min=1e-12) / variances.mean().clamp(min=1e-12)) ** 0.25
        )

    @cached_property
    def targets(self) -> Tensor:
        texts = [" ".join(words) for words in self.captions]
        rows = map_across_processes(lambda own: [self.embed(own)], texts, batch_size=1024)
        return torch.cat(rows)

    def __len__(self) -> int:
        return len(self.ids)

    def epoch(self, generator: torch.Generator) -> list[int]:
        _ = self.targets  # here all processes are in step
        return super().epoch(generator)

    def forward(self, examples: Sequence[int]) -> Tensor:
        predicted = self.model.hear([self.ids[example] for example in examples])
        errors = predicted - self.targets[list(examples)].to(self.device)
        return (errors @ self.metric.to(self.device)).float().square().sum()


def _with_rare_words(corpus: Corpus, count: int) -> list[list[str]]:
    """A sample of the captions, each as likely as its rarest word is rare."""
    captions = list(corpus.captions())
    uses = Counter(word for words in captions for word in words)
    weights = torch.tensor([max(6, min(uses[w] for w in words)) ** -0.5 for words in captions])
    generator = torch.Generator().manual_seed(0)
    chosen = torch.multinomial(weights, min(count, len(captions)), generator=generator)
    return [captions[index] for index in chosen.tolist()]
