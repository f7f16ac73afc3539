"""An operator's way from a symptom to its cause, in a real browser and on both databases."""

from contextlib import asynccontextmanager

import pytest

from agent_events import EventBus
from agent_events.events import Answer, Failure, InputMessage, Interrupt, RunEnd, RunStart, ToolResult, Usage
from agent_events.parts import Text, ToolCall
from agent_events.storage import Store
from tests.server.console.tools import app_of, exported, record, turn
from tests.support.browser import browser
from tests.support.failing_model import (
    ASKED,
    DATED,
    five_failures,
    function_agent,
    is_in_mid_answer,
    stalling,
    until,
)
from tests.support.model import serving_model
from tests.support.operations import work_a_day
from tests.support.serving import serving
from tests.support.workers import LEASE, ended

pytestmark = pytest.mark.exhaustive
FAILED = {"finish_reason": "error", "error": Failure(code="overloaded", message="Too busy.")}


@pytest.fixture
async def store(database):
    async with Store(database, flush_interval=0.02, poll_interval=0.02) as store:
        yield store


@asynccontextmanager
async def console(store, path=""):
    async with serving(app_of(store)) as url, browser(viewport={"width": 1280, "height": 720}) as page:
        page.url = url
        assert await page.open(f"{url}/console/{path}") == 200
        yield page
        assert await page.errors() == []


async def go(page, selector, text=None):
    """Follows a link, or enters a text in a field, and waits for the next page."""
    await page.evaluate("window.isOld = true")
    if text is None:
        await page.click(selector)
    else:
        await page.type(selector, text)
        await page.press(selector, "Enter")
    await page.wait("!window.isOld && document.readyState === 'complete'")


async def shown(page, selector):
    return [" ".join(text.split()) for text in await page.texts(selector)]


async def is_in_view(page, selector):
    box = f"document.querySelector('{selector}').getBoundingClientRect()"
    return await page.wait(f"{box}.top >= 0 && {box}.top < innerHeight")


async def test_every_failure_of_a_model_is_under_its_name(worker):
    async with serving_model() as model:
        http = await worker(function_agent(model.url))
        for number, failure in enumerate(five_failures()):
            model.script = [failure]
            await http.app.submit(f"t{number}", "Hi")
            await ended(http.store, number + 1)
    async with console(http.store, "turns?status=error") as page:
        for name in (ASKED, DATED):
            await page.click(".filters summary")
            await go(page, "[name=model]", name)
            assert await shown(page, "tbody .badge") == ["error"] * 5


async def test_a_lost_turn_is_under_the_requested_model(worker):
    async with serving_model() as model:
        model.script = [stalling()]
        old = await worker(function_agent(model.url), lease=LEASE)
        await old.app.submit("t", "Hi")
        await until(lambda: is_in_mid_answer(old.store, "t"))
        await old.freeze()
        new = await worker(function_agent(model.url))
        await new.app.submit("other", "Hi")
        await ended(new.store, 2)
    async with console(new.store, "charts") as page:
        assert await shown(page, "#groups .key") == [ASKED]
        await go(page, "#groups [data-name=Failed] a")
        assert await shown(page, "[data-name=Model]") == [f"{ASKED} → {DATED}"]


async def test_a_run_that_raised_is_counted_and_listed_though_the_next_succeeded(store):
    await work_a_day(store)
    async with console(store, "charts?org=acme") as page:
        await go(page, ".outcomes a:has-text('1 failed agent_error')")
        [cause] = await shown(page, "tbody .subject")
        assert "flaky-raised agent_error The agent failed. KeyError" in cause
        assert await shown(page, "tbody .name") == ["research", "ann acme"]
        await go(page, "nav a:text('Sessions')")
        assert await shown(page, ".chips a") == ["Error code agent_error ×", "Organisation acme ×"]
        await go(page, "nav a:text('Runs')")
        await go(page, ".subject > a")
        assert await shown(page, ".cause") == ["agent_error The agent failed. KeyError"]


async def test_what_waits_and_a_hook_that_keeps_failing_show_unasked(store):
    await work_a_day(store)
    async with console(store, "runs") as page:
        await go(page, "th a:text('Questions')")
        assert await shown(page, "tbody tr:first-child .unusual") == ["1", "2"]
        await go(page, ".banner a:text('2 background jobs keep failing')")
        assert await shown(page, ".cause") == ["ConnectionError"] * 2
        await go(page, "tr:has-text('flaky') .subject > a")
        assert "The hook has failed" in (await shown(page, ".run > footer"))[0]


