import pytest

from tests.samples import phrase
from vlkit.resolution.matching.candidates import Candidate
from vlkit.resolution.matching.quantities import price_in, quantity_of
from vlkit.resolution.matching.terms import spelt_as, terms_of, terms_of_fields
from vlkit.resolution.requests.measures import in_order, measure_for, meeting

FIELDS = [
    {"unitCost": "$1,299.00", "taken": "2021-03-04", "mileage": 90_000.0, "sku": 7.0},
    {"unitCost": 30.0, "taken": "2023-12-31T18:00:00Z", "mileage": "12,000 km"},
    {"unitCost": "45,50 €", "taken": "2024-01-01"},
    {"unitCost": "ask us"},
]
PICTURES = {slot: Candidate(str(slot), None, own) for slot, own in enumerate(FIELDS)}


def part_and_measure(marked):
    (part,) = phrase(f"{{one [{marked}]}}").parts
    return part, measure_for(part, PICTURES, {})


@pytest.mark.parametrize(
    "marked, order",
    [
        ("min.price cheapest", [1, 2, 0]),
        ("max.date latest", [2, 1, 0]),
        ("max.age oldest", [0, 1, 2]),
        ("min.other lowest mileage", [1, 0]),
    ],
)
def test_an_order_leaves_out_pictures_that_lack_the_field(marked, order):
    assert in_order(*part_and_measure(marked), range(4)) == [[slot] for slot in order]


@pytest.mark.parametrize(
    "marked, met",
    [
        ("lt.price under thirty bucks", []),
        ("le.price 30 or less", [1]),
        ("gt.price over $1k", [0]),
        ("near.price around fifty", [2]),
        ("gt.price dearer than", [0]),
        ("gt.date after 2023", [2]),
        ("ge.date since december 2023", [1, 2]),
        ("lt.date before march twenty twenty two", [0]),
    ],
)
def test_a_condition_takes_a_number_a_date_or_another_picture(marked, met):
    assert meeting(*part_and_measure(marked), [2]) == met


def test_a_field_that_the_words_do_not_name_is_only_a_guess():
    assert part_and_measure("max.weight heaviest")[1].is_guess
    assert not part_and_measure("min.price cheapest")[1].is_guess


@pytest.mark.parametrize("value", ["Apollo 11", "2021-13-45", "nan", "", "3 men and 2 boats"])
def test_other_text_is_no_quantity(value):
    assert quantity_of(value) is None


def test_a_price_is_taken_from_a_remark_that_has_just_one():
    assert price_in("the bird is fifty dollars and") == 50 and price_in("it's $1,299.50.") == 1299.5
    assert price_in("was $20, now $15") is None and price_in("it has 3 doors") is None


def test_spoken_words_meet_stored_values():
    stored = terms_of_fields({"title": "Grey Wolves", "price": 28.0, "date": "2022-07-04"})
    assert terms_of("the twenty eight dollar gray wolf one from July 4th") <= stored
    assert "1" not in terms_of("the red one")
    assert spelt_as("lisbn", {"lisbon", "london"}) == "lisbon" and spelt_as("cat", {"car"}) == "cat"
