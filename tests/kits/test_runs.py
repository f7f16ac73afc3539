"""An answer on each kit's page: through a stop, a reload, a cut connection, a deploy and a crash."""

import asyncio

import pytest

from examples.web.agent import STORY as WHOLE
from tests.support.kits import ASSISTANT_UI, COPILOTKIT, HALF, USE_CHAT, only

pytestmark = pytest.mark.asyncio(loop_scope="session")

STORY = WHOLE.strip()
MIXED = "Painting the page for you. Text and this call arrive mixed, as one message."
GREEN = "The accent is now green."
IS_GREEN = "document.documentElement.style.getPropertyValue('--accent') === 'green'"


async def in_mid_answer(server, open_tab, text="One"):
    tab = await open_tab()
    server.model.hold()
    await tab.say(text)
    await tab.shows(text, "for you. Text and this call" if "Paint" in text else HALF, is_idle=False)
    return tab


async def watch_for_errors(tab):
    """Keeps any notice or mark that the page shows, however briefly, in `window.seen`."""
    await tab.page.evaluate("""void new MutationObserver(() => {
        window.seen ||= document.querySelector('.open [role=status]').textContent;
        window.seen ||= /Failed|Stopped/.exec(document.querySelector('main').textContent)?.[0];
    }).observe(document.body, { subtree: true, childList: true, characterData: true })""")


@pytest.mark.parametrize("reloads", ["in mid-answer", "after the answer"])
async def test_a_mixed_turn_is_one_message_and_its_tool_has_a_lasting_effect(server, open_tab, reloads):
    tab = await in_mid_answer(server, open_tab, "Paint it green")
    if reloads == "after the answer":
        address = await tab.page.evaluate("location.href")
        await tab.page.open(server.url)
        server.model.release()
        while await server.stored(tab.thread_id) == ["user"]:
            await asyncio.sleep(0.05)
        await tab.page.open(address)
    else:
        await tab.page.reload()
        await tab.shows("Paint it green", "for you. Text and this call", is_idle=False)
        server.model.release()
    for is_reloaded in (False, True):
        if is_reloaded:
            await tab.page.reload()
        await tab.has(GREEN, 2)  # the result, and the answer
        await tab.page.wait(IS_GREEN)
        await tab.shows("Paint it green", *([MIXED] if tab.kit is USE_CHAT else [MIXED, GREEN]))
        assert await tab.page.texts(f":is({tab.kit.messages}):has-text('{MIXED}') .call") == [
            f'set_accent({{"colour":"green"}})\n→ {GREEN}'
        ]
    assert await server.stored(tab.thread_id) == ["user", "assistant", "tool", "assistant"]


async def test_a_frontend_tool_runs_in_one_tab_until_that_one_closes(server, open_tab):
    first = await in_mid_answer(server, open_tab, "Paint it green")
    second = await open_tab(beside=first)
    await second.shows("Paint it green", "for you. Text and this call", is_idle=False)
    for tab in (first, second):
        await tab.page.evaluate("""{ const { supports } = CSS;
            CSS.supports = (key, to) => ((window.hasRun ||= to === 'green'), supports(key, to)); 0 }""")
        await tab.stall("init.method === 'POST' && !window.mayPost && (window.isStalled = true)")
    server.model.release()
    await second.page.wait("navigator.locks.query().then(({ pending }) => pending.length === 1)")
    while not (ran := [tab for tab in (first, second) if await tab.page.evaluate("window.isStalled")]):
        await asyncio.sleep(0.05)
    [other] = {first, second} - set(ran)
    assert not await other.page.evaluate("(window.mayPost = true) && window.hasRun")
    await ran[0].page.open(server.url)
    await other.has(GREEN, 2)
    await other.asks(0)
    assert await server.stored(first.thread_id) == ["user", "assistant", "tool", "assistant"]


async def test_a_stopped_and_a_failed_answer_stay_marked(server, open_tab):
    tab = await in_mid_answer(server, open_tab)
    await tab.page.click(tab.kit.stop)
    await tab.shows("One", "Stopped.")
    assert (await server.ask("GET", f"/threads/{tab.thread_id}")).json()["status"] == "cancelled"
    server.model.release()
    server.model.is_down = True
    await tab.say("Two")
    await tab.shows("One", "Stopped.", "Two", "Failed: ")
    server.model.is_down = False
    await tab.say("Three")
    await tab.shows("One", "Stopped.", "Two", "Failed: ", "Three", STORY)
    await tab.page.reload()
    await tab.shows("One", "Stopped.", "Two", "Failed: ", "Three", STORY)
    stopped = (await tab.page.texts(tab.kit.messages))[1]
    assert HALF in stopped and "however" not in stopped


async def test_a_cut_connection_resumes_by_cursor_though_the_run_has_ended(server, open_tab):
    tab = await in_mid_answer(server, open_tab)
    server.cut_off()
    server.model.release()
    while await server.stored(tab.thread_id) == ["user"]:
        await asyncio.sleep(0.05)
    server.is_reachable = True
    await tab.shows("One", STORY)
    await tab.has(HALF, 3)
    assert "after=" in [url for url in await tab.page.requests() if "/events" in url][-1]
    assert await tab.notice() == ""


