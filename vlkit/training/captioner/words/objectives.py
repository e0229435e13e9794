"""Training the word-level captioner: by cross-entropy, and then against the score itself."""

from collections.abc import Sequence
from functools import cached_property

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from vlkit.captioning.decoding.grammar import Grammar
from vlkit.captioning.decoding.search import SearchSettings, search
from vlkit.captioning.decoding.words import write_captions
from vlkit.captioning.model.word_model import Memory, WordModel
from vlkit.metrics.bleu import bleu, bleu_statistics
from vlkit.metrics.cider import DocumentFrequencies, cider_d
from vlkit.metrics.ngrams import Comparison
from vlkit.runtime.hardware import like_lengths
from vlkit.text.vocabulary import END, PAD, START
from vlkit.training.captioner.corpus import Corpus
from vlkit.training.captioner.grounding import Imagination, bags_of_words
from vlkit.training.captioner.objective import (
    CaptionObjective,
    CaptionSchedule,
    CrossEntropySchedule,
)
from vlkit.training.captioner.word_ids import CaptionBatch, CaptionIds
from vlkit.vision.regions import Regions

_END_WORD = "<end>"
# A caption earns BLEU-4 as one of a corpus this large. Alone, its score would hang on whether it
# has any 4-gram right, and not on how many.
_CORPUS = 11


class SelfCriticalSchedule(CaptionSchedule):
    samples: int = Field(5, ge=2)
    # Below 1, or a label-smoothed model would put a random word in most of its samples.
    temperature: float = Field(0.7, gt=0)
    distinctness: float = Field(0.0, ge=0)  # weight of the listener's reward beside CIDEr-D
    bleu: float = Field(0.0, ge=0)  # and of BLEU-4


class WordObjective(CaptionObjective):
    def __init__(self, model: WordModel, corpus: Corpus, schedule: CaptionSchedule) -> None:
        super().__init__(corpus, schedule)
        self.model, self.grammar = model, Grammar(model.vocabulary)
        model.learn("writer")
        self.captions = CaptionIds(corpus, model.vocabulary, model.config.architecture.max_words)

    @cached_property
    def imagination(self) -> Imagination:
        chosen, embeddings = self.corpus.photos.sample_embeddings()
        return Imagination(bags_of_words(self.model, self.captions.batch(chosen)), embeddings)

    def imagine(self, examples: list[int]) -> Tensor:
        return self.imagination.draw(bags_of_words(self.model, self.captions.batch(examples)))

    def caption_losses(
        self,
        memory: Memory,
        captions: CaptionBatch,
        smoothing: float = 0,
        sampled_at: float | None = None,
    ) -> Tensor:
        """Each caption's negative log-likelihood, its end included.

        With a temperature in `sampled_at`, that is under the distribution which search draws from,
        grammar and all. Without the grammar, each poor sample would hand probability to the words
        that search forbids, and nothing would ever take it back.
        """
        lengths = (captions.ids != PAD).sum(dim=1)
        targets = F.pad(captions.ids, (0, 1), value=PAD).scatter(1, lengths[:, None], END)
        owners, places = (targets != PAD).nonzero(as_tuple=True)
        prefixes = F.pad(captions.ids, (1, 0), value=START)
        inputs, wanted = prefixes[owners, places], targets[owners, places].to(self.device)
        if sampled_at:
            ends = range(1, prefixes.shape[1] + 1)
            banned = torch.stack([self.grammar(prefixes[:, :end].to(self.device)) for end in ends])
            banned[places, owners, wanted] = False  # the length limit can force an ending
        # An image's captions go end to end in one row, which shares the image and needs no copies.
        totals = captions.images[owners].bincount()
        columns = torch.arange(int(totals.max()))
        present = columns < totals[:, None]
        words = (totals.cumsum(0) - totals)[:, None] + columns * present
        losses = torch.zeros(len(lengths), device=self.device)
        for rows in like_lengths(totals, self.device):
            own, real = (part[rows, : int(totals[rows].max())] for part in (words, present))
            seen = memory.select(rows.to(self.device))
            states, _ = self.model.decode(inputs[own].to(self.device), seen)
            logits, own = self.model.logits(states[real]), own[real]
            if sampled_at:
                logits.mul_(1 / sampled_at).masked_fill_(
                    banned[places[own], owners[own]], -torch.inf
                )
            each = F.cross_entropy(logits, wanted[own], reduction="none", label_smoothing=smoothing)
            losses = losses.index_add(0, owners[own].to(self.device), each)
        return losses

    def write(self, regions: Regions) -> list[str]:
        found = write_captions(self.model, self.grammar, regions, SearchSettings(beams=3))
        return [" ".join(self.model.vocabulary.decode(best.ids)) for best, *_ in found]


