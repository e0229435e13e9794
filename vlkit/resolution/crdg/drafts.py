"""Guessing how a description goes on, so that one pass of the CRDG can confirm many tokens."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

# These change only the speed. They were chosen by counting passes and tokens.
_CHAT_WEIGHT, _OWN_WEIGHT, _PRONOUN_WEIGHT, _FADING = 0.2, 4.0, 0.3, 0.8
_LONGEST_MATCH, _MATCH_GAIN = 4, 3
_COPIED = 0.9  # the chance that a token is copied from anywhere
# The chance that makes a token worth trying, for each description in a pass, and at most. A wrong
# token costs a little time. A right one may save a pass, which costs less the more share it.
_WORTH_TRYING, _ALWAYS_WORTH_TRYING = 0.05, 0.4


class Drafter:
    """Wherever the last tokens were said before, what followed them gets a vote."""

    def __init__(
        self,
        chat: Iterable[list[int]],
        descriptions: Sequence[list[int]],
        mention: list[int],
        is_pronoun: bool,
        end: int,
    ) -> None:
        self.end = end
        # A pronoun's description is mostly the last one, and others are mostly their own words.
        whole = [(ids, _FADING**age) for age, ids in enumerate(reversed(descriptions))]
        whole.append((mention, _PRONOUN_WEIGHT if is_pronoun else _OWN_WEIGHT))
        texts = [([end, *ids, end], weight) for ids, weight in whole]
        self.after: dict[int, list[tuple[list[int], int, float]]] = defaultdict(list)
        for ids, weight in [*texts, *((line, _CHAT_WEIGHT) for line in chat)]:
            for place in range(1, len(ids)):
                self.after[ids[place - 1]].append((ids, place, weight))

    def __call__(self, written: list[int], sharing: int = 1) -> list[int]:
        """`sharing` is the number of descriptions that the pass will hold."""
        least = min(sharing * _WORTH_TRYING, _ALWAYS_WORTH_TRYING)
        said, chance = [self.end, *written], 1.0
        while votes := self._votes(said):
            token = max(votes, key=votes.__getitem__)
            chance *= _COPIED * votes[token] / sum(votes.values())
            if token == self.end or chance < least:
                break
            said.append(token)
        return said[1 + len(written) :]

    def _votes(self, said: list[int]) -> dict[int, float]:
        votes: dict[int, float] = defaultdict(float)
        for ids, place, weight in self.after[said[-1]]:
            sizes = range(1, min(place, _LONGEST_MATCH) + 1)
            matched = sum(ids[place - size : place] == said[-size:] for size in sizes)
            votes[ids[place]] += weight * _MATCH_GAIN**matched
        return votes
