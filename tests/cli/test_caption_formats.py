import csv
import io
import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import datasets
import pytest
from PIL import Image

from tests.samples import launch, shape
from vlkit import Captioner
from vlkit.training import processes

COLOURS = {"a.png": "red", "b.png": "green", "é/c.png": "blue"}


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos" / "é").mkdir(parents=True)
    for name, colour in COLOURS.items():
        shape(colour).save(tmp_path / "photos" / name)
    return tmp_path / "photos"


@pytest.fixture
def caption(vlkit, tiny_captioner, photos):
    return lambda *arguments: vlkit("caption", "--model", tiny_captioner, *arguments)


def colours(records, key="caption"):
    return [record[key].split()[1] for record in records]


def test_csv_holds_no_formula_and_its_paths_still_open(caption, photos, tmp_path):
    for name in ("=1+1.png", '-a,"b"\n.png'):
        shape("red").save(tmp_path / name)
    (tmp_path / "@bad.png").write_text("junk")
    arguments = "-o", "out.csv", "--prefix", "+sks", "--sidecar"
    assert caption(*arguments, "--", "=1+1.png", '-a,"b"\n.png', "@bad.png").code == 1
    with open("out.csv", newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["image"][:2] for row in rows] == ["./"] * 3 and rows[2]["error"]
    assert all(os.path.exists(row["image"]) for row in rows)
    assert rows[0]["caption"].startswith("'+sks A red") and float(rows[0]["score"]) < 0
    (tmp_path / "=1+1.txt").unlink()
    assert caption(*arguments, "--resume", "=1+1.png").code == 0
    assert (tmp_path / "=1+1.txt").read_text().startswith("+sks A red")


def test_metadata_makes_an_imagefolder_that_datasets_loads(caption, photos, tmp_path):
    (photos / "bad.png").write_text("junk")
    assert caption("photos", "-o", photos / "metadata.jsonl").code == 1
    rows = datasets.load_dataset("imagefolder", data_dir=str(photos), cache_dir=tmp_path / "cache")
    assert colours(rows["train"], "text") == list(COLOURS.values())
    assert rows["train"][2]["image"].getpixel((40, 30)) == (0, 0, 255)
    assert "folder above" in caption("photos", "-o", photos / "é" / "metadata.jsonl").err


def test_coco_results_load_in_pycocotools(caption, tmp_path):
    from pycocotools.coco import COCO

    names = ["COCO_val2014_000000000042.png", "000000000007.png"]
    for name, colour in zip(names, ["red", "blue"], strict=True):
        shape(colour).save(name)
    assert caption(*names, "--format", "coco", "-o", "results.json").code == 0
    gold = {"info": {}, "images": [{"id": 42}, {"id": 7}], "annotations": []}
    (tmp_path / "gold.json").write_text(json.dumps(gold))
    assert "red" in COCO("gold.json").loadRes("results.json").imgToAnns[42][0]["caption"]
    shape("red").save("7.png")
    assert "share an image_id" in caption(*names, "7.png", "--format", "coco").err
    resumed = caption("7.png", "--format", "coco", "-o", "results.json", "--resume")
    assert "share an image_id" in resumed.err
    assert len(json.loads((tmp_path / "results.json").read_text())) == 2


@pytest.mark.parametrize("format", ["jsonl", "csv", "coco", "imagefolder"])
def test_a_file_cut_at_any_byte_resumes_to_the_whole(caption, tmp_path, format):
    arguments = "photos", "--format", format, "-o", (out := tmp_path / "out")
    assert caption(*arguments).code == 0
    whole = out.read_bytes()
    for size in [0, 1, *range(3, len(whole), 23), whole.index("é".encode()) + 1, len(whole) - 1]:
        out.write_bytes(whole[:size])
        assert caption(*arguments, "--resume").code == 0 and out.read_bytes() == whole, size
    out.write_bytes(edited := whole.replace(b"A red", b"My own"))
    assert caption(*arguments, "--resume").code == 0 and out.read_bytes() == edited
    for foreign in ["my, notes\n", '"my", notes', '{"file_name": "a.png", "text": null}\n']:
        out.write_text(foreign)
        assert caption(*arguments, "--resume").code == 2 and out.read_text() == foreign


