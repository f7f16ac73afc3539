"""The earlier conversation as a user's message, for a remote agent that takes no history."""

from collections.abc import Sequence

from agent_events.core.json import as_text
from agent_events.events import InputMessage, Message, ToolResult
from agent_events.parts import File, Text


def length_of_past(messages: Sequence[Message]) -> int:
    """Counts the messages before those that the user has just written."""
    length = len(messages)
    while length and messages[length - 1].role == "user":
        length -= 1
    return length


def with_quoted_past(messages: Sequence[Message], length: int) -> list[Message]:
    """Replaces the first `length` messages with one that quotes them, and has their files."""
    past, rest = messages[:length], messages[length:]
    lines = [line for message in past for line in _lines(message)]
    text = [Text(text="\n".join(["The conversation so far:", *lines, ""]))] if lines else []
    files = [part for message in past for part in getattr(message, "parts", ()) if isinstance(part, File)]
    quote = InputMessage(message_id="conversation-so-far", parts=(*text, *files))
    return [quote, *rest] if quote.parts else list(rest)


def _lines(message: Message) -> list[str]:
    if isinstance(message, ToolResult):
        return [f"result of {message.name or message.call_id}: {as_text(message.output)}"]
    said = [f"{message.role}: {message.text}"] if message.text else []
    return said + [f"assistant called {call.name} with {call.arguments}" for call in message.runnable_calls]
