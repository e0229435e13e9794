"""The bundled captioner, end to end."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageDraw

from tests.samples import PHOTOS, shape
from vlkit import Caption, Captioner, DataError, Failure, ImageError, ModelError
from vlkit.data.captions import locate_images, read_captions
from vlkit.metrics.captions import score_captions
from vlkit.text.encoder import TextEncoder


@pytest.mark.parametrize(
    "name, word", [("cat", "cat"), ("coffee", "coffee"), ("photographer", "man")]
)
def test_real_photos_get_true_sentences(captioner, name, word):
    result = captioner(PHOTOS / f"{name}.jpg")
    assert word in result.caption and result.caption[0].isupper() and result.caption[-1] == "."
    assert result.status == "ok" and result.score < 0


def test_paths_bytes_and_pil_images_agree(captioner):
    path = PHOTOS / "cat.jpg"
    results = list(captioner([str(path), path.read_bytes(), Image.open(path)]))
    assert len({result.caption for result in results}) == 1
    assert [result.image for result in results] == [str(path), None, None]


def test_a_single_bad_image_raises_and_an_iterator_goes_on(captioner):
    with pytest.raises(ImageError, match="missing.jpg: no such file"):
        captioner("missing.jpg")
    assert [type(r) for r in captioner([b"", PHOTOS / "cat.jpg", None])] == [
        Failure,
        Caption,
        Failure,
    ]


@pytest.mark.parametrize("image", [Image.new("RGB", (1, 1), "teal"), Image.new("RGBA", (300, 200))])
def test_flat_image_is_blank(captioner, image):
    assert captioner(image) == Caption("A blank image.", 0.0, "blank")


def test_a_chart_a_page_and_noise_get_no_invented_scene(captioner):
    chart, page = Image.new("RGB", (640, 480), "white"), Image.new("RGB", (600, 800), "white")
    draw = ImageDraw.Draw(chart)
    draw.line([(60, 40), (60, 420), (600, 420)], "black", 2)
    for index, height in enumerate([120, 260, 200, 340, 90]):
        draw.rectangle((90 + 100 * index, 420 - height, 160 + 100 * index, 420), "steelblue")
        draw.text((105 + 100 * index, 430), str(2020 + index), "black", font_size=16)
        draw.text((20, 410 - 80 * index), str(20 * index), "black", font_size=16)
    ImageDraw.Draw(page).text(
        (50, 50),
        "The committee met and agreed to the terms set out below.\n" * 28,
        "black",
        font_size=19,
    )
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8))
    results = list(captioner([chart, page, noise]))
    assert [result.caption for result in results] == [
        "A chart.",
        "A page of text.",
        "An abstract pattern.",
    ]
    assert {result.status for result in results} == {"uncertain"}


def test_an_iterable_is_read_lazily(tiny_captioner):
    endless = Captioner.from_pretrained(tiny_captioner)(itertools.repeat(shape("red")))
    assert "red" in next(endless).caption


def test_saved_model_loads_and_another_is_not_replaced(captioner, tiny_captioner, tmp_path):
    Captioner.from_pretrained(tiny_captioner).save_pretrained(tmp_path)
    assert "blue" in Captioner.from_pretrained(tmp_path)(shape("blue")).caption
    with pytest.raises(DataError, match="exists"):
        captioner.save_pretrained(tmp_path)


def test_wrong_arguments_are_named(tiny_resolver):
    for options, cause in [
        ({"beam": 3}, "beam"),
        ({"prompt": "Hi"}, "prompt"),
        ({"device": "gpu"}, "gpu"),
    ]:
        with pytest.raises(DataError, match=cause):
            Captioner.from_pretrained(**options)
    with pytest.raises(ModelError, match="does not hold a vlkit captioner"):
        Captioner.from_pretrained(tiny_resolver)


def test_a_transformers_model_goes_through_the_same_door():
    model = Captioner.from_pretrained(
        "HuggingFaceTB/SmolVLM-256M-Instruct", prompt="What animal is this?", max_words=8
    )
    cat, bad, blank = model([PHOTOS / "cat.jpg", b"junk", Image.new("L", (9, 9))])
    assert "cat" in cat.caption.lower() and len(cat.caption.split()) <= 8 and cat.score < 0
    assert isinstance(bad, Failure) and blank.status == "blank"


def test_importing_and_asking_for_help_do_not_load_torch():
    code = "import sys, vlkit, vlkit.cli.app; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_captioning_a_photo_imports_none_of_the_slow_libraries():
    code = f"""
import sys, vlkit.cli.app
vlkit.cli.app.app(["caption", {str(PHOTOS / "cat.jpg")!r}], standalone_mode=False)
sys.exit(str(set(sys.modules) & {{"transformers", "accelerate", "datasets"}} or "") or 0)"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_bundled_listener_hears_what_the_text_tower_does(captioner):
    model, encoder = captioner.writer.model, captioner.writer.encoder
    texts = ["a red bus on a street", "a blue bus on a street", "two red buses", "a cat on a sofa"]
    real = TextEncoder.repeatable(encoder.backbone, encoder.device)(texts)
    heard = model.hear([model.vocabulary.encode(text.split()) for text in texts]).cpu()
    assert (heard @ real.T).argmax(dim=0).tolist() == [0, 1, 2, 3]


def test_distinct_captions_tell_look_alikes_apart(captioner):
    cat = Image.open(PHOTOS / "cat.jpg")
    group = [cat, cat.convert("L"), cat.copy(), Image.new("L", (9, 9)), b"junk"]
    colour, grey, copy, blank, bad = captioner.distinct(group)
    assert "cat" in colour.caption and colour.caption == copy.caption != grey.caption
    assert "black and white" in grey.caption and "black and white" not in colour.caption
    assert blank.status == "blank" and isinstance(bad, Failure)
    assert "cat" in next(captioner.distinct([cat])).caption  # with no rival at all


def test_bundled_model_keeps_its_validation_score(captioner, data):
    images = read_captions(data / "coco" / "validation")[:96]
    locate_images(images, data / "coco" / "validation")
    captions = [result.caption for result in captioner(image.image for image in images)]
    assert score_captions(captions, [image.captions for image in images]).corpus["cider_d"] > 1.05


def test_a_word_level_model_takes_no_names(tiny_captioner):
    with pytest.raises(DataError, match="names need a captioner with a lexicon"):
        Captioner.from_pretrained(tiny_captioner, names=["okapi"])
