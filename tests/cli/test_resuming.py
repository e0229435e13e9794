"""`--resume` keeps only results of the same input, model and options."""

import json
import shutil
from pathlib import Path

import datasets
import numpy as np
import pytest

from tests.samples import random_model, shape
from vlkit import Captioner, Resolver
from vlkit.data.image_sets.splits import Rows

OUT = Path("out")


@pytest.fixture
def caption(vlkit, tiny_captioner, album):
    return lambda *arguments: vlkit("caption", "--model", tiny_captioner, *arguments)


@pytest.fixture
def resolve(vlkit, tiny_resolver):
    return lambda *arguments: vlkit("resolve", "--model", tiny_resolver, *arguments)


@pytest.fixture
def captioned(monkeypatch):
    """The names of the images that the model was given."""
    names, real = [], Captioner.__call__

    def noting(self, images):
        return real(self, (names.append(Path(image).name) or image for image in images))

    monkeypatch.setattr(Captioner, "__call__", noting)
    return names


def cut(path, lines):
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:lines]))


def refusal(run, *arguments, out=OUT):
    before = out.read_bytes()
    result = run(*arguments, "-o", out, "--resume")
    assert result.code == 2 and out.read_bytes() == before
    return result.err


def assert_resumes_as_unbroken(run, *arguments, out=OUT):
    resumed = run(*arguments, "-o", out, "--resume")
    unbroken = run(*arguments, "-o", whole := out.with_name("whole"), "--overwrite")
    assert resumed.code == unbroken.code < 2 and out.read_text() == whole.read_text()


@pytest.mark.parametrize(
    "option, cause",
    [
        (["--prefix", "sks"], '--prefix differed (was "", and is now "sks")'),
        (["--max-words", 3], "--max-words differed"),
        (["--beams", 1], "--beams differed"),
        (["--n-best", 2], "--n-best differed"),
        (["--sample", "--seed", 3], "--seed differed (was 0, and is now 3)"),
        (["--distinct"], "--distinct differed"),
    ],
)
def test_other_options_are_named_and_refused(caption, option, cause):
    caption("album/a.png", "-o", OUT)
    assert cause in refusal(caption, "album", *option)


def test_a_model_counts_by_what_it_holds(vlkit, caption, tiny_captioner):
    caption("album/a.png", "-o", OUT)
    shutil.copytree(tiny_captioner, "moved")
    assert vlkit("caption", "album", "--model", "moved", "-o", OUT, "--resume").code == 0
    Path("moved/anything.json").write_text("[]")
    cause = refusal(vlkit, "caption", "album", "--model", "moved")
    assert "--model differed (anything.json)" in cause


@pytest.mark.parametrize("format", ["jsonl", "csv", "coco", "imagefolder"])
def test_replaced_and_repaired_photos_are_done_again_in_their_places(
    caption, album, captioned, format
):
    (album / "b.png").write_text("junk")
    (album / "bad.png").write_text("junk")
    caption("album", "--format", format, "-o", OUT)
    shape("blue").save(album / "a.png")
    shape("green").save(album / "b.png")
    captioned.clear()
    assert_resumes_as_unbroken(caption, "album", "--format", format)
    assert captioned[:-4] == ["a.png", "b.png", "bad.png"] and "red" not in OUT.read_text()


def test_a_replaced_photo_gets_a_new_sidecar_unless_that_was_edited(caption, album):
    caption("album", "-o", OUT, "--sidecar")
    (album / "b.txt").write_text("mine")
    for name in ("a.png", "b.png"):
        shape("blue").save(album / name)
    assert caption("album", "-o", OUT, "--sidecar", "--resume").code == 0
    assert "blue" in (album / "a.txt").read_text() and (album / "b.txt").read_text() == "mine"


@pytest.mark.parametrize("format", ["jsonl", "csv", "coco"])
def test_another_working_folder_doubles_nothing(caption, album, captioned, monkeypatch, format):
    caption("album", "--format", format, "-o", OUT)
    cut(out := OUT.resolve(), 2)
    monkeypatch.chdir(album)
    captioned.clear()
    assert_resumes_as_unbroken(caption, ".", "--format", format, out=out)
    assert captioned.count("a.png") == 1  # by the unbroken run alone


