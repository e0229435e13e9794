"""A small student of the backbone's text tower, quick enough to judge every caption in a beam."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vlkit.captioning.model.concepts import Concepts
from vlkit.captioning.model.layers import EncoderLayer
from vlkit.captioning.model.relations.geometry import sinusoids
from vlkit.text.vocabulary import PAD, UNKNOWN

# From a cosine to a logit. At the backbone's own 100, a photo with no look-alike among the rivals
# would ask for little detail, and a user's look-alikes are not there.
_SHARPNESS = 60.0
_WIDTH, _HEADS, _LAYERS, _WORD_SIZE = 256, 4, 2, 64


def recognition(texts: Tensor, own: Tensor, rivals: Tensor) -> Tensor:
    """The log-probability that each text picks out its `own` image from among the `rivals`."""
    with torch.autocast(texts.device.type, enabled=False):
        matches = torch.cat([(texts * own).sum(dim=-1, keepdim=True), texts @ rivals.T], dim=-1)
        return (_SHARPNESS * matches).log_softmax(dim=-1)[..., 0]


class Listener(nn.Module):
    """Predicts a caption's text embedding from its word ids.

    Most of the answer is a weighted sum of the concept words' own embeddings, so rare words, and
    those that are added later, are understood without having been trained on.
    """

    rivals: Tensor  # embeddings of training photos, which a good caption fits less than its own

    def __init__(self, words: int, rivals: int, embedding_size: int) -> None:
        super().__init__()
        self.register_buffer("rivals", torch.zeros(rivals, embedding_size))
        self.words = nn.Embedding(words, _WORD_SIZE)
        nn.init.normal_(self.words.weight, std=0.1)
        self.project = nn.Linear(embedding_size + _WORD_SIZE, _WIDTH)
        self.layers = nn.ModuleList(EncoderLayer(_WIDTH, _HEADS, 0.0, None) for _ in range(_LAYERS))
        self.norm = nn.LayerNorm(_WIDTH)
        self.weigh = nn.Linear(_WIDTH, 1)
        self.correct = nn.Linear(embedding_size + _WIDTH, embedding_size)
        nn.init.zeros_(self.correct.weight)

    def forward(self, ids: Tensor, concepts: Concepts) -> Tensor:
        """From padded (captions, words) to (captions, embedding size)."""
        present, vectors = ids != PAD, concepts.vectors_of(ids)
        size = vectors.shape[-1] ** 0.5
        own = self.words(ids.where(ids < len(self.words.weight), UNKNOWN))
        places = sinusoids(torch.arange(ids.shape[1], device=ids.device), _WIDTH, 100)
        states = self.project(torch.cat([vectors * size / 2, own * 8], dim=-1)) + places / 5
        hidden = torch.where(present, 0.0, -torch.inf)
        for layer in self.layers:
            states = layer(states, hidden[:, None, None], None)
        states = self.norm(states)
        shares = (self.weigh(states)[..., 0] + hidden).softmax(dim=1)
        bag = F.normalize((shares[:, None] @ vectors)[:, 0].float(), dim=-1) * size / 2
        summary = (states * present[..., None]).sum(dim=1) / present.sum(dim=1, keepdim=True)
        offset = bag + self.correct(torch.cat([bag, summary], dim=-1))
        predicted: Tensor = concepts.centre + offset * 0.7 / size
        return predicted
