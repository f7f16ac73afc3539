"""The guide's components, and what the package does beyond the example pages."""

import asyncio
import json
import os
import re
import shutil
import subprocess
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import pytest
import pytest_asyncio

from agent_events.events import ToolResult
from agent_events.testing import Script
from examples.web.agent import STORY as WHOLE
from examples.web.agent import agent, script_for
from examples.web.app import create_app
from tests.support.examples import ROOT, code_blocks
from tests.support.kits import ASSISTANT_UI, COPILOTKIT, HALF, USE_CHAT, HeldModel, Tab
from tests.support.serving import serving

pytestmark = pytest.mark.asyncio(loop_scope="session")

STORY = WHOLE.strip()
KITS = [kit.name for kit in (USE_CHAT, ASSISTANT_UI, COPILOTKIT)]
MOUNT = """import { createRoot } from "react-dom/client";
import Chat from "./guide/%s";
createRoot(document.getElementById("root")).render(<Chat threadId="t" />);"""


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """Builds the pages in `pages/`, and one for each component of the guide."""
    folder = tmp_path_factory.mktemp("pages")
    shutil.copytree(Path(__file__).with_name("pages"), folder, dirs_exist_ok=True)
    (folder / "guide").mkdir()
    for block in code_blocks("docs/ui-kits.md", "jsx"):
        if named := re.match(r"// (\S+)\n", block):
            (folder / "guide" / named[1]).write_text(block.replace("http://127.0.0.1:8000", "/agent"))
    for name in KITS:
        (folder / f"{name}.jsx").write_text(MOUNT % name)
    entries = list(folder.glob("*.jsx"))
    flags = ["--bundle", "--splitting", "--format=esm", "--jsx=automatic", "--outdir=public"]
    fonts = [f"--loader:.{kind}=empty" for kind in ("woff2", "woff", "ttf")]
    subprocess.run(
        [ROOT / "node_modules/.bin/esbuild", *entries, *flags, *fonts],
        cwd=folder,
        env=os.environ | {"NODE_PATH": str(ROOT / "node_modules")},
        check=True,
    )
    for entry in entries:
        has_style = (folder / f"public/{entry.stem}.css").exists()
        style = f"<link rel=stylesheet href={entry.stem}.css>" if has_style else ""
        (folder / f"public/{entry.stem}.html").write_text(
            f"<!doctype html><link rel=icon href=data:,>{style}<div id=root style=height:90vh></div>"
            f"<script type=module src={entry.stem}.js></script>"
        )
    return folder / "public"


@pytest.fixture
def held():
    return HeldModel()


@pytest_asyncio.fixture(loop_scope="session")
async def visit(pages, held, new_page, tmp_path):
    """Serves the example's agent, or other agents, and opens a page."""
    async with AsyncExitStack() as stack:

        async def visit(path, agents=None, **settings):
            served = agents or partial(agent, model=held)
            app = create_app(tmp_path / "kits.db", served, pages, drain_seconds=0, **settings)
            page = await new_page(f"{await stack.enter_async_context(serving(app))}/{path}")
            page.store = app.routes[0].app.store
            return page

        yield visit


async def hooks(visit, options=None, **settings):
    page = await visit("hooks.html", **settings)
    await page.evaluate(f"show({json.dumps(options or {})})")
    await page.wait("window.chat && !chat.thread.isLoading")
    return page


async def shows(page, *texts, status="ready"):
    await page.wait(f"chat.status === {status!r} && texts.join('|') === {json.dumps('|'.join(texts))}")


@pytest.mark.parametrize("name", KITS)
async def test_the_guides_component_chats_through_a_reload(visit, held, name):
    page, box = await visit(f"{name}.html"), ":is(textarea, input:not([type=file])):visible"
    held.hold()
    await page.type(box, "One")
    await page.press(box, "Enter")
    await page.wait(f"document.body.textContent.includes({HALF!r})")
    await page.reload()
    await page.wait(f"document.body.textContent.includes({HALF!r})")
    held.release()
    await page.wait(f"document.body.textContent.includes({STORY!r})")
    assert (await page.texts("#root"))[0].count(HALF) == STORY.count(HALF)


