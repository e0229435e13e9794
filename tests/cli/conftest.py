import json
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import datasets
import pytest

from tests.samples import COLOURS, chats, shape


@pytest.fixture
def album(tmp_path, monkeypatch):
    """`album/a.png` to `c.png` under the working folder: red, green and blue."""
    monkeypatch.chdir(tmp_path)
    Path("album").mkdir()
    for name, colour in zip("abc", COLOURS, strict=True):
        shape(colour).save(f"album/{name}.png")
    return tmp_path / "album"


@pytest.fixture
def write_chats(album):
    """Dialogues about the album, which have only their numbers for ids."""
    images = {colour: f"album/{name}.png" for name, colour in zip("abc", COLOURS, strict=True)}

    def write(name, *seeds):
        every = chats(max(seeds) + 1, length=4)
        lines = (every[seed].model_dump(exclude={"id"}) | {"images": images} for seed in seeds)
        Path(name).write_text("".join(json.dumps(line) + "\n" for line in lines))
        return Path(name)

    return write


@pytest.fixture
def datasets_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)


@pytest.fixture
def read_only_folder():
    """A context in which its value cannot be written to, even if the tests run as root."""

    @contextmanager
    def enter():
        with tempfile.TemporaryDirectory() as folder:
            os.chmod(folder, 0o555)
            user = os.geteuid()
            os.seteuid(user or 65534)
            try:
                yield Path(folder)
            finally:
                os.seteuid(user)

    if not hasattr(os, "seteuid"):
        pytest.skip("needs POSIX permissions")
    return enter
