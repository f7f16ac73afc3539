import asyncio
import base64
import re
import sqlite3
from contextlib import closing

import pytest

from agent_events import EventBus
from agent_events.events import (
    Activity,
    ActivityPatch,
    Answer,
    Checkpoint,
    Custom,
    Data,
    Failure,
    InputMessage,
    Interrupt,
    RunEnd,
    RunStart,
    Timing,
    ToolResult,
    Usage,
)
from agent_events.parts import File, Reasoning, Text, ToolCall
from agent_events.testing import Script
from tests.server.console.tools import answers, exported, link, listed, record, turn, visiting, words


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", ["b", "a"]),
        ("text=&status=&period=&model=&tool=&owner=&since=&until=", ["b", "a"]),
        ("text=OSLO", ["a"]),
        ("text=%25", []),
        ("owner=two", ["b"]),
        ("model=large", ["b"]),
        ("tool=weather", ["a"]),
        ("status=input_required", ["a"]),
        ("period=hour", ["b", "a"]),
        ("period=hour&since=2999-01-01T00:00", []),
        ("until=2001-01-01", []),
    ],
)
async def test_sessions_are_filtered(store, client, query, expected):
    call = ToolCall(call_id="c", name="weather", arguments="{}")
    await record(store, "a", "Rain in Oslo?", turn(call), owner="one")
    await record(store, "b", "Hello", turn("Hi", model="large"), owner="two")
    response = await client.get(f"/?{query}")
    assert (response.status_code, listed(response)) == (200, expected)
    assert ("No sessions match" in response.text) == (not expected)


async def test_pages_keep_their_filters(store, client):
    await record(store, "other", "no")
    for number in range(52):
        await record(store, f"s{number}", "yes")
    first = await client.get("/?text=yes")
    second = await client.get(link(first, "Older"))
    assert listed(first) + listed(second) == [f"s{number}" for number in reversed(range(52))]
    assert link(second, "Older") is None


@pytest.mark.parametrize("path", ["/", "/console/turns", "/console/charts"])
async def test_an_empty_database_says_how_to_fill_it(client, path):
    response = await client.get(path)
    assert response.status_code == 200
    assert "agent-events serve" in response.text
    assert response.headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/?status=fine", 400, "Choose from: running, completed"),
        ("/?period=ever", 400, "Choose from: hour"),
        ("/?since=soon", 400, "Bad parameter since: Input should be a valid datetime"),
        ("/?until=0001-01-01T00:00%2B09:00", 400, "is out of range"),
        ("/?text=" + "x" * 1001, 400, "at most 1000 characters"),
        ("/?after=x", 400, "not the key of a page"),
        ("/?owner=%00", 400, "no NUL"),
        ("/console/session", 400, "Missing parameter id"),
        ("/console/session?id=s&before=x", 404, "no run 'x'"),
        ("/console/charts?by=colour", 400, "Choose from: model, owner"),
        ("/?feedback=5", 400, "Choose from: up, down"),
        ("/console/session?id=gone", 404, "'gone'"),
        ("/console/run?session=s&run=gone", 404, "no run 'gone'"),
        ("/console/run?session=s&run=r&first=-1", 400, "Bad parameter first"),
        ("/console/raw?session=s&run=r&entry=9", 404, "no entry 9"),
        ("/console/raw?session=s&run=r&entry=0&piece=9", 404, "no piece 9"),
        ("/console/find?id=gone", 404, "Nothing has the id"),
        ("/console/elsewhere", 404, "no such page"),
    ],
)
async def test_a_bad_address_gets_its_cause(store, client, path, status, cause):
    await record(store, "s", "Hello", run_id="r")
    response = await client.get(path)
    assert response.status_code == status
    assert cause in words(response)


async def test_a_closed_database_gets_a_page(store, client):
    await client.get("/")
    await store.close()
    response = await client.get("/")
    assert response.status_code == 503
    assert "The database does not answer" in response.text


