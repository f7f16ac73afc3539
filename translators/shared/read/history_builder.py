"""Gathers a request's messages, whatever their protocol."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from agent_events.core.json import parse_object
from agent_events.events import InputMessage, Message, ToolResult
from agent_events.parts import File, Opaque, Part, Reasoning, Signature, Text, ToolCall
from agent_events.translators.shared.metadata import without_nulls


class HistoryBuilder:
    """Builds a canonical history from a request's messages and results, in their order."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._call_names: dict[str, str] = {}

    @property
    def messages(self) -> tuple[Message, ...]:
        return tuple(self._messages)

    def add_message(
        self, role: str, parts: Iterable[Part], message_id: str | None = None, author: str | None = None
    ) -> None:
        parts = _with_calls_signed(list(parts))
        numbered = [part.model_copy(update={"index": index}) for index, part in enumerate(parts)]
        fields = {"role": role, "parts": numbered, "message_id": message_id or None, "author": author}
        message = InputMessage(**without_nulls(fields))
        self._call_names.update((call.call_id, call.name) for call in message.calls)
        self._messages.append(message)

    def add_result(self, call_id: str, content: Sequence[Part] = (), **fields: Any) -> None:
        """Adds a call's result. Its output is the content's text, unless `output` is given."""
        # A block that we do not model stays whole, as JSON among the texts.
        pieces = [
            part.text if isinstance(part, Text) else part.block
            for part in content
            if isinstance(part, Text | Opaque)
        ]
        texts = [piece for piece in pieces if isinstance(piece, str)]
        is_text = len(texts) == len(pieces)
        known: dict[str, Any] = {
            "name": self._call_names.get(call_id),
            "output": "\n".join(texts) if is_text else pieces,
            "files": list(_files_in_place(content))
            if is_text
            else [p for p in content if isinstance(p, File)],
        }
        self._messages.append(ToolResult(call_id=call_id, **known | without_nulls(fields)))


def _files_in_place(content: Sequence[Part]) -> Iterator[File]:
    """Yields a result's files. One that precedes a text gets its `offset` in the joined texts."""
    last_text = max((place for place, part in enumerate(content) if isinstance(part, Text)), default=-1)
    offset = 0
    for place, part in enumerate(content):
        if isinstance(part, Text):
            offset += len(part.text) + 1
        elif isinstance(part, File):
            yield part.model_copy(update={"offset": offset}) if place < last_text else part


def _with_calls_signed(parts: list[Part]) -> list[Part]:
    """Puts Gemini's signature back on the turn's first call.

    Where a protocol has no field for it, it travels as empty reasoning just before or after the call.
    """
    first = next(
        (place for place, part in enumerate(parts) if isinstance(part, ToolCall) and part.runnable), None
    )
    if first is None or getattr(parts[first], "signature", None):
        return parts
    for place in (first - 1, first + 1):
        match parts[place] if 0 <= place < len(parts) else None:
            case Reasoning(text="", signature=Signature(issuer="gemini") as signature):
                parts[first] = parts[first].model_copy(update={"signature": signature})
                return parts[:place] + parts[place + 1 :]
    return parts


def tool_call(call_id: str, name: str, arguments: str, **fields: Any) -> ToolCall:
    """Makes a call that a client sent back. Its arguments decide its status, unless it was cut."""
    call = ToolCall(call_id=call_id, name=name, arguments=arguments, **without_nulls(fields))
    if call.status != "complete" or call.tool_type != "function":
        return call
    arguments = arguments if arguments.strip() else "{}"
    status = "complete" if name and parse_object(arguments) is not None else "invalid"
    return call.model_copy(update={"arguments": arguments, "status": status})
