from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.samples import WORDS, random_model, random_regions
from vlkit.captioning.decoding.endings import Hypothesis, reranked
from vlkit.captioning.decoding.grammar import Grammar
from vlkit.captioning.decoding.search import SearchSettings, search
from vlkit.captioning.decoding.strategies import _varied
from vlkit.captioning.decoding.transformers_writer import within_limit
from vlkit.text.english import DANGLING, is_broken
from vlkit.text.vocabulary import END, START, UNKNOWN, Vocabulary

VOCABULARY = Vocabulary(WORDS)
GRAMMAR = Grammar(VOCABULARY)


def find(model, regions, seed=0, **settings):
    seeds = range(seed, seed + len(regions))
    return search(model, GRAMMAR, model.encode(regions), SearchSettings(**settings), seeds)


def allowed(ids):
    return not any(
        GRAMMAR(torch.tensor([[START, *ids[:n]]]))[0, word] for n, word in enumerate([*ids, END])
    )


def uncached_score(model, regions, ids):
    states, _ = model.decode(torch.tensor([[START, *ids]]), model.encode(regions))
    return model.logits(states[0]).log_softmax(-1)[range(len(ids) + 1), [*ids, END]].mean().item()


@pytest.mark.parametrize(
    "caption, is_allowed",
    [
        ("a laptop and a laptop", False),
        ("a table with laptop and laptop", False),
        ("a red dog and a red dog", False),
        ("a white and white dog", False),
        ("a dog dog", False),
        ("a dog with a", False),
        ("", False),
        ("a red dog and a white dog", True),
        ("a red cat on a red table", True),
        ("a dog on a laptop on a table", True),
    ],
)
def test_grammar(caption, is_allowed):
    assert allowed(VOCABULARY.encode(caption.split())) == is_allowed


@given(
    st.integers(0, 999),
    st.integers(2, 9),
    st.sampled_from([{"beams": 1}, {"n_best": 4}, {"sample": True, "n_best": 3}]),
)
def test_captions_are_whole_within_the_limit_and_scored_as_without_a_cache(seed, limit, settings):
    model, regions = random_model(seed), random_regions(1, seed=seed)
    (found,) = find(model, regions, seed, max_words=limit, **settings)
    assert len(found) == settings.get("n_best", 1)
    assert [score for _, score in found] == sorted((score for _, score in found), reverse=True)
    for ids, score in found:
        assert 0 < len(ids) <= limit and min(ids) > UNKNOWN
        assert not is_broken(" ".join(VOCABULARY.decode(ids)), DANGLING)
        assert score == pytest.approx(uncached_score(model, regions, ids), abs=1e-4)


def test_a_wide_beam_finds_the_best_caption():
    model, regions = random_model(), random_regions(1)
    model.word_bias.data[END] = 4
    words = range(UNKNOWN + 1, len(VOCABULARY))
    options = [
        list(ids) for length in (1, 2) for ids in product(words, repeat=length) if allowed(ids)
    ]
    best = max(options, key=lambda ids: uncached_score(model, regions, ids))
    assert find(model, regions, beams=64, max_words=2)[0][0].ids == best


def test_spares_are_more_captions_with_their_true_scores():
    model, regions = random_model(), random_regions(1)
    model.word_bias.data[END] = 4
    settings = SearchSettings(beams=8)
    (few,), (many,) = (
        search(model, GRAMMAR, model.encode(regions), settings, spares=count) for count in (0, 9)
    )
    assert 1 < len({tuple(ids) for ids, _ in many}) == len(many) <= 10
    assert all(one in many for one in few)
    for ids, score in many:
        assert allowed(ids)
        assert score == pytest.approx(uncached_score(model, regions, ids), abs=1e-4)


def test_beams_that_add_the_same_word_give_way_to_one_that_is_nearly_as_good():
    same, other = -1.1, -1.3
    scores = torch.tensor([[-1.0, -9, -9], [same, -9, other]]).view(1, -1)  # two beams, three words
    assert _varied(scores, 2, 3)[1].tolist() == [[0, 5]]
    scores[0, 5] = -2
    kept, places = _varied(scores, 2, 3)
    assert places.tolist() == [[0, 3]] and kept[0, 1] == same


def test_the_listeners_pick_comes_first_and_keeps_its_score():
    drafts = [Hypothesis([4], -0.5), Hypothesis([5], -0.6), Hypothesis([6], -3.0)]
    best, *rest = reranked(drafts, torch.tensor([-2.0, -1.0, 0.0]), weight=1)
    assert best == drafts[1] and all(score < best.score for _, score in rest)


@pytest.mark.parametrize("seed", range(3))
def test_batched_equals_single(seed):
    model, regions = random_model(seed), random_regions(6)
    together = [[h.ids for h in own] for own in find(model, regions, n_best=3)]
    assert together == [[h.ids for h in find(model, regions[[n]], n_best=3)[0]] for n in range(6)]


def test_sampling_follows_its_seed():
    model, regions = random_model(), random_regions()
    first, again, other = (find(model, regions, seed, sample=True) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    "text, limit, expected",
    [
        ("A cat. It sits on a mat.", 5, "A cat."),
        ("A cat sits, on a mat.", 5, "A cat sits."),
        ("A\ncat", 2, "A cat"),
    ],
)
def test_a_stopped_description_goes_back_to_a_whole_phrase(text, limit, expected):
    assert within_limit(text, limit) == expected
