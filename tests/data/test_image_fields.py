import datetime

import pytest

from vlkit import DataError, Dialogue, Turn
from vlkit.data.image_fields import as_fields, read_fields


def test_values_become_texts_and_numbers():
    given = {"n": 3, "tags": ["a", 1], "sale": True, "new": False, "day": datetime.date(2024, 1, 2)}
    unusable = {"none": None, "nan": float("nan"), "box": {"x": 1}, "huge": 10**400}
    assert as_fields(given | unusable) == {
        "n": 3,
        "tags": "a, 1",
        "sale": "sale",
        "day": "2024-01-02",
    }


@pytest.mark.parametrize(
    "entry, cause",
    [
        ({"path": "a.jpg", "price": 3}, 'have "path" and "fields"'),
        ({"path": "a.jpg", "fields": [1]}, "the image 'a': fields must be an object"),
        ({"path": "a.jpg", "fields": {"x": "x" * 100_001}}, "over the limit"),
    ],
)
def test_a_bad_entry_is_named(entry, cause):
    with pytest.raises(DataError, match=cause):
        Dialogue.model_validate({"images": {"a": entry}, "turns": []})


@pytest.mark.parametrize(
    "name, text",
    [
        (
            "metadata.jsonl",
            '{"file_name": "in\\\\a.jpg", "price": "1,299"}\n{"file_name": "gone.jpg"}',
        ),
        ("metadata.csv", '\ufeffFile Name,Price,Note\r\n./in/a.jpg,"1,299",\r\n'),
    ],
)
def test_a_folders_table_gives_fields(tmp_path, name, text):
    (tmp_path / name).write_text(text, "utf-8")
    images = {"a": tmp_path / "in" / "a.jpg", "b": tmp_path / "b.jpg"}
    assert read_fields([tmp_path], images) == {"a": {"price": "1,299"}}


def test_an_unquoted_price_is_refused_by_its_line(tmp_path):
    (tmp_path / "metadata.csv").write_text("file_name,price\na.jpg,$1,299.00\n")
    with pytest.raises(DataError, match="metadata.csv:2: more cells than columns"):
        read_fields([tmp_path], {})


def test_a_lost_picture_leaves_a_gap_on_the_screen():
    turn = Turn(text="", shown=["a", 7], about="a").keeping_images({"7"})
    assert (turn.shown, turn.about) == ([[None, "7"]], [])
