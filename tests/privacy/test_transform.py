import json
import logging

import pytest

from agent_events import encode
from agent_events.core import logs
from agent_events.core.transform import Chain, transformed
from agent_events.errors import TransformError
from agent_events.events import InputMessage, RunEnd, RunStart
from agent_events.parts import Text
from agent_events.reading.encoding import open_encoder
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


def test_a_routes_encoder_ends_as_a_failure_and_takes_nothing_more():
    encoder = open_encoder("ag-ui", Raises)
    run = [RunStart(), *TURN, RunEnd(outcome="completed")]
    check_told_of_failure([frame for event in run for frame in encoder.feed(event)] + encoder.close())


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


def test_a_run_start_counts_the_inputs_that_are_left():
    system, user = (InputMessage(role=role, parts=(Text(text="Hi"),)) for role in ("system", "user"))
    start, *rest = transformed(DropsSystem, [RunStart(inputs=2), system, user, *TURN])
    assert (start.inputs, rest) == (1, [user, *TURN])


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
