"""The description that the CRDG should write for each labelled mention."""

import re

from vlkit.data.dialogue import Dialogue, Mention, Turn
from vlkit.resolution.crdg.prompt import normalise
from vlkit.text.cleaning import words_of
from vlkit.text.english import DETERMINERS, content_words, head_noun, singular


def with_targets(dialogue: Dialogue, window: int) -> Dialogue:
    """Make gold descriptions independent of the topic, and derive those that are missing."""
    earlier: dict[frozenset[str], list[tuple[int, str]]] = {}
    turns: list[Turn] = []
    for number, turn in enumerate(dialogue.turns):
        mentions: list[Mention] = []
        for mention in turn.mentions or []:
            chain = (
                earlier.setdefault(frozenset(mention.referents), []) if mention.referents else []
            )
            chain.append((number, normalise(turn.words_at(mention))))
            said = [words for at, words in chain[-64:] if not window or number - at <= window]
            target = None
            if mention.description:
                target = without_topic(normalise(mention.description), dialogue.topic, said)
            elif mention.referents:  # the latest words that say something of the same images
                target = next((words for words in reversed(said) if content_words(words)), said[-1])
            mentions.append(mention.model_copy(update={"description": target}))
        turns.append(turn.model_copy(update={"mentions": mentions}) if mentions else turn)
    return dialogue.model_copy(update={"turns": turns})


def without_topic(description: str, topic: str | None, said: list[str]) -> str:
    """Turn "the white dog" back into "the white one", unless a speaker said "dog".

    Gold descriptions add the image set's noun. A model that learnt to do so would call a painting
    a dog, so the noun is put in afterwards, from the topic or the images.
    """
    noun, spoken = head_noun(topic or ""), {word for words in said for word in words_of(words)}
    if noun is None or noun in map(singular, spoken):
        return description

    def replacement(match: re.Match[str]) -> str:
        before = match["before"]
        # "The blackberry phone" needs no stand-in for its noun.
        if before in spoken - DETERMINERS and not spoken & {"one", "ones"}:
            return before
        return f"{before} {'one' if match['noun'] == noun else 'ones'}"

    nouns = "|".join(word for word in [noun, *words_of(description)] if singular(word) == noun)
    return re.sub(rf"(?P<before>\S+) (?P<noun>{nouns})\b", replacement, description, count=1)
