"""Reads the shapes of A2A 1.0 and 0.3 as one, with or without their JSON-RPC envelope."""

from typing import Any

from agent_events.parts import File
from agent_events.translators.a2a.values import standard_base64, with_integers
from agent_events.translators.shared.decoding.remote_run import Json, metadata_of

LIVE_STATES = ("submitted", "working", "unspecified", "unknown")
WAITING_STATES = ("input_required", "auth_required")

# Each kind of payload, with a field that it must have.
_PAYLOADS = {"task": "status", "statusUpdate": "status", "artifactUpdate": "artifact", "message": "parts"}
_OLD_KINDS = {
    "task": "task",
    "status-update": "statusUpdate",
    "artifact-update": "artifactUpdate",
    "message": "message",
}


def payload_of(frame: Any) -> tuple[str, Json] | None:
    """Returns a frame's kind, as A2A 1.0 names it, and its payload. Returns None if it is not A2A."""
    frame = _as_json(frame)
    if not isinstance(frame, dict):
        return None
    if "jsonrpc" in frame:
        return payload_of(frame.get("result"))
    candidates = [(kind, frame.get(kind)) for kind in _PAYLOADS]
    if kind := _OLD_KINDS.get(str(frame.get("kind"))) or (
        "task" if {"id", "contextId"} <= frame.keys() else None
    ):
        candidates.append((kind, frame))
    for kind, body in candidates:
        if isinstance(body, dict) and isinstance(body.get(_PAYLOADS[kind]), dict | list):
            return kind, body
    return None


def _as_json(item: Any) -> Any:
    """Returns the JSON of an object of the A2A SDK: protobuf in 1.0, and pydantic before."""
    if hasattr(item, "DESCRIPTOR"):
        from google.protobuf.json_format import MessageToDict

        name = item.DESCRIPTOR.name
        return {name.lower(): MessageToDict(item)} if name in ("Task", "Message") else MessageToDict(item)
    if type(item).__module__.startswith("a2a.") and hasattr(item, "model_dump"):
        return item.model_dump(mode="json", by_alias=True, exclude_none=True)
    return item


def state_of(status: Json) -> str:
    """Returns a state such as `input_required`, from either version's spelling."""
    return str(status.get("state", "unknown")).removeprefix("TASK_STATE_").lower().replace("-", "_")


def is_users(message: Json) -> bool:
    return message.get("role") in ("user", "ROLE_USER")


def replies_of(task: Json) -> list[Json]:
    """Returns the messages of a task's history that came after the user's last."""
    history: list[Json] = task.get("history") or []
    asked = max((place for place, message in enumerate(history) if is_users(message)), default=-1)
    return history[asked + 1 :]


def parts_of(holder: Json) -> list[Json]:
    """Returns the parts of a message or an artifact. For 0.3, the SDK wraps data that is no object."""
    return [
        part | {"data": part["data"]["value"]} if metadata_of(part).get("data_part_compat") else part
        for part in holder.get("parts") or ()
    ]


def kind_of(part: Json) -> str:
    """Tells what a part stands for. Calls, results and thoughts are known by Google ADK's marks, or ours."""
    metadata = metadata_of(part)
    if isinstance(part.get("text"), str):
        return "reasoning" if metadata.get("adk_thought") or metadata.get("thought") else "text"
    if "data" not in part:
        return "file"
    if not isinstance(part["data"], dict):
        return "data"
    if "executor" in metadata:
        return "function_call" if "arguments" in metadata else "provider_result"
    mark = metadata.get("adk_type") or metadata.get("type")
    return str(mark) if mark in ("function_call", "function_response", "interrupt") else "data"


def text_of(parts: list[Json]) -> str:
    return "".join(part["text"] for part in parts if kind_of(part) == "text")


def data_of(parts: list[Json], kind: str) -> list[Any]:
    return [with_integers(part["data"]) for part in parts if kind_of(part) == kind]


def file_of(part: Json) -> File | None:
    old = part.get("file") or {}
    labels: Json = {
        "media_type": part.get("mediaType") or old.get("mimeType"),
        "name": part.get("filename") or old.get("name"),
    }
    if (raw := part.get("raw", old.get("bytes"))) is not None:
        return File(data=standard_base64(raw), **labels)
    url = part.get("url") or old.get("uri")
    return File.at(url, **labels) if url else None