async def test_a_tools_errors_lead_to_the_calls_that_failed(store):
    for number in range(67):
        call, usage = (
            ToolCall(call_id="c", name="pay", arguments="{}"),
            Usage(input_tokens=10, output_tokens=1, cost=1),
        )
        result = ToolResult(call_id="c", output=f"Receipt {number}", is_error=number % 30 == 5)
        await record(store, f"s{number}", "Pay", turn(call, usage=usage), result, owner=f"owner {number}")
    async with console(store, "charts?by=tool") as page:
        sums = "#groups :is([data-name^=Tokens], [data-name=Cost])"
        assert await shown(page, sums) == ["670", "67", "$67.00"]
        for path, link in [
            ("charts?by=tool", "[data-name=Errors] a:text('3')"),
            ("turns?tool=pay&status=error", None),
        ]:
            await page.open(f"{page.url}/console/{path}")
            if link:
                await go(page, link)
            assert await shown(page, "[data-status=failed_call]") == ["failed call"] * 3
            assert await shown(page, "[data-name=Owner]") == ["owner 65", "owner 35", "owner 5"]
        await go(page, "a.session")
        assert await shown(page, "[data-kind=result] :is(.badge, .code)") == ["error", "Receipt 65"]


async def test_any_id_leads_to_its_place_from_either_box(store):
    await work_a_day(store)
    [paid] = await store.turns(run_id="cards-paid")
    answer, [call] = paid.message, paid.message.calls
    async with console(store) as page:
        for wanted in (answer.message_id, "said-cards-paid", "cards-paid"):
            await go(page, "[name=text]", wanted)
            assert await shown(page, ".subject > code") == ["cards"]
        await go(page, "[name=text]", "refund-asking-2")
        await go(page, "a:text('Find the text as an id')")
        assert "refund-asking-2" in (await shown(page, "#found"))[0]
        for wanted, selector, expected in [
            (answer.message_id, "#found .text", ["On it."]),
            (call.call_id, "#found [data-kind=call] code", [call.call_id]),
            ("said-cards-paid", "#found .text", ["pay good"]),
            ("flaky-raised", ".run > header code", ["flaky-raised"]),
            ("refund", ".heading code", ["refund"]),
            ("ann", ".subject > code", ["flaky", "cards"]),
            ("rival", ".subject > code", ["secret"]),
        ]:
            await go(page, "[name=id]", wanted)
            assert await shown(page, selector) == expected, wanted
        await record(store, "last", "Hi", turn("Hello", response_id="chatcmpl-wanted"))
        await go(page, "[name=text]", "chatcmpl-wanted")
        assert await shown(page, ".chips a") == ["Organisation rival ×"]
        await go(page, ".chips a")
        assert await shown(page, ".subject > code") == ["last"]


async def test_among_many_owners_the_one_who_fails_and_the_one_who_spends_are_a_click_away(store):
    def of(number):
        usage = Usage(input_tokens=1, output_tokens=1, cost=number)
        turns = [turn(**FAILED) for _ in range(9)] if number == 100 else [turn("Hello", usage=usage)]
        events = [RunStart(session_id=f"s{number}"), *turns, RunEnd(outcome="completed")]
        return exported(f"s{number}", events, f"owner {number}")

    await store.import_(line for number in range(214) for line in of(number))
    async with console(store, "charts?by=owner&model=small") as page:
        owners = await shown(page, "#groups .key")
        while await page.texts("[rel=next]"):
            await go(page, "[rel=next]")
            owners += await shown(page, "#groups .key")
        assert owners == [f"owner {number}" for number in (*range(213, 100, -1), *range(99, -1, -1), 100)]
        await go(page, "#groups th a:text('Failed')")
        assert (await shown(page, "#groups .key"))[0] == "owner 100"
        await go(page, "#groups th a:text('Cost')")
        await go(page, "#groups .key a")
        assert await shown(page, "h1, .subject > code") == ["Sessions", "s213"]
        await go(page, "nav a:text('Turns')")
        assert await shown(page, ".chips a") == ["Model small ×", "Owner owner 213 ×"]
        assert await shown(page, "a.session, [data-name=Owner]") == ["s213", "owner 213"]


