import stat

import pytest

from vlkit.storage import atomic, atomic_through_links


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
