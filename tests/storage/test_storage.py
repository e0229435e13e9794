import json
import os
import stat

import pytest

from vlkit.storage import atomic, atomic_through_links
from vlkit.storage.fingerprint import difference, fingerprint


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_file_that_is_replaced_keeps_its_permissions(tmp_path, mode):
    (target := tmp_path / "chat.json").write_text("old")
    target.chmod(mode)
    with atomic(target) as scratch:
        scratch.write_text("new")
        assert not scratch.stat().st_mode & stat.S_IROTH
    assert (target.read_text(), stat.S_IMODE(target.stat().st_mode)) == ("new", mode)


@pytest.mark.parametrize("writing, behind", [(atomic, "old"), (atomic_through_links, "new")])
def test_a_link_is_followed_only_on_request(tmp_path, writing, behind):
    (real := tmp_path / "real").write_text("old")
    (link := tmp_path / "link").symlink_to(real)
    with writing(link) as scratch:
        scratch.write_text("new")
    assert (link.read_text(), real.read_text()) == ("new", behind)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (target := tmp_path / "chat.json").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(target) as scratch:
        scratch.write_text("ne")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_failed_write_names_its_target_and_not_the_scratch_file(tmp_path):
    target = tmp_path / "gone" / "chat.json"
    with pytest.raises(FileNotFoundError) as caught, atomic(target) as scratch:
        scratch.write_text("new")
    assert caught.value.filename == str(target)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        with atomic_through_links(pipe) as scratch:
            scratch.write_text("new")
        assert reader.read() == "new" and pipe.is_fifo()


def test_a_model_counts_with_the_local_backbone_that_its_config_names(tmp_path):
    for name in ("model", "backbone"):
        (tmp_path / name).mkdir()
    config = {"vlkit": "captioner", "format_version": 5, "backbone": str(tmp_path / "backbone")}
    (tmp_path / "model" / "config.json").write_text(json.dumps(config))
    (tmp_path / "backbone" / "config.json").write_text("{}")
    (weights := tmp_path / "backbone" / "model.safetensors").write_text("old")
    before = fingerprint({"--model": tmp_path / "model"})
    weights.write_text("new")
    now = fingerprint({"--model": tmp_path / "model"})
    assert difference(before, now) == f"--model differed ({weights})"