async def test_a_transcript_shows_all_that_happened_in_order(store, client):
    call = ToolCall(call_id="c1", name="erase", arguments='{"path":  "a"}')
    broken = ToolCall(call_id="c2", name="copy", arguments='{"to', status="invalid")
    asking = turn(Reasoning(text="Risky."), "One moment.", call, broken, author="planner")
    question = Interrupt(interrupt_id="i", reason="approval", message="May I?", call_id="c1")
    await record(store, "s", "Erase a", asking, question)
    result = ToolResult(call_id="c1", name="erase", output="Denied", is_error=True)
    failed = turn("It was", finish_reason="error", error=Failure(code="overloaded", message="Too busy."))
    await record(store, "s", Answer(interrupt_id="i", payload={"ok": True}), result, failed)
    expected = (
        "User.*Erase a.*Assistant planner small.*reasoning Risky. One moment. "
        'call erase c1 {"path": "a"} call copy invalid c2 {"to .*Interrupt.*approval i May I.*input required'
        '.*Answer.*{"ok":true}.*Tool.*erase error c1 Denied.*It was overloaded Too busy.*failed'
    )
    assert re.search(expected, words(await client.get("/console/session?id=s")))


async def test_what_a_regenerate_cut_off_is_marked(store, client):
    question = InputMessage(parts=(Text(text="Question"),))
    await record(store, "s", question, turn("First"), run_id="r")
    await record(store, "s", question, turn("Second"), history="client")
    session = await client.get("/console/session?id=s")
    assert re.findall(r'<article class="(.*?)"', session.text) == ["entry", "entry cut", "entry"]
    assert "goes on from 1 message." in session.text
    assert "superseded JSON First" in words(await client.get("/console/run?session=s&run=r"))
    await record(store, "s", ["More"] * 99)
    earlier = link(await client.get("/console/session?id=s"), "Earlier runs")
    assert "superseded JSON First" in words(await client.get(earlier))


async def test_a_timeline_puts_each_mark_at_its_time(store, client):
    timing = Timing(time_to_first_chunk=0.2, time_to_first_text=0.5, time_to_calls=(1.5,), duration=2)
    call = ToolCall(call_id="c", name="weather", arguments="{}")
    await record(store, "s", "Hi", turn("Hello", call, timing=timing), turn(timing=Timing(duration=0)))
    response = await client.get("/console/session?id=s")
    marks = dict(re.findall(r'class="first-(\w+)" (?:cx|x1)="(.*?)"', response.text))
    assert marks == {"chunk": "10.00%", "text": "25.00%", "call": "75.00%"}
    assert "First chunk 200 ms First text 500 ms weather 1.50 s End 2.00 s" in words(response)
    assert "No content End 0 ms" in words(response)


async def test_charts_compare_models(store, client):
    def timed(model, ttft, **fields):
        timing, usage = (
            Timing(time_to_first_text=ttft, duration=9),
            Usage(input_tokens=1000, output_tokens=50),
        )
        return turn("Hi", model=model, timing=timing, usage=usage, **fields)

    failed = timed("quick", None, finish_reason="error", response_id="the-failed-one")
    nameless = turn(model=None, finish_reason="error", response_id="the-nameless-one")
    await record(store, "s", "Hi", timed("quick", 0.5), timed("slow", 2), failed, nameless)
    response = await client.get("/console/charts")
    assert "quick 500 ms 500 ms slow 2.00 s 2.00 s Unknown model – –" in words(response)
    assert "quick 2,000 100 slow 1,000 50 Unknown model unknown unknown" in words(response)
    assert "quick 50.0% – slow 0.0% –" in words(response)
    assert "Tokens in 3,000 1 turn unknown Tokens out 150 1 turn unknown Cost unknown" in words(response)
    assert re.findall(r'<rect class="strong" width="(.*?)"', response.text)[:2] == ["25.00%", "100.00%"]
    failures = await client.get(link(response, "model=quick&amp;has=error"))
    assert re.findall("<code>(.*?)</code>", failures.text) == ["the-failed-one"]
    failures = await client.get(link(response, "has=error&amp;missing=model"))
    assert re.findall("<code>(.*?)</code>", failures.text) == ["the-nameless-one"]
    assert '<option value="model" selected>' in failures.text


async def test_a_turn_is_found_deep_in_a_run_and_a_reused_id_gives_a_list(store, client):
    turns = [turn(f"Answer {number}.", response_id=f"id-{number % 249}") for number in range(250)]
    await record(store, "s", turns)
    response = await client.get("/console/find?id=+id-120+")
    assert re.search(r'id="found".*?(Answer \d+)', response.text, re.DOTALL)[1] == "Answer 120"
    assert re.findall(r"Answer (\d+)", (await client.get("/console/find?id=id-0")).text) == ["249", "0"]


