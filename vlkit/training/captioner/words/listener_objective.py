"""Training the listener to embed captions as the text tower does, and to find their photos."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from vlkit.captioning.model.word_model import WordModel
from vlkit.training.captioner.corpus import Corpus
from vlkit.training.loop import Schedule
from vlkit.training.objective import Objective
from vlkit.training.processes import sharing_the_work

_SHARPNESS = 100.0  # from a cosine to a logit, about as the backbones were trained


class ListenerSchedule(Schedule):
    captions: int = Field(18_000, ge=1)  # that the text tower embeds, which is the slow part
    finding: float = Field(0.05, ge=0)  # weight of finding a photo from one of its captions


class Listening(Objective):
    """Examples are numbered through the text tower's captions, and on through the photos'."""

    def __init__(
        self,
        model: WordModel,
        corpus: Corpus,
        embed: Callable[[Sequence[str]], Tensor],
        schedule: ListenerSchedule,
    ) -> None:
        super().__init__()
        self.model, self.embed = model, embed
        model.learn("listener")
        self.captions = _with_rare_words(corpus, schedule.captions)
        self.finding = schedule.finding
        chosen, embeddings = corpus.photos.sample_embeddings()
        # Taking the mean off changes no probability, and spares bfloat16 a large common part.
        self.photos = nn.Buffer(embeddings - embeddings.mean(dim=0), persistent=False)
        sought = enumerate(chosen if self.finding else [])
        paired = [(row, words) for row, photo in sought for words in corpus.words(photo)]
        self.owners = torch.tensor([row for row, _ in paired], dtype=torch.long)
        everything = [*self.captions, *(words for _, words in paired)]
        limit = model.config.architecture.max_words
        self.ids = [model.vocabulary.encode(words[:limit]) for words in everything]
        # An error matters as far as photos differ in its direction.
        variances, axes = torch.linalg.eigh(embeddings.T.cov(correction=0))
        shares = variances.clamp(min=1e-12) / variances.mean().clamp(min=1e-12)
        self.metric = nn.Buffer(axes * shares**0.25, persistent=False)

    @cached_property
    def targets(self) -> Tensor:
        return sharing_the_work(self.embed)([" ".join(words) for words in self.captions])

    def __len__(self) -> int:
        return len(self.ids)

    def epoch(self, generator: torch.Generator) -> list[int]:
        _ = self.targets  # here all processes are in step
        return super().epoch(generator)

    def forward(self, examples: Sequence[int]) -> Tensor:
        heard, rows = self.model.hear([self.ids[row] for row in examples]), torch.tensor(examples)
        is_taught = rows < len(self.captions)
        errors = heard[is_taught] - self.targets[rows[is_taught]].to(self.device)
        owners = self.owners[rows[~is_taught] - len(self.captions)].to(self.device)
        logits = _SHARPNESS * (heard[~is_taught] @ self.photos.T).float()
        misses = F.cross_entropy(logits, owners, reduction="sum")
        return (errors @ self.metric).float().square().sum() + self.finding * misses


def _with_rare_words(corpus: Corpus, count: int) -> list[list[str]]:
    """A sample of the captions, each as likely as its rarest word is rare."""
    captions = list(corpus.captions())
    uses = Counter(word for words in captions for word in words)
    weights = torch.tensor([max(6, min(uses[w] for w in words)) ** -0.5 for words in captions])
    generator = torch.Generator().manual_seed(0)
    chosen = torch.multinomial(weights, min(count, len(captions)), generator=generator)
    return [captions[index] for index in chosen.tolist()]
