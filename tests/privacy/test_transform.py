import json
import logging

import pytest

from agent_events import EventBus, encode
from agent_events.core import logs
from agent_events.core.transform import Chain, transformed, viewed
from agent_events.errors import TransformError
from agent_events.events import InputMessage, Revision, RunEnd, RunStart, as_input
from agent_events.parts import Text
from agent_events.privacy.viewer import Viewer
from agent_events.testing import Script
from agent_events.transforms import Redact

TURN = Script().text("Hello ", "SECRET", " again").events()


class Raises:
    def feed(self, event):
        if getattr(event, "text", "") == "SECRET":
            raise KeyError(event.text)
        return [event]

    def close(self):
        return []


class DropsSystem(Raises):
    def feed(self, event):
        return [] if getattr(event, "role", None) == "system" else [event]


def check_told_of_failure(frames):
    events = [json.loads(frame[6:]) for frame in frames]
    assert [event["delta"] for event in events if "delta" in event] == ["Hello "]
    assert (events[-1]["type"], events[-1]["message"]) == (
        "RUN_ERROR",
        "The transform Raises failed with KeyError.",
    )


def test_a_view_that_raises_fails_the_output_and_then_the_caller(caplog):
    frames = []
    with pytest.raises(TransformError):
        frames += encode(TURN, "ag-ui", view=Raises)
    check_told_of_failure(frames)
    assert "SECRET" not in caplog.text


async def test_a_view_that_raises_stops_an_async_stream():
    read, frames = [], []

    async def events():
        for event in TURN:
            read.append(event)
            yield event

    async def consume():
        async for frame in encode(events(), "ag-ui", view=Raises):
            frames.append(frame)

    with pytest.raises(TransformError):
        await consume()
    check_told_of_failure(frames)
    assert read == TURN[:2]


def test_a_routes_viewer_ends_as_a_failure_and_takes_nothing_more():
    viewer = Viewer(Raises)
    run = [RunStart(), *TURN, RunEnd(outcome="completed")]
    check_told_of_failure(encode([shown for event in run for shown in viewer.feed(event)], "ag-ui"))


def test_a_chain_that_failed_lets_nothing_through_later():
    chain = Chain(Raises)
    for event in TURN[1:]:
        with pytest.raises(TransformError):
            chain.feed(event)


def test_a_transform_that_returns_a_bare_event_fails():
    class Bare(Raises):
        def feed(self, event):
            return event

    with pytest.raises(TransformError, match="Bare failed with TypeError"):
        transformed(Bare, TURN)


class RebuildsLate:
    """Holds every message back, and then makes it anew with the opposite mark."""

    def __init__(self):
        self.held = []

    def feed(self, event):
        if not isinstance(event, InputMessage):
            return [event]
        self.held.append(InputMessage(parts=event.parts, is_input=not event.is_input))
        return []

    def close(self):
        return self.held


def said(text, **fields):
    return InputMessage(parts=(Text(text=text),), **fields)


def marks(events):
    return {event.text: event.is_input for event in events if isinstance(event, InputMessage)}


def test_a_view_can_drop_input():
    start, (system, user) = RunStart(), as_input([said("Be brief.", role="system"), said("Hi")])
    assert viewed(DropsSystem, [start, system, user, *TURN]) == [start, user, *TURN]


def test_a_view_can_neither_lose_nor_forge_the_mark_of_input():
    first, steer = as_input([said("first"), said("steer")])
    run = [RunStart(), first, said("work"), steer, RunEnd(outcome="completed")]
    assert marks(viewed(RebuildsLate, run)) == {"first": True, "work": False, "steer": True}
    assert marks(viewed(RebuildsLate, run[:2])) == {"first": True}


@pytest.mark.parametrize("filters", [None, RebuildsLate])
@pytest.mark.parametrize("claim", [False, True])
async def test_only_the_run_marks_input(filters, claim):
    run = EventBus(filters=filters).run("s", said("given", is_input=claim))
    events = run.subscribe()
    async with run:
        await run.publish(said("work", is_input=claim))
    assert marks([event async for event in events]) == {"given": True, "work": False}


async def test_a_revised_message_keeps_its_mark():
    async with EventBus().run("s", said("secret", message_id="m")) as run:
        await run.publish(Revision(message_id="m", message=said("masked", message_id="m")))
    assert marks(run.history) == {"masked": True}


@pytest.mark.parametrize(("filters", "logged"), [(Redact("SECRET"), "[redacted]"), (Raises, "Raises failed")])
def test_the_log_goes_through_the_filters_of_live_runs(caplog, filters, logged):
    logs.add_filters("run", filters)
    try:
        logs.logger.error("%s", "SECRET")
        logs.logger.warning("Could not decode %r", logs.quotable("SECR"))
    finally:
        logs.remove_filters("run")
    assert logged in caplog.text
    assert "SECR" not in caplog.text


def test_no_handler_can_format_a_filtered_exception_anew(caplog):
    logs.add_filters("run", Redact("SECRET"))
    try:
        logs.logger.error("Failed", exc_info=ValueError("SECRET"))
    finally:
        logs.remove_filters("run")
    [record] = caplog.records
    assert record.exc_info is None
    assert "ValueError: [redacted]" in logging.Formatter().format(record)
