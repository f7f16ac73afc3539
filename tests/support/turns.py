"""Small tools for tests of turns."""

import json
import re

from agent_events import wrap
from agent_events.events import LlmResponse


def chunk(finish=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"id": "chatcmpl-1", "object": "chat.completion.chunk", "model": "test-model", "choices": [choice]}


def call(arguments=None, name=None, id=None, index=0):
    """A chunk with one `tool_calls` entry."""
    return chunk(tool_calls=[entry(arguments, name, id, index)])


def entry(arguments=None, name=None, id=None, index=0):
    function = {key: value for key, value in (("name", name), ("arguments", arguments)) if value is not None}
    fields = (("index", index), ("id", id), ("function", function))
    return {key: value for key, value in fields if value is not None}


def sse(*frames, done=True):
    return (
        b"".join(b"data: %b\n\n" % json.dumps(frame).encode() for frame in frames)
        + b"data: [DONE]\n\n" * done
    )


def cut(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def final_of(stream, **options):
    """The final of a stream, after checking the rules of a turn on all its events."""
    events = list(wrap(stream, **options))
    assert_rules(events)
    return events[-1]


def comparable(final):
    """A final without what differs from one reading to the next: its timing, its request and minted ids."""
    text = final.model_dump_json(exclude={"message_id", "timing", "is_local", "requested_model"})
    return json.loads(re.sub(r"\b(call|resp)_[0-9a-f]{24}\b", r"\1_minted", text))


def assert_rules(events):
    """Checks one turn's events with a fold that shares no code with the package."""
    *deltas, final = events
    assert all(isinstance(event, LlmResponse) for event in events)
    assert [event.partial for event in events] == [True] * len(deltas) + [False]
    assert final.response_id
    assert {(event.response_id, event.message_id) for event in events} == {
        (final.response_id, final.message_id)
    }
    assert final.finish_reason is not None
    assert (final.error is not None) == (final.finish_reason == "error")
    assert [part.index for part in final.parts] == list(range(len(final.parts)))
    assert len({call.call_id for call in final.calls}) == len(final.calls)

    pieces = {}
    for delta in deltas:
        assert delta.parts or delta.token_ids
        assert (delta.finish_reason, delta.usage, delta.error, delta.timing) == (None,) * 4
        for part in delta.parts:
            whole = final.parts[part.index]
            if part.kind in ("text", "reasoning"):
                assert part.text
                assert part.kind == whole.kind
                pieces.setdefault(part.index, []).append(part.text)
            elif part.kind == "tool_call_delta":
                assert (part.call_id, part.name) == (whole.call_id, whole.name)
                pieces.setdefault(part.index, []).append(part.fragment)
    for part in final.parts:
        if part.kind in ("text", "reasoning"):
            assert "".join(pieces.get(part.index, ())) == part.text
        elif part.kind == "tool_call" and part.index in pieces:
            assert "".join(pieces[part.index]) == part.arguments
    assert [token for delta in deltas for token in delta.token_ids or ()] == list(final.token_ids or ())
    for whole in final.runnable_calls:
        assert whole.tool_type != "function" or isinstance(json.loads(whole.arguments), dict)
