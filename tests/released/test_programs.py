"""The programs in the docs of release 0.2 still run. Those that need a framework are in tests/frameworks.

0.2/docs has each page's code as it was. A fragment is given the names that its page's prose speaks of.
"""

import os
import subprocess
import sys
from types import SimpleNamespace

import httpx
import pytest
from openai import AsyncOpenAI

from agent_events import EventBus, Store, encode, wrap
from agent_events.server import App
from examples.replayed_model import ANSWERING, QUESTION, get_weather, serve
from tests.storage.tools import collect, final, say
from tests.support.examples import check_example, code_blocks, examples, run_block
from tests.support.released import RELEASED
from tests.support.serving import serving

RELEASE = RELEASED / "0.2"
ANSWER = "It is 4 °C and raining in Oslo."


@pytest.fixture(autouse=True)
def reader(tmp_path, monkeypatch):
    """Puts the reader in an empty folder, with a model on loopback."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", serve(seconds_a_line=0))
    monkeypatch.setenv("OPENAI_API_KEY", "none")


def blocks(page):
    return code_blocks(RELEASE / "docs" / page)


async def run_page(page, which=slice(None), **names):
    for block in blocks(page)[which]:
        await run_block(block, names)
    return names


async def agent(run):
    await run.turn(ANSWERING.chunks())


async def answer_of(app, **fields):
    body = {"threadId": "t", "runId": "r", "messages": [{"role": "user", "content": QUESTION}], **fields}
    async with serving(app) as url, httpx.AsyncClient(trust_env=False) as http:
        response = await http.post(f"{url}/ag-ui", json=body)
    return [event for event in wrap([response.content]) if event.type == "llm_response"][-1].text


@pytest.mark.exhaustive
@pytest.mark.parametrize("path", examples(with_framework=False, root=RELEASE), ids=lambda path: path.name)
def test_an_example_runs(path, tmp_path):
    check_example(path, tmp_path)


async def test_streams_are_wrapped_tapped_and_stored(capsys):
    await run_page("sources.md")
    await run_page("frameworks.md", get_weather=get_weather)
    assert "RUN_FINISHED" in capsys.readouterr().out
    async with Store("sessions.db") as store:
        assert [len(await store.history(f"session-{number}")) for number in (1, 2)] == [4, 2]


async def test_streams_are_encoded():
    frames = []

    async def send(frame):
        frames.append(frame)

    async with AsyncOpenAI() as client:
        request = client.chat.completions.create(model="any", messages=[{"role": "user"}], stream=True)
        await run_page("targets.md", encode=encode, wrap=wrap, request=request, send=send)
    assert b"message_stop" in frames[-1]
    names = await run_page("ui-kits.md", encode=encode, events=ANSWERING.events(), body={"messages": []})
    assert b"and raining" in b"".join(names["frames"])


async def test_requests_are_converted():
    body = {"model": "any", "max_tokens": 9, "messages": [{"role": "user", "content": QUESTION}]}
    async with EventBus().run(input=QUESTION) as run, AsyncOpenAI() as client:
        names = await run_page("history.md", slice(1), body=body, run=run, client=client)
    assert names["upstream_body"]["messages"] == body["messages"]
    assert names["final"].calls[0].name == "get_weather"


async def test_sessions_are_queried_and_resumed(capsys):
    async with Store("sessions.db") as store:
        await say(EventBus(store), "demo", final(), owner="ann")
        await run_page("operators.md")
        assert capsys.readouterr().out == "ann None 1\n"
        assert (await store.session("demo")).title == "Trip to Paris"
        followed, fed, sent = await collect(store.follow("demo")), [], []
        names = {
            "translator": SimpleNamespace(feed=fed.append),
            "send": lambda cursor, _: sent.append(cursor),
        }
        await run_page("database.md", store=store, session_id="demo", cursor=followed[1][0], **names)
    assert fed == [event for _, event in followed]
    assert sent == [cursor for cursor, _ in followed[2:]]


@pytest.mark.parametrize("page", ["a2a.md", "threads.md"])
async def test_a_function_is_served(page):
    assert await answer_of((await run_page(page, App=App, agent=agent))["app"]) == ANSWER


async def test_the_guides_tool_loop_is_served():
    assert await answer_of(App((await run_page("serving.md", slice(1, 2)))["agent"])) == ANSWER


async def test_the_guides_approval_is_asked_and_answered(tmp_path, monkeypatch):
    (tmp_path / "my_loop.py").write_text(blocks("serving.md")[1], encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    careful = (await run_page("serving.md", slice(2, 3)))["agent"]
    del sys.modules["my_loop"]
    await answer_of(App(careful, "chat.db"))
    async with Store("chat.db") as store:
        [question] = [event for event in await collect(store.replay("t")) if event.type == "interrupt"]
    resume = [{"interruptId": question.interrupt_id, "status": "resolved", "payload": {"approved": True}}]
    assert await answer_of(App(careful, "chat.db"), runId="next", messages=[], resume=resume) == ANSWER


async def test_privacy_holds():
    names = await run_page("privacy.md", slice(1))
    assert await answer_of(names["app"]) == "I blocked [redacted]."
    await run_page("privacy.md", slice(2, None), **names)


async def test_a_view_by_owner_is_refused_with_its_upgrade_step():
    with pytest.raises(TypeError, match="as view_for"):
        await run_page("privacy.md", slice(2))


@pytest.mark.parametrize("page", ["upstreams.md", "remote-agents.md"])
async def test_an_app_for_another_server_is_built(page):
    """These name addresses that are not ours to call."""
    assert isinstance((await run_page(page, key="none"))["app"], App)


async def test_a_caller_is_authenticated(monkeypatch):
    async def user_with_token(token):
        return SimpleNamespace(id=token)

    monkeypatch.setitem(sys.modules, "my_users", SimpleNamespace(user_with_token=user_with_token))
    authenticate = (await run_page("production.md"))["authenticate"]
    caller = await authenticate(SimpleNamespace(headers={"authorization": "Bearer ann"}))
    assert (caller.owner, caller.context.id) == ("ann", "ann")


def test_a_package_adds_a_source_and_a_target(tmp_path):
    *formats, checks = blocks("extending.md")
    (tmp_path / "parrot.py").write_text("\n".join(formats))
    (info := tmp_path / "parrot-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: parrot\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[agent_events.sources]\nparrot = parrot:ParrotDecoder\n"
        "[agent_events.targets]\ntranscript = parrot:TranscriptEncoder\n"
    )
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    subprocess.run([sys.executable, "-c", checks], env=os.environ | {"PYTHONPATH": path}, check=True)
