"""The bundled captioner, end to end."""

import itertools
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from recipes.captioner import prepare
from tests.samples import PHOTOS, ROOT, shape
from vlkit import Caption, Captioner, DataError, Failure, ImageError, ModelError
from vlkit.data.captions import locate_images, read_captions
from vlkit.metrics.captions import score_captions
from vlkit.text.cleaning import words_of
from vlkit.text.english import content_words, is_broken, singular

ABOUT_PEOPLE = (
    r"(\w+ ){0,8}?(m[ae]n|wom[ae]n|person|people|boys?|girls?|child|children|baby|crowd)\b"
)
# For each example photo: what its caption must say, and every other word that is true of it.
TRUE_OF = {
    "astronaut": (
        "woman (in|wearing) an orange (space ?suit|flight suit|jumpsuit)",
        "smiling sitting posing holding helmet flag american model space shuttle front beside",
    ),
    "cat": ("cat", "close-up tabby brown striped orange green yellow eyes face looking camera"),
    "coffee": (
        "(cup of (coffee|espresso)|(coffee|espresso) cup)",
        "small red brown white saucer spoon sitting wooden table top",
    ),
    "photographer": (
        "man.* (camera|tripod)",
        "black white photo standing looking using taking picture dark coat grass grassy field",
    ),
    "rocket": (
        "rocket",
        "tall white standing launch pad launchpad towers lights lit night dusk dark blue sky",
    ),
}


STILL_FALSE = {
    "astronaut": "it puts a telescope in her hands",
    "photographer": "it sees a telescope",
}


@pytest.mark.parametrize(
    "name, word",
    [("astronaut", "woman"), ("cat", "cat"), ("coffee", "cup"), ("photographer", "man")],
)
def test_real_photos_get_their_subject_named(captioner, name, word):
    result = captioner(PHOTOS / f"{name}.jpg")
    assert word in result.caption.rstrip(".").split() and result.status == "ok"


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.xfail(reason=STILL_FALSE[name], strict=True))
        if name in STILL_FALSE
        else name
        for name in sorted(path.stem for path in PHOTOS.iterdir())
    ],
)
def test_every_example_photo_gets_a_true_sentence(captioner, name):
    result, (needed, also_true) = captioner(PHOTOS / f"{name}.jpg"), TRUE_OF[name]
    assert re.search(needed, result.caption) and re.fullmatch(r"A[^.]+\.", result.caption)
    assert set(content_words(result.caption)) <= set(words_of(f"{needed} {also_true}"))
    assert 7 <= len(result.caption.split()) <= 16 and result.score < 0


@pytest.mark.xfail(reason="in the second picture, the box lies on the sky", strict=True)
def test_the_review_pages_box_lies_on_the_thing_named():
    canvas = Image.open(PHOTOS / "rocket.jpg").crop((0, 0, 40, 100)).resize((600, 600))  # its sky
    captioner, cat = Captioner.from_pretrained(explanations=True), Image.open(PHOTOS / "cat.jpg")
    for left, top in [(20, 30), (320, 340)]:
        picture = canvas.copy()
        picture.paste(cat.resize((260, 220)), (left, top))
        result = captioner(picture)
        x, y = 600 * np.reshape(result.explanation.regions[0], (2, 2)).mean(axis=0)
        assert "cat" in result.caption and left < x < left + 260 and top < y < top + 220


def test_a_users_names_are_used_where_they_fit_and_nowhere_else(captioner, tmp_path, vlkit):
    (names := tmp_path / "names.txt").write_text(
        "Falcon 9\nmoggy = a tabby cat\nwalrus\nZorbo = a cup of espresso"
    )
    result = vlkit("caption", PHOTOS, "--names", names, "--format", "jsonl")
    captions = {Path(record["image"]).stem: record["caption"] for record in result.records}
    assert "Falcon 9" in captions.pop("rocket") and "moggy" in captions.pop("cat")
    assert "Zorbo" in captions.pop("coffee")
    assert not re.search("Falcon|moggy|walrus|Zorbo", " ".join(captions.values()))


def test_a_word_limit_is_kept(captioner):
    for result in Captioner.from_pretrained(max_words=5)(sorted(PHOTOS.iterdir())):
        assert 2 <= len(result.caption.split()) <= 5 and not is_broken(result.caption)


def test_people_are_neither_guessed_at_nor_called_animals(captioner, data):
    """On the held-out pictures whose model-written captions are about people."""
    rows = [row for row in prepare.photos(data) if row["split"] == "validation" and row["captions"]]
    people = [row for row in rows if re.match(ABOUT_PEOPLE, row["captions"][0], re.IGNORECASE)]
    lexicon = (ROOT / "recipes" / "captioner" / "lexicon.txt").read_text("utf-8")
    animals = set(
        re.findall(
            r"(?<=[:,=*] )[a-z]+(?=[,=\n])|^[a-z]+(?=:)",
            lexicon.replace("*", "").split("# Animals")[1].split("# Plants")[0],
            re.M,
        )
    )
    assert len(people) > 60 and {"gorilla", "monkey", "ape", "dog"} <= animals
    for row, result in zip(people, captioner(row["file_name"] for row in people), strict=True):
        assert not prepare.UNWANTED.search(result.caption)
        texts = " ".join(row["captions"]), result.caption
        seen, said = ({singular(word) for word in words_of(text)} for text in texts)
        if animals & said and not animals & seen:
            assert re.search(ABOUT_PEOPLE, result.caption, re.IGNORECASE), result.caption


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
    kinds = ["bar (chart|graph)", "page|text|document|letter", "pattern|texture|noise|static"]
    for kind, result in zip(kinds, captioner([chart, page, noise]), strict=True):
        assert re.search(kind, result.caption) and len(result.caption.split()) > 4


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
        ({"names": "missing.txt"}, "missing.txt"),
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
