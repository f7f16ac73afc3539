"""What holds for any history, however broken."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_events.parts import Native, Reasoning
from agent_events.translators.history import DIALECTS
from tests.translators.shared.requests.bodies import LISTS, user, view, written
from tests.translators.shared.requests.sdk_types import TARGETS, faults
from tests.translators.shared.requests.strategies import (
    histories,
    parts,
    signatures,
    texts,
)

EXHAUSTIVE = pytest.mark.exhaustive

item_id = st.just(Native(issuer="openai-responses", data={"id": "rs_1"}))
parts |= st.tuples(texts, signatures, item_id).map(
    lambda p: Reasoning(text=p[0], signature=p[1], native=p[2])
)


@given(histories)
def test_any_history_is_written_as_a_valid_one_whatever_our_message_ids(history):
    renamed = [message.model_copy(update={"message_id": "other"}) for message in history]
    said = [message for message in history if message.role == "assistant"]
    for target in TARGETS:
        body, losses = written(history, target)
        assert faults(body, target) == []
        seen = view(body, target)
        assert len(seen.calls) == sum(len(turn.calls) for turn in said)
        assert seen.text == "".join(turn.text for turn in said if turn.text.strip() or target != "anthropic")
        assert json.dumps((body, losses)) == json.dumps(written(renamed, target))


@pytest.mark.parametrize(
    ("target", "dialect"),
    [
        ("openai-chat", "mistral"),
        ("openai-responses", "openai"),
        *(pytest.param(target, "openai", marks=EXHAUSTIVE) for target in TARGETS[2:]),
        *(pytest.param("openai-chat", d, marks=EXHAUSTIVE) for d in DIALECTS if d != "mistral"),
    ],
)
@given(histories, histories)
def test_a_longer_history_begins_with_the_shorter_ones_output(target, dialect, earlier, later):
    # A result that comes at last replaces the one that we made up, so none may come for `earlier`.
    first_turn = next((n for n, message in enumerate(later) if message.role == "assistant"), len(later))
    own = {call.call_id for turn in later[first_turn : first_turn + 1] for call in turn.calls}
    later = [message for message in later[first_turn:] if message.role != "tool" or message.call_id in own]
    earlier = [*earlier, user("Go on")]
    short, long = (written(history, target, dialect=dialect)[0] for history in (earlier, earlier + later))
    count = len(short[LISTS[target]])
    assert json.dumps(long | {LISTS[target]: long[LISTS[target]][:count]}) == json.dumps(short)
