"""Plants a secret in each kind of part, cuts it anywhere, and looks for it on every route and in storage."""

import asyncio
import base64
import html
import json
import re
from functools import partial
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlencode

import asyncpg
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from agent_events import AgentError, EventBus, encode
from agent_events.core import registry
from agent_events.core.deltas import fold
from agent_events.core.ids import new_id
from agent_events.events import (
    Activity,
    Checkpoint,
    Custom,
    Data,
    StatePatch,
    StateSnapshot,
    ToolResult,
)
from agent_events.parts import Annotation, Citation, Reasoning, Signature, Text, ToolCall, ToolCallDelta
from agent_events.server import Upstream
from agent_events.storage import Store
from agent_events.testing import Script
from agent_events.transforms import Hide, Redact
from tests.support import providers
from tests.support.a2a import a2a_client, message, text_of, updates_of
from tests.support.conversations import CONVERSATIONS, SCHEMA, anthropic_client
from tests.support.node import ag_ui_client
from tests.support.threads import contents, resume_points, run_input, user
from tests.support.use_chat import outline, read_stream

# No other text has this letter, so the smallest piece of the secret shows.
LETTER = "\U0001d516"
SECRET = LETTER * 6
REDACT = Redact(SECRET)
CUTS = st.lists(st.integers(0, 100), max_size=6)


def assert_no_secret(data):
    wrapped = re.findall(rb"agent-events\.1\.([\w=-]+)", data)
    data += b"".join(map(base64.urlsafe_b64decode, wrapped))
    found = re.search(LETTER.encode() + rb"|\\u[dD]835", data)
    assert not found, data[max(0, found.start() - 300) : found.end() + 50]


class Planter:
    """An agent that puts the secret in its reasoning and its tool's work, and `word` everywhere else."""

    def __init__(self, word, *, marks=()):
        self.word, self.marks, self.cuts = word, marks, []
        self.question = f"Is {word} valid?"
        self.before_final = None

    def pieces(self, text):
        edges = sorted({0, len(text), *(cut % len(text) for cut in self.cuts)})
        return [text[start:end] for start, end in pairwise(edges)]

    def first_turn(self):
        call = {"index": 2, "call_id": new_id(), "name": "lookup"}
        arguments, source = json.dumps({"card": SECRET}), Citation(url="https://example.com", quote=self.word)
        parts = [
            *(Reasoning(text=piece) for piece in self.pieces(f"Check {SECRET}")),
            Annotation(on="reasoning", signature=Signature(issuer="gemini", value="U0lH")),
            *(Text(index=1, text=piece) for piece in self.pieces(f"Checking {self.word}")),
            Annotation(index=1, on="text", citations=(source,)),
            *(ToolCallDelta(**call, fragment=piece) for piece in self.pieces(arguments)),
        ]
        fields = {"id": new_id(), "private": self.marks}
        deltas = [providers.delta(part, **fields) for part in parts]
        whole = *fold(deltas)[:2], ToolCall(**call, arguments=arguments)
        return deltas, providers.final(*whole, finish_reason="tool_calls", **fields)

    async def __call__(self, run):
        deltas, final = self.first_turn()
        for delta in deltas:
            await run.publish(delta)
        if self.before_final:
            await self.before_final(run)
        value = {"word": self.word}
        for event in (
            final,
            ToolResult(call_id=final.calls[0].call_id, output={"card": SECRET}),
            StateSnapshot(state=value),
            StatePatch(patch=({"op": "add", "path": f"/{self.word}", "value": value},)),
            Custom(name="note", value=value),
            Activity(activity_type="plan", content=value),
            Data(data=value),
            Checkpoint(value={"card": SECRET}),
        ):
            await run.publish(event)
        await run.turn(Script().text(*self.pieces(f" Yes, {self.word}")).usage(1, 1).chunks())
        run.result = value


def answers(verdict):
    return [text for role, text in contents(verdict) if role == "assistant"]


