"""The `events` format: one event a line, as JSON, each line marked with the format's version."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from agent_events.events import Event

VERSION = 2


@cache
def adapter() -> TypeAdapter[Event]:
    return TypeAdapter(Event)


def write_event(event: Event) -> bytes:
    return b'{"v":%d,%b\n' % (VERSION, event.__pydantic_serializer__.to_json(event)[1:])


def upgraded(line: dict[str, Any], inputs_left: int) -> tuple[dict[str, Any], int]:
    """Rewrites a parsed event of version 1, in which a run's start counted the input that followed it.

    Call it on each event in order, first with `inputs_left=0` and then with the count that it returned. An
    event that needs no change, as any of version 2, is returned itself.
    """
    if line.get("type") == "run_start" and type(line.get("inputs")) is int:
        return {name: line[name] for name in line if name != "inputs"}, line["inputs"]
    if inputs_left <= 0 or line.get("type") in ("run_start", "run_end"):
        return line, 0
    return {"is_input": True} | line, inputs_left - 1


def read_event(line: Mapping[str, Any]) -> Event:
    """Validates a parsed line as an event. Raises ValueError if it is none, or has an unknown version."""
    if (version := line.get("v", VERSION)) not in (1, VERSION):
        raise ValueError(f"The events format {version!r} is unknown to this release, which reads 1 and 2.")
    try:
        return adapter().validate_python(line)
    except ValidationError as error:
        fault = error.errors()[0]
        raise ValueError(
            f"A line holds no event: {'.'.join(map(str, fault['loc']))}: {fault['msg']}."
        ) from error
