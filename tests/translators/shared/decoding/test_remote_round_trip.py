"""Our own AG-UI and A2A output reads back as the turn that it was made from."""

import pytest

from agent_events import encode, wrap
from agent_events.events import RunEnd
from agent_events.testing import check_turns
from tests.support.corpus import each_sample


def lasting(final):
    """What both protocols carry of a turn."""
    return {
        **final.model_dump(include={"message_id", "response_id", "model", "finish_reason", "usage"}),
        "error": final.error,
        "text": final.text,
        "reasoning": final.reasoning,
        "refusal": any(getattr(part, "refusal", False) for part in final.parts),
        "calls": [
            (
                call.call_id,
                call.name,
                call.arguments,
                call.status,
                call.executor,
                call.runnable and call.tool_type,
            )
            for call in final.calls
        ],
        "results": [part.call_id for part in final.parts if part.kind == "provider_result"],
        "files": [part.location for part in final.parts if part.kind == "file"],
        "cited": [cited.url for part in final.parts for cited in getattr(part, "citations", ())],
    }


@pytest.mark.parametrize("protocol", ["ag-ui", "a2a"])
@each_sample()
def test_our_output_reads_back_as_the_same_turn(sample, protocol):
    events = sample.events()
    final = events[-1]
    read = list(wrap(encode(events, protocol)))
    [again] = check_turns(read)
    expected = lasting(final)
    if protocol == "ag-ui" and final.error and not (final.text or final.calls):
        # Such a turn is no AG-UI message, so only its reasoning and the run's error are sent.
        expected = {name: expected[name] for name in ("finish_reason", "error", "text", "reasoning", "calls")}
    assert {name: value for name, value in lasting(again).items() if name in expected} == expected
    outcome = "failed" if final.error else "input_required" if final.runnable_calls else "completed"
    assert [event.outcome for event in read if isinstance(event, RunEnd)] == [outcome]
    assert not any(event.type == "tool_result" for event in read)
