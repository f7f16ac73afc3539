"""Filters and views as a user writes them: they drop, hold back or raise, at any point of a run."""

from functools import partial

import pytest

from agent_events import EventBus, encode, tap
from agent_events.errors import TransformError
from agent_events.events import Custom, InputMessage, LlmResponse, Message, RunEnd, RunStart
from agent_events.parts import Text
from agent_events.server import App
from agent_events.storage import Store
from agent_events.testing import Script
from agent_events.transforms import Hide, Redact
from tests.support.conversations import CONVERSATIONS
from tests.support.node import ag_ui_client
from tests.support.threads import contents, reloaded, run_input, sent, user
from tests.support.turns import chunk


class Keeps:
    def __init__(self, kinds):
        self.kinds = kinds

    def feed(self, event):
        return [event] if isinstance(event, self.kinds) else []

    def close(self):
        return []


class Holds:
    """Holds back these kinds of event until it is closed, or only the last `most` of them."""

    def __init__(self, kinds=object, most=10**6):
        self.kinds, self.most, self.held = kinds, most, []

    def feed(self, event):
        if not isinstance(event, self.kinds):
            return [event]
        self.held.append(event)
        return [self.held.pop(0)] if len(self.held) > self.most else []

    def close(self):
        return self.held


class RaisesOn(Keeps):
    def feed(self, event):
        if isinstance(event, self.kinds):
            raise ValueError("SECRET")
        return [event]

    def close(self):
        if self.kinds == ():
            raise ValueError("SECRET")
        return []


LOSSLESS = {
    "holds all": Holds,
    "holds turns": Holds(LlmResponse),
    "is one behind": [Holds(most=1), Redact("SECRET")],
    "keeps only messages": lambda: [Keeps(Message)],
}


async def echo(run):
    return [chunk(content="re "), chunk("stop", content=run.history[-1].text)]


@pytest.mark.parametrize("place", ["view", "filters"])
@pytest.mark.parametrize("kind", LOSSLESS)
async def test_a_thread_is_whole_live_and_reloaded(serve, place, kind):
    http = await serve(echo, history="server", **{place: LOSSLESS[kind]})
    first = await sent(http, user("a"))
    in_step = await sent(http, *first["messages"], user("b"))
    assert [text for _, text in contents(in_step)] == ["a", "re a", "b", "re b"]
    blank = await sent(http, user("c"))
    page = (await http.get("/ag-ui/threads/t/messages")).json()
    assert contents(blank) == contents(await reloaded(http)) == contents(page)
    assert (len(page["messages"]), blank["ending"]["outcome"]) == (6, {"type": "success"})


@pytest.mark.parametrize("client", ["a2a json-rpc", "chat streamed", "anthropic whole", "responses streamed"])
@pytest.mark.parametrize("kind", ["holds all", "holds turns"])
async def test_what_a_view_held_back_reaches_every_client(serve, client, kind):
    http = await serve(view=LOSSLESS[kind])
    assert await CONVERSATIONS[client](http.url) == (("get_weather", {"city": "Paris"}), "It is sunny.")


@pytest.mark.parametrize("kind", LOSSLESS)
def test_a_lone_turn_is_whole(kind):
    frames = encode(
        Script().text("a", "b").events(), "ag-ui", view=LOSSLESS[kind], session_id="s", run_id="r"
    )
    seen = ag_ui_client(list(frames))
    assert (contents(seen), seen["ending"]["runId"]) == ([("assistant", "ab")], "r")


@pytest.mark.parametrize("place", ["view", "filters"])
@pytest.mark.parametrize("point", [RunStart, LlmResponse, RunEnd, ()], ids=["start", "turn", "end", "close"])
async def test_one_that_raises_fails_the_run_for_every_client(serve, place, point):
    http = await serve(echo, **{place: RaisesOn(point)})
    chat = {"model": "m", "messages": [{"role": "user", "content": "a"}]}
    for path, body in (("/ag-ui", run_input()), ("/v1/chat/completions", chat)):
        answer = await http.post(path, json=body)
        assert "The transform RaisesOn failed with ValueError." in answer.text
        assert "SECRET" not in answer.text
        assert answer.status_code == 500 or "RUN_ERROR" in answer.text.splitlines()[-2]


