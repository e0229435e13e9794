"""Places on a screen: "top right", "the second row", "the one under it"."""

import re
from collections.abc import Iterable, Sequence

from vlkit.resolution.matching.quantities import in_digits, numbers_in
from vlkit.resolution.requests.request import Part, Phrase
from vlkit.text.cleaning import words_of

Rows = list[list[int | None]]  # slots, and None for an empty place

_RANGE = re.compile(r"\d\D{0,3}\s*(?:-|–|to|through)\s*\D?\d")
_STEPS = {"above": [(-1, 0)], "below": [(1, 0)], "before": [(0, -1)], "after": [(0, 1)]}
_STEPS["beside"] = _STEPS["before"] + _STEPS["after"]


def in_reading_order(rows: Iterable[Iterable[int | None]]) -> list[int]:
    return list(dict.fromkeys(slot for row in rows for slot in row if slot is not None))


def count_of(phrase: Phrase) -> int | None:
    if not (said := phrase.words("count")):
        return None
    is_two = not {"both", "pair", "couple"}.isdisjoint(words_of(said))
    return next((int(number) for number in numbers_in(said) if number), 2 if is_two else None)


def counted[Item](items: Sequence[Item], phrase: Phrase, backwards: bool = False) -> list[Item]:
    """Those that "second", "last two" or "1 and 3" pick, or all if the phrase counts none."""
    if not phrase.all("nth", "last", "option"):
        return list(items)
    numbers = [n for part in phrase.all("nth", "option") for n in _numbers(part, len(items))]
    if phrase.all("last"):  # "next to last" and "last but one" are both the second from the end
        numbers, backwards = [max([*numbers, 2]) if phrase.all("nth") else 1], True
    if numbers == [1]:
        numbers = list(range(1, 1 + min(count_of(phrase) or 1, len(items))))
    return _numbered(items[::-1] if backwards else items, numbers)


def _numbers(part: Part, last: int) -> list[int]:
    """People count from 1."""
    numbers, words = [int(n) for n in numbers_in(part.text)], set(words_of(part.text))
    if len(numbers) > 1 and "one" in words and not words & {"and", "or", "to", "through"}:
        numbers.pop()  # "the second one"
    if len(numbers) == 2 and _RANGE.search(in_digits(part.text)):
        return list(range(numbers[0], min(numbers[1], last) + 1))
    if words & {"last", "latter", "final", "bottom"}:
        return [last]
    return numbers or [1] * bool(words & {"former", "top"})


def _numbered[Item](items: Sequence[Item], numbers: Sequence[int]) -> list[Item]:
    return [items[number - 1] for number in numbers if 1 <= number <= len(items)]


def _middle[Item](items: Sequence[Item]) -> list[Item]:
    return list(items[(len(items) - 1) // 2 : len(items) // 2 + 1])


def placed(rows: Rows, phrase: Phrase) -> list[int]:
    """The pictures at the place that the phrase gives."""
    has: set[str] = {part.kind for part in phrase.parts}
    rows = [row for row in rows if row]
    is_line = len(rows) == 1 or all(len(row) == 1 for row in rows)
    is_across, is_down = (
        bool(has & {"left", "right", "column"}),
        bool(has & {"top", "bottom", "row"}),
    )
    said = words_of(phrase.words("top", "bottom", "middle", "row"))
    if is_line and is_down != is_across and (len(rows) > 1 or "row" not in said):
        # An app may lay a list out either way, so both its ends have two names.
        rows = [[slot for row in rows for slot in row]]
        ends = {"top": "left", "bottom": "right", "row": "column"}
        has, is_across, is_down = {ends.get(kind, kind) for kind in has}, True, False
    is_middle_row = "middle" in has and not is_down and "column" not in said
    if "row" in has:
        rows = _numbered(rows, [n for own in phrase.all("row") for n in _numbers(own, len(rows))])
    elif is_down:
        rows = rows[:1] * ("top" in has) + rows[-1:] * ("bottom" in has)
    elif is_middle_row:
        rows = _middle(rows)

    def across(row: list[int | None]) -> list[int | None]:
        if "column" in has:
            parts = phrase.all("column", *["row"] * ("row" not in has))
            return _numbered(row, [n for own in parts for n in _numbers(own, len(row))])
        if is_across and "nth" in has:
            return counted(row, phrase, backwards="right" in has)
        if is_across:
            taken = count_of(phrase) or 1 if len(rows) == 1 else 1
            return row[:taken] * ("left" in has) + row[-taken:] * ("right" in has)
        return _middle(row) if "middle" in has and not (is_middle_row and "row" in said) else row

    found = [slot for row in rows for slot in across(row)]
    is_counted = is_across and "column" not in has
    return in_reading_order([found if is_counted else counted(found, phrase)])


def neighbours(rows: Rows, slots: Sequence[int], move: Part) -> list[int]:
    """ "Next" and "previous" run on into another row, but "right of" and "left of" do not."""
    if move.kind in ("before", "after") and {"left", "right"}.isdisjoint(words_of(move.text)):
        rows = [[slot for row in rows for slot in row]]
    elif len(rows) == 1 and move.kind in ("above", "below"):
        rows = [[slot] for slot in rows[0]]
    cells = {(y, x): slot for y, row in enumerate(rows) for x, slot in enumerate(row)}
    found = [
        cells.get((y + down, x + across))
        for (y, x), slot in cells.items()
        if slot in slots
        for down, across in _STEPS[move.kind]
    ]
    return [slot for slot in in_reading_order([found]) if slot not in slots]
