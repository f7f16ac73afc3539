"""A difference gives back the new value, and its size follows what changed."""

import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agent_events.frameworks.shared.differences import applied, difference
from agent_events.frameworks.shared.identifiers import Identifiers, put_back

KEYS = st.sampled_from(["set", "keep", "pieces", "start", "at", "id"])
VALUES = st.recursive(
    st.sampled_from([None, 1, 1.0, True, 3, "a", "b"]),
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(KEYS, inner, max_size=3),
)
THREAD = [{"id": number, "parts": [{"text": f"Message {number} " * 20}]} for number in range(500)]
NEW = {"id": "new", "parts": [{"text": "New"}]}


@given(VALUES, VALUES)
@settings(derandomize=True, deadline=None)
@example({"ranks": [{"a": 1, "b": 2}]}, {"ranks": [{"b": 2, "a": True}]})
def test_it_gives_the_new_value(old, new):
    assert json.dumps(applied(old, difference(old, new))) == json.dumps(new)


@pytest.mark.parametrize(
    "new",
    [
        [*THREAD, NEW],
        [NEW, *THREAD[1:], NEW],
        [NEW, NEW, *THREAD],
        [THREAD[0], *THREAD[100:], NEW],
        [*THREAD[:250], THREAD[250] | {"seen": True}, *THREAD[251:]],
    ],
    ids=["appended", "first changed", "prepended", "trimmed", "edited"],
)
def test_its_size_does_not_follow_the_lists(new):
    change = difference(THREAD, new)
    assert applied(THREAD, change) == new
    assert len(json.dumps(change)) < 600


def test_a_list_that_is_all_new_is_searched_in_linear_time():
    comparisons = []

    class Item(str):
        def __eq__(self, other):
            comparisons.append(other)
            return False

    old, new = [Item("a") for _ in range(2000)], ["b"] * 2000
    assert applied(old, difference(old, new)) == new
    assert len(comparisons) < 50 * len(old)


def test_an_identifier_that_changed_is_out_of_a_filters_reach():
    change, identifiers = difference({"timestamp": "1"}, {"timestamp": "20260101"}), Identifiers((), ())
    taken = identifiers.take_from(change)
    assert "20260101" not in json.dumps(taken)
    assert put_back(taken, identifiers.table) == change
