"""Follows what nodes do to messages that are published already, as guardrails mask or remove them.

Only the newest messages of a state count: those that the model has not been given yet. To change or drop an
older one is to trim or summarise the model's memory, and the thread keeps what was said.
"""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

from agent_events.core.json import as_text
from agent_events.events import InputMessage, LlmResponse, Message, Revision, ToolResult
from agent_events.frameworks.langgraph.decoder.frames import is_message
from agent_events.frameworks.langgraph.decoder.reply import result_content
from agent_events.frameworks.shared.decoder import as_json
from agent_events.parts import Part, Reasoning, Text, ToolCall

_REMOVE_ALL = "__remove_all__"


class _Version(NamedTuple):
    """What a client sees of a message."""

    content: Any
    calls: list[dict[str, Any]]

    @classmethod
    def of(cls, message: Any) -> "_Version":
        content = message.content if message.type == "tool" else str(message.text)
        return cls(*deepcopy((content, getattr(message, "tool_calls", []))))


class Revisions:
    """Matches LangChain's messages with ours, and makes the `Revision` for each that has changed.

    `history` has the thread's messages. It is empty for a stream that is no served graph's.
    """

    def __init__(self, history: Sequence[Message]) -> None:
        self._history = history
        self._published: dict[str, Message] = {}
        self._our_ids: dict[object, str] = {}
        self._versions: dict[object, list[_Version]] = {}
        """All the versions of each message. A graph around the one that masked it still has the first."""
        self._unnamed: list[Any] = []
        """Keeps alive the messages that are known by their identity, so that no other can take it."""

    @property
    def answered_calls(self) -> list[str]:
        """The ids of the calls since the user's last message that have a result. A graph may repeat them."""
        answered, call_ids = set(), []
        for message in reversed(self._history):
            if isinstance(message, ToolResult):
                answered.add(message.call_id)
            elif message.role == "user":
                break
            else:
                call_ids += [each for call in message.calls if call.call_id in answered for each in call.ids]
        # A provider may use an id again, for a call that is still open.
        turn = next((each for each in reversed(self._history) if not isinstance(each, ToolResult)), None)
        still_open = [call for call in (turn.calls if turn else ()) if call.call_id not in answered]
        return [each for each in call_ids if not any(each in call.ids for call in still_open)]

    def add(self, published: Message) -> None:
        self._published[published.message_id] = published

    def note_published(self, message: Any, message_id: str) -> None:
        """Records that one of LangChain's messages was published under our id."""
        key = _key_of(message)
        self._unnamed += [] if message.id else [message]
        self._our_ids[key], self._versions[key] = message_id, [_Version.of(message)]

    def note_given(self, messages: Sequence[Any]) -> None:
        """Records the messages that a node is given, before it can change them in place."""
        for message in newest(messages):
            if message.id and (key := _key_of(message)) not in self._versions:
                self._versions[key] = [_Version.of(message)]

    def published_as(self, messages: Iterable[Any]) -> set[str | None]:
        """Returns our ids of those messages that this stream published."""
        return {self._our_ids.get(_key_of(each)) for each in messages}

    def made_by(self, given: Sequence[Any], returned: Sequence[Any], *, replaces: bool) -> list[Revision]:
        """Lists what a node has changed. If it `replaces` the conversation, what it left out is removed."""
        given, tail = list(filter(is_message, given)), newest(given)
        removed = {each.id for each in returned if each.type == "remove"}
        kept = {_key_of(each): each for each in returned if each.type != "remove"}
        replaces = replaces or _REMOVE_ALL in removed
        gone = [each for each in given if (replaces or each.id in removed) and _key_of(each) not in kept]
        older = {_key_of(each) for each in given[: len(given) - len(tail)]}
        current = {_key_of(each): each for each in tail} | kept
        changed = self.changed(each for key, each in current.items() if key not in older)
        if not _is_refusal(gone, given):
            return changed
        withdrawn, copied = self.withdrawn(filter(gone.__contains__, tail)), self.published_as(kept.values())
        return changed + [each for each in withdrawn if each.message_id not in copied]

    def changed(self, messages: Iterable[Any]) -> list[Revision]:
        """Revises those of the messages that differ from every version of theirs so far."""
        revisions = []
        for message in messages:
            versions = self._versions.get(_key_of(message))
            if not versions or (version := _Version.of(message)) in versions:
                continue
            before = versions[-1]
            versions.append(version)
            if (ours := self._find(message)) and (revised := _revised(ours, message, before)) != ours:
                self.add(revised)
                revisions.append(Revision(message_id=ours.message_id, message=revised))
        return revisions

    def withdrawn(self, messages: Iterable[Any]) -> list[Revision]:
        return [Revision(message_id=ours.message_id) for each in messages if (ours := self._find(each))]

    def _find(self, message: Any) -> Message | None:
        """Finds our message for one of LangChain's, among this stream's or else in the thread."""
        if our_id := self._our_ids.get(_key_of(message)):
            stored = (each for each in reversed(self._history) if each.message_id == our_id)
            return next(stored, self._published.get(our_id))
        results: dict[str, ToolResult] = {}
        for ours in reversed(self._history):
            if isinstance(ours, ToolResult):
                results[ours.call_id] = ours
            elif message.type == "tool":
                if call := next((call for call in ours.calls if message.tool_call_id in call.ids), None):
                    return results.get(call.call_id)
            elif ours.message_id == message.id or (isinstance(ours, LlmResponse) and _is_turn(ours, message)):
                return ours
        return None


