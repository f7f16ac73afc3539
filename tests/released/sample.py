"""Writes a release's database, events file and export, which every later release must open whole."""

import sqlite3
from contextlib import closing
from pathlib import Path

from agent_events import EventBus, Store, encode, wrap
from agent_events.events import (
    Activity,
    ActivityPatch,
    Checkpoint,
    Data,
    InputMessage,
    Interrupt,
    RunEnd,
    RunStart,
    StateSnapshot,
    is_input,
)
from agent_events.parts import Text
from agent_events.testing import Script

FIRST_EVENTS = Path(__file__).with_name("0.1") / "events.jsonl"


async def write(folder):
    async with Store(folder / "sessions.db") as store:
        bus, events = EventBus(store), []
        stop = bus.subscribe(lambda run, event: events.append(event))
        await first_releases_session(bus)
        stop()
        await managed_thread(bus, store)
        (folder / "events.jsonl").write_bytes(b"".join(encode(events, "events")))
        (folder / "export.jsonl").write_bytes(b"".join([line async for line in store.export()]))
    with closing(sqlite3.connect(folder / "sessions.db")) as connection:
        # The real value names the machine that wrote the file.
        connection.executescript("UPDATE runs SET worker = NULL; VACUUM")


async def first_releases_session(bus):
    """Runs the session of the first release again."""
    events = list(wrap([FIRST_EVENTS.read_bytes()]))
    starts = [at for at, event in enumerate(events) if isinstance(event, RunStart)]
    ends = [at for at, event in enumerate(events) if isinstance(event, RunEnd)]
    for first, last in zip(starts, ends, strict=True):
        start, work = events[first], first + 1 + sum(map(is_input, events[first:last]))
        inputs = events[first + 1 : work]
        state = next((event.state for event in inputs if isinstance(event, StateSnapshot)), None)
        messages = [event for event in inputs if isinstance(event, InputMessage)]
        options = {"task_id": start.task_id, "author": start.author, "owner": "owner", "state": state}
        async with bus.run("session", messages, **options) as run:
            await run.turn(events[work:last])


async def managed_thread(bus, store):
    """Makes a thread with what came after the first release: new events, branches and feedback."""

    def asked(text):
        return InputMessage(message_id="question", parts=[Text(text=text)])

    async with bus.run("thread", asked("Plan it."), owner="other") as run:
        await run.publish(Activity(message_id="plan", activity_type="plan", content={"done": 0}))
        async with run.subagent("planner"):
            await run.turn([event.model_copy(update={"private": ("all",)}) for event in says("Notes.")])
        patch = [{"op": "replace", "path": "/done", "value": 1}]
        await run.publish(ActivityPatch(message_id="plan", activity_type="plan", patch=patch))
        answer = await run.turn(says("Planned."))
        await run.publish(Data(name="plan", data={"steps": 1}))
        await run.publish(Checkpoint(value={"n": 1}, ids={"id": "first"}))
        await run.publish(Interrupt(interrupt_id="go", reason="approval", payload={"steps": 1}))
    async with bus.run("thread", asked("Edited."), owner="other", history="server") as edit:
        await edit.turn(says("Another plan."))
        edit.result = {"steps": 2}
    await store.switch_branch("thread", run.run_id)
    await store.update_session("thread", title="Renamed", archived=True, metadata={"pinned": True})
    await store.set_feedback("thread", answer.message_id, 1, "Good.")


def says(text):
    return Script(model="gpt-4o-2024-08-06").text(text).usage(100, 10).events(model="gpt-4o")
