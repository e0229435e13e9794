import json
import zipfile
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from vlkit import DataError, ImageError
from vlkit.data.image_sets import splits
from vlkit.data.image_sets.opening import open_image_set
from vlkit.vision.images import content_hash


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.chdir(tmp_path)


def write(*names):
    """Each file holds its own name, which shows that the right one is fetched."""
    for path in (Path("set", name) for name in names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(path.name)


def write_table(name, words, **options):
    Path("set", name).parent.mkdir(parents=True, exist_ok=True)
    rows = [{"photo": {"bytes": word.encode(), "path": None}, "label": 1} for word in words]
    pq.write_table(pa.Table.from_pylist(rows), Path("set", name), **options)


def contents(name="set", split=None, **options):
    images = open_image_set(name, split, None, **options)
    loaded = {row: images.load(row) for row in images.splits}
    return {k: Path(v).read_text() if isinstance(v, str) else v.decode() for k, v in loaded.items()}


@pytest.mark.parametrize(
    "photos, others",
    [
        (["a.jpg", "b.jpg", "steam train.jpg"], []),
        (["a.jpg", "b.heic", "c.HIF"], []),
        (["a.jpg", "b.jpg"], ["a.txt", "b.txt", "notes.txt"]),
        (["a.jpg", "b.jpg"], ["@eaDir/a.jpg/THUMB.jpg"]),
        (["a.jpg", "b.jpg"], ["backup.tar"]),
        (["a.jpg", "test/b.jpg"], []),
    ],
)
def test_a_folder_gives_every_photo_once(photos, others):
    write(*photos, *others)
    assert sorted(contents().values()) == [Path(photo).name for photo in photos]


def test_rows_keep_their_numbers_unless_a_photo_has_none():
    write("a.jpg", "b.jpg")
    rows = (json.dumps({"file_name": name, "text": "x"}) for name in ("b.jpg", "a.jpg"))
    Path("set/metadata.jsonl").write_text("\n".join(rows))
    assert contents() == {"set/train/0": "b.jpg", "set/train/1": "a.jpg"}
    write("c.jpg")
    assert contents() == {str(Path("set", name)): name for name in ("a.jpg", "b.jpg", "c.jpg")}


def test_only_folders_name_splits():
    write("train/a test.jpg", "val2014/b.heic", "val2014/old/c.jpg")
    assert list(contents(split="validation", exclude=["old"]).values()) == ["b.heic"]
    with pytest.raises(DataError, match="no split 'test', only train, validation"):
        contents(split="test")


def test_zipped_photos_are_read_and_a_damaged_one_fails_alone():
    write("a.jpg")
    with zipfile.ZipFile("set/more.zip", "w") as archive:
        for name in ("x/b.jpg", "__MACOSX/x/._b.jpg", "x/b.txt", "x/c.jpg"):
            archive.writestr(name, f"<{name}>")
    assert list(contents().values()) == ["a.jpg", "<x/b.jpg>", "<x/c.jpg>"]
    zipped = Path("set/more.zip")
    zipped.write_bytes(zipped.read_bytes().replace(b"<x/b", b"<x/B"))
    images = open_image_set("set/more.zip", None, None)
    bad, good = map(images.load, images.splits)
    assert good == b"<x/c.jpg>"
    with pytest.raises(ImageError, match="CRC"):
        content_hash(bad)


def test_a_clone_is_read_from_its_tables_a_group_of_rows_at_a_time(monkeypatch):
    write("teaser.png")
    write_table("data/train-00000-of-00002.parquet", "abc", row_group_size=2)
    write_table("data/train-00001-of-00002.parquet", "de")
    write_table("data/test-00000-of-00001.parquet", "f")
    expected = {f"set/train/{n}": word for n, word in enumerate("abcde")} | {"set/test/0": "f"}
    assert contents() == expected

    opened, open_file = [], splits._open
    monkeypatch.setattr(splits, "_open", lambda name: opened.append(name) or open_file(name))
    images = open_image_set("set", "train", None)
    assert len(opened) == 2  # the footers of that split
    assert [images.load(f"set/train/{n}") for n in (3, 4)] == [b"d", b"e"]
    assert [Path(name).name for name in opened[2:]] == ["train-00001-of-00002.parquet"]
    assert not list(Path("cache").rglob("*.arrow"))


def test_a_clone_can_be_the_working_folder(monkeypatch):
    write_table("data/train-00000-of-00001.parquet", "a")
    monkeypatch.chdir("set")
    assert contents(".") == {"./train/0": "a"}


@pytest.mark.parametrize("has_default", [False, True])
def test_several_configs(has_default, caplog):
    for name in ("cats", "dogs"):
        write_table(f"{name}/train.parquet", [name])
    configs = [{"config_name": name, "data_files": f"{name}/*"} for name in ("cats", "dogs")]
    configs[0]["default"] = has_default
    Path("set/README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\n")
    if has_default:
        assert contents() == {"set/train/0": "cats"} and "can name dogs" in caplog.text
    else:
        assert contents() == {"set/cats/train/0": "cats", "set/dogs/train/0": "dogs"}
    for split in ("dogs", "dogs/train"):
        assert contents(split=split) == {"set/dogs/train/0": "dogs"}


def test_an_address_in_a_cell_is_not_fetched(monkeypatch):
    monkeypatch.setattr(splits, "_open", pytest.fail)
    for path in ("memory://a.jpg", "zip://a.jpg::memory://a.zip"):
        assert splits.Rows(1, [{"bytes": None, "path": path}].__getitem__)[0] == path


@pytest.mark.parametrize("cell", [b"a", {"bytes": b"a"}, {"bytes": b"a", "path": None}])
def test_cells_of_bytes_name_no_file(cell):
    pq.write_table(pa.Table.from_pylist([{"photo": cell}]), "set")
    assert not list(open_image_set("set", None, None).named_files())


def test_the_rows_of_a_folder_name_its_photos():
    write("a.jpg")
    assert list(open_image_set("set", None, None).named_files()) == [
        str(Path("set/a.jpg").resolve())
    ]


def test_a_table_whose_cells_cannot_be_listed_is_named():
    write_table("train.parquet", "a")
    images = open_image_set("set", None, None)
    Path("set/train.parquet").write_text("cut")
    with pytest.raises(DataError, match="cannot load the data set 'set'"):
        list(images.named_files())
