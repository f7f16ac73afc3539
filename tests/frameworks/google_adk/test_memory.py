"""State and artifacts across restarts, workers and owners, and what is deleted with a thread."""

import pytest
from google.adk import Agent
from google.adk.apps import App
from google.adk.apps.app import EventsCompactionConfig
from google.adk.artifacts import FileArtifactService, InMemoryArtifactService
from google.adk.runners import InMemoryRunner, Runner
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import ToolContext
from google.genai import types

from agent_events import EventBus
from agent_events.agents import GoogleAdkAgent
from agent_events.errors import UnsupportedAgent
from agent_events.events import LlmResponse
from agent_events.storage import Store
from tests.frameworks.google_adk.support import Model, published
from tests.frameworks.strict_model import call
from tests.frameworks.thread import served

PHOTO = types.Part.from_bytes(data=b"\x89PNG\xff", mime_type="image/png")


def count(tool_context: ToolContext):
    """Counts."""
    keys = ("n", "user:n", "app:n")
    tool_context.state.update({key: tool_context.state.get(key, 0) + 1 for key in keys})
    return " ".join(str(tool_context.state[key]) for key in keys)


async def save(file: str, tool_context: ToolContext):
    """Saves a photo."""
    return await tool_context.save_artifact(file, PHOTO)


async def remove(file: str, tool_context: ToolContext):
    """Deletes a photo."""
    context = tool_context.get_invocation_context()
    address = {"app_name": context.app_name, "user_id": context.user_id, "session_id": context.session.id}
    await context.artifact_service.delete_artifact(**address, filename=file)


async def photos(tool_context: ToolContext):
    """Lists the photos."""
    names = await tool_context.list_artifacts()
    return " ".join([name for name in names if await tool_context.load_artifact(name) == PHOTO])


def crash():
    """Raises."""
    raise KeyError


def clerk():
    return Agent(name="clerk", model=Model(), tools=[count, save, remove, photos, crash])


def durable(folder, artifacts=None):
    sessions = SqliteSessionService(str(folder / "adk.db"))
    artifacts = artifacts or FileArtifactService(folder / "artifacts")
    return Runner(app_name="shop", agent=clerk(), session_service=sessions, artifact_service=artifacts)


RUNNERS = {
    "bare": lambda folder: clerk(),
    "durable": durable,
    "durable sessions": lambda folder: durable(folder, InMemoryArtifactService()),
}


@pytest.fixture
async def bus(tmp_path):
    async with Store(tmp_path / "sessions.db") as store, EventBus(store) as bus:
        yield bus


async def tell(bus, agent, owner, thread, text):
    """Runs a message, and returns the result of the last tool."""
    run = await bus.run(thread, text, owner=owner).start(GoogleAdkAgent(agent))
    await run.wait()
    results = (each for each in reversed(run.history) if each.role == "tool" and not each.is_error)
    return next((each.output.get("result") for each in results), None)


@pytest.mark.parametrize("name", ["bare", "durable"])
async def test_each_scope_of_state_outlasts_its_worker(name, bus, tmp_path):
    visits = [("ann", "one"), ("ann", "one"), ("ann", "two"), ("bob", "one"), (None, "one"), ("ann", "one")]
    counts = [await tell(bus, RUNNERS[name](tmp_path), *visit, call("count")) for visit in visits]
    assert counts == ["1 1 1", "2 2 2", "1 3 3", "1 1 4", "1 1 5", "3 4 6"]


async def test_an_owner_named_anonymous_shares_nothing_with_nobody(bus):
    assert [await tell(bus, clerk(), owner, "one", call("count")) for owner in (None, "anonymous")] == [
        "1 1 1",
        "1 1 2",
    ]


async def test_state_that_the_developer_put_in_the_service_is_the_start(bus):
    runner = InMemoryRunner(clerk())
    await runner.session_service.create_session(
        app_name=runner.app_name, user_id="setup", state={"app:n": 10}
    )
    assert [await tell(bus, runner, "ann", "one", call("count")) for _ in range(2)] == ["1 1 11", "2 2 12"]


