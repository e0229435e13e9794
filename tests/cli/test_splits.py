"""Splits that would go unnoticed: in references, and in what `datasets` makes of a folder."""

from pathlib import Path

import datasets
import pytest

from tests.samples import shape, write_shapes


def test_splits_that_are_scored_together_are_named(vlkit, tmp_path):
    rows = ["image,caption"]
    for split, count in [("train", 4), ("test", 2)]:
        write_shapes(tmp_path / split, count)
        rows += (f"{split}/{number}.png,a red box" for number in range(count))
    (mine := tmp_path / "mine.csv").write_text("\n".join(rows))
    arguments = "evaluate", "captions", "--predictions", mine, "--references", tmp_path
    result = vlkit(*arguments, "--format", "json")
    assert "test (2 images), train (4 images)" in result.err
    assert result.records[0]["splits"] == {"train": 4, "test": 2}
    mine.write_text("\n".join([rows[0], *rows[-2:]]))
    result = vlkit(*arguments, "--split", "test")
    assert result.code == 0 and "together" not in result.err


def captions_loaded(*arguments, **options):
    try:
        parts = datasets.load_dataset(*arguments, cache_dir="cache", **options)
        return sum(bool(row["text"] and row["image"]) for part in parts.values() for row in part)
    except Exception:
        return 0


@pytest.mark.parametrize(
    "names, cause",
    [
        (["trains/contest.png", "d.avif", "notes.txt"], None),
        (["steam train.png"], "steam train.png for a split"),
        (["2024-test/d.png"], "for a split"),
        (["val2.txt"], "for a split"),
        (["a.txt", "b.txt", "c.txt"], "reads other files"),
        (["more/metadata.csv"], "also reads more/metadata.csv"),
        (["d\\e.png"], "rename"),
        (["\udce9.png"], "rename"),
    ],
)
def test_metadata_loads_whole_or_the_reason_is_given(vlkit, tiny_captioner, album, names, cause):
    for path in (album / name for name in names):
        path.parent.mkdir(exist_ok=True)
        if path.suffix in (".txt", ".csv"):
            path.write_text("file_name,text\n../a.png,mine\n")
        else:
            shape("red").save(path)
    said = vlkit("caption", "album", "--model", tiny_captioner, "-o", "album/metadata.jsonl").err
    rows = len(Path("album/metadata.jsonl").read_text().splitlines())
    assert (captions_loaded(str(album)) == rows) == (cause is None)
    assert cause in said if cause else not said
    if "data_files" in said:
        assert 'data_files="album/**"' in said
        assert captions_loaded("imagefolder", data_files="album/**") == rows