@pytest.mark.parametrize("query", ["", "&bare", "&bare&single"])
async def test_suggestions_see_the_conversation_and_leave_no_thread(visit, held, query):
    def suggesting(last):
        if "copilotkitSuggest" not in last.text:
            return script_for(last)
        offered = {"suggestions": [{"title": f"After {held.heard[0]}", "message": "Two"}]}
        return Script().call("copilotkitSuggest", json.dumps(offered))

    held.script_for = suggesting
    tab = Tab(await visit(f"suggestions.html?thread=t{query}"), COPILOTKIT, "t")
    await tab.say("One")
    await tab.shows("One", STORY)
    await tab.page.click("button:has-text('After One')")
    await tab.shows("One", STORY, "Two", STORY)
    await tab.page.wait_for("button:has-text('After One')")
    async with asyncio.timeout(60):
        while [each.thread_id for each in await tab.page.store.sessions()] != ["t"]:
            await asyncio.sleep(0.05)


@pytest.mark.parametrize("query", ["&bare", "&bare&single"])
async def test_a_bare_copilotkit_reloads_in_mid_answer_and_stops(visit, held, query):
    tab = Tab(await visit(f"suggestions.html?thread=t{query}"), COPILOTKIT, "t")
    held.hold()
    await tab.say("One")
    await tab.shows("One", HALF, is_idle=False)
    await tab.page.reload()
    await tab.shows("One", HALF, is_idle=False)
    await tab.page.click(tab.kit.stop)
    await tab.shows("One", HALF)


async def test_the_sdks_own_helpers_send_stop_edit_approve_and_leave_branches(visit, held):
    page = await hooks(visit)
    held.hold()
    await page.evaluate("void chat.sendMessage({ text: 'One' })")
    await page.wait(f"chat.status === 'streaming' && texts[1]?.startsWith({HALF!r})")
    await page.evaluate("chat.stop()")
    await page.wait("chat.status === 'ready' && chat.messages[1].metadata.outcome === 'cancelled'")
    held.release()
    await page.evaluate("chat.sendMessage({ text: 'Send it', messageId: chat.messages[0].id })")
    approval = await page.wait("chat.messages[1]?.parts.at(-1).approval")
    await page.evaluate(f"chat.addToolApprovalResponse({{ id: {approval['id']!r}, approved: true }})")
    await shows(page, "Send it", "I can send that. The report was sent.")
    assert await page.evaluate("finished") == ["stopped", "done", "done"]
    first, _ = await page.evaluate("chat.thread.branches()")
    assert await page.evaluate(f"chat.thread.switchBranch({first['branchId']!r})")
    await page.wait("texts[0] === 'One' && chat.messages[1].metadata.outcome === 'cancelled'")


async def test_questions_may_be_answered_all_at_once(visit):
    page = await hooks(visit)
    await page.evaluate("chat.thread.send('Send it to the board')")
    await page.wait("chat.thread.questions.length === 2")
    answers = "chat.thread.questions.map(({ id }) => chat.thread.answer(id, { approved: true }))"
    assert await page.evaluate(f"Promise.all({answers})") == [True, True]
    await shows(page, "Send it to the board", "I can send that. The report was sent.")
    await page.wait("chat.messages[1].parts.filter(({ output }) => output).length === 2")


async def test_a_message_behind_anothers_question_shows_as_waiting(visit):
    settings = {"authenticate": lambda _: "me", "authorize": lambda access: access.action != "answer"}
    page = await hooks(visit, **settings)
    await page.evaluate("chat.thread.send('Send it')")
    await page.wait("chat.thread.questions.length")
    await page.evaluate("chat.thread.send('Two')")
    await page.wait("chat.thread.waiting[0]?.content === 'Two'")
    await shows(page, "Send it", "I can send that.")