@pytest.mark.parametrize("name", RUNNERS)
async def test_artifacts_outlast_a_failure_and_their_worker_and_stay_their_owners(name, bus, tmp_path):
    async def say(owner, thread, tool, **arguments):
        return await tell(bus, RUNNERS[name](tmp_path), owner, thread, call(tool, **arguments))

    files = ["a.png", "user:b.png", "a.png", "user:b.png", "user:c.png"]
    assert [await say("ann", "one", "save", file=file) for file in files] == [0, 0, 1, 1, 0]
    await say("ann", "one", "crash")
    await say("ann", "one", "remove", file="user:c.png")
    listed = [await say(*visit, "photos") for visit in [("ann", "one"), ("ann", "two"), ("bob", "one")]]
    assert listed == ["a.png user:b.png", "user:b.png", ""]


async def test_artifacts_stay_when_an_edit_forks_a_durable_session(tmp_path):
    async with served(lambda: durable(tmp_path), tmp_path) as thread:
        await thread.say(call("save", file="a.png"))
        await thread.send({"id": "u2", "role": "user", "content": "Thanks"})
        assert "a.png" in (await thread.send({"id": "u2", "role": "user", "content": call("photos")})).output


async def test_a_retry_after_a_failed_turn_keeps_what_the_tool_wrote(tmp_path):
    agent = clerk()
    obey = agent.model.reply
    agent.model.reply = lambda request: 1 / (len(agent.model.requests) - 2) and obey(request)
    async with served(lambda: agent, tmp_path) as thread:
        assert (await thread.say(call("count"))).has_failed
        assert "1 1 1" in (await thread.send(*(await thread.reload())[:3])).output
        assert "2 2 2" in (await thread.say(call("count"))).output


@pytest.mark.parametrize("is_erased", [False, True])
async def test_each_branchs_session_goes_with_the_thread_and_the_users_data_with_her(is_erased, tmp_path):
    runner, owner = durable(tmp_path), {"app_name": "shop", "user_id": "ann"}
    async with served(lambda: runner, tmp_path, authenticate=lambda _: "ann") as thread:
        await thread.say(
            "\n".join([call("save", file="a.png"), call("save", file="user:b.png"), call("count")])
        )
        for text in ("Thanks", "Edited"):
            await thread.send({"id": "u2", "role": "user", "content": text})
        sessions = (await runner.session_service.list_sessions(**owner)).sessions
        await thread.http.delete(f"/ag-ui/threads/{thread.id}")
        if is_erased:
            await thread.app.store.erase("ann")
    # A worker does the jobs that are due before it stops.
    assert (len(sessions), (await runner.session_service.list_sessions(**owner)).sessions) == (2, [])
    for session in sessions:
        kept = await runner.artifact_service.list_artifact_keys(**owner, session_id=session.id)
        assert kept == ([] if is_erased else ["user:b.png"])
    state = (await runner.session_service.create_session(**owner)).state
    assert (state.get("user:n"), state["app:n"]) == (None if is_erased else 1, 1)


async def test_a_refused_call_is_in_no_later_request_of_a_durable_session(tmp_path):
    def refuse(**_):
        raise ValueError

    runner = durable(tmp_path)
    runner.agent.before_tool_callback, obey = refuse, runner.agent.model.reply
    runner.agent.model.reply = lambda _: [("save", {"file": "4111.png"})]
    async with served(lambda: runner, tmp_path) as thread:
        assert (await thread.say("Save it")).code == "guardrail"
        runner.agent.model.reply = obey
        assert (await thread.say("Go on")).output == "You said: Go on"
    assert "4111" not in str(runner.agent.model.requests[-1].contents)


async def test_a_summary_of_old_events_is_counted_and_not_shown(tmp_path):
    def build():
        config = EventsCompactionConfig(compaction_interval=1, overlap_size=0)
        return App(name="shop", root_agent=clerk(), events_compaction_config=config)

    async with served(build, tmp_path) as thread:
        turns = published(thread, LlmResponse)
        assert (await thread.say("Hello")).output == "You said: Hello"
    assert [(turn.text, turn.usage.input_tokens) for turn in turns] == [("You said: Hello", 100), ("", 100)]


@pytest.mark.parametrize("make", [object, lambda: Agent(name="helper", mode="single_turn")])
def test_what_adk_cannot_run_is_refused_at_once(make):
    with pytest.raises(UnsupportedAgent, match=r"object|helper"):
        GoogleAdkAgent(make())