async def test_a_search_shows_an_excerpt_and_opens_at_the_match(store):
    for number in range(1, 66):
        said = "Filler. " * 5000 + "The Zürich office is closed. " + "Filler. " * 5000
        await record(store, "s", f"Question {number}", turn(said if number == 5 else f"Answer {number}."))
    async with console(store) as page:
        for path, link in [("", ".subject > a"), ("runs", ".subject > a"), ("turns", "a.session")]:
            await page.open(f"{page.url}/console/{path}")
            await go(page, "[name=text]", "zurich")
            [excerpt] = await shown(page, ".match")
            assert "Filler. The Zürich office is closed." in excerpt
            await go(page, link)
            assert await shown(page, "#found mark") == ["Zürich"]
            assert await is_in_view(page, "#found mark")
            assert await shown(page, ".run:has(#found) [data-role=user] .text") == ["Question 5"]


async def test_a_search_folds_marks_in_every_script_and_reads_results_and_feedback(store):
    words = {"احمد": "أحمد", "مرحبا": "مَرْحَبًا", "שלום": "שָׁלוֹם", "जरूर": "ज़रूर", "one two": "one\ntwo"}
    for written in words.values():
        await record(store, "s", f"Note: {written}")
    asking = turn(ToolCall(call_id="c", name="f", arguments="{}"), message_id="m")
    await record(store, "s", "Go", asking, ToolResult(call_id="c", output={"order": 'say "hi"'}))
    await store.set_feedback("s", "m", -1, "Far too curt")
    async with console(store) as page:
        for term, written in (words | {'say "hi"': 'say "hi"', "too curt": "too curt"}).items():
            await page.open(page.url)
            await go(page, "[name=text]", term)
            assert await shown(page, "mark") == [" ".join(written.split())], term
            await go(page, ".subject > a")
            assert " ".join(written.split()) in (await shown(page, "#found"))[0].replace("\\", ""), term


async def test_a_superseded_branch_is_marked_whole(store):
    question = InputMessage(parts=(Text(text="Erase it"),))
    asking = turn(ToolCall(call_id="c", name="erase", arguments="{}"))
    await record(store, "s", question, asking, Interrupt(interrupt_id="i", reason="approval", call_id="c"))
    async with EventBus(store).run("s", Answer(interrupt_id="i", payload=True)) as run:
        async with run.subagent("cleaner"):
            await run.publish(turn("Cleaned."))
        await run.publish(ToolResult(call_id="c", output="Erased"))
        run.result = "done"
    await record(store, "s", question, turn("Better not."), history="client")
    async with console(store, "session?id=s") as page:
        assert await shown(page, ".entry:not(.cut) .body .text") == ["Erase it", "Better not."]
        kinds = "Assistant, Interrupt, Answer, Subagent began, Assistant, Subagent ended, Tool, Result"
        assert await shown(page, ".entry.cut:has(.badge:text('superseded')) h2") == kinds.split(", ")
        assert await page.texts(".entry:not(.cut) h2") == ["User", "Assistant"]
        assert await page.texts(".run > footer [data-status=superseded]") == ["superseded"] * 2
        widths = "[...document.querySelectorAll('.body, .box')].map(e => getComputedStyle(e).borderTopWidth)"
        assert set(await page.evaluate(widths)) == {"0px", "1px"}
        await go(page, "nav a:text('Runs')")
        assert await page.texts("[data-status=superseded]") == ["superseded"] * 2


async def test_causes_comments_and_filters_are_whole_on_a_phone(store):
    cause, comment = "The model refused, " + "and said why at length. " * 20, "Too short, " * 40 + "alas."
    failed = turn(message_id="m", finish_reason="error", error=Failure(code="refused", message=cause))
    await record(store, "s", "Hi", failed)
    await store.set_feedback("s", "m", -1, comment)
    cut = """[...document.querySelectorAll('.whole')].filter(e => e.scrollWidth > e.clientWidth).length
        + [...document.querySelectorAll('.row select')].filter(e => {
            const pen = new OffscreenCanvas(1, 1).getContext('2d'), style = getComputedStyle(e);
            pen.font = `${style.fontSize} ${style.fontFamily}`;
            const room = e.clientWidth - parseFloat(style.paddingLeft) - parseFloat(style.paddingRight);
            return [...e.options].some(option => pen.measureText(option.text).width > room + 1);
        }).length"""
    async with console(store) as page:
        for width in (390, 1280):
            await page.resize(width, 700)
            for path, texts in [("turns", [cause, comment]), ("runs", [f"refused {cause}"])]:
                await page.open(f"{page.url}/console/{path}?period=day")
                assert await shown(page, ".whole") == [text.strip() for text in texts]
                assert await page.evaluate(cut) == 0
                assert await page.evaluate("document.documentElement.scrollWidth") == width
                await go(page, "th a:text('Owner')")
