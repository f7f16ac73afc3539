"""The console is for operators, who see everything."""

import html
import re
from typing import get_args

import pytest

from agent_events.events import (
    Checkpoint,
    Failure,
    InputMessage,
    RunEnd,
    RunStart,
    SubagentEnd,
    SubagentStart,
    ToolResult,
)
from agent_events.parts import Reasoning, Text, ToolCall
from agent_events.server import Caller
from agent_events.server.console import console_routes
from agent_events.server.console.query_string import Group
from agent_events.storage import Store
from tests.server.console.tools import exported, record, turn, visiting, words
from tests.support.operations import work_a_day

TRACE = "5ec2e7" * 5 + "00"


def call(name, call_id):
    return ToolCall(call_id=call_id, name=name, arguments='{"secret": "arguments"}')


@pytest.fixture
async def planted(store):
    """A failed run of the owner "one", in which all that is not for clients has the word "secret"."""
    error = Failure(code="agent_error", message="The agent failed.", exception_type="SecretError")
    events = [
        RunStart(session_id="s", run_id="r", trace_id=TRACE, request_hash="secret-hash"),
        InputMessage(parts=(Text(text="Block secret-card"),), is_input=True),
        turn("secret route", author="secret_router", response_id="routed"),
        turn("secret draft", private=("all",), response_id="marked"),
        turn(Reasoning(text="secret thought"), "One moment.", call("secret_tool", "c1")),
        ToolResult(call_id="c1", output="secret result"),
        turn(call("delegate", "c2"), private=("tool-args", "tool-results", "tool-calls:secret_other")),
        SubagentStart(subagent_id="sub", name="secret_helper", call_id="c2"),
        turn("secret report", subagent_id="sub", response_id="reported"),
        SubagentEnd(subagent_id="sub", result="secret summary"),
        ToolResult(call_id="c2", output="secret summary"),
        Checkpoint(value="secret checkpoint"),
        turn("secret", author="secret_router", finish_reason="error", error=error),
        RunEnd(outcome="failed", error=error, history_hash="secret-hash"),
    ]
    await store.import_(exported("s", events, "one"))
    return store


async def test_an_operator_sees_everything_and_what_is_private(planted):
    async with visiting(planted, Caller("staff", is_operator=True)) as client:
        session = words(await client.get("/console/session?id=s"))
        for word in ("-card", " route", " thought", " result", " report", " checkpoint", "_tool"):
            assert "secret" + word in session
        assert "private JSON secret draft" in session
        assert "private: tool-args, tool-results" in session
        assert f"Trace {TRACE}" in session
        assert session.count("The agent failed. SecretError") == 2
        turns = words(await client.get("/console/turns"))
        assert f"SecretError · trace {TRACE}" in turns
        assert "marked in s stop private" in turns
        assert (await client.get(f"/console/find?id={TRACE}")).url.path == "/console/run"


async def test_no_page_is_for_an_owner_not_even_of_her_own_sessions(planted):
    paths = [route.path for route in console_routes(planted) if route.path != "/console/static"]
    async with visiting(planted, "one") as owner, visiting(planted) as operator:
        for path in paths:
            address = f"{path}?id=s&session=s&run=r&first=0"
            refused = await owner.get(address)
            assert refused.status_code == 403, path
            assert "Operators only" in refused.text
            assert "secret" not in refused.text
            assert (await operator.get(address)).status_code == (404 if "unknown" in path else 200), path


async def test_an_organisations_operator_reaches_no_row_of_another(database):
    """All that the rival has is named "secret" or "eve", or is the only one of its kind."""
    async with Store(database) as store:
        await work_a_day(store)
        [theirs] = await store.turns(org="rival")
        [stored_call] = theirs.message.calls
        ids = ["secret", "secret-hooked", "said-secret-hooked", theirs.message.message_id, "eve", "rival"]
        of_run = "session=secret&run=secret-hooked&first=0"
        async with (
            visiting(store, Caller("staff", is_operator=True, org="acme")) as hers,
            visiting(store) as unbound,
        ):
            for path in [f"find?id={id}" for id in ids] + [
                *(f"{page}?{of_run}" for page in ("run", "raw", "live")),
                *("session?id=secret", "session?id=secret&at=secret-hooked"),
            ]:
                answers = [await client.get(f"/console/{path}") for client in (unbound, hers)]
                assert [answer.status_code for answer in answers] == [200, 404], path
            groupings = [f"charts?by={by}&" for by in get_args(Group)]
            shared_ids = f"response_id={theirs.message.response_id}", f"any_id={stored_call.call_id}"
            for page in ("?", "runs?", "turns?", "jobs?", *groupings):
                for query in ("", "org=rival", "text=pay", "sort=owner" * ("by" not in page), *shared_ids):
                    answer = await hers.get(f"/console/{page}{query}")
                    assert answer.status_code == 200, page + query
                    assert not re.search(r"secret|\beve\b|rival", answer.text), page + query
            for id in (theirs.message.response_id, stored_call.call_id):
                assert "secret" not in (await hers.get(f"/console/find?id={id}")).text
                assert "secret" in (await unbound.get(f"/console/find?id={id}")).text
            for page in ("", "runs", "turns"):
                assert "No " + (page or "sessions") in words(await hers.get(f"/console/{page}?owner=eve"))
            charts = words(await hers.get("/console/charts"))
            assert "1 background job keeps failing" in charts
            assert "Runs 3 completed 2 input required 1 failed agent_error Turns 5 " in charts


async def test_each_figure_of_the_charts_leads_to_as_many_turns(store, client):
    await work_a_day(store)
    await record(store, "nameless", "Hi", turn(model=None, finish_reason="error"), turn("Unpriced"))
    checked = 0
    for query in [f"by={by}" for by in get_args(Group) if by != "tool"] + ["by=agent&tool=pay&period=day"]:
        page = (await client.get(f"/console/charts?{query}")).text
        counts = r'(?:(?:data-name="|<dt>)(?:Turns|Failed)(?:">|<dd>)|<small>)\s*<a href="(.*?)">(\d+)'
        for address, count in set(re.findall(counts, page)):
            turns = await client.get(html.unescape(address))
            assert turns.text.count('class="session"') == int(count), address
            checked += 1
    assert checked > 50
