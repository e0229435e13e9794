import json
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from vlkit import DataError
from vlkit.data.captions import CaptionedImage, locate_images, read_captions
from vlkit.data.predictions import read_predictions

CLEAN = {"a.jpg": ["A dog, running", "A pup"], "b c.jpg": ["Café"]}
PAIRS = [(name, caption) for name, captions in CLEAN.items() for caption in captions]
FILES = {
    "token.txt": "a.jpg#0\tA dog, running\na.jpg#1 A pup\n\nb c.jpg#0\tCafé\n",
    "token-from-excel.csv": '"a.jpg#0";"A dog, running"\na.jpg#1;A pup\nb c.jpg#0;Café\n',
    "kaggle.txt": 'image,caption\na.jpg,"A dog, running"\na.jpg,A pup\nb c.jpg,Café\n',
    "unquoted.csv": "image,caption\na.jpg,A dog, running\na.jpg,A pup\nb c.jpg,Café",
    "flickr30k.csv": "image_name| comment_number| comment\na.jpg| 0| A dog, running\n"
    "a.jpg| 1   A pup\nb c.jpg| 0| Café\n",
    "excel.csv": "\ufeffMy captions;\r\n;\r\nFile Name;CAPTION;\r\na.jpg;A dog, running;\r\n;;\r\n"
    "a.jpg;A pup;\r\nb c.jpg;Café;\r\n",
    "numbered.csv": 'image,caption,caption2\na.jpg,"A dog, running",A pup\nb c.jpg,Café,\n',
    "twice.csv": 'image,caption,caption\na.jpg,"A dog, running",A pup\nb c.jpg,Café\n',
    "wide.csv": "Caption 1;caption_id;Caption 2;image\nA dog, running;7;A pup;a.jpg\n"
    ";8;Café;b c.jpg\n",
    "numbered.jsonl": '{"image": "a.jpg", "ref_0": "A dog, running", "ref_1": "A pup"}\n'
    '{"image": "b c.jpg", "ref_0": "Café", "ref_1": null}',
    "headless.tsv": "".join(f"{name}\t{caption}\n" for name, caption in PAIRS),
    "metadata.jsonl": "\n".join(
        json.dumps({"file_name": n, "text": c, "error": None}) for n, c in PAIRS
    ),
    "plain.json": json.dumps(CLEAN, indent=2),
    "coco.json": json.dumps(
        {
            "description": "my photos",
            "images": [{"id": len(name), "file_name": name} for name in CLEAN],
            "annotations": [{"image_id": len(n), "caption": c} for n, c in PAIRS],
        }
    ),
    "karpathy.json": json.dumps(
        {
            "images": [
                {"filename": n, "sentences": [{"raw": c} for c in own]} for n, own in CLEAN.items()
            ]
        }
    ),
}


def as_dict(path):
    return {image.name: image.captions for image in read_captions(path)}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_captions(name, encoding, tmp_path):
    text = FILES[name] if encoding == "utf-8" else "\ufeff" + FILES[name].lstrip("\ufeff")
    (tmp_path / name).write_bytes(text.encode(encoding))
    assert as_dict(tmp_path / name) == CLEAN


def test_parquet_brings_its_images_and_split(tmp_path):
    rows = [{"image": {"bytes": b"pixels", "path": n}, "caption": own} for n, own in CLEAN.items()]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "test-00000-of-00001.parquet")
    assert as_dict(tmp_path) == CLEAN
    assert {(image.image, image.split) for image in read_captions(tmp_path)} == {
        (b"pixels", "test")
    }


def test_sidecars_are_read_and_their_images_found(tmp_path):
    for name, captions in CLEAN.items():
        (tmp_path / name).touch()
        (tmp_path / name).with_suffix(".txt").write_text("\n".join(captions), "utf-8")
    locate_images(images := read_captions(tmp_path), tmp_path)
    assert {image.image.name: image.captions for image in images} == CLEAN


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("a.csv", b"who,what\nx,y", "no header"),
        ("a.csv", b'image,caption\na.jpg,"open\nb.jpg,cat\nc.jpg,dog\n', "a.csv:2: a quotation"),
        ("a.csv", "image,caption\na.jpg,café".encode("cp1252"), "not UTF-8"),
        ("a.jsonl", b'{"image": "a", "caption": "x"}\n{"image": \n', "a.jsonl:2: broken JSON"),
        ("a.jsonl", b'{"image": "a.jpg", "caption": 3}', "expected text"),
        ("a.json", b"[" * 100_000, "nested too deeply"),
        ("a.txt", b"", "no captions"),
    ],
    ids=range(7),
)
def test_bad_file_names_its_cause(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=cause):
        read_captions(tmp_path / name)


def predict(tmp_path, names, references, **options):
    (tmp_path / "p.json").write_text(
        json.dumps([{"image_id": n, "caption": str(n)} for n in names])
    )
    images = [CaptionedImage(name, ["x"]) for name in references]
    return read_predictions(tmp_path / "p.json", images, **options)


