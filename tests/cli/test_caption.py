import json
import os
import subprocess
import sys

import pytest

from tests.samples import shape


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for name, colour in [("a.png", "red"), ("b.png", "green"), ("c.png", "blue")]:
        shape(colour).save(folder / name)
    return folder


@pytest.fixture
def caption(vlkit, tiny_captioner, photos):
    return lambda *arguments: vlkit("caption", photos, "--model", tiny_captioner, *arguments)


def test_bad_file_gets_a_cause_and_the_rest_go_on(caption, photos, empty_cache):
    (photos / "b.png").write_bytes((photos / "b.png").read_bytes()[:80])
    result = caption("--format", "jsonl")
    assert result.code == 1 and "b.png: the file is truncated" in result.err
    assert [list(record) for record in result.records[:2]] == [
        ["image", "caption", "score", "status"],
        ["image", "error"],
    ]
    assert "blue" in result.records[2]["caption"]
    assert not empty_cache.exists()


def test_exit_is_2_when_nothing_can_be_done(vlkit, caption, photos, tmp_path):
    assert vlkit("caption", tmp_path / "missing.jpg")[:2] == (2, "")
    assert "no config.json" in vlkit("caption", photos, "--model", tmp_path).err
    for path in photos.iterdir():
        path.write_text("junk")
    assert caption().code == 2


def test_existing_output_is_refused_and_untouched(caption, tmp_path):
    (out := tmp_path / "notes.jsonl").write_text("my notes")
    for more in ([], ["--resume"]):
        assert caption("-o", out, *more).code == 2 and out.read_text() == "my notes"
    assert caption("--html", out).code == 2 and out.read_text() == "my notes"
    assert caption("-o", out, "--overwrite").code == 0 and len(out.read_text().splitlines()) == 3


def test_resume_keeps_finished_lines_and_mends_a_cut_one(caption, tmp_path):
    caption("-o", out := tmp_path / "out.jsonl")
    first, second, third = out.read_text().splitlines(keepends=True)
    edited = json.dumps(json.loads(first) | {"caption": "Edited."}) + "\n"
    failed = json.dumps({"image": json.loads(second)["image"], "error": "busy"}) + "\n"
    out.write_text(edited + failed + third[:20])
    assert caption("-o", out, "--resume").code == 0
    assert out.read_text() == edited + second + third


def test_sidecars_are_kept_and_clashes_reported(caption, photos):
    (photos / "a.txt").write_text("mine")
    shape("red").save(photos / "b.jpg")
    result = caption("--sidecar")
    assert result.code == 1 and "would share b.txt" in result.err
    assert (photos / "a.txt").read_text() == "mine" and not (photos / "b.txt").exists()
    assert "blue" in (photos / "c.txt").read_text()
    caption("--sidecar", "--overwrite")
    assert "red" in (photos / "a.txt").read_text()


def test_odd_names_stay_text(caption, photos, tmp_path):
    shape("red").save(photos / "é [red]<script>\x1b[2J.png")
    result = caption("--html", tmp_path / "page.html")
    assert "[red]<script>\\x1b[2J.png" in "".join(
        line.split("  ")[0].strip() for line in result.out.splitlines()
    )
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "[red]&lt;script&gt;" in page and page.count("<script>") == 1
    assert page.count("data:image/jpeg") == 4 and page.count("<rect") == page.count("<line") == 12


def test_n_best_and_length_limit(caption):
    for record in caption("--format", "jsonl", "--n-best", 3, "--max-words", 3).records:
        captions = [record["caption"], *(other["caption"] for other in record["alternatives"])]
        assert len(set(captions)) == 3 and max(len(text.split()) for text in captions) <= 3


@pytest.fixture
def command(photos, tiny_captioner):
    shape("red").save(photos / "é.png")
    return [
        sys.executable,
        "-m",
        "vlkit",
        "caption",
        photos,
        "--model",
        tiny_captioner,
        "--format",
        "jsonl",
    ]


def test_output_is_utf8_in_any_locale(command):
    result = subprocess.run(
        command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert "é.png" in result.stdout.decode() and (result.returncode, result.stderr) == (0, b"")


def test_closed_pipe_ends_quietly(command):
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a full device")
def test_full_disk_is_one_clear_error(command):
    with open("/dev/full", "w") as full:
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (2, "error: no space left on device\n")


def test_no_network_and_nothing_cached_is_one_message(photos, tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    result = subprocess.run(
        [sys.executable, "-m", "vlkit", "caption", photos],
        capture_output=True,
        text=True,
        env=offline,
    )
    assert (
        result.returncode == 2
        and "is not cached" in result.stderr
        and result.stderr.count("\n") == 1
    )


def test_features_are_filled_shown_and_cleared(
    vlkit, photos, tiny_captioner, tmp_path, empty_cache
):
    (tmp_path / "r.json").write_text(json.dumps({"start_from": str(tiny_captioner)}))
    assert vlkit("features", photos, "--config", tmp_path / "r.json").code == 0
    assert vlkit("features").out.split()[-2] == "3"
    assert vlkit("features", "--clear").code == 0 and not list(empty_cache.rglob("*.arrow"))


def test_captions_are_scored_and_compared(vlkit, tiny_captioner, shapes, tmp_path):
    vlkit("caption", shapes, "--model", tiny_captioner, "-o", tmp_path / "good.jsonl")
    (tmp_path / "bad.csv").write_text(
        "image,caption\n" + "".join(f"{n}.png,a box\n" for n in range(24))
    )
    arguments = (
        "evaluate",
        "captions",
        "--predictions",
        tmp_path / "good.jsonl",
        "--references",
        shapes,
    )
    more = "--baseline", tmp_path / "bad.csv", "--per-image", tmp_path / "each.jsonl"
    (scores,) = vlkit(*arguments, *more, "--format", "json").records
    assert scores["count"] == 24 and {"bleu4", "rouge_l"} < set(scores)
    assert scores["cider_d"] > 3 and scores["comparison"]["cider_d"]["p_value"] < 0.01
    assert len((tmp_path / "each.jsonl").read_text().splitlines()) == 24
    assert f"{scores['cider_d']:.4f}" in vlkit(*arguments).out


def test_resuming_adds_sidecars_and_the_page_without_repeating_rows(caption, photos, tmp_path):
    outputs = "-o", tmp_path / "out.jsonl", "--html", tmp_path / "page.html"
    caption(*outputs)
    before = (tmp_path / "out.jsonl").read_text()
    assert caption(*outputs, "--resume", "--sidecar").code == 0
    assert (tmp_path / "out.jsonl").read_text() == before
    assert "red" in (photos / "a.txt").read_text()
    assert "the same file" in caption("-o", tmp_path / "x", "--html", tmp_path / "x").err
