from pathlib import Path

import datasets
import pytest

from tests.samples import shape


@pytest.mark.parametrize(
    "source", [["album"], ["--list", "list.txt"], ["--dataset", "album"]], ids=" ".join
)
def test_excluded_files_and_folders_get_no_caption(
    vlkit, tiny_captioner, album, source, monkeypatch
):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", album.with_name("cache"))
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    (album / "drafts" / "old").mkdir(parents=True)
    shape("red").save(album / "drafts" / "old" / "d.png")
    Path("list.txt").write_text("\n".join(map(str, sorted(Path("album").rglob("*.png")))))
    patterns = "--exclude", "drafts", "--exclude", "b.*"
    result = vlkit("caption", *source, *patterns, "--model", tiny_captioner, "--format", "jsonl")
    assert [Path(record["image"]).name for record in result.records] == ["a.png", "c.png"]
