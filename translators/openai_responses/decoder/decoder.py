"""Routes each event of a response to its output item, and reads how the response ends."""

from collections import defaultdict, deque
from typing import Any

from agent_events.core import failures
from agent_events.events import Usage
from agent_events.reading.turn import Turns
from agent_events.translators.openai_responses.decoder.item import ISSUER, Fields, Item
from agent_events.translators.openai_responses.decoder.message import Message, repeats_in_other_parts
from agent_events.translators.openai_responses.decoder.reasoning import Thought
from agent_events.translators.openai_responses.decoder.tools import Call, Result, is_call
from agent_events.translators.shared.decoding import response_fields
from agent_events.translators.shared.decoding.audio import Audio
from agent_events.translators.shared.decoding.endings import failed_ending, read_finish_reason
from agent_events.translators.shared.decoding.usage import merge_usage, stated_cost, tier_of

# The type of item that an event is for, by the first word of its name. Other events only report progress.
_ITEM_TYPES = {
    "output_text": "message",
    "refusal": "message",
    "content_part": "message",
    "reasoning": "reasoning",
    "reasoning_text": "reasoning",
    "reasoning_part": "reasoning",
    "reasoning_summary_text": "reasoning",
    "reasoning_summary_part": "reasoning",
    "function_call_arguments": "function_call",
    "custom_tool_call_input": "custom_tool_call",
    "mcp_call_arguments": "mcp_call",
}
_AUDIO_DELTAS = ("audio.delta", "output_audio.delta")
_TRANSCRIPTS = ("audio.transcript", "audio_transcript", "output_audio_transcript")
_LAST_EVENTS = ("completed", "incomplete", "failed", "cancelled", "done")
_OWN_FIELDS = ("service_tier", "conversation", "moderation", "content_filters", "tool_usage")
_COUNTS = ("input_tokens", "output_tokens", "total_tokens")


