from urllib.parse import urlencode

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from agent_events import EventBus
from agent_events.events import (
    Activity,
    Custom,
    Data,
    Failure,
    Interrupt,
    StateSnapshot,
    SubagentEnd,
    SubagentStart,
    Timing,
    ToolResult,
    Usage,
)
from agent_events.parts import Citation, File, Opaque, ProviderResult, Reasoning, Text, ToolCall
from agent_events.storage import Store
from agent_events.testing import Script
from tests.server.console.tools import app_of, record, turn
from tests.support.browser import browser
from tests.support.serving import serving

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
MARKUP = "\"'></title></svg><script>alert(1)</script><img src=x onerror=alert(2)>"


pytestmark = pytest.mark.exhaustive


async def test_chromium_shows_markup_as_text_on_every_page(store):
    x = MARKUP
    async with serving(app_of(store)) as url, browser(viewport={"width": 360, "height": 700}) as page:
        remote = url.replace("127.0.0.1", "localhost") + "/remote"
        cited = tuple(Citation(url=to, title=x, quote=x) for to in ("javascript:alert(3)", remote + '"<b>'))
        answer = turn(
            Reasoning(text=x),
            Text(text=x, citations=cited),
            ToolCall(call_id=x, name=x, arguments=x),
            ProviderResult(call_id=x, output={x: x}),
            File(url=remote, media_type="image/png", name=x),
            File(data=PIXEL, media_type="image/png", name=x),
            Opaque(issuer=x, block={x: x}),
            **dict.fromkeys(("model", "author", "response_id", "message_id"), x),
            timing=Timing(duration=1, time_to_calls=(0.5,)),
            finish_reason="error",
            error=Failure(code=x, message=x),
        )
        others = (
            ToolResult(call_id=x, name=x, output=x),
            Interrupt(interrupt_id=x, reason=x, message=x, payload=x),
            Custom(name=x, value=x),
            StateSnapshot(state=x),
            Activity(message_id=x + "a", activity_type=x, content={x: x}),
            Data(name=x, data=x),
            SubagentStart(subagent_id=x, name=x, call_id=x),
            SubagentEnd(subagent_id=x, result=x, error=Failure(code=x, message=x, exception_type=x)),
        )
        await record(store, x, x, answer, *others, owner=x, run_id=x, task_id=x, author=x)
        await store.update_session(x, metadata={x: x})
        await store.set_feedback(x, x, -1, x)
        query = urlencode(dict.fromkeys(("id", "text", "model", "tool", "owner", "author"), x))
        charts = (f"console/charts?by={group}&" for group in ("model", "owner", "author", "tool"))
        for path in ("?", "console/runs?", "console/turns?", *charts, "console/find?", "console/session?"):
            assert await page.open(f"{url}/{path}{query}") == 200
            assert x in (await page.texts("main"))[0]
            assert await page.texts("main :is(script, [onerror])") == []
            assert await page.evaluate("document.documentElement.scrollWidth") == 360
        assert await page.texts(".text") == [x, x]
        assert await page.evaluate("[...document.querySelectorAll('.citations a')].map(a => a.protocol)") == [
            "http:"
        ]
        await page.click(".file img")
        await page.wait("document.querySelector('.file img').naturalWidth === 1")
        assert all(request.startswith(url) for request in await page.requests())
        assert await page.errors() == []


async def test_chromium_follows_runs_from_a_read_only_store_under_a_prefix(store, tmp_path):
    *deltas, final = (
        Script()
        .reasoning("Hm")
        .text("One ", MARKUP)
        .call("f", '{"a":')
        .arguments("1}")
        .events(author="planner")
    )
    async with (
        Store(tmp_path / "sessions.db", read_only=True, poll_interval=0.02) as reader,
        serving(Starlette(routes=[Mount("/ops/a b", app_of(reader))])) as url,
        browser() as page,
    ):
        async with EventBus(store).run("../s?", "Go") as run:
            for delta in deltas[:2]:
                await run.publish(delta)
            await page.open(url + "/ops/a b/")
            await page.type("[name=text]", "go")
            await page.press("[name=text]", "Enter")
            await page.wait("location.search.includes('text=go')")
            await page.click(".subject a")
            await page.wait_for(".text:has-text('One')")
            await page.click("[data-kind=reasoning] summary")
            await page.evaluate("getSelection().selectAllChildren(document.querySelector('.author'))")
            for delta in deltas[2:4]:
                await run.publish(delta)
            await page.wait_for("[data-kind=call]")
            so_far = ["Go", "streaming", "One " + MARKUP, '{"a":']
            assert await page.texts(".entry :is(.badge, .text, .code)") == so_far
            assert await page.texts("[data-kind=reasoning]:not([open]) .prose") == ["Hm"]
            assert await page.evaluate("String(getSelection())") == "planner"
            await page.reload()
            assert await page.texts(".entry :is(.badge, .text, .code)") == so_far
            for event in (*deltas[4:], final):
                await run.publish(event)
        await page.wait_for(".heading [data-status=input_required]")
        await record(store, "../s?", ToolResult(call_id="call_1", output="Two"), turn("Done"))
        await page.wait_for(".heading [data-status=completed]")
        assert await page.texts(".text, .code") == ["Go", "One " + MARKUP, '{"a":1}', "Two", "Done"]
        assert await page.errors() == []


