"""Turns stored values into text for a page, and shortens those that are too long."""

import re
from collections import Counter
from typing import Any, NamedTuple

from pydantic_core import to_json

from agent_events import events
from agent_events.core.json import as_text
from agent_events.core.media import media_type
from agent_events.events import Data, Event, Interrupt, ToolResult
from agent_events.parts import File, Opaque, Part, ProviderResult, Reasoning, Text, ToolCall
from agent_events.storage.search import text as search

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
"""The types of file that a page shows. SVG is not among them, since it can hold a script."""

_CHARACTERS_A_KIND = 20_000
_SHORTEST_EXCERPT = 300
_CONTROL_PICTURES = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n\r"}
_WEB_ADDRESS = re.compile(r"https?://[^\x00-\x20]{1,2000}", re.IGNORECASE | re.ASCII)


def image_type(file: File) -> str | None:
    """Returns the type of a stored file that a page may show."""
    return kind if file.data and (kind := media_type(file)) in _IMAGE_TYPES else None


def pieces_of(entry: Event) -> tuple[Event | Part, ...]:
    """Lists the pieces that an entry is shown as. Each has an address, which gives it whole."""
    if isinstance(entry, ToolResult):
        return entry, *entry.files
    if isinstance(entry, Interrupt):
        extras = {"payload": entry.payload, "response schema": entry.response_schema}
        return entry, *(Data(name=name, data=value) for name, value in extras.items() if value is not None)
    if isinstance(entry, events.Step | events.SubagentStart):
        return ()
    if isinstance(entry, events.SubagentEnd) and entry.result is None:
        return ()
    return getattr(entry, "parts", (entry,))


def text_of(piece: Event | Part) -> str:
    match piece:
        case Text() | Reasoning():
            return piece.text
        case ToolCall():
            return piece.arguments
        case Interrupt():
            return piece.message or ""
        case (
            ToolResult(output=value)
            | ProviderResult(output=value)
            | Opaque(block=value)
            | Data(data=value)
            | events.StateSnapshot(state=value)
            | events.StatePatch(patch=value)
            | events.Answer(payload=value)
            | events.Custom(value=value)
            | events.Activity(content=value)
            | events.ActivityPatch(patch=value)
            | events.SubagentEnd(result=value)
            | events.Checkpoint(value=value)
            | events.RunEnd(result=value)
        ):
            return readable(value)
    return ""


def readable(value: Any) -> str:
    text = as_text(value)
    return text if isinstance(value, str) or len(text) <= 80 else to_json(value, indent=2).decode()


class Excerpt(NamedTuple):
    head: str
    left_out: int
    tail: str


class Allowance:
    """Limits an entry's characters for each kind of piece, so that reasoning cannot crowd the answer out."""

    def __init__(self) -> None:
        self._used: Counter[type] = Counter()

    def excerpt(self, piece: Event | Part) -> Excerpt:
        """Returns a piece's text, or else its start and its end, so that a live one is seen to grow."""
        text, kind = text_of(piece), type(piece)
        size = max(_CHARACTERS_A_KIND - self._used[kind], _SHORTEST_EXCERPT)
        if len(text) <= size:
            self._used[kind] += len(text)
            return Excerpt(_visible(text), 0, "")
        end = size // 4
        self._used[kind] += 2 * end
        return Excerpt(_visible(text[:end]), len(text) - 2 * end, _visible(text[-end:]))


def said_in(entry: Event) -> str:
    """Returns the text of an entry that a search reads."""
    return as_text(entry.output) if isinstance(entry, ToolResult) else getattr(entry, "text", "")


def match_in(term: str | None, *texts: str | None) -> search.Excerpt | None:
    """Finds a search's term in the first of the texts that has it."""
    found = (search.excerpt(search.readable(text), term) for text in texts if term and text)
    return next(filter(None, found), None)


def label(text: str, length: int = 255) -> str:
    return _visible(text if len(text) <= length else text[:length] + "…")


def _visible(text: str) -> str:
    return text.translate(_CONTROL_PICTURES)


def is_web_address(url: str | None) -> bool:
    return bool(url and _WEB_ADDRESS.fullmatch(url))
