import random
import sqlite3
from contextlib import closing

import pytest

from vlkit import DataError
from vlkit.server.state import Receipt, State


def test_deleted_text_is_gone_though_its_rows_had_been_moved(tmp_path):
    dice, chats = random.Random(0), [str(number) for number in range(100)]
    with State(tmp_path) as state:
        state._pragma("synchronous = OFF")  # for speed
        for number in range(2000):
            text = f"<{(chat := dice.choice(chats))}>" * dice.randrange(1, 100)
            state.add(chat, text * 2, Receipt(str(number), "", text * 2))
        for chat in dice.sample(chats, len(chats)):
            assert state.parts(chat) and state.delete(chat)
            for file in tmp_path.iterdir():
                assert file.read_bytes().count(f"<{chat}><{chat}>".encode()) == 0


def test_only_its_owner_can_read_it(tmp_path):
    with State(folder := tmp_path / "state") as state:
        state.add("chat", "text")
        assert not any(own.stat().st_mode & 0o077 for own in [folder, *folder.glob("chats*")])


@pytest.mark.parametrize(
    "change, cause",
    [("user_version = 2", "format 2.*upgrade vlkit"), ("application_id = 0", "not the state")],
)
def test_a_newer_or_foreign_database_is_refused_untouched(tmp_path, change, cause):
    State(tmp_path).close()
    with closing(sqlite3.connect(file := tmp_path / "chats.sqlite")) as database:
        database.execute(f"PRAGMA {change}")
    before = file.read_bytes()
    with pytest.raises(DataError, match=cause):
        State(tmp_path)
    assert file.read_bytes() == before


def test_a_damaged_database_is_named(tmp_path):
    (tmp_path / "chats.sqlite").write_text("something else" * 100)
    with pytest.raises(DataError, match="chats.sqlite: file is not a database"):
        State(tmp_path)
