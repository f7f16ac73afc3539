"""examples/web in headless Chromium."""

import pytest

from examples.web.app import STORY, create_app
from tests.support.browser import browser
from tests.support.serving import serving

ANSWERS = "[...document.querySelectorAll('.assistant')].map((bubble) => bubble.textContent)"
PAINTED = [
    "Painting the page for you. Text and this call arrive mixed, as one message. "
    'set_accent({"colour": "green"})'
    "\n→ The accent is now green.",
    "The accent is now green. ",
]


@pytest.fixture
async def page(tmp_path):
    async with (
        serving(create_app(tmp_path / "x.db")) as url,
        browser(viewport={"width": 760, "height": 520}) as page,
    ):
        await page.open(url)
        yield page
        assert await page.errors() == []


async def say(page, text):
    await page.type("#question", text)
    await page.click("#send")


async def answers(page, count):
    await page.wait(f"{ANSWERS}.length === {count} && document.getElementById('stop').hidden")
    return await page.evaluate(ANSWERS)


@pytest.mark.parametrize("reloads", [False, True])
async def test_a_mixed_turn_is_one_bubble_also_after_a_reload_in_mid_answer(page, tmp_path, reloads):
    await say(page, "Paint it green")
    await page.wait_for(".assistant .call")
    if reloads:
        await page.reload()
    assert await answers(page, 2) == PAINTED
    assert await page.evaluate("document.documentElement.style.getPropertyValue('--accent')") == "green"
    await page.screenshot(tmp_path / "chat.png")
    await page.reload()
    assert await answers(page, 2) == PAINTED


async def test_an_approval_waits_through_a_reload(page):
    await say(page, "Send the report")
    await page.wait_for("#approve")
    await page.reload()
    await page.click("#approve")
    assert (await answers(page, 2))[1] == "The report was sent. "


async def test_stop_keeps_what_was_written(page):
    await say(page, "<b>Tell</b> a story")
    await page.wait_for(".assistant")
    await page.click("#stop")
    [written] = await answers(page, 1)
    assert STORY.startswith(written)
    assert written != STORY
    assert await page.texts("#notice, .user") == ["<b>Tell</b> a story", "Stopped."]
