from collections import Counter

import pytest

from vlkit.text.cleaning import as_phrase, as_sentence, words_of
from vlkit.text.english import head_noun, holds_phrase, is_broken, put_in
from vlkit.text.vocabulary import UNKNOWN, Vocabulary


@pytest.mark.parametrize(
    "raw, clean",
    [
        ("  The Dogs are RUNNING , fast !", "the dogs are running fast"),
        ("एक कुत्ता", "एक कुत्ता"),
        ("50% off salt&pepper", "50 percent off salt and pepper"),
        ("A man 's T-shirt\u2028<end> *café*", "a man's t-shirt end café"),
    ],
)
def test_cleaning_is_minimal(raw, clean):
    assert words_of(raw) == clean.split()


def test_words_become_a_sentence():
    assert as_sentence("a cat") == "A cat."


def test_extending_a_vocabulary_keeps_its_ids():
    vocabulary = Vocabulary(["cat"]).extended(Counter(dog=3, cat=9, yak=1), min_count=2)
    assert vocabulary.encode(["cat", "dog", "yak"]) == [4, 5, UNKNOWN]
    assert vocabulary.decode([4, UNKNOWN, 5]) == ["cat", "dog"]


@pytest.mark.parametrize(
    "topic, noun",
    [
        ("mobile phones", "phone"),
        ("Pastries", "pastry"),
        ("photos of dresses", "dress"),
        ("", None),
    ],
)
def test_topic_gives_its_noun(topic, noun):
    assert head_noun(topic) == noun


@pytest.mark.parametrize(
    "plural, name",
    [
        *zip(
            "tomatoes cookies pies buses berries kiwis".split(),
            "tomato cookie pie bus berry kiwi".split(),
            strict=True,
        ),
        *zip(
            "leaves knives gloves giraffes glasses horses".split(),
            "leaf knife glove giraffe glass horse".split(),
            strict=True,
        ),
        *zip("men people boxes boys dog's".split(), "man person box boy dog".split(), strict=True),
    ],
)
def test_a_plural_holds_its_name(plural, name):
    assert holds_phrase(["two", plural], name) and not holds_phrase(["two", plural], "pig")


@pytest.mark.parametrize(
    "sentence", ["A cat.", "SUV on a road.", "iPhone on a desk.", "一只猫。", 'A sign says "Stop!"']
)
def test_a_sentence_comes_back_from_its_phrase(sentence):
    assert as_sentence(as_phrase(sentence)) == sentence


def test_a_phrase_loses_loose_spaces_and_keeps_a_proper_name():
    assert as_phrase("A man 's dog , running .") == "a man's dog, running"
    assert as_phrase("Luna sits.", proper={"Luna"}) == "Luna sits"


def test_a_stutter_is_broken():
    assert is_broken("A planet with a dark dark region.")
    assert not is_broken("A gray planet with a dark region.")


@pytest.mark.parametrize(
    "caption, expected",
    [
        ("a teddy bear on a bed", "an Ozzy on a bed"),
        ("two brown bears", "two brown Ozzys"),
        ("an Ozzy beside a bear", "an Ozzy beside a bear"),
        ("a man with a beard", "a man with a beard"),
    ],
)
def test_a_name_takes_the_place_of_its_description(caption, expected):
    assert put_in("Ozzy", ["Ozzy", "teddy bear", "bear"], caption) == expected