async def over_ag_ui(http, question):
    """Also resumes from some cursors, which must leave the client with what the whole stream does."""
    thread = new_id()
    live = (await http.post("/ag-ui", json=run_input(user(question), thread=thread))).content
    verdict, bodies = ag_ui_client(live), [live]
    points = list(resume_points(live))[:-1]
    for cursor, before in points[2 :: len(points) // 4]:
        rest = await http.get(f"/ag-ui/threads/{thread}/events", params={"after": cursor})
        assert ag_ui_client(before + rest.content)["messages"] == verdict["messages"]
        bodies.append(rest.content)
    restored = await http.get(f"/ag-ui/threads/{thread}/events")
    assert answers(ag_ui_client(restored.content)) == answers(verdict)
    return bodies, answers(verdict)


async def over_copilotkit(http, question):
    asked = run_input(user(question), thread=new_id())
    live = await http.post("/copilotkit/agent/default/run", json=asked)
    restored = await http.post("/copilotkit/agent/default/connect", json=asked)
    texts = answers(ag_ui_client(live.content))
    assert answers(ag_ui_client(restored.content)) == texts
    return [live.content, restored.content], texts


async def over_vercel_ai(http, question):
    """A message is a whole run, with a text for each turn."""
    asked = [{"id": new_id(), "role": "user", "parts": [{"type": "text", "text": question}]}]
    thread = new_id()
    live = await http.post("/vercel-ai", json={"id": thread, "messages": asked})
    _, reply = read_stream([live.content], asked)["messages"]
    again = await http.get(f"/vercel-ai/{thread}/stream", headers={"x-message-id": reply["id"]})
    assert outline(read_stream([again.content], asked)["messages"][1]) == outline(reply)
    return [live.content, again.content], [part["text"] for part in reply["parts"] if part["type"] == "text"]


async def over_a2a(streaming, http, question):
    async with a2a_client(http.url, streaming=streaming) as client:
        updates = await updates_of(client.send_message(message(question)))
    task = await http.get(f"/a2a/rest/tasks/{updates[0]['task']['id']}", headers={"a2a-version": "1.0"})
    texts = [text_of(artifact) for artifact in task.json()["artifacts"]]
    return [json.dumps(updates).encode(), task.content], list(filter(None, texts))


async def over_provider(target, path, http, question):
    """A response is one message for the whole run."""
    asked = [{"role": "user", "content": question}]
    request = {"input": asked} if target == "openai-responses" else {"messages": asked, "max_tokens": 9}
    whole = await http.post(path, json={"model": "m", **request})
    options = {"stream_options": {"include_usage": True}} if target == "openai-chat" else {}
    streamed = await http.post(path, json={"model": "m", "stream": True, **request, **options})
    providers.assert_well_formed(streamed.content, target)
    text = providers.summary(providers.python_sdk(streamed.content, target), target)["text"]
    assert providers.summary(whole.json(), target)["text"] == text
    return [whole.content, streamed.content], re.split("(?= Yes)", text)


# Each asks a question, and returns all the bytes that it got and the text of each turn as its client has it.
ROUTES = {
    "ag-ui": over_ag_ui,
    "copilotkit": over_copilotkit,
    "vercel-ai": over_vercel_ai,
    "a2a streamed": partial(over_a2a, True),
    "a2a blocking": partial(over_a2a, False),
    "anthropic": partial(over_provider, "anthropic", "/v1/messages"),
    "chat": partial(over_provider, "openai-chat", "/v1/chat/completions"),
    "responses": partial(over_provider, "openai-responses", "/v1/responses"),
}
# These show any stored session, whichever route it came by.
RELOADS = [
    *(f"/ag-ui/threads{rest}" for rest in ("", "/{id}", "/{id}/events", "/{id}/messages")),
    *(f"/copilotkit/threads{rest}" for rest in ("", "/{id}/events", "/{id}/messages", "/{id}/state")),
    "/vercel-ai/{id}/messages",
    "/a2a/rest/tasks?includeArtifacts=true&contextId={id}",
]

HIDDEN = ("reasoning", "tool-args", "tool-results")
SETUPS = {
    "hiding view": ("it", (), {"view": Hide(*HIDDEN)}),
    "marks": ("it", HIDDEN, {}),
    "redacting view": (SECRET, (), {"view": REDACT}),
    "redacting filter": (SECRET, (), {"filters": REDACT}),
}


def as_customer(request):
    return "customer"


async def console_pages(http, session_id):
    """Fetches the lists, the charts, a session's live stream, and every page that its transcript links to."""
    transcript = await http.get("/console/session", params={"id": session_id})
    [run] = await http.store.runs(session_id=session_id, limit=1)
    live = "/console/live?" + urlencode({"session": session_id, "run": run.id, "first": 0})
    linked = set(map(html.unescape, re.findall(r'(?:<a [^>]*href|data-key)="(/[^"]*)"', transcript.text)))
    return [
        transcript.content,
        *[(await http.get(path)).raise_for_status().content for path in (live, *linked)],
    ]


async def check_route(http, agent, route):
    bodies, texts = await ROUTES[route](http, agent.question)
    shown = agent.word.replace(SECRET, "[redacted]")
    assert texts == [f"Checking {shown}", f" Yes, {shown}"]
    [session] = await http.store.sessions(limit=1)
    for path in RELOADS:
        response = await http.get(path.format(id=session.id), headers={"a2a-version": "1.0"})
        bodies.append(response.raise_for_status().content)
    assert_no_secret(b"".join(bodies))


async def test_no_route_gives_the_secret_away(serve):
    agent = Planter(SECRET)
    agent.cuts = [8, 11, 14]
    http = await serve(
        agent, authenticate=as_customer, routes=registry.ROUTES, view=[Hide("tool-args"), REDACT]
    )
    for route in ROUTES:
        await check_route(http, agent, route)


@pytest.mark.exhaustive
@pytest.mark.parametrize("setup", SETUPS)
@settings(max_examples=4, phases=[Phase.explicit, Phase.generate])
@given(cuts=CUTS)
@example(cuts=list(range(100)))
async def test_no_route_gives_it_away_however_it_is_cut(serve, setup, cuts):
    word, marks, options = SETUPS[setup]
    agent = Planter(word, marks=marks)
    agent.cuts = cuts
    http = await serve(agent, authenticate=as_customer, routes=registry.ROUTES, **options)
    for route in ROUTES:
        await check_route(http, agent, route)


@pytest.mark.exhaustive
@pytest.mark.parametrize("route", ROUTES)
async def test_the_search_finds_a_secret_that_nothing_keeps_back(serve, route):
    bodies, _ = await ROUTES[route](await serve(Planter("it")), "Hi")
    with pytest.raises(AssertionError):
        assert_no_secret(b"".join(bodies))


async def test_an_operator_finds_the_secret_in_the_console_whatever_the_view(serve):
    http = await serve(Planter("it", marks=HIDDEN), view=REDACT)
    await http.post("/ag-ui", json=run_input())
    transcript, live, *_ = await console_pages(http, "t")
    for body in (transcript, live):
        with pytest.raises(AssertionError):
            assert_no_secret(body)


@pytest.mark.parametrize("setup", ["hiding view", "redacting view"])
@settings(max_examples=8)
@given(cuts=CUTS)
async def test_no_encoding_has_the_secret(setup, cuts):
    word, _, options = SETUPS[setup]
    agent, bus, events = Planter(word), EventBus(), []
    agent.cuts = cuts
    bus.subscribe(lambda run, event: events.append(event))
    async with bus.run(input=agent.question) as run:
        await agent(run)
    for target in registry.TARGETS.built_in:
        output = b"".join(encode(events, target, **options))
        assert output
        assert_no_secret(output)


async def stored_bytes(database):
    """Every byte of the database's files, with its write-ahead log and its deleted rows."""
    if not database.startswith("postgresql"):
        return b"".join(path.read_bytes() for path in Path(database).parent.glob("sessions.db*"))
    connection = await asyncpg.connect(database)
    try:
        await connection.execute("CHECKPOINT")
        folder = Path(await connection.fetchval("SHOW data_directory"))
        own = await connection.fetchval("SELECT oid FROM pg_database WHERE datname = current_database()")
        log = await connection.fetchval("SELECT pg_walfile_name(pg_current_wal_lsn())")
    finally:
        await connection.close()
    return b"".join(path.read_bytes() for path in [*folder.glob(f"base/{own}/*"), folder / "pg_wal" / log])


async def test_a_filter_keeps_the_secret_out_of_storage_spans_and_the_log(
    serve, database, otel, caplog, monkeypatch
):
    async def until_journaled(run):
        async with asyncio.timeout(30):
            while not any([getattr(event, "partial", False) async for event in store.replay(run.session_id)]):
                await asyncio.sleep(0.005)

    def declines(card):
        raise ValueError(f"{SECRET} was declined")

    async def agent(run):
        await planter(run)
        for tool in (declines, lambda card: SECRET):
            turn = await run.turn(Script().text(SECRET).call("pay", json.dumps({"card": SECRET})).chunks())
            await run.call_tool(turn.calls[0], tool)
        await run.turn(Script().fail(f"{SECRET} is not allowed").chunks())
        await run.turn([*Script().text("a").cut().chunks(), {"choices": SECRET[:3]}])
        raise errors.pop()

    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    planter, store = Planter(SECRET), Store(database, flush_interval=0.001)
    planter.before_final, errors = until_journaled, [RuntimeError(SECRET), AgentError(SECRET)]
    http = await serve(agent, db=store, filters=REDACT)
    for planter.cuts in ([8, 11, 14], list(range(100))):
        body = run_input(user(planter.question), thread=new_id(), state={"card": SECRET})
        assert_no_secret((await http.post("/ag-ui", json=body)).content)

    spans = "".join(span.to_json() for span in otel.spans()).encode()
    for written in (await stored_bytes(database), spans, caplog.text.encode()):
        assert b"[redacted]" in written
        assert_no_secret(written)


async def test_a_view_redacts_a_secret_that_the_titles_end_would_cut(serve):
    http = await serve(lambda run: Script().text("Hi").chunks(), view=REDACT)
    for padding in range(len(SECRET) // 2):
        await http.post("/ag-ui", json=run_input(user("x" * padding + f"{SECRET} " * 300), thread=new_id()))
    assert_no_secret((await http.get("/ag-ui/threads")).content)


@pytest.mark.parametrize("history", ["client", pytest.param("server", marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("setup", SETUPS)
async def test_a_client_that_sends_its_copy_back_has_edited_nothing(serve, setup, history):
    word, marks, options = SETUPS[setup]
    agent = Planter(word, marks=marks)
    http, question = await serve(agent, history=history, **options), user(agent.question)
    copy = ag_ui_client((await http.post("/ag-ui", json=run_input(question))).content)["messages"]
    before = [each.message for each in await http.store.history("t")]
    await http.post("/ag-ui", json=run_input(question, *copy, user("Thanks")))
    after = [each.message for each in await http.store.history("t")]
    assert after[: len(before)] == before
    assert after[len(before)].text == "Thanks"


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "client", ["ag-ui", "a2a json-rpc", "a2a blocking", "anthropic streamed", "responses whole"]
)
async def test_a_client_still_runs_its_own_tool(serve, client):
    http = await serve(view=Hide("reasoning", "tool-calls"))
    assert await CONVERSATIONS[client](http.url) == (("get_weather", {"city": "Paris"}), "It is sunny.")


async def test_a_reload_shows_the_clients_own_call_whole(serve):
    http = await serve(view=Hide("tool-args"))
    await CONVERSATIONS["ag-ui"](http.url)
    [session] = await http.store.sessions()
    for path in ("events", "messages"):
        assert r"\"Paris\"" in (await http.get(f"/ag-ui/threads/{session.id}/{path}")).text


@pytest.mark.parametrize("view", [Hide("reasoning"), REDACT], ids=["hidden", "redacted"])
async def test_the_model_gets_back_the_thinking_that_a_provider_client_never_saw(serve, model, view):
    thought = Reasoning(text=SECRET, signature=Signature(issuer="anthropic", value="SIGNED"))
    call = providers.tool_call("toolu_1", "get_weather", '{"city": "Paris"}')
    turns = [providers.final(thought, call, finish_reason="tool_calls"), providers.final(Text(text="Sunny."))]
    model.script = [list(encode([turn], "anthropic")) for turn in turns]
    http = await serve(Upstream(model.url, protocol="anthropic"), view=view)
    messages = [{"role": "user", "content": "Weather?"}]
    request = {"model": "m", "max_tokens": 9, "tools": [{"name": "get_weather", "input_schema": SCHEMA}]}
    async with anthropic_client(http.url) as client:
        asked = await client.messages.create(**request, messages=messages)
        assert_no_secret(asked.to_json().encode())
        result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "Sun"}
        messages += [{"role": "assistant", "content": asked.content}, {"role": "user", "content": [result]}]
        await client.messages.create(**request, messages=messages)
    sent = model.requests[-1].body["messages"][1]["content"][0]
    assert sent == {"type": "thinking", "thinking": SECRET, "signature": "SIGNED"}


async def test_a_filter_that_raises_fails_the_run_and_lets_nothing_through(serve):
    def broken(text):
        if LETTER in text:
            raise ValueError(text)
        return []

    http = await serve(Planter("it"), filters=Redact(broken))
    body = (await http.post("/ag-ui", json=run_input())).content
    assert ag_ui_client(body)["ending"]["message"] == "The transform Redact failed with ValueError."
    assert_no_secret(body + b"".join([line async for line in http.store.export()]))