class CrossEntropy(WordObjective):
    """An image is encoded once for all of its captions."""

    def __init__(self, model: WordModel, corpus: Corpus, schedule: CrossEntropySchedule) -> None:
        super().__init__(model, corpus, schedule)
        self.smoothing = schedule.label_smoothing

    def weight(self, examples: Sequence[int]) -> float:
        ids = self.captions.batch(examples).ids
        return int((ids != PAD).sum()) + len(ids)

    def loss(self, regions: Regions, examples: list[int]) -> Tensor:
        memory = self.model.encode(regions)
        return self.caption_losses(memory, self.captions.batch(examples), self.smoothing).sum()


class SelfCritical(WordObjective):
    """SCST (Rennie et al., CVPR 2017), with the other samples' mean reward as the baseline."""

    def __init__(self, model: WordModel, corpus: Corpus, schedule: SelfCriticalSchedule) -> None:
        super().__init__(model, corpus, schedule)
        self.sampling = SearchSettings(
            sample=True,
            temperature=schedule.temperature,
            n_best=schedule.samples,
        )
        self.schedule = schedule
        references = [self._references(example) for example in range(len(corpus))]
        self.frequencies = DocumentFrequencies.of_references(references)

    def train(self, mode: bool = True) -> SelfCritical:
        """Dropout stays off: the captions must be scored by the model that drew them."""
        return super().train(False)

    def _references(self, example: int) -> list[list[str]]:
        return [[*words, _END_WORD] for words in self.corpus.words(example)]

    def reward(self, captions: list[list[str]], examples: list[int]) -> Tensor:
        """CIDEr-D with the end as a word, so that stopping at "a dog with a" does not pay."""
        references = {example: self._references(example) for example in examples}
        ended = [[*words, _END_WORD] for words in captions]
        comparison = Comparison(ended, [references[example] for example in examples])
        rewards = cider_d(comparison, self.frequencies)
        if self.schedule.bleu:
            own = bleu_statistics(Comparison(captions, list(map(self.corpus.words, examples))))
            pooled = own + (_CORPUS - 1) * own.mean(axis=0)
            rewards += self.schedule.bleu * _CORPUS * bleu(pooled)[:, -1]
        return torch.from_numpy(rewards).float()

    @torch.no_grad()
    def distinctness(self, captions: list[list[int]], embeddings: Tensor) -> Tensor:
        """The reward for picking out each caption's own image from the listener's rivals."""
        if not self.schedule.distinctness:
            return torch.zeros(len(captions))
        found = self.model.recognise(captions, embeddings.to(self.device))
        return self.schedule.distinctness * found.cpu()

    def loss(self, regions: Regions, examples: list[int]) -> Tensor:
        memory, count = self.model.encode(regions), self.sampling.n_best
        drawn = search(self.model, self.grammar, memory, self.sampling)
        torch.clear_autocast_cache()  # search cast the weights without their gradients
        captions = [sample.ids for samples in drawn for sample in samples]
        images = [row for row in range(len(examples)) for _ in range(count)]
        words = [self.model.vocabulary.decode(ids) for ids in captions]
        rewards = self.reward(words, [examples[row] for row in images])
        rewards = (rewards + self.distinctness(captions, regions.embedding[images])).view(-1, count)
        batch = CaptionBatch.of(captions, images)
        advantage = (rewards - rewards.mean(dim=1, keepdim=True)).flatten() / (count - 1)
        losses = self.caption_losses(memory, batch, sampled_at=self.sampling.temperature)
        return (advantage.to(self.device) * losses).sum()