async def test_a_filter_that_raises_on_the_input_stores_nothing(serve):
    http = await serve(echo, filters=RaisesOn(InputMessage))
    text = {"role": "user", "content": "a"}
    a2a = {"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "a"}]}}
    for path, body in {
        "/ag-ui": run_input(),
        "/vercel-ai": {
            "id": "v",
            "messages": [{"id": "u", "role": "user", "parts": [{"type": "text", "text": "a"}]}],
        },
        "/v1/messages": {"model": "m", "max_tokens": 9, "messages": [text]},
        "/a2a": {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": a2a},
    }.items():
        answer = await http.post(path, json=body, headers={"a2a-version": "1.0"})
        assert "The transform RaisesOn failed with ValueError." in answer.text, path
    assert list(await http.store.sessions()) == []


@pytest.mark.parametrize("filters", [Keeps(Custom), Holds()], ids=["drops", "holds"])
async def test_no_filter_makes_a_failed_turn_a_success(filters):
    async with EventBus(filters=filters).run() as run:
        await run.turn([chunk(content="Cut")])
    assert run.end.outcome == "failed"


@pytest.mark.parametrize("first", [Keeps(Message), Holds()], ids=["drops", "holds"])
async def test_a_runs_result_passes_every_filter(first):
    async with EventBus(filters=[first, Redact("SECRET")]).run() as run:
        run.result = "SECRET"
    assert run.end.result == (None if isinstance(first, Keeps) else "[redacted]")


@pytest.mark.parametrize(
    "setting",
    [{"view": partial(Hide, "text")}, {"view_for": lambda owner: [Holds, Hide("text")]}],
    ids=["factory", "owner"],
)
async def test_a_function_makes_a_view_with_or_without_the_owner(serve, setting):
    http = await serve(echo, authenticate=lambda request: "ann", **setting)
    assert contents(await sent(http, user("a"))) == [("user", "a")]


def test_a_transform_with_no_close_is_refused_at_once(tmp_path):
    class Half:
        def feed(self, event):
            return [event]

    with pytest.raises(TypeError, match="feed and close"):
        App(echo, tmp_path / "s.db", view=Half)


async def test_a_tap_gives_the_original_and_stores_what_the_filters_leave(tmp_path):
    chunks, db = Script().text("a SEC", "RET").chunks(), tmp_path / "s.db"
    assert (
        list(tap(chunks, db=db, bus=EventBus(filters=Redact("SECRET")), session="s", input="SECRET"))
        == chunks
    )
    with pytest.raises(TransformError):
        list(tap(chunks, db=db, bus=EventBus(filters=RaisesOn(LlmResponse)), session="t"))
    async with Store(db) as store:
        assert [row.message.text for row in await store.history("s")] == ["[redacted]", "a [redacted]"]
        assert (await store.session("t")).status == "failed"


async def test_a_user_message_that_is_marked_private_reaches_only_the_agent(serve):
    http = await serve(lambda run: f"Seen {len(run.history)}.", history="server")
    note = InputMessage(parts=(Text(text="SECRET"),), private=("all",))
    async with EventBus(http.store).run("t", note) as run:
        await run.publish(note.model_copy(update={"message_id": "later"}))
    assert "SECRET" not in (await http.get("/ag-ui/threads/t/events")).text
    assert contents(await sent(http, user("a"))) == [("user", "a"), ("assistant", "Seen 3.")]
    for path in ("", "/t", "/t/events", "/t/messages", "/t/branches"):
        assert "SECRET" not in (await http.get(f"/ag-ui/threads{path}")).text, path


async def test_a_filter_gets_all_else_that_a_client_gives_the_model_or_the_store(serve, model):
    http = await serve(filters=Redact("SECRET"))
    await http.post("/v1/responses", json={"model": "m", "instructions": "SECRET", "input": "a"})
    seen = await sent(http, user("a"), context=[{"description": "Card", "value": "SECRET"}])
    answers = [
        await http.patch("/ag-ui/threads/t", json={"title": "SECRET"}),
        await http.patch("/ag-ui/threads/t", json={"title": "Mine", "metadata": {"card": "SECRET"}}),
        await http.put(
            f"/ag-ui/threads/t/messages/{seen['messages'][-1]['id']}/feedback",
            json={"score": 1, "comment": "SECRET"},
        ),
    ]
    texts = [*(str(request.body) for request in model.requests), *(answer.text for answer in answers)]
    assert [("SECRET" in text, "[redacted]" in text) for text in texts] == [(False, True)] * 5
