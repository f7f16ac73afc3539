"""Runs store these hashes, so a later release must compute the same ones."""

from agent_events.events import InputMessage, ToolResult
from agent_events.history.fingerprint import HashedHistory
from agent_events.parts import File, Text, ToolCall

HISTORY = [
    InputMessage(role="system", parts=[Text(text="Be brief.")]),
    InputMessage(parts=[Text(text="What is this?"), File(media_type="image/png", data="AAAA")]),
    InputMessage(
        role="assistant",
        parts=[Text(text="I look. "), ToolCall(call_id="c", name="f", arguments='{"b": 1, "a": "é"}')],
    ),
    ToolResult(call_id="c", output=[{"type": "text", "text": "A cat.", "cache_control": {}}]),
    InputMessage(role="assistant", parts=[Text(text="A cat.")]),
]


def test_a_history_has_the_hash_that_release_0_2_stored():
    assert HashedHistory(HISTORY, "ann").hash == "c3414f938a17d490e592b55c3a5eb0e083629359"
