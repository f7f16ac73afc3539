"""Tells which call a `tool_calls` entry belongs to, when neither its index nor its id can be trusted."""

from collections.abc import Collection
from typing import Any

from agent_events.core.json import as_text, parse_object
from agent_events.errors import StreamFault
from agent_events.reading.turn import OpenCall, TurnBuilder
from agent_events.reading.turn.arguments import LooseArguments
from agent_events.translators.openai_chat.decoder.extras import gemini_signature

_NAME_CHARACTERS = 1024


class CallRouter:
    """Routes each `tool_calls` entry to the call that it continues, or opens a new call for it."""

    def __init__(self, turn: TurnBuilder, tool_names: Collection[str] = (), layout: str = "") -> None:
        self._layout = layout
        self._turn = turn
        self._tool_names = tool_names
        self._latest: OpenCall | None = None
        self._by_index: dict[object, OpenCall] = {}
        self._by_id: dict[str, OpenCall] = {}
        self._by_index_and_id: dict[tuple[object, str], OpenCall] = {}
        # A header with no arguments, after a finished call: the next call's, or only a repeat.
        self._headers: dict[OpenCall, tuple[str, str]] = {}
        self._ids_change = False
        """Whether this server has changed a call's id. If so, a new id does not mean a new call."""

    @property
    def has_calls(self) -> bool:
        return self._latest is not None

    def feed(self, entries: list[dict[str, Any]], *, whole: bool = False) -> None:
        """Reads the entries of a delta. In a `whole` message each is a call of its own."""
        for position, entry in enumerate(entries):
            tool_type = "custom" if "custom" in entry and _is_custom(entry) else "function"
            body = entry.get(tool_type) or {}
            fragment = body.get("arguments" if tool_type == "function" else "input")
            if type(fragment) is not str:
                fragment = "" if fragment is None else as_text(fragment)
            index, call_id, name = entry.get("index"), entry.get("id"), body.get("name")

            call = self._by_index.get(index)
            if whole or call is None or call_id or name or self._headers:
                call_id, name = str(call_id or ""), self._turn.tool_name(name or "")
                call = None if whole else self._find(index, call_id, name, fragment, position)
                call = self._note(call, index, call_id, name, fragment, tool_type)
            if call is not None:
                self._latest = call
                if "extra_content" in entry:
                    call.signature = gemini_signature(entry) or call.signature
                self._turn.arguments(call, fragment)

    def _find(self, index: object, call_id: str, name: str, fragment: str, position: int) -> OpenCall | None:
        """Returns the call that the entry continues, or None if it begins one."""
        call = self._by_index_and_id.get((index, call_id)) if call_id else None
        if call is None and index is None:
            call = self._by_id.get(call_id) or self._latest
        call = call or self._by_index.get(index)
        if call is None:
            return None if name else self._find_nameless(call_id, fragment)
        new_id = bool(call_id and call.provider_id) and call_id not in self._by_id
        if self._begins_another(call, new_id, call_id, name, fragment, position):
            return None
        self._ids_change |= new_id and bool(fragment)
        return call

    def _find_nameless(self, call_id: str, fragment: str) -> OpenCall | None:
        """Finds the call of a nameless entry under a new index. Some servers count fragments, not calls."""
        if call_id or self._latest is None:
            return self._by_id.get(call_id)
        arguments = _arguments(self._latest)
        is_waiting = not arguments.started or arguments.only_placeholder or not arguments.closed
        return self._latest if is_waiting else None

    def _begins_another(
        self, call: OpenCall, new_id: bool, call_id: str, name: str, fragment: str, position: int
    ) -> bool:
        arguments = _arguments(call)
        opens = fragment.lstrip()[:1] == "{"
        if not name:
            return opens and (new_id or call in self._headers) and self._is_finished(call)
        if not call.name:
            return new_id
        if name != call.name:
            return (
                arguments.started
                or call.announced
                or not self._extends(call.name, name, new_id or position > 0)
            )
        if new_id:
            if self._ids_change:
                return opens and self._is_finished(call) and not arguments.restated_by(fragment)
            if not (fragment and arguments.started):
                return not fragment or parse_object(fragment) is not None
            if arguments.closed:
                return True
            # An unfinished call goes on under a changing id, unless a second one starts beside it.
            return opens and not (arguments.restated_by(fragment) and len(fragment) > len(arguments.joined()))
        if not (opens and arguments.closed):
            return False
        # The same name and a second whole object: a new call, unless it is a restatement.
        anonymous = not (call_id or call.provider_id)
        if arguments.only_placeholder:
            return anonymous and (position > 0 or fragment.strip() == "{}")
        return anonymous or position > 0 or not arguments.restated_by(fragment)

    def _extends(self, name: str, piece: str, looks_new: bool) -> bool:
        """Tells whether `piece` continues the name `name`, rather than naming the next call."""
        if len(name) > _NAME_CHARACTERS:
            raise StreamFault(
                "malformed_frame", f"A tool's name is longer than {_NAME_CHARACTERS} characters."
            )
        longer = piece if piece.startswith(name) else name + piece
        if any(known.startswith(name) for known in self._tool_names):
            return any(known.startswith(longer) for known in self._tool_names) and not (
                looks_new and name in self._tool_names
            )
        return not looks_new or name.endswith("_") or piece.startswith("_")

    def _note(
        self, call: OpenCall | None, index: object, call_id: str, name: str, fragment: str, tool_type: str
    ) -> OpenCall | None:
        """Opens the call if it is new, and records the entry's name and id."""
        if call is None:
            if not (name or call_id or fragment):
                return None
            before = self._by_index.get(index) or self._latest
            header_id, header_name = self._headers.pop(before, ("", "")) if before else ("", "")
            if not name:
                call_id, name = call_id or header_id, header_name
            call = self._turn.open_call(name, call_id, tool_type=tool_type, loose=True, layout=self._layout)
        elif not fragment and (name or call_id) and self._is_finished(call):
            header_id, header_name = self._headers.get(call, ("", ""))
            self._headers[call] = (call_id or header_id, name or header_name or call.name)
            return call
        elif not call.announced:
            call.provider_id = call.provider_id or call_id or None
            call.name = name if name.startswith(call.name) else call.name + name
        self._by_index[index] = call
        if call_id:
            self._by_id[call_id] = self._by_index_and_id[index, call_id] = call
        return call

    @staticmethod
    def _is_finished(call: OpenCall) -> bool:
        arguments = _arguments(call)
        return bool(call.name) and not arguments.only_placeholder and arguments.closed


def _is_custom(entry: dict[str, Any]) -> bool:
    """Tells whether an entry is for a free-text tool. Some servers send both bodies, one of them empty."""
    custom, function = (any((entry.get(kind) or {}).values()) for kind in ("custom", "function"))
    return custom and (not function or entry.get("type") == "custom")


def _arguments(call: OpenCall) -> LooseArguments:
    assert isinstance(call.arguments, LooseArguments)
    return call.arguments