def test_a_project_that_moved_keeps_its_captions(caption, tmp_path, captioned, monkeypatch):
    Path("old").mkdir()
    shutil.move("album", "old")
    caption(tmp_path / "old/album", "-o", "old/out")
    Path("old").rename("new")
    captioned.clear()
    assert_resumes_as_unbroken(caption, "new/album", out=Path("new/out"))
    assert len(captioned) == 3


def test_other_photos_of_the_same_names_are_refused(caption, tmp_path, monkeypatch):
    caption("album", "-o", OUT)
    Path("tuesday/album").mkdir(parents=True)
    monkeypatch.chdir("tuesday")
    shape("blue").save("album/a.png")
    assert "album/a.png was another picture" in refusal(caption, "album", out=tmp_path / OUT)


def test_a_row_whose_photo_is_gone_is_neither_kept_nor_lost(caption, album):
    caption("album", "-o", OUT)
    (album / "b.png").unlink()
    assert "album/b.png, which is gone" in refusal(caption, "album")


def test_a_distinct_caption_is_done_again_when_its_group_changes(caption, album):
    caption("album", "--distinct", "-o", OUT)
    assert "that 3 image(s)" in caption("album", "--distinct", "-o", OUT, "--resume").err
    shape("red", 7).save(album / "d.png")
    assert "3 caption(s) are out" in caption("album", "--distinct", "-o", OUT, "--resume").err


def test_a_resumed_page_is_the_unbroken_one(caption):
    caption("album", "-o", OUT, "--html", page := Path("page.html"))
    whole = page.read_text("utf-8")
    cut(OUT, 2)
    assert caption("album", "-o", OUT, "--html", page, "--resume").code == 0
    assert page.read_text("utf-8") == whole


def test_a_changed_row_of_a_data_set_is_done_again(caption, album, datasets_cache):
    def save(*names):
        cells = [{"bytes": (album / f"{name}.png").read_bytes(), "path": None} for name in names]
        rows = datasets.Dataset.from_dict({"photo": cells})
        rows.cast_column("photo", datasets.Image()).save_to_disk("saved")

    save("a", "b")
    caption("--dataset", "saved", "-o", OUT)
    save("c", "b")
    assert_resumes_as_unbroken(caption, "--dataset", "saved")


@pytest.mark.parametrize("extra", ["d.png", "steam train.png"])  # named by row, and by path
def test_a_folder_as_a_data_set_resumes_from_anywhere(
    caption, album, captioned, datasets_cache, monkeypatch, extra
):
    shape("red", 5).save(album / extra)
    caption("--dataset", "album", "-o", out := album / "out.jsonl")
    cut(out, 2)
    monkeypatch.chdir(album)
    captioned.clear()
    assert_resumes_as_unbroken(caption, "--dataset", ".", out=out)
    assert captioned[:-4] == ["c.png", extra]


def test_rows_that_cannot_be_checked_are_not_lost(caption, album, datasets_cache, monkeypatch):
    def unplugged(self, row):
        raise ConnectionError("the network is down")

    for name, split in [("a", "train"), ("b", "test")]:
        rows = datasets.Dataset.from_dict({"photo": [(album / f"{name}.png").read_bytes()]})
        rows.to_parquet(f"set/data/{split}-00000-of-00001.parquet")
    caption("--dataset", "set", "--split", "train", "-o", OUT)
    assert "data set or split" in refusal(caption, "--dataset", "set", "--split", "test")
    with monkeypatch.context() as patch:
        patch.setattr(Rows, "__getitem__", unplugged)
        assert "the network is down" in refusal(caption, "--dataset", "set")
    assert_resumes_as_unbroken(caption, "--dataset", "set")


def test_a_named_photo_that_is_gone_keeps_its_row_and_sidecar(caption, album):
    caption(*(photos := ["album/a.png", "album/b.png", "--sidecar"]), "-o", OUT)
    (album / "a.png").unlink()
    assert "album/a.png, which cannot be read" in refusal(caption, *photos)
    assert "red" in (album / "a.txt").read_text()