async def test_a_message_may_steer_the_live_run(visit):
    go = asyncio.Event()

    async def stepping(run):
        [call] = (await run.turn(Script().text("Working.").call("work", "{}").sse())).calls
        await go.wait()
        await run.publish(ToolResult(call_id=call.call_id, output="Done"))
        await run.save_step()
        await run.turn(f"Heard {run.history[-1].text}")

    page = await hooks(visit, agents=stepping)
    await page.evaluate("void chat.sendMessage({ text: 'One' })")
    await shows(page, "One", "Working.", status="streaming")
    await page.evaluate("void chat.sendMessage({ text: 'Two' }, { body: { onBusy: 'steer' } })")
    await page.wait("chat.thread.waiting[0]?.metadata.waiting.steers")
    go.set()
    await shows(page, "One", "Working.", "Two", "Heard Two")
    assert len(await page.store.runs()) == 1


async def test_a_thread_stays_with_its_chosen_agent_and_can_be_renamed_and_found(visit):
    async def named(name, run):
        return f"Greetings from {name}"

    page = await hooks(visit, {"agent": "b"}, agents={name: partial(named, name) for name in "ab"})
    assert await page.evaluate("client.agents()") == ["a", "b"]
    await page.evaluate("chat.thread.send('One')")
    await shows(page, "One", "Greetings from b")
    await page.evaluate("show({ agent: 'a' })")
    await page.evaluate("chat.thread.send('Two')")
    await shows(page, "One", "Greetings from b", "Two", "Greetings from b")
    assert await page.evaluate("list.rename('t', 'Mine')")
    await page.wait("list.threads[0]?.title === 'Mine' && list.threads[0].agent === 'b'")
    await page.evaluate("list.search('greetings')")
    assert "Greetings from b" in await page.wait("list.threads[0]?.match?.excerpt")


async def test_an_expired_token_is_refreshed_and_a_refused_one_loses_no_text(visit):
    owners = {"a": "me"}
    page = await hooks(visit, authenticate=lambda request: owners.get(request.headers["authorization"]))
    owners["b"] = owners.pop("a")
    await page.evaluate("nextToken = 'b'; chat.thread.send('One')")
    await shows(page, "One", STORY)
    owners.clear()
    assert not await page.evaluate("chat.thread.send('Two')")
    await page.wait("chat.error?.kind === 'auth' && chat.thread.draft === 'Two'")


async def test_an_upload_shows_progress_and_its_url_is_renewed(visit):
    page = await hooks(visit, file_url_seconds=40, max_file=2**21)
    await page.evaluate("""{ const { setTimeout } = window;  // so that the wait for a renewal is short
        window.setTimeout = (action, ms) => setTimeout(action, ms === 30000 ? 1000 : ms); 0 }""")
    attach = "chat.thread.attach(new File([new Uint8Array(%d)], 'a.bin'))"
    assert not await page.evaluate(attach % 2**22)
    await page.wait("chat.error?.kind === 'refused' && !chat.thread.attachments.length")
    await page.evaluate("""window.steps = []; { const { subscribe, getSnapshot } = chat.thread;
        void subscribe(() => steps.push(...getSnapshot().attachments.map((a) => [a.progress, !!a.url]))) }""")
    # The message is sent before the upload is done, and waits for it.
    assert await page.evaluate(f"{attach % 2**20}; chat.thread.setDraft('Look'); chat.thread.submit()")
    steps = await page.evaluate("steps")
    assert (steps[0], steps[-2:]) == ([0, False], [[1, False], [1, True]])
    await shows(page, "Look", STORY)
    url = "chat.messages[0]?.parts[0].url"
    first = await page.evaluate(url)
    fresh = await page.wait(f"{url} !== {first!r} && {url}")
    assert await page.evaluate(f"fetch({fresh!r}).then(async (file) => (await file.blob()).size)") == 2**20