def newest(messages: Sequence[Any]) -> list[Any]:
    """Lists the user's messages that have no answer yet, or else the last turn with its results."""
    tail: list[Any] = []
    for message in filter(is_message, reversed(messages)):
        if message.type == "ai" and any(each.type == "human" for each in tail):
            break
        tail.insert(0, message)
        if message.type == "ai":
            break
    return tail


def _key_of(message: Any) -> object:
    """A result is known by its call, since it often gets an id only in the state. Others may get none."""
    return ("call", message.tool_call_id) if message.type == "tool" else message.id or id(message)


def _is_turn(turn: LlmResponse, message: Any) -> bool:
    if turn.response_id in (message.id, message.response_metadata.get("id")):
        return True
    calls = getattr(message, "tool_calls", ())
    return any(call["id"] in ours.ids for call in calls for ours in turn.calls)


def _is_refusal(gone: list[Any], given: list[Any]) -> bool:
    """Tells the removal of the last messages from trimming, clearing, or tidying away a round of tools."""
    is_the_end = bool(gone) and gone == given[-len(gone) :]
    is_clearing = len(gone) == len(given) > 1
    return is_the_end and not is_clearing and all(each.type != "tool" for each in gone)


def _revised(ours: Message, message: Any, before: _Version) -> Message:
    if isinstance(ours, ToolResult):
        output, files = result_content(message)
        return ours.model_copy(update={"output": as_json(output), "files": tuple(files)})
    parts: list[Part] = list(ours.parts)
    # To add to the user's words, as with retrieved context, is meant for the model alone.
    is_addition = ours.role == "user" and before.content in message.text
    if message.text != before.content and not is_addition:
        others = (part for part in parts if not isinstance(part, Text | Reasoning))
        parts = [*([Text(text=str(message.text))] if message.text else []), *others]
    if getattr(message, "tool_calls", []) != before.calls:
        parts = _with_calls(parts, message.tool_calls)
    if parts == list(ours.parts):
        return ours
    numbered = tuple(part.model_copy(update={"index": at}) for at, part in enumerate(parts))
    if isinstance(ours, InputMessage):
        return ours.model_copy(update={"parts": numbered})
    has_lost_its_calls = ours.finish_reason == "tool_calls" and not message.tool_calls
    reason = "stop" if has_lost_its_calls else ours.finish_reason
    return ours.model_copy(update={"parts": numbered, "finish_reason": reason, "token_ids": None})


def _with_calls(parts: list[Part], calls: list[dict[str, Any]]) -> list[Part]:
    """Replaces the calls among the parts. One that has not changed keeps its exact arguments."""
    old = [part for part in parts if isinstance(part, ToolCall) and part.executor == "client"]
    new = []
    for call in calls:
        fields = {"name": call["name"], "arguments": as_text(as_json(call["args"]))}
        ours = next((each for each in old if call["id"] in each.ids), ToolCall(call_id=call["id"], **fields))
        is_same = (ours.name, ours.parsed_arguments) == (call["name"], call["args"])
        new.append(ours if is_same else ours.model_copy(update=fields))
    return [*(part for part in parts if part not in old), *new]