async def test_a_rolling_deploy_shows_one_whole_answer_and_no_error(server, open_tab):
    tab = await in_mid_answer(server, open_tab)
    await watch_for_errors(tab)
    await server.deploy()
    server.model.release()
    await tab.shows("One", STORY)
    await tab.has(HALF, 3)
    assert not await tab.page.evaluate("window.seen")


async def test_an_answer_goes_on_after_a_kill(server, open_tab):
    tab = await in_mid_answer(server, open_tab)
    await server.kill()
    server.model.release()
    await tab.page.wait_for("[role=status]:text-is('The server cannot be reached.')")
    await server.start()
    await tab.shows("One", STORY)
    await tab.has(HALF, 3)
    assert await tab.notice() == ""


async def test_an_idle_tab_hears_of_the_others_runs(server, open_tab):
    first, second = await open_tab(), await open_tab()
    said = []
    for tab, text in [(first, "One"), (second, "Two"), (first, "Three")]:
        await tab.say(text)
        said += [text, STORY]
        await first.shows(*said)
        await second.shows(*said)
    assert await server.stored(first.thread_id) == ["user", "assistant"] * 3


async def test_text_that_could_not_be_sent_comes_back_and_outlives_a_reload(server, open_tab):
    tab = await open_tab()
    await tab.shows()
    server.cut_off()
    await tab.say("One")
    await tab.page.wait_for("[role=status]:text-is('The server cannot be reached.')")
    await tab.holds_draft("One")
    await tab.shows()
    server.is_reachable = True
    await tab.page.reload()
    await tab.holds_draft("One")
    await tab.page.press(tab.kit.box, "Enter")
    await tab.shows("One", STORY)
    await tab.holds_draft("")


async def test_a_refused_file_is_named_and_the_thread_goes_on(server, open_tab, tmp_path):
    tab = await open_tab()
    await tab.page.screenshot(path := tmp_path / "cat.png")  # an image that a browser can show
    await tab.attach(path)
    await tab.say("Look")
    await tab.shows("Look", "could not take 'cat.png'")
    link = await tab.page.evaluate(
        "document.querySelector('main :is(a, img):is([href*=file_], [src*=file_])').outerHTML"
    )
    assert "signature=" in link
    await tab.say("Two")
    await tab.shows("Look", "could not take 'cat.png'", "Two", STORY)


@only(USE_CHAT)
async def test_queued_messages_show_can_be_withdrawn_and_run_in_order(server, open_tab):
    tab = await in_mid_answer(server, open_tab)
    for text in ("Two", "Three"):
        await tab.say(text, when_idle=False)
        await tab.has(f"Waiting: {text}")
    await tab.page.reload()
    await tab.page.click(".waiting:has-text('Two') button")
    await tab.has("Waiting: ", 1)
    server.model.release()
    await tab.shows("One", STORY, "Three", STORY)
    await tab.has("Waiting: ", 0)


@only(COPILOTKIT, ASSISTANT_UI)
async def test_a_message_in_mid_answer_interrupts_by_default(server, open_tab):
    tab = await in_mid_answer(server, open_tab)
    await tab.say("Two", when_idle=False)
    await tab.shows("One", "Stopped.", "Two", HALF, is_idle=False)
    server.model.release()
    await tab.shows("One", "Stopped.", "Two", STORY)


@only(ASSISTANT_UI, USE_CHAT)
async def test_a_regenerate_replaces_the_answer_and_a_rating_is_stored(server, open_tab):
    tab = await open_tab()
    await tab.say("One")
    await tab.shows("One", STORY)
    server.model.hold()
    await tab.page.click("button:text-is('Regenerate')")
    await tab.shows("One", HALF, is_idle=False)
    server.model.release()
    await tab.shows("One", STORY)
    await tab.page.click("button:text-is('Good')")
    await tab.page.wait_for("[aria-pressed=true]")
    [_, answer] = (await server.ask("GET", f"/threads/{tab.thread_id}/messages")).json()["messages"]
    while not (given := (await server.ask("GET", f"/threads/{tab.thread_id}/feedback")).json()["feedback"]):
        await asyncio.sleep(0.05)
    assert [(each["messageId"], each["score"]) for each in given] == [(answer["id"], 1)]
    await tab.page.reload()
    await tab.page.wait_for("[aria-pressed=true]")


@only(ASSISTANT_UI)
async def test_an_edit_counts_during_an_answer_or_an_approval_and_not_for_a_later_message(server, open_tab):
    async def edit(position, text):
        await tab.page.click(f"button:text-is('Edit') >> nth={position}")
        await tab.page.type("[aria-label='Edited message']", text)
        await tab.page.click("button:text-is('Save')")

    tab, other = await in_mid_answer(server, open_tab), await open_tab()
    await edit(0, "Uno")
    await tab.shows("Uno", HALF, is_idle=False)
    server.model.release()
    await other.shows("Uno", STORY)
    await other.say("Two")
    await tab.shows("Uno", STORY, "Two", STORY)
    await tab.say("Send the report")
    await tab.asks(1)
    await edit(2, "Three")
    await tab.shows("Uno", STORY, "Two", STORY, "Three", STORY)
    await tab.asks(0)
    assert server.model.heard == ["Uno", "Two", "Three"]
