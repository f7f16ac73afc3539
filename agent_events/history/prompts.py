"""System prompts on the provider routes. They may change with any request, and are stored when they do."""

from collections.abc import Iterable, Sequence
from itertools import dropwhile, takewhile

from agent_events.events import InputMessage, Message
from agent_events.history.fingerprint import fingerprint, is_system
from agent_events.parts import Native, Text

INSTRUCTIONS = Native(issuer="openai-responses", data={"instructions": True})
"""On a text that came as a Responses request's `instructions`, and not as a message."""


def is_instructions(message: Message) -> bool:
    """Tells whether a message is a request's `instructions`, which hold for one response only."""
    return isinstance(message, InputMessage) and any(
        isinstance(part, Text) and part.native == INSTRUCTIONS for part in message.parts
    )


def split_prompt(history: Sequence[Message]) -> tuple[list[Message], list[Message]]:
    """Splits a stored history into the prompt that holds at its end, and all that is no prompt."""
    first = list(takewhile(is_system, history))
    later = history[len(first) :]
    latest = list(takewhile(_is_new_prompt, dropwhile(lambda each: not _is_new_prompt(each), later[::-1])))
    return latest[::-1] or first, [message for message in later if not _is_new_prompt(message)]


def changed_prompts(stored: Sequence[Message], resent: Sequence[Message]) -> list[Message]:
    """Picks the system messages to store, of the part of a request's history that is otherwise stored."""
    prompt, (in_force, _) = list(takewhile(is_system, resent)), split_prompt(stored)
    changed: list[Message] = []
    if _said(prompt) != _said(in_force):
        changed += (message.model_copy(update={"replaces_prompt": True}) for message in prompt)
    if later := [message for message in resent[len(prompt) :] if is_system(message)]:
        known = {fingerprint(message) for message in stored if is_system(message)}
        changed += (message for message in later if fingerprint(message) not in known)
    return changed


def _is_new_prompt(message: Message) -> bool:
    return isinstance(message, InputMessage) and message.replaces_prompt


def _said(messages: Iterable[Message]) -> list[tuple[str, bool]]:
    return [(fingerprint(message), is_instructions(message)) for message in messages]
