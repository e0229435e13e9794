"""What the library does for the server, and for apps that embed it."""

import shutil
import subprocess
import sys

import pytest
import torch
from datasets.fingerprint import Hasher

from tests.samples import ROOT, shape
from tests.server.serving import png
from vlkit import Captioner, ImageError
from vlkit.loading.backbone import BackboneName
from vlkit.vision.embeddings import EmbeddingSource
from vlkit.vision.encoder import ImageEncoder
from vlkit.vision.regions import RegionSettings
from vlkit.vision.store import list_stores

CPU = torch.device("cpu")
MAPPING = """
import sys, datasets, torch
from datasets.fingerprint import Hasher
from vlkit import Captioner

torch.set_num_threads(2)
torch.ones(10**6).sum()  # starts the threads that a forked worker lacks
captioner = Captioner.from_pretrained(sys.argv[1], max_words=3)

def inherited(row):
    return {"inherited": captioner(row["path"]).caption, "sum": torch.ones(10**6).sum()}

def sent(row, own):  # the sums call on those threads, as a tiny model might not
    return {"sum": torch.ones(10**6).sum(), "sent": own(row["path"]).caption}

rows = datasets.Dataset.from_dict({"path": sys.argv[2:]}).map(inherited, num_proc=2)
rows = rows.map(sent, fn_kwargs={"own": captioner}, num_proc=2)
print(Hasher.hash(captioner), *rows["inherited"], *rows["sent"], sep="\\n")
"""


def test_only_files_go_into_the_feature_store(backbone, tmp_path, empty_cache):
    source = EmbeddingSource(BackboneName(name=backbone).fetch(), CPU)
    shape("red").save(file := tmp_path / "red.png")
    red, bad, stored, blue, twin = source.embed(
        [png("red"), b"junk", file, shape("blue"), png("red")]
    )
    assert [store.images for store in list_stores()] == [1] and isinstance(bad, ImageError)
    for same in (stored, twin, *source.embed([png("red")])):
        torch.testing.assert_close(same, red)
    assert not torch.allclose(blue, red)


def test_encoders_share_a_tower_only_in_one_number_format(backbone):
    def tower(source, dtype):
        settings = RegionSettings(source=source)
        return ImageEncoder(BackboneName(name=backbone).fetch(), settings, CPU, dtype).tower

    exact = tower("none", torch.float32)
    assert tower("backbone", torch.float32) is exact is not tower("none", torch.bfloat16)


def test_a_captioner_works_in_datasets_workers_under_the_same_hash(tiny_captioner, shapes):
    paths = [shapes / f"{number}.png" for number in range(2)]
    command = [sys.executable, "-c", MAPPING, tiny_captioner, *paths]
    lines = subprocess.check_output(command, cwd=ROOT, text=True, timeout=60).splitlines()
    captioner = Captioner.from_pretrained(tiny_captioner, max_words=3)
    captions = [captioner(path).caption for path in paths]
    assert lines == [Hasher.hash(captioner), *captions, *captions]


@pytest.mark.parametrize("change", ["options", "model"])
def test_its_hash_follows_its_options_and_its_model(change, tiny_captioner, tmp_path):
    folder = shutil.copytree(tiny_captioner, tmp_path / "model")
    before = Hasher.hash(Captioner.from_pretrained(folder))
    if change == "model":
        (folder / "config.json").write_text((folder / "config.json").read_text() + "\n")
    options = {"beams": 1} if change == "options" else {}
    assert Hasher.hash(Captioner.from_pretrained(folder, **options)) != before