@pytest.mark.parametrize(
    ("runs", "turns"), [(45, 1), (1, 250), pytest.param(3, 120, marks=pytest.mark.exhaustive)]
)
async def test_a_long_session_comes_in_pages_that_miss_nothing(store, client, runs, turns):
    for run in range(runs):
        await record(store, "s", [turn(f"Answer {run * turns + number}.") for number in range(turns)])
    pages = [await client.get("/console/session?id=s")]
    while earlier := link(pages[0], "Earlier runs"):
        pages.insert(0, await client.get(earlier))
    forward = pages[:1]
    while later := link(forward[-1], "Later runs"):
        forward.append(await client.get(later))
    for each_way in (pages, forward):
        assert [number for page in each_way for number in answers(page)] == list(range(runs * turns))
        assert len(each_way) >= 3
        assert max(page.text.count("<article") for page in each_way) <= 100


async def test_a_huge_message_is_an_excerpt_with_a_link_to_all_of_it(store, client):
    text = "Start " + "<long> " * 300_000 + "end."
    calls = (ToolCall(call_id=f"c{number}", name="n" * 9000, arguments="x" * 9000) for number in range(200))
    await record(store, "s", "Hi", turn(text, *calls))
    response = await client.get("/console/session?id=s")
    assert len(response.content) < 100_000
    assert re.search("Start <long>.* left out .*<long> end.*151 more parts", words(response))
    whole = await client.get(link(response, "Show all"))
    assert (whole.text, whole.headers["content-type"]) == (text, "text/plain; charset=utf-8")


async def test_a_file_that_is_no_plain_image_is_only_downloaded(store, client):
    drawing = File(name="a\r\n/é.svg", media_type="image/svg+xml", data=base64.b64encode(b"<svg/>").decode())
    await record(store, "s", InputMessage(parts=(drawing,)))
    response = await client.get(link(await client.get("/console/session?id=s"), "6 Bytes"))
    assert (response.content, response.headers["content-type"]) == (b"<svg/>", "application/octet-stream")
    assert re.fullmatch(r"attachment; filename\*=UTF-8''[\w%.]+", response.headers["content-disposition"])


@pytest.mark.parametrize("path", ["/console", "/console/"])
async def test_the_consoles_own_address_lists_the_sessions(store, client, path):
    await record(store, "s", "Hi")
    assert listed(await client.get(path)) == ["s"]


async def test_a_found_turn_leads_into_its_session_and_on_to_both_ends(store, client):
    for number in range(45):
        await record(store, "s", turn(f"Answer {number}.", response_id=f"id-{number}"))
    page = await client.get(link(await client.get("/console/find?id=id-14"), "Show the whole session"))
    assert re.search(r'id="found".*?Answer (\d+)', page.text, re.DOTALL)[1] == "14"
    seen = answers(await client.get(link(page, "Earlier runs"))) + answers(page)
    while later := link(page, "Later runs"):
        assert "data-live" not in page.text
        seen += answers(page := await client.get(later))
    assert seen == list(range(45))
    assert "data-live" in page.text


async def test_folded_reasoning_leaves_the_answer_whole(store, client):
    answer = "word " * 2000
    await record(store, "s", "Hi", turn(Reasoning(text="r" * 19_900), answer))
    assert answer in (await client.get("/console/session?id=s")).text


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("2026-12-26", "2026-12-26T00:00"),
        ("2026-12-26T09:30%2B02:00", "2026-12-26T07:30"),
        ("2026-12-26T09:30:15Z", "2026-12-26T09:30:15.000"),
    ],
)
async def test_a_time_in_the_address_fills_its_field(client, given, shown):
    assert f'name="since" value="{shown}"' in (await client.get(f"/?since={given}")).text


@pytest.mark.parametrize("text", ["elodie", "ПРИВЕТ ", "sunny", "thread-1"])
async def test_sessions_and_turns_are_found_by_what_was_said(store, text):
    asking = turn(ToolCall(call_id="c", name="weather", arguments="{}"), response_id="wanted")
    result = ToolResult(call_id="c", output="Sunny")
    await record(store, "thread-1", "Привет, Élodie", asking, result, owner="one")
    await record(store, "thread-2", "Other", turn("Other"), owner="one")
    async with visiting(store) as client:
        assert listed(await client.get("/", params={"text": text})) == ["thread-1"]
        turns = await client.get("/console/turns", params={"text": text})
        assert re.findall("<code>(.*?)</code>", turns.text) == ["wanted"]
        assert "Turns 1 Failed 0" in words(await client.get("/console/charts", params={"text": text}))


