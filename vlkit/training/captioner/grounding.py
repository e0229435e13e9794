"""Linear links between words and image embeddings, fitted on the photos that have captions."""

from collections import Counter
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from vlkit.captioning.model.concepts import prompts_for
from vlkit.captioning.model.head import Head
from vlkit.training.captioner.corpus import Corpus
from vlkit.training.captioner.word_ids import CaptionBatch, CaptionIds

_LENS_STEPS, _LENS_BATCH = 100, 256
_RIDGE, _KEPT_SHARE = 1.0, 0.8
_UNSEEN_CAPTIONS = 2  # one caption says less of a photo than five do, so its words count for less


def ground(model: Head, corpus: Corpus, embed: Callable[[Sequence[str]], Tensor] | None) -> None:
    """Fit a new model's view of the embeddings, and give its concept words vectors and priors."""
    _, embeddings = corpus.photos.sample_embeddings()
    model.encoder.embedding_mean = embeddings.mean(dim=0)
    model.encoder.embedding_scale = 1 / (embeddings - embeddings.mean(dim=0)).std().clamp(min=1e-3)
    if embed is None or (concepts := model.concepts) is None:
        return
    words = model.vocabulary.decode(concepts.word_ids.tolist())
    vectors = embed(prompts_for(words))
    concepts.centre = vectors.mean(dim=0)
    concepts.vectors = F.normalize(vectors - concepts.centre, dim=-1)
    concepts.bias = log_priors(words, *corpus.count_words())


def log_priors(words: list[str], counts: Counter[str], captions: int) -> Tensor:
    return torch.tensor([max(counts[word], 1) / captions for word in words]).log()


def fit_lens(model: Head, chosen: list[int], embeddings: Tensor, captions: CaptionIds) -> None:
    """Teach the concept scores which words people use of a photo."""
    concepts = model.concepts
    assert concepts is not None
    embeddings = model.encoder.standardise(embeddings)
    identity = torch.eye(embeddings.shape[1])
    change = torch.zeros_like(identity, requires_grad=True)
    scalars = torch.tensor([0.5, 1.0, -1.0], requires_grad=True)
    optimizer = torch.optim.Adam(
        [{"params": [change], "lr": 1e-3}, {"params": [scalars], "lr": 0.02}]
    )
    prior, generator = concepts.bias, torch.Generator().manual_seed(0)
    for _ in range(_LENS_STEPS):
        concepts.lens, concepts.bias = (
            change + scalars[0] * identity,
            scalars[1] * prior + scalars[2],
        )
        batch = torch.randperm(len(chosen), generator=generator)[:_LENS_BATCH]
        own = captions.batch([chosen[row] for row in batch.tolist()])
        uses = torch.zeros(len(batch), len(model.vocabulary))
        uses.index_put_(
            (own.images[:, None], own.distinct_words()), torch.ones(()), accumulate=True
        )
        shares = uses[:, concepts.word_ids] / own.images.bincount()[:, None]
        logits = concepts.logits(embeddings[batch])
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(logits, shares, reduction="none").sum(
            1
        ).mean().backward()
        optimizer.step()
    concepts.lens, concepts.bias = concepts.lens.detach(), concepts.bias.detach()


def ridge(inputs: Tensor, targets: Tensor, strength: float) -> Tensor:
    """The linear map between two centred sets of rows."""
    inputs, targets = inputs - inputs.mean(dim=0), targets - targets.mean(dim=0)
    gram = inputs.T @ inputs + strength * torch.eye(inputs.shape[1])
    return torch.linalg.solve(gram, inputs.T @ targets)


class Imagination:
    """A linear-Gaussian model of an image's embedding, given a vector that sums up its captions.

    A draw from it stands in for the photo that a caption lacks.
    """

    @torch.autocast("cpu", enabled=False)
    def __init__(self, clues: Tensor, embeddings: Tensor, keeps_clue: bool = False) -> None:
        """With `keeps_clue`, a clue is itself an embedding, and the map only corrects it. So what
        no photo has shown still comes through.
        """
        self._mean_clue, self._mean = clues.mean(dim=0), embeddings.mean(dim=0)
        kept = torch.eye(clues.shape[1]) * _KEPT_SHARE * keeps_clue
        self._map = kept + ridge(clues, embeddings - clues @ kept, _RIDGE)
        variances, axes = torch.linalg.eigh((embeddings - self.expected(clues)).T.cov(correction=0))
        self._noise = (axes * variances.clamp(min=1e-12).sqrt()).T

    @torch.autocast("cpu", enabled=False)
    def expected(self, clues: Tensor) -> Tensor:
        return self._mean + (clues - self._mean_clue) @ self._map

    @torch.autocast("cpu", enabled=False)
    def draw(self, clues: Tensor) -> Tensor:
        expected = self.expected(clues)
        return expected + torch.randn_like(expected) @ self._noise


def bags_of_words(model: Head, captions: CaptionBatch) -> Tensor:
    """For each image, the sum of its captions' word vectors."""
    assert model.concepts is not None
    words = captions.distinct_words().to(model.concepts.vectors.device)
    sums = torch.cat(
        [model.concepts.vectors_of(part).sum(dim=1) for part in words.split(256)]
    ).cpu()
    counts = captions.images.bincount()
    bags = sums.new_zeros(len(counts), sums.shape[1]).index_add(0, captions.images, sums)
    return bags / (counts[:, None] + _UNSEEN_CAPTIONS)
