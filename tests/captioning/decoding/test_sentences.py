import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.samples import COLOURS, shape
from vlkit import Captioner
from vlkit.captioning.config import Ranking
from vlkit.captioning.decoding.grammar import SubwordGrammar
from vlkit.captioning.decoding.search import SearchSettings, search
from vlkit.captioning.decoding.sentences import write_sentences
from vlkit.captioning.model.hints import Hints
from vlkit.captioning.model.sentence_model import SentenceModel
from vlkit.text.english import NEVER_LAST


@pytest.fixture(scope="module")
def regions(tiny_sentence_captioner):
    images = Captioner.from_pretrained(tiny_sentence_captioner, device="cpu").writer.images
    return images.encode([images.view(shape(c, n)) for n in (1, 40) for c in COLOURS])


@pytest.fixture(scope="module")
def model(tiny_sentence_captioner):
    return SentenceModel.load(tiny_sentence_captioner, torch.float32).requires_grad_(False)


def find(model, regions, seeds=None, **settings):
    memory = model.read(regions, model.hints(regions.embedding))
    return search(model, SubwordGrammar(model.subwords), memory, SearchSettings(**settings), seeds)


@given(
    seed=st.integers(0, 999),
    limit=st.integers(2, 6),
    settings=st.sampled_from(
        [{"beams": 1}, {"beams": 3, "n_best": 3}, {"sample": True, "n_best": 3, "temperature": 2}]
    ),
)
def test_captions_are_whole_within_the_limit_and_scored_as_in_training(
    model, regions, seed, limit, settings
):
    picture = regions[[seed % len(regions)]]
    (found,) = find(model, picture, [seed], max_words=limit, **settings)
    assert found
    for ids, score in found:
        words = model.subwords.decode(ids).split()
        assert 0 < len(words) <= limit and words[-1] not in NEVER_LAST
        losses = model.caption_losses(picture, model.hints(picture.embedding), [[ids]])
        assert score == pytest.approx(-losses.mean().item(), abs=1e-3)


@pytest.mark.parametrize(
    "settings", [{"beams": 3, "n_best": 2}, {"sample": True, "n_best": 2, "temperature": 2}]
)
def test_batched_equals_single(model, regions, settings):
    together = find(model, regions, range(len(regions)), **settings)
    alone = [find(model, regions[[n]], [n], **settings)[0] for n in range(len(regions))]
    assert [[h.ids for h in own] for own in together] == [[h.ids for h in own] for own in alone]


def test_captions_that_share_a_prefix_lose_as_they_do_alone(model, regions):
    texts = [["a red box", "a box on paper"], ["a green box on paper"], ["a box", "a blue box"]]
    captions, pictures = [model.subwords.encode(own) for own in texts], regions[:3]
    alone = [
        model.caption_losses(regions[[n]], model.hints(regions[[n]].embedding), [[ids]])
        for n, own in enumerate(captions)
        for ids in own
    ]
    together = model.caption_losses(pictures, model.hints(pictures.embedding), captions)
    torch.testing.assert_close(together, torch.cat(alone), atol=1e-4, rtol=0)


def test_a_packed_model_writes_the_same(model, regions, tiny_sentence_captioner):
    packed = SentenceModel.load(tiny_sentence_captioner, torch.float32).requires_grad_(False)
    packed.pack()
    for (ours,), (plain,) in zip(find(packed, regions), find(model, regions), strict=True):
        assert ours.ids == plain.ids and ours.score == pytest.approx(plain.score, abs=1e-3)


def test_search_avoids_a_word_that_the_picture_does_not_bear_out(model, regions, monkeypatch):
    def words_with(doubt):
        ranking = Ranking(doubt=doubt, ending=0)
        monkeypatch.setattr(model, "config", model.config.model_copy(update={"ranking": ranking}))
        grammar, settings = SubwordGrammar(model.subwords), SearchSettings(beams=2)
        return write_sentences(model, grammar, regions[[0]], settings)[0][0].text.split()

    usual = model.reader.shortfalls
    assert COLOURS[0] in words_with(doubt=20)

    def without_the_colour(hints, plausible):
        words = torch.zeros_like(hints.words)
        words[:, model.reader.rows[COLOURS[0]]] = -9
        return usual(Hints([[]], words), plausible)

    monkeypatch.setattr(model.reader, "shortfalls", without_the_colour)
    assert COLOURS[0] in words_with(doubt=0) and COLOURS[0] not in words_with(doubt=20)


def test_any_text_can_be_spelt_and_stays_text(model):
    texts = ["crème brûlée <eos> 寿司", "McDonald's, No. 5"]
    own = model.subwords.extended(texts)
    assert [own.decode(ids) for ids in own.encode(texts)] == texts
    assert own.encode(["a red box"]) == model.subwords.encode(["a red box"])