async def test_find_locates_a_streaming_turn_and_a_session(store):
    first, *_ = Script().text("So far", " so good").events()
    await record(store, "old", "Hi", turn("Earlier", response_id=first.response_id), owner="one")
    async with EventBus(store).run("s", "Hi", owner="one") as run, visiting(store) as client:
        await run.publish(first)
        async with asyncio.timeout(30):
            while not await store.find(first.message_id):
                await asyncio.sleep(0.01)
        found = await client.get("/console/find", params={"id": first.message_id})
        assert re.search('id="found".*streaming.*So far', found.text, re.DOTALL)
        both = await client.get("/console/find", params={"id": first.response_id})
        assert re.search("So far .* streaming .* Earlier", words(both))
        assert (await client.get("/console/find?id=old+")).url.path == "/console/session"


async def test_feedback_shows_and_filters(store, client):
    for name, score in (("liked", 1), ("disliked", -1), ("unrated", None)):
        await record(store, name, "Hi", turn("Hello", message_id="m", response_id=name))
        await store.set_feedback(name, "m", score, "Too <b>short" if score else None)
    for value, expected in (("up", ["liked"]), ("down", ["disliked"]), ("any", ["disliked", "liked"])):
        assert listed(await client.get(f"/?feedback={value}")) == expected
        turns = await client.get(f"/console/turns?feedback={value}")
        assert re.findall("<code>(.*?)</code>", turns.text) == expected
    assert "rated down Too <b>short" in words(await client.get("/console/session?id=disliked"))
    assert "rated" not in words(await client.get("/console/session?id=unrated")).replace("unrated", "")


async def test_a_session_shows_its_origin_its_branches_and_the_archive_mark(store, client):
    await record(store, "origin", "Hi")
    start = RunStart(session_id="s", run_id="first", forked_from="origin")
    question = InputMessage(parts=(Text(text="First question"),), is_input=True)
    await store.import_(exported("s", [start, question, turn("Answer 1."), RunEnd(outcome="completed")]))
    await record(store, "s", "Second question", turn("Answer 2."), history="client")
    await store.switch_branch("s", "first")
    await store.update_session("s", archived=True, metadata={"plan": "pro"})
    page = await client.get("/console/session?id=s")
    expected = (
        'archived s .*Forked from origin metadata {"plan":"pro"} 2 branches First question current 2 messages'
        ".*Second question 2 messages.*stop JSON Answer 1.*superseded JSON Answer 2.*switched to .* run first"
    )
    assert re.search(expected, words(page))
    assert listed(await client.get("/?archived=true")) == ["s"]
    assert listed(await client.get("/?archived=false")) == ["origin"]


async def test_subagents_are_nested_and_every_event_shows_its_content(store, client):
    async with EventBus(store).run("s", "Plan") as run:
        async with run.subagent("lead"), run.subagent("scout"):
            await run.publish(turn("Found it."))
        await run.publish(Activity(message_id="a", activity_type="plan", content={"done": 0}))
        step = {"op": "replace", "path": "/done", "value": 1}
        await run.publish(ActivityPatch(message_id="a", activity_type="plan", patch=(step,)))
        await run.publish(Data(name="offer", data={"price": 3}))
        await run.publish(Checkpoint(value="node-7"))
        run.result = {"total": 9}
    await record(store, "s", "Go on", Interrupt(reason="choice", message="Which?", payload={"options": 2}))
    page = await client.get("/console/session?id=s")
    assert re.findall(r'data-depth="(\d)"', page.text) == ["1", "2", "2", "2", "1"]
    expected = (
        "Subagent began lead.*began scout.*Assistant scout small.*Found it.*ended scout.*ended lead"
        '.*activity plan a {"done":0}.*patch plan a .*"/done".*data offer {"price":3}.*Checkpoint.*node-7'
        '.*Result JSON result {"total":9}.*Which. data payload {"options":2}'
    )
    assert re.search(expected, words(page))


async def test_damaged_rows_are_named_in_their_places(store, client, tmp_path):
    await record(store, "s", "Hi", Custom(name="note"), turn("Lost"), turn("Kept"))
    with closing(sqlite3.connect(tmp_path / "sessions.db")) as connection, connection:
        connection.execute("UPDATE run_events SET body = '[]' WHERE seq = 3")
        connection.execute("UPDATE messages SET body = '{' WHERE seq = 4")
    page = await client.get("/console/session?id=s")
    assert re.search("damaged_row Row 3 .*damaged_row Row 4 .*Kept", words(page))
    assert page.text.count('class="failure"') == 2
    assert "Row 4" in (await client.get("/console/turns")).text
