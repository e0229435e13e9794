import json
import shutil

import evaluate
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from tests.samples import PHOTOS
from vlkit import DataError
from vlkit.data.captions import read_captions
from vlkit.loading.backbone import DEFAULT_BACKBONE
from vlkit.metrics.bootstrap import paired_bootstrap
from vlkit.metrics.captions import NAMES, score_captions
from vlkit.metrics.meteor import meteor
from vlkit.metrics.modules import module_path
from vlkit.metrics.tokenizer import tokenize

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="pycocoevalcap needs Java")
REFERENCES = [["A dog runs in the park.", "A brown dog"], ["A cat on a mat."], ["Two red cars"]]
PREDICTIONS = ["a dog in the park", "A cat on the mat", "two cars"]


def by_pycocoevalcap(predictions, references):
    pair = dict(enumerate(references)), {i: [text] for i, text in enumerate(predictions)}
    bleu, each_bleu = Bleu().compute_score(*pair, verbose=0)
    (rouge, each_rouge), (cider, each_cider) = (
        Rouge().compute_score(*pair),
        Cider().compute_score(*pair),
    )
    return [*bleu, rouge, cider], [*each_bleu, each_rouge, each_cider]


sentences = st.lists(st.sampled_from("abcde"), min_size=1, max_size=9).map(" ".join)


@given(
    st.lists(
        st.tuples(sentences | st.just(""), st.lists(sentences, min_size=1, max_size=3)),
        min_size=2,
        max_size=5,
    )
)
def test_scores_equal_pycocoevalcaps(pairs):
    predictions, references = zip(*pairs, strict=True)
    ours, (corpus, each) = (
        score_captions(predictions, references),
        by_pycocoevalcap(predictions, references),
    )
    np.testing.assert_allclose(list(ours.corpus.values()), corpus, atol=1e-9)
    np.testing.assert_allclose(list(ours.per_image.values()), each, atol=1e-9)


@pytest.fixture
def published(data):
    results, gold = (
        json.loads((data / "metrics" / name).read_text()) for name in ("res.json", "gts.json")
    )
    return [results[key][0] for key in results], [gold[key] for key in results]


def test_published_scores(data, vlkit):
    files = (
        "--predictions",
        data / "metrics" / "res.json",
        "--references",
        data / "metrics" / "gts.json",
    )
    (scores,) = vlkit("evaluate", "captions", *files, "--format", "json").records
    expected = [0.579400, 0.404391, 0.278536, 0.190829, 0.396253, 0.599791]
    np.testing.assert_allclose([scores[name] for name in NAMES], expected, atol=1e-6, rtol=0)


@needs_java
def test_published_meteor(published):
    assert meteor(*published)[0] == pytest.approx(0.195255, abs=1e-4)


@needs_java
@pytest.mark.parametrize("name", ["coco", "flickr8k"])
def test_raw_captions_score_as_with_the_java_tokenizer(data, name):
    raw = [image.captions for image in read_captions(data / name) if image.split == "validation"]
    tokens = (
        PTBTokenizer()
        .tokenize({i: [{"caption": c} for c in own] for i, own in enumerate(raw)})
        .values()
    )
    expected, _ = by_pycocoevalcap([own[0] for own in tokens], [own[1:] for own in tokens])
    ours = score_captions([own[0] for own in raw], [own[1:] for own in raw]).corpus
    np.testing.assert_allclose(list(ours.values()), expected, atol=1e-3, rtol=0)


def test_tokens_are_penn_treebanks():
    text = "The dog's \"T-shirt\" (red), isn't 3.5 ft. long; AT&T cannot..."
    assert (
        tokenize(text)
        == "the dog 's t-shirt -lrb- red -rrb- is n't 3.5 ft. long at&t can not".split()
    )


def test_line_breaks_and_empty_predictions_disturb_nothing_else():
    clean = score_captions(PREDICTIONS, REFERENCES).per_image
    odd = score_captions(["a dog\nin the\u2028park", "", "two cars"], REFERENCES).per_image
    for name in clean:
        assert odd[name] == pytest.approx([clean[name][0], 0, clean[name][2]])


def test_one_image_says_why_it_cannot_be_scored():
    with pytest.raises(DataError, match="needs a corpus"):
        score_captions(PREDICTIONS[:1], REFERENCES[:1])


def test_paired_bootstrap_sees_a_small_steady_gain_but_not_noise():
    scores = np.random.default_rng(0).normal(size=(200, 1))
    (gain,) = paired_bootstrap(scores + 0.01, scores, lambda total: total / 200)
    (noise,) = paired_bootstrap(scores[::-1], scores, lambda total: total / 200)
    assert gain.p_value < 0.01 and gain.low == pytest.approx(0.01)
    assert noise.p_value > 0.5 and noise.low < 0 < noise.high


@pytest.mark.parametrize(
    "module, key", [("bleu", "bleu4"), ("rouge_l", "rouge_l"), ("cider_d", "cider_d")]
)
def test_metrics_load_as_evaluate_modules(module, key):
    result = evaluate.load(module_path(module)).compute(
        predictions=PREDICTIONS, references=REFERENCES
    )
    assert result[key] == score_captions(PREDICTIONS, REFERENCES).corpus[key]


def test_image_text_match_tells_right_from_wrong():
    images = [str(PHOTOS / name) for name in ("cat.jpg", "coffee.jpg", "rocket.jpg")]
    result = evaluate.load(module_path("image_text_match")).compute(
        predictions=["a cat", "an espresso", "a tabby cat"], images=images, judge=DEFAULT_BACKBONE
    )
    assert result["recall_at_1"] == pytest.approx(2 / 3)
    assert np.argmin(result["per_image"]["match"]) == 2
