"""What every later release must honour. A release wrote the files in its folder: never rewrite them."""

import json
from pathlib import Path

import pytest

from agent_events import EventBus, encode, wrap
from agent_events.events import Answer
from agent_events.storage import Store
from tests.support.node import ag_ui_client
from tests.support.released import holds, restored

each_release = pytest.mark.parametrize(
    "release", sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda path: path.name
)


def assert_same_events(events, release, *, deltas):
    def wanted(lines):
        return [event for event in map(json.loads, lines) if deltas or not event.get("partial")]

    now, then = wanted(encode(events, "events")), wanted((release / "events.jsonl").read_bytes().splitlines())
    assert holds(now, then)
    counted = [at + 1 + each for at, event in enumerate(then) for each in range(event.get("inputs", 0))]
    assert [at for at, event in enumerate(now) if event.get("is_input")] == counted


@each_release
def test_its_events_file_opens_whole(release):
    events = list(wrap([(release / "events.jsonl").read_bytes()]))
    assert_same_events(events, release, deltas=True)
    assert ag_ui_client(encode(events, "ag-ui", inputs=True))["ending"]["outcome"]["type"] == "interrupt"


@each_release
async def test_its_database_opens_whole_and_goes_on(release, database):
    async with Store(await restored(release, database)) as store:
        assert_same_events([event async for event in store.replay("session")], release, deltas=False)
        assert [row.turns for row in await store.stats(session_id="session")] == [2]
        async with EventBus(store).run("session", Answer(interrupt_id="approval"), owner="owner") as run:
            assert (len(run.history), run.state, len(run.answers)) == (5, {"count": 2}, 1)


@pytest.mark.parametrize("source", ["sessions.db", "export.jsonl"])
@pytest.mark.parametrize(
    "export", sorted(Path(__file__).parent.glob("*/export.jsonl")), ids=lambda path: path.parent.name
)
async def test_its_export_and_its_threads_open_whole(export, source, database):
    lines = export.read_bytes().splitlines()
    if source == "sessions.db":
        await restored(export.parent, database)
    async with Store(database) as store:
        assert await store.import_(lines) == (0 if source == "sessions.db" else 5)
        assert holds([json.loads(line) async for line in store.export()], list(map(json.loads, lines)))
        thread, [rated] = await store.session("thread"), await store.feedback()
        assert (thread.title, thread.archived, thread.metadata) == ("Renamed", True, {"pinned": True})
        assert (rated.message.text, rated.feedback.comment, rated.cost > 0) == ("Planned.", "Good.", True)
        assert len(await store.branches("thread")) == 2
        async with EventBus(store).run("thread", Answer(interrupt_id="go")) as run:
            assert ([message.text for message in run.history], run.checkpoint.value) == (
                ["Plan it.", "Planned."],
                {"n": 1},
            )
