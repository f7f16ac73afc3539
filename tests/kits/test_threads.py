"""The thread list on each kit's page, and the page on a phone."""

from uuid import uuid4

import pytest

from examples.web.agent import STORY as WHOLE
from tests.kits.agents import SENT
from tests.support.kits import HALF

pytestmark = pytest.mark.asyncio(loop_scope="session")

STORY = WHOLE.strip()


async def test_a_thread_in_mid_answer_can_be_left_opened_again_and_deleted(server, open_tab):
    tab, title = await open_tab(), f"Story {uuid4().hex[:6]}"
    server.model.hold()
    await tab.say(title)
    await tab.shows(title, HALF, is_idle=False)
    await tab.page.click("button:text-is('New thread')")
    await tab.shows()
    await tab.page.click(f".thread:has-text('{title}') button >> nth=0")
    await tab.shows(title, HALF, is_idle=False)
    await tab.page.click(f".thread:has-text('{title}') [aria-label=Delete]")
    await tab.shows()
    await tab.page.wait(f"!document.body.textContent.includes({title!r})")
    assert await tab.notice() == ""
    assert (await server.ask("GET", f"/threads/{tab.thread_id}")).status_code == 404


async def test_a_tab_that_still_shows_a_deleted_thread_stores_only_its_new_message(server, open_tab):
    tab = await open_tab()
    await tab.say("One")
    await tab.shows("One", STORY)
    await tab.stall("url.includes('/events')")
    server.cut_off()
    await server.ask("DELETE", f"/threads/{tab.thread_id}", params={"stop": "true"})
    server.is_reachable = True
    await tab.shows("One", STORY)
    await tab.say("Two")
    await tab.shows("Two", STORY)
    assert await server.stored(tab.thread_id) == ["user", "assistant"]


async def test_every_thread_can_be_reached_by_paging_and_by_search(server, open_tab):
    for number in range(57):
        run = {
            "threadId": uuid4().hex,
            "runId": "r",
            "messages": [{"role": "user", "content": f"Tale n{number}x"}],
        }
        await server.ask("POST", "", json=run)
    tab = await open_tab()
    await tab.page.wait("document.querySelectorAll('.thread').length === 50")
    await tab.page.click("button:text-is('More')")
    await tab.page.click(".thread:has-text('Tale n0x') button >> nth=0")
    await tab.shows("Tale n0x", STORY)
    assert len(await tab.page.texts(".thread:has-text('Tale n')")) == 57
    await tab.page.type("[aria-label=Search]", "n3x")
    await tab.page.wait("document.querySelectorAll('.thread').length === 1")
    assert await tab.page.texts(".thread") == ["Tale n3x×"]


async def test_a_page_works_on_a_phone_and_by_keyboard(server, open_tab):
    async def tab_to(condition):
        for _ in range(40):
            if await tab.page.evaluate(f"document.activeElement.{condition}"):
                return
            await tab.page.keys("Tab")
        pytest.fail(f"The Tab key never reaches an element with {condition}.")

    tab = await open_tab()
    await tab.page.resize(390, 700)
    await tab.page.reload()
    await tab.shows()
    await tab_to(f"matches({tab.kit.box!r})")
    await tab.page.keys(*"send", "Enter")
    await tab.asks(1)
    await tab_to("textContent === 'Approve'")
    await tab.page.keys("Enter")
    await tab.has(SENT, 2)
    await tab.asks(0)
    box, last, width = await tab.page.evaluate(f"""[
        document.querySelector({tab.kit.box!r}).getBoundingClientRect().toJSON(),
        [...document.querySelectorAll({tab.kit.messages!r})].at(-1).getBoundingClientRect().toJSON(),
        document.documentElement.scrollWidth]""")
    assert width == 390 and box["width"] > 180
    assert 0 <= last["top"] < last["bottom"] <= box["top"] < box["bottom"] <= 700