@pytest.mark.parametrize(
    "text",
    [
        "photos/b.png\nphotos/é\n",
        '\ufeff"photos/b.png"\r\n\r\n photos/é/c.png \r\nphotos/b.png',
        "photos/b.png\0photos/é/c.png\0",
    ],
)
def test_paths_come_from_a_list_or_standard_input(caption, tmp_path, monkeypatch, text):
    (tmp_path / "list.txt").write_bytes(text.encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    for source in (["--list", "list.txt"], ["-"]):
        assert colours(caption(*source, "--format", "jsonl").records) == ["green", "blue"]


@pytest.mark.parametrize("form", ["saved", "rows.parquet"])
def test_a_data_set_goes_in(caption, photos, tmp_path, form, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    cells = [{"bytes": (photos / name).read_bytes(), "path": None} for name in COLOURS]
    rows = datasets.Dataset.from_dict({"photo": [*cells, None], "label": [1, 2, 3, 4]})
    rows = rows.cast_column("photo", datasets.Image())
    (rows.save_to_disk if form == "saved" else rows.to_parquet)(form)
    *good, bad = caption("--dataset", form, "--format", "jsonl").records
    assert colours(good) == list(COLOURS.values())
    assert bad == {"image": f"{form}/train/3", "error": "the file is empty"}
    assert "only train" in caption("--dataset", form, "--split", "test").err
    assert "photo, label" in caption("--dataset", form, "--column", "image").err


def test_the_captioner_works_in_datasets_map(tiny_captioner, photos):
    captioner = Captioner.from_pretrained(tiny_captioner)
    rows = datasets.Dataset.from_dict({"image": [Image.open(photos / name) for name in COLOURS]})
    each = rows.map(lambda row: {"caption": captioner(row["image"]).caption})
    batched = rows.map(
        lambda rows: {"caption": [result.caption for result in captioner(rows["image"])]},
        batched=True,
    )
    assert colours(each) == colours(batched) == list(COLOURS.values())


def test_a_sidecar_clash_is_reported_on_resuming_however_paths_are_spelled(caption, photos):
    shape("red").save(photos / "b.jpg")
    caption("photos", "-o", "out.jsonl")
    result = caption(photos, "-o", "out.jsonl", "--resume", "--sidecar")
    assert result.code == 1 and "would share b.txt" in result.err
    assert (photos / "a.txt").exists() and not (photos / "b.txt").exists()


def test_each_folder_is_a_group_for_distinct_captions_also_on_resuming(caption, monkeypatch):
    groups, distinct = [], Captioner.distinct

    def noting(self, images, among=()):
        groups.append(([*images], [*among]))
        return distinct(self, *groups[-1])

    caption("photos", "--distinct", "-o", out := Path("out.jsonl"))
    out.write_text(out.read_text("utf-8").partition("\n")[0], "utf-8")
    monkeypatch.setattr(Captioner, "distinct", noting)
    assert caption("photos", "--distinct", "-o", "out.jsonl", "--resume").code == 0
    a, b, c = (f"photos/{name}" for name in COLOURS)
    assert groups[-2:] == [([b], [a, b]), ([c], [c])]
    caption(a, c, "--distinct")
    assert groups[-1] == ([a, c], [a, c])


def test_processes_that_did_not_join_refuse_to_work(caption, vlkit, shapes, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    monkeypatch.setattr(processes, "PartialState", lambda **_: SimpleNamespace(num_processes=1))
    assert "could not join" in caption("photos").err
    assert "could not join" in vlkit("features", "photos").err
    assert "could not join" in vlkit("train", "captioner", "--data", shapes, "--output", "new").err
    assert "use --list" in caption("-").err


def test_three_processes_write_what_one_does(vlkit, tiny_captioner, shapes, tmp_path):
    arguments = "caption", *sorted(shapes.glob("*.png"))[:22], "--model", tiny_captioner
    one = vlkit(*arguments, "--format", "jsonl").records
    vlkit(*arguments[:3], *arguments[-2:], "-o", out := tmp_path / "out.jsonl")
    launch(3, *arguments, "-o", out, "--resume", "--device", "cpu")
    many = list(map(json.loads, out.read_text().splitlines()))
    assert len(many) == 22
    assert [(r["image"], r["caption"]) for r in many] == [(r["image"], r["caption"]) for r in one]