def test_predictions_match_by_file_name_id_or_folder(tmp_path):
    references = ["a.jpg", "COCO_val2014_000000000042.jpg", "x/1.png", "y/1.png"]
    found = predict(tmp_path, ["/p/y/1.png", 42, "p/x/1.png", "photos\\a.jpg"], references)
    assert list(found.values()) == ["photos\\a.jpg", "42", "p/x/1.png", "/p/y/1.png"]
    with pytest.raises(DataError, match="could be any of"):
        predict(tmp_path, ["1.png"], references)


def test_missing_extra_and_repeated_predictions_are_all_named(tmp_path):
    with pytest.raises(DataError, match="references: z.jpg.*one prediction: a.jpg.*: b.jpg"):
        predict(tmp_path, ["a.jpg", "a.jpg", "z.jpg"], ["a.jpg", "b.jpg"])
    assert predict(tmp_path, ["b.jpg"], ["a.jpg", "b.jpg"], subset=True) == {1: "b.jpg"}


def test_real_files(data):
    flickr = read_captions(data / "flickr8k")
    locate_images(flickr, data / "flickr8k")
    assert Counter(i.split for i in flickr) == {
        "train": 6000,
        "validation": 1000,
        "test": 1000,
        None: 92,
    }
    assert [i.name for i in flickr if i.image is None] == ["2258277193_586949ec62.jpg.1"]
    clean = {image.name: image.captions for image in flickr}
    for name in ("token_with_lost_tabs.txt", "kaggle_captions.txt"):
        own = as_dict(data / "formats" / name)
        assert own and all(
            captions == clean[image][: len(captions)] for image, captions in own.items()
        )
    assert len(read_captions(data / "formats" / "coco_captions.json")) == 50
    assert Counter(i.split for i in read_captions(data / "coco"))["test"] == 400


def test_stray_files_and_split_folders_hide_nothing(tmp_path):
    for name in ("a", "test/b"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.jpg").touch()
        (tmp_path / f"{name}.txt").write_text(name)
    (tmp_path / "captions.html").write_text("<html>")
    (tmp_path / "metadata.jsonl.bak").write_text('{"file_name": "a.jpg", "text": "old"}')
    assert as_dict(tmp_path) == {"a.jpg": ["a"], "test/b.jpg": ["test/b"]}


def test_a_test_photo_never_stands_in_for_a_training_one(tmp_path):
    (tmp_path / "test").mkdir()
    (tmp_path / "test" / "1.jpg").touch()
    (tmp_path / "c.csv").write_text("image,caption,split\n1.jpg,x,train2014\n")
    locate_images(images := read_captions(tmp_path / "c.csv"), tmp_path / "c.csv")
    assert (images[0].split, images[0].image) == ("train", None)
    (tmp_path / "c.csv").write_text("image,caption,split\n1.jpg,x,holdout\n")
    with pytest.raises(DataError, match="'holdout' is not train"):
        read_captions(tmp_path / "c.csv")


def test_parquet_images_that_share_a_name_stay_apart(tmp_path):
    rows = [{"image": {"bytes": word.encode(), "path": "1.jpg"}, "text": word} for word in "ab"]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    assert [image.captions for image in read_captions(tmp_path)] == [["a"], ["b"]]


def test_a_column_that_may_hold_captions_is_named_when_it_is_not_read(tmp_path, caplog):
    (tmp_path / "c.csv").write_text("image,caption,caption_de,text,caption_id\na.jpg,dog,Hund,x,1")
    assert as_dict(tmp_path / "c.csv") == {"a.jpg": ["dog"]}
    assert "not reading caption_de, text;" in caplog.text


def test_a_stray_comma_among_several_caption_columns_is_refused(tmp_path):
    (tmp_path / "c.csv").write_text("image,caption,caption2\na.jpg,A dog, running,A pup\n")
    with pytest.raises(DataError, match="c.csv:2: more cells"):
        read_captions(tmp_path / "c.csv")


@pytest.mark.parametrize("file", ["data/{}-00000-of-00001.parquet", "en/{}/0000.parquet"])
def test_a_clone_from_the_hub_is_read(file, tmp_path):
    for split in ("train", "test"):
        rows = [{"image": {"bytes": split.encode(), "path": None}, "text": split}]
        (path := tmp_path / file.format(split)).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.Table.from_pylist(rows), path)
    found = [(image.split, image.image, image.captions) for image in read_captions(tmp_path)]
    assert found == [("test", b"test", ["test"]), ("train", b"train", ["train"])]
    (tmp_path / "fr").mkdir()
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "fr" / "train.parquet")
    with pytest.raises(DataError, match="several data sets; name one"):
        read_captions(tmp_path)


def test_predictions_named_after_feature_files_match_coco(tmp_path):
    images = [CaptionedImage(f"COCO_val2014_{n:012}.jpg", ["x"], image_id=str(n)) for n in (1, 2)]
    names = {"COCO_val2014_000000000002": "two", "COCO_val2014_000000000001.jpg": "one"}
    (tmp_path / "p.json").write_text(json.dumps(names))
    assert read_predictions(tmp_path / "p.json", images) == {0: "one", 1: "two"}
