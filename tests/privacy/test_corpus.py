"""Every captured stream through the ready-made transforms."""

import pytest

from agent_events.core.transform import transformed
from agent_events.testing import check_turns
from agent_events.transforms import Hide, Redact
from tests.support.corpus import each_sample
from tests.support.node import ag_ui_client
from tests.support.providers import TARGETS, assert_well_formed, python_sdk, run_of, streamed, summary

TRANSFORMS = [
    Redact(r"\b[a-z]*e[a-z]{2}\b", r"\d{2,}\.?"),
    Hide("reasoning", "tool-args"),
    Hide("tool-calls"),
]


@each_sample()
def test_the_rules_of_a_turn_hold_and_a_final_alone_comes_out_the_same(sample):
    events = sample.events()
    for transform in TRANSFORMS:
        assert check_turns(transformed(transform, events)) == transformed(transform, events[-1:])
    [untouched] = check_turns(transformed(Redact(r"\S+ no such text"), events))
    assert untouched.parts == events[-1].parts


@pytest.mark.exhaustive
@each_sample(where=lambda sample: sample.events()[-1].finish_reason in ("stop", "length"))
def test_the_official_clients_read_the_text_that_is_left(sample):
    for view in TRANSFORMS:
        events = sample.events()
        run, [final] = run_of(*events), transformed(view, events[-1:])
        if any(call.status != "complete" for call in final.calls):
            continue
        messages = ag_ui_client(streamed(run, "ag-ui", view=view))["messages"]
        assert "".join(each["content"] for each in messages if each["role"] == "assistant") == final.text
        for target in TARGETS:
            data = streamed(run, target, view=view)
            assert_well_formed(data, target)
            assert summary(python_sdk(data, target), target)["text"] == final.text
