"""What is fuzzed, and what must hold for any input."""

import json
import re
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from agent_events import encode, wrap
from agent_events.core import registry
from agent_events.events import LlmResponse
from agent_events.testing import check_turns
from fuzz.mutations import mutate_frames, mutate_text, read_frames
from fuzz.seeds import AGENT_SOURCES, SOURCES, seed_streams, sse_frames
from tests.support.corpus import samples
from tests.support.markup_samples import FORMS
from tests.support.turns import assert_rules, comparable, cut

# These are loaded on first use, which must come while imports are being instrumented.
for _source in (*SOURCES, *AGENT_SOURCES):
    registry.SOURCES.load(_source)
for _target in ("ag-ui", "vercel-ai"):
    list(encode(wrap(["Hi"], markup="harmony"), _target))

_FRAMING = [
    b"\n",
    b"\r",
    b"\r\n",
    b"\n\n",
    b"data: ",
    b"event: error\n",
    b": hi\n",
    b"[DONE]",
    b"\xef\xbb\xbf",
]
_FRAMING += [b"{", b"}", b"[", b"]", b'"', b"\\", b",", b"HTTP/1.1 500\r\n\r\n", b"<html>"]
_TOOLS = [{"name": "tide", "parameters": {"properties": {"days": {"type": "integer"}}}}]


class Target(NamedTuple):
    check: Callable[[bytes], None]
    seeds: list[bytes]
    mutate: Callable[[bytes, int], bytes]


def checked_final(stream: Any, **options: Any) -> LlmResponse:
    """The events keep the rules of a turn, and AG-UI closes all that it opens and ends as the turn did."""
    events = list(wrap(stream, **options))
    assert_rules(events)
    final = events[-1]
    shown = sse_frames(encode(events, "ag-ui"))
    types = [event["type"] for event in shown]
    assert types[-1] == ("RUN_ERROR" if final.error else "RUN_FINISHED")
    assert types.count("TEXT_MESSAGE_START") == types.count("TEXT_MESSAGE_END") <= 1
    assert types.count("TOOL_CALL_START") == types.count("TOOL_CALL_END")
    text = "".join(event["delta"] for event in shown if event["type"] == "TEXT_MESSAGE_CONTENT")
    assert sorted(text) == sorted(final.text)  # overlapping blocks may change the order
    check_vercel_ai(events)
    return final


def check_vercel_ai(events: list[LlmResponse]) -> None:
    """The Vercel AI stream has all the text, closes the blocks that it opens, and shows a failure."""
    final, chunks = events[-1], sse_frames(encode(events, "vercel-ai"))
    types = [chunk["type"] for chunk in chunks]
    assert ("error" in types) == bool(final.error)
    for kind in ("text", "reasoning"):
        assert types.count(f"{kind}-start") == types.count(f"{kind}-end")
    assert sorted("".join(chunk["delta"] for chunk in chunks if chunk["type"] == "text-delta")) == sorted(
        final.text
    )


def check_bytes(data: bytes) -> None:
    """Reads of up to three bytes, which never look like whole lines, give what whole frames give."""
    frames = re.split(rb"(?<=\n\n)", data)
    finals = [checked_final(pieces) for pieces in ([data], frames, cut(data, 1 + len(data) % 3))]
    first, *others = (comparable(final) | {"error": final.error and final.error.code} for final in finals)
    assert others == [first, first]


def check_frames(source: str, data: bytes) -> None:
    mode = "incremental" if len(data) % 2 else None
    checked_final(read_frames(data), source=source, token_ids=True, text_mode=mode)


def check_agent_frames(source: str, data: bytes) -> None:
    """An agent's stream has any number of turns. Each keeps the rules, and all of it can be sent on."""
    events = list(wrap(read_frames(data), source=source))
    if any(isinstance(event, LlmResponse) for event in events):
        check_turns(events)
    assert sse_frames(encode(events, "ag-ui"))[-1]["type"] in ("RUN_FINISHED", "RUN_ERROR")
    assert sse_frames(encode(events, "vercel-ai"))


def check_markup(markup: str, data: bytes) -> None:
    text, dice = data.decode(errors="replace"), zlib.crc32(data)
    think, tools = (None, "tags", "open")[dice % 3], (None, _TOOLS)[dice % 2]
    whole, in_pieces = (
        comparable(checked_final(pieces, source="text", markup=markup, think=think, tools=tools))
        for pieces in ([text], cut(text, 1 + dice % 7))
    )
    assert whole == in_pieces


def framing_target() -> Target:
    captures = [sample.data for sample in samples() if len(sample.data) < 2000]
    arrays = [json.dumps(seed_streams(source)[0]).encode() for source in SOURCES]
    return Target(check_bytes, captures + arrays, partial(mutate_text, words=_FRAMING))


def decoder_target(source: str) -> Target:
    streams = seed_streams(source)
    donors = [frame for stream in streams for frame in stream]
    return Target(
        partial(check_agent_frames if source in AGENT_SOURCES else check_frames, source),
        [json.dumps(stream).encode() for stream in streams],
        partial(mutate_frames, donors=donors),
    )


def markup_target(markup: str) -> Target:
    calls = [("tide", '{"port": "Brest", "days": 2}'), ("moon", "{}")]
    forms = [form for form in FORMS.values() if form.markup == markup]
    texts = [form.write(*calls) + form.turn_end for form in forms]
    seeds = [(start + text).encode() for text in texts for start in ("", "<think>Hm.</think>Well. ")]
    words = re.findall(rb'<[^<>]+>|\[[A-Z_]+\]|"\w+": |\W', b"".join(seeds))
    return Target(partial(check_markup, markup), seeds, partial(mutate_text, words=words))


TARGETS = {
    "framing": framing_target(),
    **{source: decoder_target(source) for source in (*SOURCES, *AGENT_SOURCES)},
    **{f"markup-{markup}": markup_target(markup) for markup in registry.MARKUPS},
}
