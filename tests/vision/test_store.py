import shutil

import datasets
import pytest
import torch

from benchmarks.random_models import save_backbone
from tests.samples import write_shapes
from vlkit import DataError, ImageError
from vlkit.loading.backbone import BackboneName
from vlkit.vision import store as store_module
from vlkit.vision.embeddings import EmbeddingSource
from vlkit.vision.encoder import ImageEncoder
from vlkit.vision.regions import RegionSettings
from vlkit.vision.store import FeatureStore, clear_stores, list_stores

pytestmark = pytest.mark.usefixtures("empty_cache")


class Counting(ImageEncoder):
    def __init__(self, backbone, fail_after=None, **settings):
        checkpoint = BackboneName(name=str(backbone)).fetch()
        super().__init__(checkpoint, RegionSettings(**settings), torch.device("cpu"), torch.float32)
        self.count, self.fail_after = 0, fail_after

    def encode(self, views):
        if self.count == self.fail_after:
            raise KeyboardInterrupt
        self.count += len(views)
        return super().encode(views)


def encoded(encoder, images):
    FeatureStore(encoder.identity).fill(encoder, images)
    return encoder.count


@pytest.fixture
def images(tmp_path):
    return sorted(write_shapes(tmp_path / "shapes", 40).glob("*.png"))


def test_stored_features_are_the_encoders(backbone, images, monkeypatch):
    monkeypatch.setattr(store_module, "SHARD_SIZE", 16)
    encoder = Counting(backbone)
    keys = FeatureStore(encoder.identity).fill(encoder, [b"junk", *images])
    assert isinstance(keys[0], ImageError)
    stored = FeatureStore(encoder.identity).read([keys[-1], keys[1]])
    fresh = encoder.encode([encoder.view(images[-1]), encoder.view(images[0])])
    torch.testing.assert_close(vars(stored), vars(fresh), atol=2e-3, rtol=1e-3)


def test_only_a_changed_image_is_encoded_again(backbone, images, tmp_path):
    assert encoded(Counting(backbone), images) == 40
    images[3].write_bytes(images[3].read_bytes() + b"edited")
    images[5] = images[5].rename(tmp_path / "renamed.png")
    assert encoded(Counting(backbone), images) == 1


def test_other_settings_or_weights_are_never_mixed_in(backbone, images, tmp_path):
    own = shutil.copytree(backbone, tmp_path / "backbone")
    assert encoded(Counting(own), images[:2]) == 2
    assert encoded(Counting(own, count=20), images[:2]) == 2
    save_backbone(own, tiny=True, seed=1)
    assert encoded(Counting(own), images[:2]) == 2
    assert [summary.images for summary in list_stores()] == [2, 2, 2]
    clear_stores()
    assert list_stores() == []


def test_interrupted_run_goes_on_where_it_stopped(backbone, images):
    with pytest.raises(KeyboardInterrupt):
        encoded(Counting(backbone, fail_after=32), images)
    assert encoded(Counting(backbone), images) == 8


def test_damaged_shard_is_named(backbone, images, empty_cache):
    encoded(Counting(backbone), images)
    (shard,) = empty_cache.rglob("*.arrow")
    shard.write_bytes(shard.read_bytes()[:1000])
    with pytest.raises(DataError, match=shard.name):
        encoded(Counting(backbone), images)


def test_a_store_that_is_cleared_while_open_fills_again(backbone, images, empty_cache):
    source = EmbeddingSource(BackboneName(name=backbone).fetch(), torch.device("cpu"))
    before = source.embed(images)
    clear_stores()
    torch.testing.assert_close(source.embed(images), before)
    shards = empty_cache.rglob("*.arrow")
    assert sum(len(datasets.Dataset.from_file(str(shard))) for shard in shards) == len(images)


def test_clearing_deletes_only_what_a_store_wrote(backbone, images, empty_cache):
    encoded(Counting(backbone), images[:2])
    (store,) = (empty_cache / "features").iterdir()
    (theirs := store.with_name("thesis")).mkdir()
    mine = {theirs / "identity.json", theirs / f"{'0' * 32}.arrow", store / "notes.arrow"}
    for path in mine:
        path.write_text("mine")
    assert [summary.images for summary in list_stores()] == [2]
    clear_stores()
    assert {path for path in empty_cache.rglob("*") if path.is_file()} == mine
