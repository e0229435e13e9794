"""Names for what a picture shows: the entries of a lexicon that the backbone finds nearest."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from vlkit.captioning.config import Naming
from vlkit.captioning.model.concepts import prompts_for
from vlkit.data.name_lists import Name

_SHARPNESS = 100.0  # from a cosine to a logit, about as the backbones were trained
_ARTICLE = re.compile(r"^(an?|the) ", re.IGNORECASE)  # the lexicon's phrases have none
_LOOKED_AT = 40  # the rest hold next to no probability


class Guess(NamedTuple):
    name: str
    probability: float
    # For a user's name that fits best, which the caption must then use: the words that it ousts.
    ousts: tuple[str, ...] = ()


class Lexicon(nn.Module):
    """Scores every phrase by its text embedding, against the picture's seen through a lens.

    All phrases share the lens, so it also serves those that no training photo showed.
    """

    codes: Tensor  # (phrases, size), int8: each phrase's embedding, less the centre, over its step
    steps: Tensor
    owners: Tensor  # the name that each phrase stands for
    bias: Tensor
    centre: Tensor
    offset: Tensor
    lens: Tensor

    def __init__(self, names: Sequence[Name], size: int) -> None:
        super().__init__()
        self.names, self.own = list(names), set[str]()
        self.numbers = {name.text.lower(): number for number, name in enumerate(names)}
        owners = [number for number, name in enumerate(names) for _ in name.looks]
        self.register_buffer("owners", torch.tensor(owners), persistent=False)
        self.register_buffer("codes", torch.zeros(len(owners), size, dtype=torch.int8))
        self.register_buffer("steps", torch.zeros(len(owners)))
        self.register_buffer("bias", torch.zeros(len(owners)))
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("offset", torch.zeros(size))
        self.register_buffer("lens", torch.eye(size))

    @classmethod
    def embedded(
        cls,
        names: Sequence[Name],
        embed: Callable[[Sequence[str]], Tensor],
        centre: Tensor | None = None,
    ) -> Self:
        vectors = embed(prompts_for([phrase for name in names for phrase in name.looks]))
        lexicon = cls(names, vectors.shape[1])
        lexicon.centre = vectors.mean(dim=0) if centre is None else centre.cpu()
        vectors = vectors - lexicon.centre
        lexicon.steps = (vectors.abs().amax(dim=1) / 127).clamp(min=1e-4)
        lexicon.codes = (vectors / lexicon.steps[:, None]).round().to(torch.int8)
        return lexicon

    def extended(
        self, names: Sequence[Name], embed: Callable[[Sequence[str]], Tensor], bias: float
    ) -> Self:
        """With a user's names, which take the place of any that are spelt or described alike."""
        names = [n._replace(looks=tuple(_ARTICLE.sub("", p) for p in n.looks)) for n in names]
        added = self.embedded(names, embed, self.centre)
        added.bias += bias
        taken = {phrase.lower(): name.text for name in names for phrase in name.looks}
        is_kept = torch.tensor([name.text.lower() not in taken for name in self.names])
        kept = [name for name, stays in zip(self.names, is_kept, strict=True) if stays]
        kept = [n._replace(cover=n.cover and taken.get(n.cover.lower(), n.cover)) for n in kept]
        state, rows = {k: v.cpu() for k, v in self.state_dict().items()}, is_kept[self.owners.cpu()]
        for key in ("codes", "steps", "bias"):
            state[key] = torch.cat([state[key][rows], getattr(added, key)])
        joined = type(self)([*kept, *names], len(self.centre))
        joined.load_state_dict(state)
        joined.own = {name.text for name in names}
        return joined

    def focus(self, embedding: Tensor) -> Tensor:
        return embedding @ self.lens + self.offset

    def logits(self, focused: Tensor) -> Tensor:
        """(pictures, phrases)."""
        return _SHARPNESS * focused @ self.codes.T.float() * self.steps + self.bias

    def vector_of(self, text: str) -> Tensor:
        phrase = int((self.owners == self.numbers[text.lower()]).nonzero()[0])
        return self.codes[phrase] * self.steps[phrase]

    def forward(self, focused: Tensor, naming: Naming) -> list[list[Guess]]:
        """Each picture's likeliest names, best first. A name has all its phrases' probability."""
        by_name = focused.new_zeros(len(focused), len(self.names))
        by_name.index_add_(1, self.owners, self.logits(focused).softmax(dim=-1))
        top = by_name.topk(min(_LOOKED_AT, len(self.names)))
        found = (
            _guesses([self.names[number] for number in numbers], probabilities, naming)
            for probabilities, numbers in zip(*(part.tolist() for part in top), strict=True)
        )
        return [[self._alone(*own)] if own[0].name in self.own else own for own in found]

    def _alone(self, best: Guess, *rivals: Guess) -> Guess:
        """Beside its rivals, an unusual name would lose to the one that is easier to write."""
        looks = self.names[self.numbers[best.name.lower()]].looks[1:]
        ousts = (*looks, *(own.split()[-1] for own in looks), *(own.name for own in rivals[:1]))
        return Guess(
            best.name, sum(own.probability for own in (best, *rivals)), (best.name, *ousts)
        )


def _guesses(names: list[Name], probabilities: list[float], naming: Naming) -> list[Guess]:
    """Look-alikes among which the backbone cannot choose give way to the word that covers them."""
    covers = {name.cover for name in names}
    groups: dict[str, list[Guess]] = {}
    for name, probability in zip(names, probabilities, strict=True):
        group = name.text if name.text in covers else name.cover or name.text
        groups.setdefault(group, []).append(Guess(name.text, probability))
    guesses = []
    for cover, members in groups.items():
        total = sum(member.probability for member in members)
        is_clear = members[0].probability >= naming.clear_share * total
        guesses += members if is_clear else [Guess(cover, total)]
    best, *rest = sorted(guesses, key=lambda guess: -guess.probability)[: naming.shown]
    return [best, *(guess for guess in rest if guess.probability >= naming.least)]
