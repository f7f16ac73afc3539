"""The AG-UI events and fields that map to ours one for one."""

from collections.abc import Callable
from contextlib import suppress

from agent_events.core.ids import new_id
from agent_events.core.json import parse
from agent_events.events import (
    Activity,
    ActivityPatch,
    Custom,
    Data,
    Event,
    Interrupt,
    StatePatch,
    StateSnapshot,
    Step,
    SubagentEnd,
    SubagentStart,
    Usage,
)
from agent_events.parts import File
from agent_events.reading.turn import TurnBuilder
from agent_events.translators.shared.decoding.remote_run import Json, check_labels, failure_of, metadata_of

OwnCallId = Callable[[str], str]

LEGACY_INTERRUPT = "on_interrupt"
"""The custom event in which LangGraph's adapter sends an interrupt, unless set to use the run's outcome."""
_USAGE_FIELDS = {
    "inputTokens": "input_tokens",
    "outputTokens": "output_tokens",
    "reasoningTokens": "reasoning_tokens",
    "cachedInputTokens": "cache_read_tokens",
    "cacheWriteInputTokens": "cache_write_tokens",
}


def canonical(event: Json, own_call_id: OwnCallId) -> Event | None:
    """Converts an AG-UI event that is not part of a turn. Returns None for one that we do not keep."""
    author = metadata_of(event).get("author")
    by: Json = {"author": author if isinstance(author, str) else None}
    source: Json = by | {"subagent_id": event.get("subagentRunId")}
    match event["type"]:
        case "STATE_SNAPSHOT":
            return StateSnapshot(state=event.get("snapshot"), **by)
        case "STATE_DELTA":
            return StatePatch(patch=event["delta"], **by)
        case "STEP_STARTED" | "STEP_FINISHED":
            return Step(name=event["stepName"], finished=event["type"] == "STEP_FINISHED", **source)
        case "CUSTOM":
            return Custom(name=event["name"], value=event.get("value"), **source)
        case "ACTIVITY_SNAPSHOT" if event["activityType"] == "data" and "data" in event["content"]:
            name, data = event["content"].get("name"), event["content"]["data"]
            return Data(message_id=event["messageId"], name=name, data=data, **source)
        case "ACTIVITY_SNAPSHOT" | "ACTIVITY_DELTA":
            source |= {"message_id": event["messageId"], "activity_type": event["activityType"]}
            if event["type"] == "ACTIVITY_DELTA":
                return ActivityPatch(patch=event["patch"], **source)
            return Activity(content=event["content"], **source)
        case "SUBAGENT_STARTED":
            call_id = event.get("parentToolCallId")
            return SubagentStart(
                subagent_id=event["subagentRunId"],
                name=event["name"],
                call_id=call_id and own_call_id(call_id),
                parent_id=event.get("parentSubagentRunId"),
            )
        case "SUBAGENT_FINISHED":
            return SubagentEnd(subagent_id=event["subagentRunId"], result=event.get("result"))
        case "SUBAGENT_ERROR":
            return SubagentEnd(subagent_id=event["subagentRunId"], error=failure_of(event))
    return None


def result_fields(event: Json) -> Json:
    """Reads the output of a result or of a tool message, which is a string or a list of parts."""
    output, files = event.get("content"), []
    if isinstance(output, list):
        files = [_file(part) for part in output if "source" in part]
        output = "\n".join(part["text"] for part in output if "text" in part)
    return {
        "output": output or event.get("error") or output,
        "files": files,
        "is_error": bool(event.get("error") or metadata_of(event).get("is_error")),
        "subagent_id": event.get("subagentRunId"),
    }


def _file(part: Json) -> File:
    source = part["source"]
    place = {"data": "data", "url": "url", "file": "file_id"}[source["type"]]
    name = metadata_of(part).get("filename")
    return File(media_type=source.get("mimeType"), name=name, **{place: source["value"]})


def outcome_of(finished: Json) -> Json:
    """Returns the outcome of `RUN_FINISHED` as an object. Drafts had a string and one `interrupt` field."""
    outcome = finished.get("outcome") or {}
    if isinstance(outcome, str):
        return {"type": outcome, "interrupts": [finished.get("interrupt") or {}] * (outcome == "interrupt")}
    return dict(outcome)


def interrupts_of(finished: Json, own_call_id: OwnCallId) -> list[Interrupt]:
    return [
        Interrupt(
            interrupt_id=each.get("id") or new_id(),
            reason=each.get("reason") or "input_required",
            message=each.get("message"),
            call_id=each.get("toolCallId") and own_call_id(each["toolCallId"]),
            response_schema=each.get("responseSchema"),
            payload=each.get("payload", metadata_of(each).get("payload", each.get("metadata"))),
            subagent_id=each.get("subagentRunId"),
        )
        for each in outcome_of(finished).get("interrupts") or ()
    ]


def legacy_interrupt(custom: Json) -> Interrupt:
    value, raw = custom.get("value"), custom.get("rawEvent")
    if isinstance(value, str):
        with suppress(ValueError):
            value = parse(value)
    message = value.get("message") if isinstance(value, dict) else value
    return Interrupt(
        interrupt_id=(isinstance(raw, dict) and raw.get("id")) or new_id(),
        reason="input_required",
        message=message if isinstance(message, str) else None,
        payload=value,
        subagent_id=custom.get("subagentRunId"),
    )


def add_usage(turn: TurnBuilder, total: Json) -> None:
    """Gives a turn what AG-UI has counted for one model in a whole run."""
    check_labels(provider := total.get("provider"))
    counts = {ours: total[theirs] for theirs, ours in _USAGE_FIELDS.items() if total.get(theirs) is not None}
    turn.identify(model=total.get("model"))
    turn.provider, turn.usage = provider, Usage(**counts) if counts else None