async def test_chromium_says_when_a_transcript_is_out_of_date_or_gone(store):
    await record(store, "s", "Hi")
    async with browser() as page:
        async with serving(app_of(store)) as url:
            await page.open(url + "/console/session?id=s")
            await store.delete("s")
            await page.wait_for("h1:has-text('Not found')")
            await record(store, "s", "Hi")
            await page.reload()
            assert await page.texts(".offline:not([hidden])") == []
        await page.wait_for(".offline")


async def test_chromium_adds_to_a_full_live_page_and_moves_nothing(store):
    for number in range(25):
        await record(store, "s", f"Question {number}", turn(f"Answer {number}."))
    async with serving(app_of(store)) as url, browser() as page:
        await page.open(url + "/console/session?id=s")
        place = "[...document.querySelectorAll('.text')].find(e => e.textContent == 'Answer 12.')"
        await page.evaluate(f"{place}.scrollIntoView()")
        top = await page.evaluate(f"{place}.getBoundingClientRect().top")
        await record(store, "s", [turn(f"Answer {number}.") for number in range(25, 150)])
        await record(store, "s", turn("Answer 150."))
        await page.wait_for(".text:has-text('Answer 150.')")
        assert await page.texts("[data-role=assistant] .text") == [f"Answer {n}." for n in range(5, 151)]
        assert await page.evaluate(f"{place}.getBoundingClientRect().top") == top
        await record(store, "s", "Start again", history="client")
        await page.wait("document.querySelectorAll('.entry:not(.cut)').length === 1")
        assert await page.errors() == []


async def test_chromium_keeps_a_date_from_the_address_when_filters_are_applied(store):
    async with serving(app_of(store)) as url, browser() as page:
        await page.open(url + "/console/turns?since=2026-12-26&until=2026-12-27T01:02:03Z&missing=model")
        await page.click(".filters button")
        await page.wait("location.search.includes('text=')")
        kept = "['since', 'until', 'missing'].map(name => new URLSearchParams(location.search).get(name))"
        since, until, missing = await page.evaluate(kept)
        assert (since, until[:19], missing) == ("2026-12-26T00:00", "2026-12-27T01:02:03", "model")


async def test_chromium_cuts_no_name_and_wraps_no_number_on_a_phone(store):
    usage = Usage(input_tokens=987_654_321_000, output_tokens=123_456_789, cost=1_234_567.89)
    names = [f"accounts/company/models/{'very-long-' * 8}{ending}" for ending in ("a", "b")]
    await record(store, "s", "Hi", *(turn("Hello", model=name, usage=usage) for name in names))
    cut = """[...document.querySelectorAll('.bars h3, .key, .name div')]
        .filter(e => e.scrollWidth > e.clientWidth || e.scrollHeight > e.clientHeight).length"""
    wrapped = """[...document.querySelectorAll('dd, .bars span, td.figure')].filter(e => {
        const range = document.createRange();
        range.selectNodeContents(e);
        const boxes = [...range.getClientRects()];
        return boxes.some(box => box.top >= boxes[0].bottom - 1);
    }).length"""
    async with serving(app_of(store)) as url, browser() as page:
        for width in (360, 1100):
            await page.resize(width, 700)
            for path in ("turns", "charts"):
                await page.open(f"{url}/console/{path}")
                assert {text.strip() for text in await page.texts(".key, .name")} >= set(names)
                assert (await page.evaluate(cut), await page.evaluate(wrapped)) == (0, 0)
                assert await page.evaluate("document.documentElement.scrollWidth") == width
