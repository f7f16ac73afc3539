"""Any cutting of any text gives the same final."""

import re
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_events.reading.markup.scanner import LOOKAHEAD
from tests.support.markup_samples import FORMS, chat, each_form, tool
from tests.support.turns import chunk, comparable, cut, final_of

TOOLS = [tool("tide", port={"type": ["string", "null"]}, day={"type": "integer"})]
ARGUMENTS = ["{}", '{"port": "Brest", "day": 3}', '{"port": "a \\"</tool_call>\\\\", "x": [{"name": {}}]}']
SCRAPS = [*'{}[]"\\,;:<>` \n', "é", "\ud83d", "\ude00", "Hi.", "<think>", "</think>", "[THINK]", "to=python"]
SCRAPS += ["<|channel|>analysis<|message|>", "<|content_thinking|>", "<|content_invoke_tool_text|>"]
SCRAPS += [
    "`<think>`",
    "<function=tide>",
    ', {"name"',
    '[{"name"',
    "[tide(",
    "'",
    ")",
    "=",
    "<|channel>thought",
]


@st.composite
def texts(draw, form):
    """Well-formed calls and scraps of them, then damaged at a few places, and perhaps cut off."""
    whole = [form.write(*[("tide", arguments)] * count) for arguments in ARGUMENTS for count in (1, 2)]
    markers = re.findall(r"<[^<>]*>|\[[A-Z_]+\]", whole[2] + form.turn_end)
    scraps = st.sampled_from([*SCRAPS, form.call("tide", ARGUMENTS[1])]) | st.sampled_from(markers)
    text = "".join(draw(st.lists(st.sampled_from(whole) | scraps, min_size=1, max_size=5)))
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(text)))
        text = text[:at] + draw(st.just("") | scraps) + text[at + draw(st.integers(0, 12)) :]
    return text[: draw(st.none() | st.integers(0, len(text)))]


def assert_same_final(cuttings, finish, **options):
    first, *others = (comparable(final_of(chat(pieces, finish), **options)) for pieces in cuttings)
    assert all(other == first for other in others)
    assert (first["error"] is not None) == (finish is None)


@pytest.mark.exhaustive
@each_form()
@given(
    data=st.data(),
    finish=st.sampled_from(["stop", "length", None]),
    think=st.sampled_from([None, "tags", "open"]),
    tools=st.sampled_from([None, TOOLS]),
)
def test_any_cutting_gives_the_same_final(form, data, finish, think, tools):
    text = data.draw(texts(form))
    points = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=8)))
    pieces = [text[start:end] for start, end in pairwise([0, *points, len(text)])]
    assert_same_final([[text], text, pieces], finish, markup=form.markup, think=think, tools=tools)


@each_form()
@settings(max_examples=10)
@given(data=st.data(), finish=st.sampled_from(["stop", "length", None]))
def test_a_reasoning_field_and_a_text_may_be_cut_anywhere(form, data, finish):
    thought, text = data.draw(texts(form)), data.draw(st.just("") | texts(form))
    whole, by_character = (
        final_of(
            [*(chunk(reasoning=piece) for piece in pieces(thought)), *chat(pieces(text), finish)],
            markup=form.markup,
            tools=TOOLS,
        )
        for pieces in (lambda whole: [whole], list)
    )
    assert comparable(whole) == comparable(by_character)


@given(text=texts(FORMS["hermes"]), think=st.sampled_from(["tags", "open"]), size=st.integers(2, 9))
def test_think_tags_alone_may_be_cut_anywhere(text, think, size):
    assert_same_final([[text], text, cut(text, size)], "stop", think=think)


@pytest.mark.exhaustive
@each_form()
@pytest.mark.parametrize("filler", [" ", "x"])
def test_the_edge_of_the_lookahead_does_not_depend_on_the_cuts(form, filler):
    text = form.write(("tide", ARGUMENTS[2]))
    for at in range(0, len(text), 5):
        padded = text[:at] + filler * (LOOKAHEAD - at % 30) + text[at:]
        assert_same_final([[padded], cut(padded, 61)], "stop", markup=form.markup, tools=TOOLS)