class ResponsesDecoder:
    """Decodes the events of one Responses stream, or one whole response, into a turn."""

    ignores_done = True

    def __init__(self, turns: Turns) -> None:
        self._turn = turns.begin()
        self._turn.provider = "openai"
        self._items: list[Item] = []
        self._addresses: dict[tuple[str, object, object], Item] = {}
        """Items by type, id and index. None stands for any id or index, and finds the latest."""
        self._last_call: Fields = {}
        self._began_again = False
        self._done: dict[object, Fields] = {}
        self._usage: Fields = {}
        self._audio = Audio(self._turn)

    @staticmethod
    def recognizes(frame: Any) -> bool:
        return isinstance(frame, dict) and (
            str(frame.get("type")).startswith("response.") or _is_whole(frame)
        )

    def feed(self, frame: Fields) -> None:
        name = (frame.get("type") or "").removeprefix("response.")
        if kind := _ITEM_TYPES.get(name.partition(".")[0]):
            if "part" in frame and "reasoning" in (frame["part"] or {}).get("type", ""):
                kind = "reasoning"
            item_id, index = frame.get("item_id"), frame.get("output_index")
            item = self._find(kind, item_id, index) or self._add({"type": kind, "id": item_id}, index)
            item.read(name, frame)
        elif name == "output_item.added":
            self._item_added(frame["item"], frame.get("output_index"))
        elif name == "output_item.done":
            self._item_done(frame["item"], frame.get("output_index"))
        elif name in _AUDIO_DELTAS:
            self._audio.add(frame["delta"])
        elif name.startswith(_TRANSCRIPTS):  # read as the text of a message
            as_text = f"output_text.{name.rpartition('.')[2]}"
            self.feed(frame | {"type": as_text, "text": frame.get("transcript")})
        elif name in _LAST_EVENTS:
            response = frame.get("response") or {}
            self._end(response, response.get("status") if name in ("completed", "done") else name)
        elif response := frame.get("response"):
            if name == "created" and self._items:
                self._began_again = True
                if response.get("id") != self._turn.response_id:
                    self._turn.fail(failures.TRUNCATED)  # another response begins, so this one will never end
            self._turn.identify(response.get("id"), response.get("model"))
            merge_usage(self._usage, response.get("usage"))
        elif _is_whole(frame):
            self._end(frame, frame.get("status"))
        elif name == "error" or frame.get("error"):
            self._turn.fail(failures.from_provider(frame))

    def close(self) -> None:
        for item in self._items:
            if not item.done:
                item.close()
        self._audio.close()

    def _find(self, kind: str, item_id: object, index: object) -> Item | None:
        """Finds an event's item.

        Some servers change an item's id in every event, or give all items the same id or index.
        """
        addresses, item_id = self._addresses, item_id or None
        if item := addresses.get((kind, item_id, index)):
            return item
        by_id = addresses.get((kind, item_id, None)) if item_id else None
        return next(
            (item for item in (by_id, addresses.get((kind, None, index))) if item and not item.done), None
        )

    def _add(self, fields: Fields, index: object) -> Item:
        item = self._new_item(fields, index)
        item.open()
        return item

    def _new_item(self, fields: Fields, index: object) -> Item:
        turn, kind = self._turn, fields["type"]
        item: Item
        if kind == "message":
            item = Message(turn, fields)
        elif kind == "reasoning":
            item = Thought(turn, fields)
        elif is_call(kind):
            item, self._last_call = Call(turn, fields), fields
        elif kind.endswith("_output"):
            item = Result(turn, fields, self._last_call)
        else:
            item = Item(turn, fields)
        self._items.append(item)
        for item_id in (fields.get("id"), fields.get("call_id"), None):
            self._addresses[kind, item_id, index] = self._addresses[kind, item_id, None] = item
        return item

    def _item_added(self, fields: Fields, index: object) -> None:
        item_id = _id_of(fields)
        known = self._addresses.get((fields["type"], item_id, index)) if item_id else None
        if self._began_again and (fields["type"], None, index) in self._addresses:
            self._turn.fail(failures.TRUNCATED)  # a replay under the same id would double the content
        elif known is None or known.done:
            self._add(fields, index)

    def _item_done(self, fields: Fields, index: object) -> None:
        item_id = _id_of(fields)
        item = self._find(fields["type"], item_id, index)
        if item is None and item_id and self._done.get(item_id) == fields:  # sent again under another index
            return
        self._done[item_id] = fields
        (item or self._new_item(fields, index)).finish(fields)

    def _end(self, response: Fields, status: str | None) -> None:
        turn, status = self._turn, str(status or "completed")
        turn.identify(response.get("id"), response.get("model"))
        self._read_output(response.get("output") or self._bare_text(response), cut=status != "completed")
        merge_usage(self._usage, response.get("usage"))
        if self._usage:
            turn.usage = _read_usage(self._usage, response.get("service_tier"))
        self._keep_own_fields(response)
        error = response.get("error")
        # Some servers fill in an error with empty fields.
        if any(error.values()) if isinstance(error, dict) else error:
            turn.fail(failures.from_provider(error), status)
        elif status == "completed":
            turn.finish_reason("stop", status)
        elif status == "incomplete":
            word = str((response.get("incomplete_details") or {}).get("reason"))
            if (reason := read_finish_reason(word)) == "error":
                turn.fail(failed_ending(word), status)
            else:
                turn.finish_reason(reason if reason in ("content_filter", "paused") else "length", status)
        elif status == "cancelled":
            turn.finish_reason("cancelled", status)
        else:
            turn.fail(failed_ending(status), status)
        turn.end_marker()

    def _keep_own_fields(self, response: Fields) -> None:
        logprobs = [each for item in self._items if isinstance(item, Message) for each in item.logprobs()]
        inner = {
            "usage": response_fields.without(response.get("usage") or {}, _COUNTS),
            "logprobs": logprobs if any(logprobs) else [],
        }
        response_fields.keep(self._turn, ISSUER, response_fields.only(response, _OWN_FIELDS) | inner)

    def _bare_text(self, response: Fields) -> list[Fields]:
        """Makes a message of `output_text`, the SDKs' shorthand, which is all that some gateways send."""
        text = None if self._items else response.get("output_text")
        return [{"type": "message", "content": text}] if text else []

    def _read_output(self, output: list[Fields], *, cut: bool) -> None:
        """Reads the last event's copy of every item. Those whose ids changed match by type and order."""
        messages = [item for item in self._items if isinstance(item, Message)]
        if repeats_in_other_parts(messages, [fields for fields in output if fields.get("type") == "message"]):
            output = [fields for fields in output if fields.get("type") != "message"]
        stated = {item_id for fields in output for item_id in _ids_of(fields)}
        lasting = stated.intersection(item_id for item in self._items for item_id in _ids_of(item.fields))

        def key(fields: Fields) -> tuple[str, object]:
            return fields["type"], next(filter(lasting.__contains__, _ids_of(fields)), None)

        streamed: defaultdict[tuple[str, object], deque[Item]] = defaultdict(deque)
        for item in self._items:
            streamed[key(item.fields)].append(item)
        for fields in output:
            matches = streamed[key(fields)] or streamed[fields["type"], None]
            item = matches.popleft() if matches else self._new_item(fields, None)
            item.finish(fields, cut=cut)


def _ids_of(fields: Fields) -> list[object]:
    return [fields[name] for name in ("id", "call_id") if fields.get(name)]


def _id_of(fields: Fields) -> object:
    return next(iter(_ids_of(fields)), None)


def _is_whole(frame: Fields) -> bool:
    return frame.get("object") == "response" or (
        "type" not in frame and isinstance(frame.get("output"), list)
    )


def _read_usage(usage: Fields, tier: object) -> Usage:
    input_details = usage.get("input_tokens_details") or {}
    return Usage(
        input_tokens=usage.get("input_tokens") or 0,
        output_tokens=usage.get("output_tokens") or 0,
        cache_read_tokens=input_details.get("cached_tokens"),
        cache_write_tokens=input_details.get("cache_write_tokens"),
        reasoning_tokens=(usage.get("output_tokens_details") or {}).get("reasoning_tokens"),
        cost=stated_cost(usage),
        tier=tier_of(tier),
    )
