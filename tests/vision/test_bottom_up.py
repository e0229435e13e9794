import base64
import json

import numpy as np
import torch

from tests.samples import tiny_captioner_fields
from vlkit import DataError
from vlkit.vision.bottom_up import feature_names, read_bottom_up

BOXES = np.array([[0, 0, 100, 50], [20, 20, 20, 20]], "<f4")  # the second has no area
FRACTIONS = torch.tensor([[0, 0, 0.5, 0.5], [0.1, 0.2, 0.1, 0.2]])


def row(name, features):
    cells = (
        base64.b64encode(array.tobytes()).decode() for array in (BOXES[: len(features)], features)
    )
    return "\t".join([str(name), "200", "100", str(len(features)), *cells]) + "\r\n"


def test_tsv_and_npz_give_the_same_regions(tmp_path):
    features = np.arange(12, dtype="<f4").reshape(2, 6)
    (tmp_path / "a.tsv").write_text(row(0, features[:0]) + row(1, features) + "2\tbroken\n")
    np.savez(tmp_path / "b.npz", x=features.T, bbox=BOXES, image_w=200, image_h=100)
    np.savez(tmp_path / "c.npz", x=np.array([{}]), bbox=BOXES)
    found = dict(read_bottom_up(tmp_path))
    assert found["0"].features.shape == (1, 0, 6)
    for name in ("1", "b"):
        torch.testing.assert_close(found[name].features[0], torch.from_numpy(features))
        torch.testing.assert_close(found[name].boxes[0], FRACTIONS)
    assert "a.tsv:3" in str(found["2"])
    assert isinstance(found["c"], DataError)  # a pickle


def test_a_model_trains_on_imported_features_and_captions_them(tmp_path, vlkit, backbone):
    nouns = ["cat", "dog"]
    rows = [row(n, np.eye(2, 8, 4 * (n % 2), dtype="<f4")) for n in range(16)]
    (tmp_path / "f.tsv").write_text("".join(rows) + row(16, np.zeros((0, 8), "<f4")))
    captions = {f"COCO_{n:012}.jpg": [f"a {nouns[n % 2]}"] for n in range(17)}
    (tmp_path / "c.json").write_text(json.dumps(captions))
    (tmp_path / "r.json").write_text(json.dumps(tiny_captioner_fields(backbone, epochs=30)))
    arguments = (
        "--data",
        tmp_path / "c.json",
        "--features",
        tmp_path / "f.tsv",
        "--config",
        tmp_path / "r.json",
    )
    assert vlkit("train", "captioner", *arguments, "--output", tmp_path / "m").code == 0
    records = vlkit(
        "caption", tmp_path / "f.tsv", "--model", tmp_path / "m", "--format", "jsonl"
    ).records
    assert [record["caption"] for record in records[:2]] == ["A cat.", "A dog."]
    assert len(records) == 17


def test_features_named_after_the_whole_file_name_are_found(tmp_path):
    image = "COCO_val2014_000000000042.jpg"
    np.savez(tmp_path / f"{image}.npz", x=np.ones((2, 6)), bbox=BOXES)
    (tmp_path / "@eaDir").mkdir()
    (tmp_path / "@eaDir" / "old.npz").touch()
    ((name, _),) = read_bottom_up(tmp_path)
    assert name in feature_names(f"val2014/{image}", "42")
    assert name not in feature_names("COCO_val2014_000000000043.jpg", "43")


def test_a_model_trains_on_features_named_after_whole_file_names(tmp_path, vlkit, backbone):
    names = {"COCO_val2014_000000000042.jpg": "cat", "COCO_val2014_000000000042.png": "dog"}
    (folder := tmp_path / "features").mkdir()
    for place, name in enumerate(names):
        np.savez(folder / f"{name}.npz", x=np.eye(2, 8, 4 * place), bbox=BOXES)
    captions = {f"val2014/{name}": [f"a {noun}"] * 2 for name, noun in names.items()}
    (tmp_path / "c.json").write_text(json.dumps(captions))
    (tmp_path / "r.json").write_text(json.dumps(tiny_captioner_fields(backbone, epochs=60)))
    inputs = "--data", tmp_path / "c.json", "--features", folder, "--config", tmp_path / "r.json"
    assert vlkit("train", "captioner", *inputs, "--output", tmp_path / "m").code == 0
    records = vlkit("caption", folder, "--model", tmp_path / "m", "--format", "jsonl").records
    assert {record["image"]: record["caption"] for record in records} == {
        name: f"A {noun}." for name, noun in names.items()
    }
