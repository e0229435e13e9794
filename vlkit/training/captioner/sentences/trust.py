"""Fitting `status`: which signs tell that a caption's references will bear it out."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F

from vlkit.captioning.config import Trust
from vlkit.captioning.decoding.grammar import SubwordGrammar
from vlkit.captioning.decoding.search import SearchSettings
from vlkit.captioning.decoding.sentences import Sentence, write_sentences
from vlkit.captioning.model.sentence_model import SentenceModel
from vlkit.text.cleaning import words_of
from vlkit.text.english import holds_phrase
from vlkit.training.captioner.corpus import Photos
from vlkit.training.captioner.sentences.naming import Subjects
from vlkit.training.processes import map_across_processes

_FEWEST = 100  # photos
_SURE = 0.75  # the probability from which a caption is `ok`


def fit_trust(model: SentenceModel, photos: Photos | None) -> Trust:
    """On photos that the model has not trained on. With too few, it keeps what it has."""
    if photos is None or len(photos) < _FEWEST:
        return model.config.trust
    device, settings = model.locator.device, SearchSettings(beams=model.config.ranking.beams)
    grammar, subjects = SubwordGrammar(model.subwords).to(device), Subjects(model.lexicon)

    def write(batch: Sequence[int]) -> list[Sentence]:
        found = write_sentences(model, grammar, photos.read(batch).to(device), settings)
        return [best for best, *_ in found]

    def is_right(text: str, references: Sequence[str]) -> bool:
        """They name its subject too, by a synonym or by its last word at the least."""
        names = [model.lexicon.names[number] for number in subjects(text)]
        phrases = [p for name in names for p in (*name.looks, name.text.split()[-1])]
        said = [word for reference in references for word in words_of(reference)]
        return any(holds_phrase(said, phrase) for phrase in phrases)

    written = map_across_processes(write, range(len(photos)), batch_size=32)
    right = torch.tensor(
        list(map(is_right, (s.text for s in written), photos.captions, strict=True))
    ).float()
    if right.std() == 0:
        return model.config.trust
    signs = torch.tensor([sentence.signs for sentence in written])
    # No sign can count against a caption, so each weight is kept positive.
    free, bias = (
        torch.zeros(signs.shape[1], requires_grad=True),
        torch.zeros((), requires_grad=True),
    )
    optimizer, mean = torch.optim.Adam([free, bias], lr=0.05), signs.mean(dim=0)
    for _ in range(400):
        optimizer.zero_grad()
        logits = (signs - mean) @ F.softplus(free) + bias
        F.binary_cross_entropy_with_logits(logits, right).backward()
        optimizer.step()
    weights = F.softplus(free).detach()
    offset = bias.detach() - mean @ weights - torch.tensor(_SURE).logit()
    return Trust(weights=[round(w, 3) for w in weights.tolist()], bias=round(float(offset), 3))
