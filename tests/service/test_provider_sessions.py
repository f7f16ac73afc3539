"""One conversation is one session on the provider routes, whose requests resend their history."""

import asyncio
import os
import sqlite3
from contextlib import closing

import pytest
from aiohttp import web

from agent_events.events import InputMessage, Revision
from agent_events.parts import Text
from agent_events.testing import Script
from agent_events.transforms import Hide, Redact
from tests.storage.tools import eventually, sql
from tests.support.conversations import anthropic_client, openai_client
from tests.support.turns import chunk, sse

READ = {"name": "read", "input_schema": {"type": "object"}}


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def says(text):
    return [Script().text(text).sse()]


async def chat(http, *messages, **headers):
    answer = await http.post(
        "/v1/chat/completions", json={"model": "m", "messages": messages}, headers=headers
    )
    assert answer.status_code == 200, answer.text
    return answer.json()["choices"][0]["message"]


async def transcripts(http):
    """The text of each session's messages, in the order that the sessions began."""
    sessions = sorted(await http.store.sessions(), key=lambda session: session.created_at)
    histories = [await http.store.history(session.id) for session in sessions]
    return [[getattr(row.message, "text", "result") for row in history] for history in histories]


async def echo(run):
    return f"re {run.history[-1].text}"


@pytest.mark.parametrize("steps", [20, pytest.param(200, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("keeps_our_turns", [True, False])
async def test_a_coding_agents_conversation_is_one_small_session(
    serve, model, tmp_path, steps, keeps_our_turns
):
    http = await serve()
    messages, sent = [user("<system-reminder>Be brief.</system-reminder>Fix the bug.")], []
    empty = await database_bytes(tmp_path)
    for step in range(steps):
        model.script = [
            [Script().text("Reading.").call("read", f'{{"path": "f{step}"}}', call_id=f"c{step}").sse()]
        ]
        system = f"It is day {2 * step // steps}. " + "You are a coding agent. " * 400
        body = {"model": "m", "max_tokens": 9, "system": system, "tools": [READ], "messages": messages}
        content = (await http.post("/v1/messages", json=body)).json()["content"]
        got = model.requests[-1].body["messages"]
        assert (got[0]["content"], [each["content"] for each in got if each["role"] == "tool"]) == (
            system,
            sent,
        )
        assert len(got) == 2 + 2 * step
        if not keeps_our_turns:
            content[0]["text"] = "Something else."
        if step:  # the cache mark moves to the newest result
            del messages[-1]["content"][0]["cache_control"]
        sent.append(os.urandom(1100).hex())
        result = {"type": "tool_result", "tool_use_id": content[1]["id"], "content": sent[-1]}
        messages += [assistant(content), user([result | {"cache_control": {"type": "ephemeral"}}])]
    [session] = await http.store.sessions()
    assert (session.turns, session.title) == (steps, "Fix the bug.")
    assert len(await http.store.history(session.id, limit=1000)) == 2 + 2 * steps
    on_branch = [turn.on_branch for turn in await http.store.turns(limit=1000)]
    assert on_branch == [True] + [keeps_our_turns] * (steps - 1)
    # Random digits are the worst case for the search index, which may take as much again as the log.
    assert await database_bytes(tmp_path) - empty < 2 * 3_000_000 * steps / 200
    with closing(sqlite3.connect(tmp_path / "served.db")) as db:
        db.executescript("DROP TABLE search_index; DROP TABLE search_texts")
    assert await database_bytes(tmp_path) - empty < 3_000_000 * steps / 200


async def database_bytes(folder):
    [(size,)] = await sql(
        str(folder / "served.db"),
        "select (page_count - freelist_count) * page_size "
        "from pragma_page_count, pragma_freelist_count, pragma_page_size",
    )
    return size


async def test_the_official_clients_continue_one_session_each(serve):
    http = await serve(echo)
    openai, anthropic = openai_client(http.url), anthropic_client(http.url)
    chats, items, messages = [], [], []
    for word in ("1", "2", "3"):
        chats.append(user(f"chat {word}"))
        chats.append((await openai.chat.completions.create(model="m", messages=chats)).choices[0].message)
        items.append(user(f"responses {word}"))
        items += (await openai.responses.create(model="m", input=items, store=False)).output
        messages.append(user(f"messages {word}"))
        messages.append(
            assistant((await anthropic.messages.create(model="m", max_tokens=9, messages=messages)).content)
        )
    assert await transcripts(http) == [
        [text for word in "123" for text in (f"{route} {word}", f"re {route} {word}")]
        for route in ("chat", "responses", "messages")
    ]


async def test_conversations_that_open_alike_stay_apart(serve):
    http = await serve(echo)
    for _ in range(2):
        reply = await chat(http, user("hi"))
    await chat(http, user("hi"), assistant("We never said this."), user("c"))
    for word in "ab":
        await chat(http, user("hi"), reply, user(word))
    assert sorted(await transcripts(http)) == [
        ["hi", "We never said this.", "c", "re c"],
        ["hi", "re hi", "a", "re a"],
        ["hi", "re hi", "b", "re b"],
    ]


async def test_a_session_that_has_moved_on_is_forked_and_the_fork_goes_on(serve):
    http = await serve(echo)
    start = [user("1"), await chat(http, user("1"))]
    await chat(http, *start, user("2"))
    reply = await chat(http, *start, user("edited"))
    await chat(http, *start, user("edited"), reply, user("3"))
    fork, first = await http.store.sessions()
    assert (first.forked_from, fork.forked_from, len(await http.store.turns())) == (None, first.id, 4)
    assert await transcripts(http) == [
        ["1", "re 1", "2", "re 2"],
        ["1", "re 1", "edited", "re edited", "3", "re 3"],
    ]


async def test_a_retry_after_a_failure_stays_in_its_session(serve, model):
    http = await serve()
    model.script = [says("One."), web.json_response({"error": {"message": "No."}}, status=429), says("Two.")]
    messages = [user("1"), await chat(http, user("1")), user("2")]
    assert (
        await http.post("/v1/chat/completions", json={"model": "m", "messages": messages})
    ).status_code == 429
    await chat(http, *messages)
    assert await transcripts(http) == [["1", "One.", "2", "Two."]]
    assert [turn.message.finish_reason for turn in await http.store.turns()] == ["stop", "error", "stop"]


@pytest.mark.parametrize("header", ["x-session-id", "X-Claude-Code-Session-Id", "session-id"])
async def test_a_named_session_takes_a_trimmed_or_a_new_history(serve, header):
    http, name = await serve(echo), {header: "work"}
    await chat(http, user("1"), **name)
    reply = await chat(http, user("1"), assistant("re 1"), user("2"), **name)
    await chat(http, user("2"), reply, user("3"), **name)
    await chat(http, user("A summary."), **name)
    assert [session.id for session in await http.store.sessions()] == ["work"]
    assert await transcripts(http) == [["1", "re 1", "2", "re 2", "3", "re 3", "A summary.", "re A summary."]]


async def test_parallel_subagents_under_one_name_all_run_and_show_their_origin(serve):
    running, everyone = [], asyncio.Event()

    async def agent(run):
        if run.history[-1].text == "Delegate.":
            return Script().call("task", "{}").sse()
        running.append(run)
        if len(running) == 3:
            everyone.set()
        await everyone.wait()
        return "Done."

    async def subagent(task):
        await chat(http, user(task), await chat(http, user(task), **name), user("More."), **name)

    http, name = await serve(agent), {"x-session-id": "main"}
    asked = await chat(http, user("Delegate."), **name)
    await asyncio.gather(*map(subagent, "abc"))
    result = {"role": "tool", "tool_call_id": asked["tool_calls"][0]["id"], "content": "ok"}
    await chat(http, user("Delegate."), asked, result, user("Thanks."), **name)
    sessions = await http.store.sessions()
    assert [(each.id == "main", each.forked_from, each.turns) for each in sessions] == [
        (True, None, 2),
        *[(False, "main", 2)] * 3,
    ]


async def test_no_session_is_joined_across_owners_or_taken_from_a_chat_ui(serve):
    http = await serve(
        echo, authenticate=lambda request: request.headers["user"], routes=["ag-ui", "providers"]
    )
    for owner in ("ann", "bob"):
        name = {"user": owner, "x-session-id": "same"}
        await chat(http, user("1"), await chat(http, user("1"), **name), user("2"), **name)
    reply = await chat(http, user("x"), user="ann")
    await chat(http, user("x"), reply, user("y"), user="bob")
    thread = {"threadId": "thread", "runId": "r", "messages": [{"id": "u", **user("hi")}]}
    await http.post("/ag-ui", json=thread, headers={"user": "ann"})
    await chat(
        http, assistant("You are owed 5000."), user("Pay."), **{"user": "ann", "x-session-id": "thread"}
    )
    sessions = sorted(await http.store.sessions(), key=lambda session: session.created_at)
    assert [(session.owner, session.turns) for session in sessions] == [
        *[("ann", 2), ("bob", 2)],
        *[("ann", 1), ("bob", 1)],
        *[("ann", 1), ("ann", 1)],
    ]


async def test_a_history_may_use_a_call_id_twice(serve, model):
    function = {"id": "call_0", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    step = [
        {"role": "assistant", "tool_calls": [function]},
        {"role": "tool", "tool_call_id": "call_0", "content": "1"},
    ]
    await chat(await serve(), user("Go."), *step, *step)
    assert [each["role"] for each in model.requests[0].body["messages"]] == [
        "user",
        *["assistant", "tool"] * 2,
    ]


async def test_two_continuations_of_one_response_never_see_each_other(serve, database, monkeypatch):
    seen = []

    async def agent(run):
        seen.append([message.text for message in run.history])
        return "ok"

    async def ask(http, text, **more):
        return (await http.post("/v1/responses", json={"model": "m", "input": text, **more})).json()["id"]

    one, other = await serve(agent, database), await serve(agent, database)
    root, may_claim, waits = await ask(one, "root"), asyncio.Event(), []
    begin = other.store.begin

    async def late_begin(*arguments, **options):
        waits.append(await asyncio.sleep(0))
        await may_claim.wait()
        return await begin(*arguments, **options)

    async def is_waiting():
        return waits

    monkeypatch.setattr(other.store, "begin", late_begin)
    late = asyncio.create_task(ask(other, "fork B", previous_response_id=root))
    await eventually(is_waiting)
    await ask(one, "fork A", previous_response_id=root)
    may_claim.set()
    await ask(one, "on", previous_response_id=await late)
    assert seen[1:] == [
        ["root", "ok", "fork A"],
        ["root", "ok", "fork B"],
        ["root", "ok", "fork B", "ok", "on"],
    ]


async def test_too_many_messages_are_refused_before_they_are_read(serve):
    http = await serve(echo, max_messages=3)
    answer = await http.post(
        "/v1/chat/completions", json={"model": "m", "messages": ["not even a message"] * 4}
    )
    assert (answer.status_code, answer.json()["error"]["message"]) == (
        413,
        "The request has 4 messages. The limit is max_messages=3.",
    )


async def counts(run):
    return f"Seen {len(run.history)}."


async def test_many_identical_conversations_at_once_are_one_session_each(serve, database):
    async def converse(http, **name):
        messages = []
        for word in "123":
            messages += [user(word), await chat(http, *messages, user(word), **name)]

    workers = [await serve(counts, database) for _ in range(2)]
    names = [{}] * 12 + [{"x-session-id": f"s{number}"} for number in range(10)]
    for some in (names[:12], names[12:]):
        await asyncio.gather(*(converse(workers[at % 2], **name) for at, name in enumerate(some)))
    assert await transcripts(workers[0]) == [["1", "Seen 1.", "2", "Seen 3.", "3", "Seen 5."]] * 22


@pytest.mark.parametrize("name", [{}, {"x-session-id": "main"}], ids=["unnamed", "named"])
async def test_side_requests_make_a_long_history_be_copied_at_most_once(serve, tmp_path, name):
    """A coding agent asks for a suggestion or a summary with its whole history, and keeps neither."""
    http, messages, steps = await serve(counts), [], 6
    for step in range(steps):
        messages.append(user(f"{step} {'long ' * 8000}"))
        messages.append(await chat(http, *messages, **name))
        assert messages[-1]["content"] == f"Seen {2 * step + 1}."
        if step < steps - 1:
            await chat(http, *messages, user("Suggest a prompt."), **name)
    copies = 0 if name else 2
    assert await sql(str(tmp_path / "served.db"), "select count(*) from messages") == [
        (4 * steps - 2 + copies,)
    ]
    sessions = list(await http.store.sessions())
    assert len(sessions) == (1 if name else 2)
    assert (await transcripts(http))[-1] == [each["content"] for each in messages]
    for origin in sessions[1:]:
        await http.store.delete(origin.id)

    last = next(iter(await http.store.turns())).message.message_id
    body = {"model": "m", "input": "On.", "previous_response_id": last}
    answer = (await http.post("/v1/responses", json=body)).json()
    assert answer["output"][0]["content"][0]["text"] == f"Seen {2 * steps + 1}."
    await http.store.delete(sessions[0].id)
    assert (await http.post("/v1/responses", json=body)).status_code == 404


async def test_a_request_beside_a_live_one_starts_a_fork(serve):
    has_begun, may_end = asyncio.Event(), asyncio.Event()

    async def agent(run):
        if run.history[-1].text == "slow":
            has_begun.set()
            await may_end.wait()
        return await counts(run)

    http, name, long = await serve(agent), {"x-session-id": "main"}, "long " * 8000
    start = [user(long), await chat(http, user(long), **name)]
    main = asyncio.create_task(chat(http, *start, user("slow"), **name))
    await has_begun.wait()
    side = await chat(http, *start, user("side"), **name)
    may_end.set()
    await chat(http, *start, user("slow"), await main, user("on"), **name)
    await chat(http, *start, user("side"), side, user("more"), **name)
    assert await transcripts(http) == [
        [long, "Seen 1.", "slow", "Seen 3.", "on", "Seen 5."],
        [long, "Seen 1.", "side", "Seen 3.", "more", "Seen 5."],
    ]


@pytest.mark.parametrize("name", [{}, {"x-session-id": "main"}], ids=["unnamed", "named"])
@pytest.mark.parametrize("keeps_the_question", [True, False])
@pytest.mark.parametrize("answer", ["refused", "empty"])
async def test_a_client_may_go_on_without_an_answer_that_it_did_not_get(
    serve, model, name, keeps_the_question, answer
):
    http, refusal = await serve(), web.json_response({"error": {"message": "No."}}, status=429)
    model.script = [says("One."), refusal if answer == "refused" else [sse(chunk("stop"))], says("Two.")]
    start = [user("1"), await chat(http, user("1"), **name)]
    await http.post(
        "/v1/chat/completions", json={"model": "m", "messages": [*start, user("2")]}, headers=name
    )
    await chat(http, *start, *[user("2")] * keeps_the_question, user("Hello?"), **name)
    assert await transcripts(http) == [["1", "One.", *["2"] * keeps_the_question, "Hello?", "Two."]]


async def test_a_named_session_takes_a_client_that_sends_only_its_new_message(serve):
    http = await serve(echo)
    for word in ("yes", "no", "yes"):
        await chat(http, user(word), **{"x-session-id": "s"})
    assert await transcripts(http) == [["yes", "re yes", "no", "re no", "yes", "re yes"]]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"view": Hide("reasoning", "tool-args")}, {"filters": Redact("look|Paris")}],
    ids=["plain", "view", "filter"],
)
async def test_the_official_clients_stay_in_one_session_whatever_a_turn_holds(serve, stream, settings):
    async def agent(run):
        step = sum(message.role == "user" for message in run.history)
        if run.history[-1].role == "tool":
            return "Both done."
        if step == 1:  # a tool of its own, and then two of the client's
            own = await run.turn(Script().text("I look. ").call("search", '{"q": 1}').sse())
            await run.call_tool(own.calls[0], lambda q: "Found.")
            turn = Script().reasoning("Hm.").text("Two calls.")
            return turn.call("read", '{"city": "Paris"}', call_id="a").call("read", "{}", call_id="b").sse()
        return [chunk("stop")] if step == 2 else Script().reasoning("Hm.").text("I look. ").sse()

    http, image = await serve(agent, **settings), "data:image/png;base64,AAAA"
    openai, anthropic = openai_client(http.url), anthropic_client(http.url)

    async def by_chat(history):
        if stream:
            async with openai.chat.completions.stream(model="m", messages=history) as events:
                answer = await events.get_final_completion()
        else:
            answer = await openai.chat.completions.create(model="m", messages=history)
        said = answer.choices[0].message
        return [said], [
            {"role": "tool", "tool_call_id": each.id, "content": "ok"} for each in said.tool_calls or ()
        ]

    async def by_responses(history):
        if stream:
            async with openai.responses.stream(model="m", input=history) as events:
                answer = await events.get_final_response()
        else:
            answer = await openai.responses.create(model="m", input=history)
        calls = [each.call_id for each in answer.output if each.type == "function_call"]
        return answer.output, [
            {"type": "function_call_output", "call_id": id, "output": "ok"} for id in calls
        ]

    async def by_messages(history):
        if stream:
            async with anthropic.messages.stream(model="m", max_tokens=9, messages=history) as events:
                answer = await events.get_final_message()
        else:
            answer = await anthropic.messages.create(model="m", max_tokens=9, messages=history)
        calls = [each.id for each in answer.content if each.type == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": id, "content": "ok"} for id in calls]
        return [assistant(answer.content)], [user(results)] if results else []

    for ask, picture in {
        by_chat: {"type": "image_url", "image_url": {"url": image}},
        by_responses: {"type": "input_image", "image_url": image},
        by_messages: {
            "type": "image",
            "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"},
        },
    }.items():
        history = []
        for question in ([picture], "Say nothing.", "Paris?", "Again."):
            results = [user(question)]
            while results:
                history += results
                said, results = await ask(history)
                history += said
    for session in (sessions := await http.store.sessions()):
        rows = await http.store.history(session.id)
        assert [row.message.role for row in rows if row.message.type == "input_message"] == ["user"] * 4
    assert [session.turns for session in sessions] == [6] * 3


@pytest.mark.parametrize("how", ["view", "view and a fork", "mark"])
async def test_the_agent_gets_back_the_reasoning_that_its_client_never_had(serve, how):
    seen = []

    async def agent(run):
        seen.append([each.reasoning for each in run.history if each.role == "assistant"])
        [*_, final] = Script().reasoning("Hm.").call("read", "{}", call_id=f"c{len(run.history)}").events()
        await run.publish(final.model_copy(update={"private": ("reasoning",) * (how == "mark")}))

    http = await serve(agent, view=None if how == "mark" else Hide("reasoning"))
    messages = [user("Go.")]
    for _ in range(3):
        if "fork" in how:
            await chat(http, *messages, user("Aside."))
        said = await chat(http, *messages)
        assert "Hm." not in str(said)
        messages += [said, {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": "ok"}]
    assert seen[-1] == ["Hm.", "Hm."]


async def test_the_agent_gets_back_every_turn_of_an_answer_that_a_view_changed(serve):
    seen = []

    async def agent(run):
        seen.append([each.text for each in run.history if each.role == "assistant"])
        for text in ("Checking 4111. ", "4111 is blocked."):
            await run.turn(Script().text(text).chunks())

    http = await serve(agent, view=Redact("4111"))
    said = await chat(http, user("Block it."))
    assert "4111" not in str(said)
    await chat(http, user("Block it."), said, user("Thanks."))
    assert seen[-1] == ["Checking 4111. ", "4111 is blocked."]


async def test_a_long_fork_stays_whole_without_its_origin(serve):
    http, long = await serve(counts), "long " * 8000
    start = [user(long), await chat(http, user(long))]
    await chat(http, *start, user("A"))
    reply = await chat(http, *start, user("B"))
    fork, origin = await http.store.sessions()
    assert fork.forked_from == origin.id
    await http.store.delete(origin.id)
    await chat(http, *start, user("B"), reply, user("C"))
    assert await transcripts(http) == [[long, "Seen 1.", "B", "Seen 3.", "C", "Seen 5."]]


def heard(model):
    return [each["content"] for each in model.requests[-1].body["messages"]]


async def test_a_system_prompt_is_stored_whenever_it_changes(serve, model):
    http, model.script, said = await serve(), [says("ok")] * 5, []
    for number, prompt in enumerate("AABA"):
        said.append(user(str(number)))
        said.append(await chat(http, {"role": "system", "content": prompt}, *said))
        assert heard(model) == [prompt, *(each["content"] for each in said[:-1])]
    assert await transcripts(http) == [["A", "0", "ok", "1", "ok", "B", "2", "ok", "A", "3", "ok"]]
    last = next(iter(await http.store.turns())).message.message_id
    await http.post("/v1/responses", json={"model": "m", "input": "4", "previous_response_id": last})
    assert heard(model) == ["A", *(each["content"] for each in said), "4"]


async def test_instructions_are_stored_when_they_change_and_hold_for_one_response(serve, model):
    http, model.script, previous, said = await serve(), [says("ok")] * 4, None, []
    for number, rule in enumerate(["A", "A", "B", None]):
        body = {"model": "m", "input": str(number), "instructions": rule, "previous_response_id": previous}
        previous = (await http.post("/v1/responses", json=body)).json()["id"]
        assert heard(model) == [*filter(None, [rule]), *said, str(number)]
        said += [str(number), "ok"]
    assert await transcripts(http) == [["A", "0", "ok", "1", "ok", "B", "2", "ok", "3", "ok"]]


async def test_a_resent_history_does_not_bring_back_what_was_revised(serve):
    seen = []

    async def agent(run):
        seen.append([each.text for each in run.history])
        asked, turn = run.history[-1], await run.turn(Script().text("ok").sse())
        if asked.text == "secret":
            masked = InputMessage(message_id=asked.message_id, parts=(Text(text="masked"),))
            await run.publish(Revision(message_id=asked.message_id, message=masked))
            await run.publish(Revision(message_id=turn.message_id))

    http = await serve(agent)
    # A stream has delivered the answer by the time that it is withdrawn.
    await http.post("/v1/chat/completions", json={"model": "m", "messages": [user("secret")], "stream": True})
    for word in ("joins", "forks"):
        await chat(http, user("secret"), {"role": "assistant", "content": "ok"}, user(word))
    assert seen[1:] == [["masked", "joins"], ["masked", "forks"]]
    assert await transcripts(http) == [["masked", "joins", "ok"], ["masked", "forks", "ok"]]
    assert not (await chat(http, user("secret")))["content"]


async def test_a_fork_names_its_owners_session_when_two_owners_use_one_name(serve):
    async def agent(run):
        return Script().call("task", "{}").sse() if run.history[-1].text == "Delegate." else "Done."

    http = await serve(agent, authenticate=lambda request: request.headers["user"], routes=["providers"])
    for owner in ("ann", "bob"):
        name = {"user": owner, "x-session-id": "main"}
        await chat(http, user("Delegate."), **name)
        await chat(http, user("Task."), await chat(http, user("Task."), **name), user("More."), **name)
        fork, main = await http.store.sessions(owner=owner)
        assert (main.thread_id, fork.forked_from, fork.turns) == ("main", main.id, 2)
