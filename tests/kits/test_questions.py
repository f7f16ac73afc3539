"""Approvals on each kit's page. None may leave a thread dead."""

import pytest

from examples.web.agent import STORY
from tests.kits.agents import SENT

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def asking(open_tab, text="Send the report", questions=1):
    tab = await open_tab()
    await tab.say(text)
    await tab.asks(questions)
    return tab


async def goes_on(tab):
    await tab.say("Next")
    await tab.has(STORY.strip())
    await tab.asks(0)
    assert await tab.notice() == ""


async def test_two_questions_are_answered_each_on_its_own(server, open_tab):
    tab = await asking(open_tab, "Send the report to the team and the board", 2)
    await tab.answer("Deny", "the board")
    await tab.asks(1)
    await tab.has(SENT, 0)
    await tab.answer("Approve", "the team")
    await tab.page.wait_for(f".call:has-text('the team'):has-text('{SENT}')")
    await tab.asks(0)
    assert [SENT in call for call in await tab.page.texts(".call")] == [True, False]
    await goes_on(tab)


async def test_a_thread_goes_on_after_the_model_fails_behind_an_approval(server, open_tab):
    tab = await asking(open_tab)
    server.model.is_down = True
    await tab.answer("Approve")
    await tab.has("Failed: ")
    server.model.is_down = False
    await goes_on(tab)


async def test_an_answer_that_never_arrived_is_asked_for_again(server, open_tab):
    tab = await asking(open_tab)
    server.cut_off()
    await tab.answer("Approve")
    await tab.page.wait_for("[role=status]:text-is('The server cannot be reached.')")
    await tab.asks(1)
    await tab.has(SENT, 0)
    server.is_reachable = True
    await goes_on(tab)


async def test_an_approval_outlives_kills_before_and_after_its_answer(server, open_tab):
    tab = await asking(open_tab)
    await server.kill()
    await server.start()
    second = await open_tab()
    await second.asks(1)
    server.model.hold(after_chunks=2)
    await second.answer("Approve")
    await tab.page.wait_for(f".call:has-text('{SENT}')")
    await server.kill()
    server.model.release()
    await server.start()
    await tab.has(SENT, 2)
    await goes_on(tab)
    assert await server.stored(tab.thread_id) == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
        "assistant",
    ]


async def test_a_message_in_place_of_an_approval_is_answered_and_leaves_no_button(server, open_tab):
    tab = await asking(open_tab)
    await goes_on(tab)
    await tab.has(SENT, 0)


async def test_a_turn_may_have_an_approval_and_a_frontend_tool(server, open_tab):
    tab = await asking(open_tab, "Send the report, and paint it green")
    await tab.page.wait_for(".call:has-text('The accent is now green.')")
    await tab.answer("Approve")
    await tab.page.wait_for(f".call:has-text('{SENT}')")
    await goes_on(tab)


async def test_a_new_thread_shows_no_question_of_the_old(server, open_tab):
    tab = await asking(open_tab)
    await tab.page.click("button:text-is('New thread')")
    await tab.shows()
    await tab.asks(0)
    await goes_on(tab)


async def test_a_refused_answer_is_a_sentence(server, open_tab):
    tab = await asking(open_tab)
    # Its stream is stalled, so the page does not hear that the question is cancelled.
    await tab.stall("init.method === 'GET'")
    server.cut_off()
    server.is_reachable = True
    run = {"threadId": tab.thread_id, "runId": "other", "messages": [{"role": "user", "content": "No"}]}
    await server.ask("POST", "", json=run)
    await tab.answer("Approve")
    await tab.page.wait_for("[role=status]:has-text('was cancelled, so this answer did nothing.')")
    assert "{" not in await tab.notice()
