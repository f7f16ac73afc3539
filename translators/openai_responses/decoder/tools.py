"""Items that are calls or results, whoever runs the tool."""

import json

from agent_events.core.json import as_text, parse_object, well_formed, whole_characters
from agent_events.parts import Executor, File, ProviderResult
from agent_events.reading.turn import TurnBuilder
from agent_events.translators.openai_responses.decoder.item import Fields, Item, native
from agent_events.translators.shared.decoding.response_fields import only

# The calls whose input is a string that streams, and its field.
_STREAMED_INPUT = {"function_call": "arguments", "custom_tool_call": "input", "mcp_call": "arguments"}
_TOOL_TYPES = {"function_call": "function", "custom_tool_call": "custom"}
_CLIENT_CALLS = frozenset(
    (
        *_TOOL_TYPES,
        "computer_call",
        "local_shell_call",
        "shell_call",
        "apply_patch_call",
        "mcp_approval_request",
    )
)
_OTHER_CALLS = frozenset(("program", "mcp_list_tools", "mcp_approval_request"))
_INPUT_FIELDS = ("arguments", "action", "operation")
_OUTPUT_FIELDS = ("output", "outputs", "result", "results", "tools")
_LABELS = ("type", "id", "call_id", "name", "status", "execution", "error", "caller", "created_by")
_NOT_INPUT = frozenset((*_LABELS, *_OUTPUT_FIELDS))
# The SDK's helper adds `parsed_arguments`.
_MODELLED = frozenset(("call_id", "name", "arguments", "status", "parsed_arguments"))


def is_call(kind: str) -> bool:
    return kind.endswith("_call") or kind in _OTHER_CALLS


class Call(Item):
    """Reads a tool call item. For a tool that the provider runs, the item may hold the result too."""

    def __init__(self, turn: TurnBuilder, fields: Fields) -> None:
        super().__init__(turn, fields)
        kind: str = fields["type"]
        self._input_field = _STREAMED_INPUT.get(kind)
        self._opening = ""
        """Input that came before the deltas, which may continue it or replace it."""
        self._call = turn.open_call(
            fields.get("name") or (None if kind in _TOOL_TYPES else kind.removesuffix("_call")),
            str(fields.get("call_id") or fields.get("id") or ""),
            executor=_executor(fields),
            tool_type=_TOOL_TYPES.get(kind, kind),
            loose=kind == "function_call",
        )
        self._read_identity(fields)

    def open(self) -> None:
        self._opening = self._stated_input(self.fields) if self._input_field else ""

    def read(self, name: str, event: Fields) -> None:
        if self._input_field is None or self._call.ended:
            return
        if name.endswith(".delta"):
            self._write(event["delta"])
        elif name.endswith(".done") and (whole := self._stated_input(event)):
            if not self._call.announced:
                self._call.name = self._call.name or str(event.get("name") or "")
            self._restate(whole)
            if self._call.executor == "client":
                self.turn.end_call(self._call)

    def finish(self, fields: Fields, *, cut: bool = False) -> None:
        if self.done:
            return
        self.done, call, status = True, self._call, fields.get("status")
        self._read_identity(self.fields | fields if call.tool_type == "function" else fields)
        self._restate(self._stated_input(fields) or ("" if call.arguments.started else self._opening))
        gave_up = status == "incomplete" or (status == "failed" and call.executor == "client")
        if gave_up or (cut and status == "in_progress" and not call.ended):
            self.turn.end_call(call, "incomplete")
        elif status or not cut:
            self.turn.end_call(call)
            if call.executor == "provider" and self._holds_its_result():
                self._add_result()

    def close(self) -> None:
        self._restate(
            "" if self._call.arguments.started else self._opening or self._stated_input(self.fields)
        )
        if self._input_field is None:  # all we have is the outline that it was added with
            self.turn.end_call(self._call, "incomplete")

    def _read_identity(self, fields: Fields) -> None:
        call, self.fields = self._call, fields
        if not call.announced:
            call.name = str(fields.get("name") or call.name)
        call.provider_id = str(fields.get("call_id") or fields.get("id") or "") or call.provider_id
        if call.tool_type == "function":
            fields = {name: value for name, value in fields.items() if name not in _MODELLED}
        call.native = native(fields)
        call.header = native(labels) if (labels := only(fields, ("id", "namespace"))) else None

    def _write(self, fragment: str) -> None:
        call = self._call
        if fragment and not call.arguments.started:
            opening, self._opening = self._opening, ""
            if fragment == "{}" and call.tool_type == "function":
                self._opening = fragment
                return
            if parse_object(opening) is None and not opening.startswith(fragment):
                fragment = opening + fragment
        self.turn.arguments(call, fragment)

    def _restate(self, whole: str) -> None:
        call = self._call
        if not call.whole:
            if whole:
                call.arguments = call.arguments.exact()
            self.turn.arguments(call, self.turn.unsent_arguments(call, whole))
        # What was sent stands, but it must not run if the provider means something else.
        meant = parse_object(whole_characters(whole)) if call.tool_type == "function" else None
        if meant and meant != parse_object(call.arguments.joined()):
            self.turn.end_call(call, "invalid")

    def _stated_input(self, fields: Fields) -> str:
        if self._input_field or fields.get("arguments"):
            given = fields.get(self._input_field or "arguments")
            return "" if given is None else as_text(given)
        rest = {name: fields[name] for name in fields.keys() - _NOT_INPUT if fields[name] is not None}
        given = next((rest[name] for name in _INPUT_FIELDS if isinstance(rest.get(name), dict)), rest)
        # Sorted, because the SDK's objects put the fields in an order of their own.
        return json.dumps(well_formed(given), ensure_ascii=False, separators=(",", ":"), sort_keys=True)

    def _holds_its_result(self) -> bool:
        """Tells whether the result is in this item. If not, another item names this one's `call_id`."""
        return "call_id" not in self.fields or not self.fields.keys().isdisjoint(_OUTPUT_FIELDS)

    def _add_result(self) -> None:
        fields, call = self.fields, self._call
        is_image = call.tool_type == "image_generation_call" and fields.get("result")
        output = {"status": fields.get("status")} if is_image else _output(fields)
        self.turn.add(ProviderResult(call_id=call.provider_id or "", output=output, is_error=_failed(fields)))
        if is_image:
            media_type = f"image/{fields.get('output_format') or 'png'}".replace("/svg", "/svg+xml")
            self.turn.add(File(media_type=media_type, data=fields["result"]))


class Result(Item):
    """A result that is an item of its own. One with no `call_id` answers the call before it."""

    def __init__(self, turn: TurnBuilder, fields: Fields, call_before: Fields) -> None:
        super().__init__(turn, fields)
        self._call_before = call_before

    def close(self) -> None:
        fields, before = self.fields, self._call_before
        call_id = fields.get("call_id") or before.get("call_id") or before.get("id") or fields.get("id") or ""
        self.turn.add(
            ProviderResult(
                call_id=call_id, output=_output(fields), is_error=_failed(fields), native=native(fields)
            )
        )


def _executor(fields: Fields) -> Executor:
    if execution := fields.get("execution"):
        return "client" if execution == "client" else "provider"
    is_hosted = (fields.get("environment") or {}).get("type", "local") != "local"
    return "client" if fields["type"] in _CLIENT_CALLS and not is_hosted else "provider"


def _output(fields: Fields) -> object:
    given = (fields.get(name) for name in ("error", *_OUTPUT_FIELDS))
    return next((value for value in given if value is not None), {"status": fields.get("status")})


def _failed(fields: Fields) -> bool:
    return bool(fields.get("error")) or fields.get("status") == "failed"
