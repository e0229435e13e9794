"""Linear links between words and image embeddings, fitted on the photos that have captions."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vlkit.captioning.model.word_model import CaptionModel
from vlkit.training.captioner.corpus import Photos
from vlkit.training.captioner.word_ids import CaptionBatch, CaptionIds

_LENS_STEPS, _LENS_BATCH = 100, 256
_RIDGE = 1.0
_UNSEEN_CAPTIONS = 2  # one caption says less of a photo than five do, so its words count for less


def fit_lens(model: CaptionModel, photos: Photos, captions: CaptionIds) -> None:
    """Teach the concept scores which words people use of a photo. Biases start as log priors."""
    concepts = model.concepts
    assert concepts is not None
    chosen, embeddings = photos.sample_embeddings()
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


class Imagination:
    """A linear-Gaussian model of an image's embedding, given the words of its captions.

    A draw from it stands in for the photo that a caption lacks.
    """

    def __init__(self, model: CaptionModel, photos: Photos, captions: CaptionIds) -> None:
        assert model.concepts is not None
        chosen, embeddings = photos.sample_embeddings()
        self._vectors = torch.zeros(len(model.vocabulary), embeddings.shape[1])
        self._vectors[model.concepts.word_ids.cpu()] = model.concepts.vectors.cpu()
        bags = self._bags(captions.batch(chosen))
        self._mean_bag, self._mean = bags.mean(dim=0), embeddings.mean(dim=0)
        inputs, targets = bags - self._mean_bag, embeddings - self._mean
        gram = inputs.T @ inputs + _RIDGE * torch.eye(inputs.shape[1])
        self._map = torch.linalg.solve(gram, inputs.T @ targets)
        variances, axes = torch.linalg.eigh((targets - inputs @ self._map).T.cov())
        variances = variances.clamp(min=1e-12)
        self._noise = (axes * variances.sqrt()).T

    def _bags(self, captions: CaptionBatch) -> Tensor:
        """For each image, the sum of its captions' word vectors."""
        sums = F.embedding_bag(captions.distinct_words(), self._vectors, mode="sum")
        counts = captions.images.bincount()
        bags = sums.new_zeros(len(counts), sums.shape[1]).index_add(0, captions.images, sums)
        return bags / (counts[:, None] + _UNSEEN_CAPTIONS)

    @torch.autocast("cpu", enabled=False)
    def draw(self, captions: CaptionBatch) -> Tensor:
        expected = self._mean + (self._bags(captions) - self._mean_bag) @ self._map
        return expected + torch.randn_like(expected) @ self._noise
