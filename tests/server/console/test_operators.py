"""The console is for operators, who see everything."""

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
from tests.server.console.tools import exported, turn, visiting, words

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
        assert "marked stop private" in turns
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