def test_feature_files_resume_only_while_they_are_the_same(vlkit, album):
    def save(name, value):
        boxes, size = np.array([[0, 0, 5, 5]], "f"), {"image_w": 9, "image_h": 9}
        np.savez(album / name, features=np.full((1, 10), value, "f"), boxes=boxes, **size)

    model = random_model()
    model = type(model)(model.config.model_copy(update={"embedding_size": 10}), model.vocabulary)
    model.save(Path("model"))
    for number in range(3):
        save(f"{number}.npz", number + 1)
    arguments = "caption", "album", "--model", "model"
    vlkit(*arguments, "-o", OUT)
    cut(OUT, 1)
    assert_resumes_as_unbroken(vlkit, *arguments)
    assert OUT.read_text().count('"caption"') == 3
    assert "need images" in refusal(vlkit, *arguments, "--exclude", "0.npz")
    save("0.npz", 9)
    assert "the features differed" in refusal(vlkit, *arguments)


def test_rows_of_unknown_origin_are_refused(caption, resolve, write_chats):
    """Version 0.5.0 wrote the rows alone."""
    row = {"image": "album/a.png", "caption": "A box.", "score": -1, "status": "ok"}
    OUT.write_text(json.dumps(row) + "\n")
    assert "0.5.0" in refusal(caption, "album")
    OUT.write_text('{"dialogue": "1", "turn": 0, "start": 0, "end": 3}\n')
    assert "0.5.0" in refusal(resolve, write_chats("monday.jsonl", 0))
    caption("album/b.png", "-o", OUT, "--overwrite")
    OUT.write_text(json.dumps(row) + "\n")
    assert "no record of what its row for album/a.png" in refusal(caption, "album")


def test_a_ledger_that_was_cut_short_goes_on(caption):
    caption("album", "-o", OUT)
    cut(OUT, 2)
    (ledger := Path(".out.vlkit")).write_bytes(ledger.read_bytes()[:-9])
    assert_resumes_as_unbroken(caption, "album")
    assert_resumes_as_unbroken(caption, "album")


def test_mondays_answers_never_stand_for_tuesdays(resolve, write_chats):
    resolve(monday := write_chats("monday.jsonl", 0, 1), "-o", OUT)
    assert "'1' had other turns" in refusal(resolve, write_chats("tuesday.jsonl", 2, 3))
    assert "'2', which is not in the input" in refusal(resolve, write_chats("less.jsonl", 0))
    assert "--method differed" in refusal(resolve, monday, "--method", "plain")


def test_only_unfinished_dialogues_are_resolved_again(resolve, write_chats, monkeypatch):
    path = write_chats("chats.jsonl", 0, 1, 2)
    whole = path.read_text()
    path.write_text('{"turns": 3}\n' + whole.split("\n", 1)[1])
    resolve(path, "-o", OUT)
    cut(OUT, -1)
    path.write_text(whole)
    asked, real = [], Resolver.resolve
    monkeypatch.setattr(Resolver, "resolve", lambda self, d: asked.append(d.id) or real(self, d))
    assert_resumes_as_unbroken(resolve, path)
    assert asked[:-3] == ["1", "3"]


def test_answers_about_a_repaired_candidate_are_done_again(resolve, write_chats, album):
    (album / "c.png").write_text("junk")
    assert resolve(path := write_chats("chats.jsonl", 0, 1), "-o", OUT).code == 1
    shape("blue").save(album / "c.png")
    assert_resumes_as_unbroken(resolve, path)


def test_answers_outlast_a_drive_that_is_unplugged(resolve, write_chats, album):
    resolve(path := write_chats("chats.jsonl", 0), "-o", OUT)
    album.rename("elsewhere")
    assert "no image of its dialogue '1'" in refusal(resolve, path)


def test_answers_in_the_folder_of_chats_are_no_chat(resolve, write_chats):
    write_chats("chats.jsonl", 0)
    resolve(".", "-o", out := Path("chats.json"))
    whole = out.read_text()
    cut(out, 1)
    assert resolve(".", "-o", out, "--resume").code == 0 and out.read_text() == whole


def test_sampling_resumes_as_unbroken(caption):
    arguments = "album", "--sample", "--seed", 3, "--temperature", 3
    caption(*arguments, "-o", OUT)
    cut(OUT, 1)
    assert_resumes_as_unbroken(caption, *arguments)
