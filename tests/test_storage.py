import stat

import pytest

from vlkit.storage import atomic


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_file_that_is_replaced_keeps_its_permissions(tmp_path, mode):
    (target := tmp_path / "chat.json").write_text("old")
    target.chmod(mode)
    with atomic(target) as scratch:
        scratch.write_text("new")
        assert not scratch.stat().st_mode & stat.S_IROTH
    assert (target.read_text(), stat.S_IMODE(target.stat().st_mode)) == ("new", mode)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (target := tmp_path / "chat.json").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(target) as scratch:
        scratch.write_text("ne")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
