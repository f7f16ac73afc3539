"""examples/web, on a server whose connections the tests can cut and refuse."""

import asyncio
from functools import partial

import pytest
import pytest_asyncio
from starlette.responses import JSONResponse

from agent_events.testing import Script
from examples.web.agent import STORY, agent
from examples.web.app import create_app
from tests.support.kits import HeldModel
from tests.support.serving import serving

pytestmark = pytest.mark.asyncio(loop_scope="session")

ANSWERS = "[...document.querySelectorAll('.assistant')].map((bubble) => bubble.textContent)"
IS_IDLE = "document.getElementById('stop').disabled"
ACCENT = "getComputedStyle(document.documentElement).getPropertyValue('--accent')"
PAINTED = [
    "Painting the page for you. Text and this call arrive mixed, as one message. "
    'set_accent({"colour": "green"})'
    "\n→ The accent is now green.",
    "The accent is now green. ",
]


class Site:
    def __init__(self, db):
        self.model = HeldModel()
        self.refusals = []
        """The statuses with which the next POSTs are refused."""
        self._app = create_app(db, partial(agent, model=self.model))
        self._requests = set()

    async def __call__(self, scope, receive, send):
        if scope.get("method") == "POST" and self.refusals:
            error = {"error": {"code": "refused", "message": "Not now."}}
            await JSONResponse(error, self.refusals.pop(), {"retry-after": "7"})(scope, receive, send)
            return
        request = asyncio.create_task(self._app(scope, receive, send))
        if scope["type"] == "http":
            self._requests.add(request)
        await asyncio.wait([request])

    def cut_connections(self):
        for request in self._requests:
            request.cancel()


@pytest_asyncio.fixture(loop_scope="session")
async def site(tmp_path):
    site = Site(tmp_path / "web.db")
    async with serving(site) as site.url:
        yield site
        site.model.release()


@pytest_asyncio.fixture(loop_scope="session")
async def page(site, new_page):
    return await new_page(site.url)


async def say(page, text, clicks=1):
    await page.type("#question", text)
    await page.click("#send", clicks)


async def answers(page, count):
    await page.wait(f"{ANSWERS}.length === {count} && {IS_IDLE}")
    return await page.evaluate(ANSWERS)


@pytest.mark.parametrize("fault", [None, "reload", "cut"])
async def test_a_mixed_turn_is_one_bubble_whatever_happens_in_mid_answer(site, page, fault):
    site.model.hold()
    await say(page, "Paint it green")
    await page.wait_for(".assistant .call")
    if fault == "reload":
        await page.reload()
    elif fault == "cut":
        site.cut_connections()
    site.model.release()
    for _ in range(2):
        assert await answers(page, 2) == PAINTED
        assert (await page.evaluate(ACCENT), await page.texts("#notice")) == ("green", [""])
        await page.reload()
    await answers(page, 2)


async def test_two_tabs_both_get_the_answer_after_a_frontend_tool(site, page, new_page):
    site.model.hold()
    await say(page, "Paint it green")
    await page.wait_for(".assistant .call")
    second = await new_page(await page.evaluate("location.href"))
    await second.wait_for(".assistant .call")
    site.model.release()
    assert [await answers(tab, 2) for tab in (page, second)] == [PAINTED, PAINTED]
    assert len(site.model.histories) == 2


@pytest.mark.parametrize("colour", ["nonsense", "inherit", "transparent"])
async def test_an_invalid_colour_is_an_error_and_changes_nothing(site, page, colour):
    await say(page, f"Paint it {colour}")
    assert "is not a colour" in (await answers(page, 2))[1]
    assert site.model.histories[-1][-1].is_error
    assert await page.evaluate(ACCENT) == "royalblue"


async def test_an_approval_shows_its_call_and_outlasts_a_reload_and_a_refusal(site, page, tmp_path):
    await page.resize(320, 560)
    await say(page, "Send the report")
    await page.wait_for("#approve")
    await page.reload()
    await page.wait_for("#approve")
    assert await page.texts("#asked") == ['Send the report?send_report({"to": "the team"})']
    assert await page.evaluate("document.documentElement.scrollWidth") == 320
    site.refusals.append(503)
    await page.click("#approve")
    await page.wait("document.getElementById('notice').textContent.startsWith('Not now.')")
    await page.wait_for("#approve")
    await page.screenshot(tmp_path / "approval.png")
    await page.click("#approve")
    assert (await answers(page, 2))[1] == "The report was sent. "


@pytest.mark.parametrize("earlier", [0, 1])
async def test_a_refused_message_stays_in_the_box(site, page, earlier):
    if earlier:
        await say(page, "One")
        await answers(page, 1)
    site.refusals.append(409)
    await say(page, "Two")
    await page.wait(f"document.querySelectorAll('.user').length === {earlier} && {IS_IDLE}")
    assert await page.texts("#notice") == ["Not now. Try again in 7 s."]
    await page.click("#send")
    await answers(page, earlier + 1)
    assert (await page.texts(".user"))[-1] == "Two"


async def test_only_stop_stops_and_it_keeps_what_was_written(site, page):
    site.model.hold()
    await say(page, "   ")
    await say(page, "<b>Tell</b> a story", clicks=2)
    await page.wait(f"{ANSWERS}[0]?.endsWith('and ')")
    assert await page.texts(".mark") == []
    await page.click("#stop")
    assert await answers(page, 1) == ["Once there was a stream of tokens, and Stopped."]
    assert await page.texts(".user") == ["<b>Tell</b> a story"]


async def test_a_turn_that_was_cut_or_failed_keeps_its_mark(site, page):
    half = Script().text("Half")
    scripts = {"length": half.finish("length"), "filter": half.finish("content_filter"), "fail": half.fail()}
    site.model.script_for = lambda message: scripts[message.text]
    for count, text in enumerate(scripts, 1):
        await say(page, text)
        await answers(page, count)
    await page.reload()
    await answers(page, 3)
    assert await page.texts(".mark") == [
        "Cut off at the token limit.",
        "Cut off by a content filter.",
        "This answer failed.",
    ]


async def test_the_list_follows_an_answer_unless_the_reader_scrolled_up(site, page):
    messages = "document.getElementById('messages')"
    await page.resize(320, 300)
    await say(page, "One")
    await answers(page, 1)
    assert await page.evaluate(f"{messages}.scrollTop") > 0
    site.model.hold()
    await say(page, "Two")
    await page.wait(f"{ANSWERS}.length === 2")
    await page.evaluate(f"{messages}.scrollTop = 0")
    site.model.release()
    assert await answers(page, 2) == [STORY, STORY]
    assert await page.evaluate(f"{messages}.scrollTop") == 0


async def test_an_unknown_thread_starts_empty(site, new_page):
    page = await new_page(f"{site.url}/?thread=unknown")
    await page.wait("document.getElementById('notice').textContent === 'This thread has no messages yet.'")
    await say(page, "One")
    assert await answers(page, 1) == [STORY]
