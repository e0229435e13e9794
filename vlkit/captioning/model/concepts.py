"""Concept words: what the backbone already knows, handed to the decoder as words it can copy."""

import torch
from torch import Tensor, nn

from vlkit.captioning.config import WordChoice
from vlkit.captioning.model.layers import feed_forward


def prompts_for(words: list[str]) -> list[str]:
    return [f"a photo of {word}." for word in words]


class WordScores(nn.Module):
    """Scores every content word against an image.

    A word's logit is (its text embedding) · lens · (the image embedding) + its bias. All words
    share the lens, so it also serves those that were never seen with a photo.
    """

    word_ids: Tensor  # ascending
    vectors: Tensor
    centre: Tensor  # of the text embeddings, which `vectors` have had taken off
    bias: Tensor
    lens: Tensor

    def __init__(self, words: int, embedding_size: int) -> None:
        super().__init__()
        self.register_buffer("word_ids", torch.zeros(words, dtype=torch.long))
        self.register_buffer("vectors", torch.zeros(words, embedding_size))
        self.register_buffer("centre", torch.zeros(embedding_size))
        self.register_buffer("bias", torch.zeros(words))
        self.register_buffer("lens", torch.eye(embedding_size))

    def logits(self, embedding: Tensor) -> Tensor:
        """(images, words), from standardised embeddings."""
        with torch.autocast(embedding.device.type, enabled=False):
            return self.logits_of_focused(embedding @ self.lens)

    def logits_of_focused(self, focused: Tensor) -> Tensor:
        return focused @ self.vectors.T + self.bias

    def vectors_of(self, ids: Tensor) -> Tensor:
        """Each word's vector, or zeros for one that is no concept."""
        rows = torch.searchsorted(self.word_ids, ids).clamp(max=len(self.word_ids) - 1)
        return self.vectors[rows] * (self.word_ids[rows] == ids)[..., None]

    def guidance(self, embedding: Tensor, choice: WordChoice) -> Tensor:
        """What search adds to each concept word's log-probability: (images, words).

        The decoder likes common phrases ("holding a gun") whether or not the image bears them out.
        So a word loses for being improbable here, and for being no likelier here than elsewhere.
        """
        logits = self.logits(embedding)
        improbable = (logits - choice.plausible).clamp(max=0)
        unspecific = (logits - self.bias - choice.specific).clamp(max=0)
        return choice.improbable_weight * improbable + choice.unspecific_weight * unspecific

    def support(self, embedding: Tensor, captions: list[list[int]]) -> list[float]:
        """For each image, the mean probability of its caption's concept words."""
        probabilities = self.logits(embedding).sigmoid()
        used = (torch.isin(self.word_ids, self.word_ids.new_tensor(ids)) for ids in captions)
        return [
            float(p[own].mean().nan_to_num()) for p, own in zip(probabilities, used, strict=True)
        ]


class Concepts(WordScores):
    """Turns the best words into tokens for the word-level decoder."""

    def __init__(self, words: int, embedding_size: int, width: int, shown: int) -> None:
        super().__init__(words, embedding_size)
        self.shown = min(shown, words)
        self.project_vector = nn.Linear(embedding_size, width, bias=False)
        self.project_confidence = nn.Linear(2, width)
        self.mix = feed_forward(width)
        self.norm = nn.LayerNorm(width)

    def forward(self, embedding: Tensor, words: nn.Module) -> Tensor:
        """(images, shown, width). `words` is the decoder's own embedding of word ids."""
        logits, best = self.logits(embedding).topk(self.shown)
        confidence = torch.stack([logits.sigmoid(), logits / 4], dim=-1)
        vectors = self.vectors[best] * self.vectors.shape[1] ** 0.5
        tokens = words(self.word_ids[best]) + self.project_vector(vectors)
        tokens = tokens + self.project_confidence(confidence)
        normed: Tensor = self.norm(tokens + self.mix(tokens))
        return normed
