import pytest

from tests.samples import ROOT
from vlkit import DataError
from vlkit.data.name_lists import MAX_NAMES, Name, parse_names, read_lexicon, read_names


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_as_people_save_it(encoding, tmp_path):
    text = "  crème brûlée \r\n\r\nLuna = a grey  husky\r\nluna\r\nsalt, pepper & co\r\n"
    (tmp_path / "names.txt").write_bytes(text.encode(encoding))
    assert read_names(tmp_path / "names.txt") == [
        Name("crème brûlée", ("crème brûlée",)),
        Name("Luna", ("Luna", "a grey husky", "luna")),
        Name("salt, pepper & co", ("salt, pepper & co",)),
    ]


@pytest.mark.parametrize(
    "lines, cause",
    [
        (["cat", "= a husky"], "names:2: expected a name"),
        (["word " * 50], "at most 200 characters"),
        ([3], "text, not int"),
        (["\x1b[32mcat"], "control character"),
        (map(str, range(MAX_NAMES + 1)), "the limit is 100,000"),
    ],
)
def test_bad_names_are_refused_with_the_cause(lines, cause):
    with pytest.raises(DataError, match=cause):
        parse_names(lines)


def test_a_lexicon_has_covers_synonyms_and_everyday_names(tmp_path):
    (path := tmp_path / "l.txt").write_text("# Pets\ndog: *pug, collie=sheepdog,\n-: okapi\n")
    assert read_lexicon(path) == [
        Name("pug", ("pug",), "dog", True),
        Name("collie", ("collie", "sheepdog"), "dog", False),
        Name("dog", ("dog",), None, True),
        Name("okapi", ("okapi",), None, False),
    ]
    path.write_text("dog: pug\ncollie\n")
    with pytest.raises(DataError, match="l.txt:2: expected"):
        read_lexicon(path)


def test_the_bundled_model_has_the_recipes_lexicon(captioner):
    names = read_lexicon(ROOT / "recipes" / "captioner" / "lexicon.txt")
    assert captioner.writer.model.lexicon.names == names
