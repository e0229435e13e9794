import pytest

from tests.samples import phrase
from vlkit.resolution.requests.places import neighbours, placed

GRID, RAGGED = [[0, 1, 2], [3, 4, 5], [6, 7, 8]], [[0, 1, 2], [3, 4]]
ROW, COLUMN = [[0, 1, 2, 3]], [[0], [1], [2]]


@pytest.mark.parametrize(
    "rows, marked, meant",
    [
        (GRID, "{one [top top] [right right]}", [2]),
        (GRID, "{one [middle centre]}", [4]),
        (GRID, "{one [middle middle] [left left]}", [3]),
        (GRID, "{one [bottom bottom] [middle middle]}", [7]),
        (GRID, "{many [middle middle row]}", [3, 4, 5]),
        (GRID, "{many [middle middle column]}", [1, 4, 7]),
        (GRID, "{many [left left side]}", [0, 3, 6]),
        (GRID, "{one [row second row] [nth third one]}", [5]),
        (GRID, "{one [row last row] [column 2nd column]}", [7]),
        (GRID, "{one [top top row] [nth second] [right right]}", [1]),
        (GRID, "{one [nth number six]}", [5]),
        (GRID, "{one [nth #12]}", []),
        (GRID, "{one [nth next] [last last]}", [7]),
        (GRID, "{many [nth first] [count two]}", [0, 1]),
        (GRID, "{many [last last] [count 3]}", [8, 7, 6]),
        (GRID, "{many [nth 2 to 4]}", [1, 2, 3]),
        (GRID, "{many [nth 1 and 5]}", [0, 4]),
        (RAGGED, "{one [bottom lower] [right right]}", [4]),
        (ROW, "{one [top top one]}", [0]),
        (ROW, "{many [top top row]}", [0, 1, 2, 3]),
        (ROW, "{many [count two] [right right]}", [2, 3]),
        (COLUMN, "{one [nth second] [bottom bottom]}", [1]),
        (COLUMN, "{one [middle middle]}", [1]),
        ([[None, 1]], "{one [left left]}", []),
    ],
)
def test_a_place_is_found(rows, marked, meant):
    assert placed(rows, phrase(marked)) == meant


@pytest.mark.parametrize(
    "slot, move, meant",
    [
        (1, "below under", [4]),
        (1, "above over", []),
        (2, "after next", [3]),
        (2, "after right of", []),
        (4, "beside next to", [3, 5]),
    ],
)
def test_only_next_runs_on_into_another_row(slot, move, meant):
    assert neighbours(GRID, [slot], phrase(f"{{one [{move}]}}").parts[0]) == meant
