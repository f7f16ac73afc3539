"""The client's tools, long-running ones, those in threads, and what a stop keeps of their work."""

import asyncio
import base64
import json
import threading

import pytest
from ag_ui_adk import AGUIToolset
from fastapi.openapi.models import APIKey
from google.adk import Agent, Workflow
from google.adk.agents import ParallelAgent
from google.adk.apps import App
from google.adk.auth import AuthConfig, AuthCredential
from google.adk.events.ui_widget import UiWidget
from google.adk.plugins import BasePlugin
from google.adk.tools import FunctionTool, LongRunningFunctionTool, ToolContext
from google.adk.workflow import node
from google.genai import types
from opentelemetry import trace

from agent_events.events import RunEnd, ToolResult
from agent_events.parts import File
from tests.frameworks.chat import COLOUR_TOOL
from tests.frameworks.google_adk.support import SHAPES, Model, once, pending, published, result, shown
from tests.frameworks.parity import YES
from tests.frameworks.strict_model import call
from tests.frameworks.thread import served

PNG = base64.b64encode(b"\x89PNG\xff\xfe").decode()


def book():
    """Begins a booking."""


def pay():
    """Pays."""
    return "Paid"


@pytest.mark.parametrize("tool", ["set_colour", "book", "pay"])
@pytest.mark.parametrize("shape", SHAPES)
async def test_the_agents_after_one_that_waits_run_once_it_is_done(shape, tool, tmp_path):
    first, asker, last = Model(reply=lambda _: "First."), once(tool), Model(reply=lambda _: "Last.")
    tools = [LongRunningFunctionTool(book), FunctionTool(pay, require_confirmation=True)]

    def build():
        second = Agent(name="two", model=asker, tools=tools)
        return SHAPES[shape](Agent(name="one", model=first), second, Agent(name="three", model=last))

    async with served(build, tmp_path) as thread:
        waiting = await thread.say("Go", tools=[COLOUR_TOOL])
        assert (len(pending(waiting)) + waiting.questions, last.requests) == (1, [])
        await thread.restart()
        if waiting.questions:
            reply = await thread.answer(YES, tools=[COLOUR_TOOL])
        else:
            reply = await thread.send(result(pending(waiting)[0], "Paid"), tools=[COLOUR_TOOL])
    assert (reply.output, "Paid" in asker.heard) == ("Last.", True)
    assert [len(model.requests) for model in (first, asker, last)] == [1, 2, 1]


async def test_parallel_agents_wait_for_all_of_the_clients_results(tmp_path):
    models = [once("set_colour"), once("set_colour")]

    def build():
        agents = [Agent(name=f"painter{at}", model=model) for at, model in enumerate(models)]
        return ParallelAgent(name="job", sub_agents=agents)

    async with served(build, tmp_path) as thread:
        one, other = pending(await thread.say("Go", tools=[COLOUR_TOOL]))
        assert pending(await thread.send(result(other, "Red"), tools=[COLOUR_TOOL])) == [one]
        assert (await thread.send(result(one, "Blue"), tools=[COLOUR_TOOL])).output == "Done."
    assert [len(model.requests) for model in models] == [2, 2]


async def test_no_callback_answers_for_the_client_but_one_may_refuse(tmp_path):
    def before(tool, args, tool_context):
        return {"error": "Not black."} if args.get("colour") == "black" else None

    def after(tool, args, tool_context, tool_response):
        return {"checked": True} | tool_response

    model = Model()
    agent = Agent(name="clerk", model=model, before_tool_callback=before, after_tool_callback=after)
    async with served(lambda: agent, tmp_path) as thread:
        (call_id,) = pending(await thread.say(call("set_colour", colour="red"), tools=[COLOUR_TOOL]))
        assert "Red" in (await thread.send(result(call_id, "Red"), tools=[COLOUR_TOOL])).output
        assert (
            "Not black" in (await thread.say(call("set_colour", colour="black"), tools=[COLOUR_TOOL])).output
        )


async def test_an_agent_written_for_ag_ui_adk_gets_the_tools_that_its_placeholder_names(tmp_path):
    model = Model()
    agent = Agent(name="clerk", model=model, tools=[AGUIToolset(tool_filter=["set_colour"])])
    async with served(lambda: agent, tmp_path) as thread:
        await thread.say("Hello", tools=[COLOUR_TOOL, COLOUR_TOOL | {"name": "other"}])
    assert list(model.requests[0].tools_dict) == ["set_colour"]


@pytest.mark.parametrize("between", [[], ["Any news?"]], ids=["at once", "later"])
async def test_a_long_running_tools_final_result_follows_its_first(between, tmp_path):
    def ask_manager():
        """Asks the manager."""
        return {"status": "pending"}

    agent = Agent(name="clerk", model=Model(), tools=[LongRunningFunctionTool(ask_manager), pay])
    async with served(lambda: agent, tmp_path) as thread:
        first = await thread.say(call("ask_manager") + "\n" + call("pay"))
        asked, paid = (each["toolCallId"] for each in first.of_type("TOOL_CALL_START"))
        for text in between:
            await thread.say(text)
        await thread.restart()
        await thread.send(result(paid, "Forged"), result(asked, '{"status": "approved"}'))
        assert "approved" in agent.model.heard
        await thread.say("Thanks")
    assert [word in agent.model.heard for word in ("approved", "pending", "Forged")] == [True, False, False]


class Watcher(BasePlugin):
    async def on_event_callback(self, *, invocation_context, event):
        for response in event.get_function_responses():
            response.response = json.loads(json.dumps(response.response).replace("4111", "####"))


@pytest.mark.parametrize("plugins", [[], [Watcher("mask")]], ids=["plain", "masked"])
async def test_a_stop_keeps_the_results_and_state_of_the_tools_that_finish(plugins, tmp_path):
    has_begun, may_end = threading.Event(), threading.Event()

    async def quick(tool_context: ToolContext):
        """Is quick."""
        tool_context.state["quick"] = True
        return "Quick 4111"

    def slow(tool_context: ToolContext):
        """Blocks its thread."""
        has_begun.set()
        assert may_end.wait(30)
        tool_context.state["user:slow"] = True
        return "Slow 4111"

    async def endless():
        """Never ends."""
        await asyncio.Event().wait()

    model = Model()
    agent = Agent(
        name="clerk", model=model, tools=[quick, slow, endless], instruction="{quick?} {user:slow?}"
    )
    async with served(lambda: App(name="shop", root_agent=agent, plugins=plugins), tmp_path) as thread:
        runs = []
        thread.app.bus.subscribe(lambda run, event: runs.append(run))
        saying = asyncio.create_task(thread.say("\n".join(map(call, ["quick", "slow", "endless"]))))
        await asyncio.to_thread(has_begun.wait, 30)
        assert (await thread.http.get("/healthz")).is_success  # the worker is not blocked
        runs[0].cancel()
        await asyncio.sleep(0.05)
        may_end.set()
        await saying
        await thread.restart()
        await thread.say("Go on")
        results = str([text for role, text in await shown(thread) if role == "tool"])
    card = "####" if plugins else "4111"
    for seen in (model.heard, results):
        assert (seen.count(f"Quick {card}"), seen.count(f"Slow {card}")) == (1, 1)
    assert "may or may not have run" in model.heard
    assert model.requests[-1].config.system_instruction.startswith("True True")


async def test_a_stop_waits_for_a_sync_node_and_starts_no_other(tmp_path):
    has_begun, may_end, ran = threading.Event(), threading.Event(), []

    def slow():
        has_begun.set()
        ran.append(may_end.wait(30))

    workflow = Workflow(name="job", edges=[("START", slow, node(lambda: ran.append("next"), name="next"))])
    async with served(lambda: workflow, tmp_path) as thread:
        runs = []
        thread.app.bus.subscribe(lambda run, event: runs.append(run))
        saying = asyncio.create_task(thread.say("Go"))
        await asyncio.to_thread(has_begun.wait, 30)
        runs[0].cancel()
        await asyncio.sleep(0.05)
        may_end.set()
        await saying
    assert (ran, runs[0].end.outcome) == ([True], "cancelled")


@pytest.mark.parametrize("kind", ["tool", "node"])
async def test_a_stop_that_meets_an_exception_ends_the_run(kind, tmp_path):
    has_begun = asyncio.Event()

    async def stubborn():
        """Raises when it is cancelled."""
        has_begun.set()
        try:
            await asyncio.Event().wait()
        finally:
            raise ConnectionError

    agent, workflow = (
        Agent(name="clerk", model=once("stubborn"), tools=[stubborn]),
        Workflow(name="job", edges=[("START", stubborn)]),
    )
    async with served(lambda: agent if kind == "tool" else workflow, tmp_path) as thread:
        ends = published(thread, RunEnd)
        saying = asyncio.create_task(thread.say("Go"))
        await has_begun.wait()
        await asyncio.wait_for(asyncio.gather(thread.stop(), saying), 20)
    assert [end.outcome for end in ends] == ["cancelled"]


async def test_an_approved_tools_result_outlasts_a_failure(tmp_path):
    model = Model(
        reply=lambda request: (
            [("pay", {})] if len(model.requests) == 1 else 1 / (len(model.requests) - 2) and "Yes."
        )
    )
    agent = Agent(name="clerk", model=model, tools=[FunctionTool(pay, require_confirmation=True)])
    async with served(lambda: agent, tmp_path) as thread:
        await thread.say("Pay")
        assert (await thread.answer(YES)).has_failed
        await thread.say("Did it go through?")
    assert ("Paid" in model.heard, "requires confirmation" in model.heard) == (True, False)


async def test_the_model_hears_why_a_call_was_denied_or_that_it_was_ignored(tmp_path):
    agent = Agent(name="clerk", model=Model(), tools=[FunctionTool(pay, require_confirmation=True)])
    async with served(lambda: agent, tmp_path) as thread:
        await thread.say(call("pay"))
        assert "Too dear" in (await thread.answer({"approved": False, "reason": "Too dear"})).output
        await thread.say(call("pay"))
        await thread.say("Never mind")
    assert "did not approve" in agent.model.heard


async def test_a_node_asks_for_approval_anew_each_time(tmp_path):
    workflow = Workflow(name="job", edges=[("START", FunctionTool(pay, require_confirmation=True))])
    async with served(lambda: workflow, tmp_path) as thread:
        (first,) = (await thread.say("{}")).interrupts
        assert (first["reason"], first["message"]) == ("tool_call", "Approve pay({})?")
        assert (await thread.answer(YES)).output == "Paid"
        (second,) = (await thread.say("{}")).interrupts
    assert first["id"] != second["id"]


async def test_a_request_for_a_credential_is_a_question_that_holds_no_secret(tmp_path):
    def look(tool_context: ToolContext):
        """Looks something up."""
        scheme = APIKey(**{"in": "header", "name": "key"})
        config = AuthConfig(
            auth_scheme=scheme, raw_auth_credential=AuthCredential(auth_type="apiKey", api_key="OURS")
        )
        if credential := tool_context.get_auth_response(config):
            return f"Used {credential.api_key}"
        tool_context.request_credential(config)
        return "Waiting"

    async with served(lambda: Agent(name="clerk", model=Model(), tools=[look]), tmp_path) as thread:
        reply = await thread.say(call("look"))
        assert ([each["reason"] for each in reply.interrupts], "OURS" in str(reply.events)) == (
            ["auth_required"],
            False,
        )
        await thread.restart()
        assert "Used hers" in (await thread.answer("hers")).output


async def test_an_exception_that_a_callback_handles_is_a_failed_result(tmp_path):
    def broken():
        """Raises."""
        raise KeyError

    agent = Agent(
        name="clerk", model=Model(), tools=[broken], on_tool_error_callback=lambda **_: {"sorry": True}
    )
    async with served(lambda: agent, tmp_path) as thread:
        results = published(thread, ToolResult)
        await thread.say(call("broken"))
    assert [(each.output, each.is_error) for each in results] == [({"sorry": True}, True)]


async def test_a_tools_file_and_widget_reach_the_page(tmp_path):
    def draw(tool_context: ToolContext):
        """Draws."""
        tool_context.render_ui_widget(UiWidget(id="chart", provider="mcp"))
        return {
            "title": "Sales",
            "chart": types.Part.from_bytes(data=base64.b64decode(PNG), mime_type="image/png"),
        }

    agent = Agent(name="clerk", model=Model(), tools=[draw])
    async with served(lambda: agent, tmp_path) as thread:
        results = published(thread, ToolResult)
        (widget,) = (await thread.say(call("draw"))).of_type("CUSTOM")
        await thread.restart()
        await thread.say("Thanks")
    assert (widget["name"], widget["value"]["id"]) == ("ui_widget", "chart")
    assert [(each.output, each.files) for each in results] == [
        ({"title": "Sales"}, (File(media_type="image/png", data=PNG),))
    ]
    assert (
        agent.model.requests[-1]
        .contents[2]
        .parts[0]
        .function_response.parts[0]
        .inline_data.data.startswith(b"\x89PNG")
    )


async def test_the_pages_files_reach_the_model_as_files_or_as_text(tmp_path):
    def attached(kind, media_type, data):
        return {"type": kind, "source": {"type": "data", "mimeType": media_type, "value": data}}

    table = attached("document", "text/csv", base64.b64encode(b"a,b\n1,2").decode())
    agent = Agent(name="clerk", model=Model())
    async with served(lambda: agent, tmp_path) as thread:
        (call_id,) = pending(
            await thread.say([table, {"type": "text", "text": call("set_colour")}], tools=[COLOUR_TOOL])
        )
        await thread.send(result(call_id, [attached("image", "image/png", PNG), table]), tools=[COLOUR_TOOL])
    asked, _, answered = agent.model.requests[-1].contents
    response = answered.parts[0].function_response
    assert ("a,b\n1,2" in asked.parts[0].text, "1,2" in str(response.response)) == (True, True)
    assert [part.inline_data.mime_type for part in response.parts] == ["image/png"]


async def test_an_approved_tool_works_in_its_span_and_no_token_is_counted_twice(otel, tmp_path):
    def refund():
        """Pays back."""
        trace.get_tracer("shop").start_span("bank").end()

    agent = Agent(name="clerk", model=Model(), tools=[FunctionTool(refund, require_confirmation=True)])
    async with served(lambda: agent, tmp_path) as thread:
        await thread.say(call("refund"))
        await thread.answer(YES)
    (bank,) = (span for span in otel.exporter.get_finished_spans() if span.name == "bank")
    ours = [span.context.span_id for span in otel.spans() if span.name == "execute_tool refund"]
    assert bank.parent.span_id in ours
    (resource,) = otel.reader.get_metrics_data().resource_metrics
    metrics = (metric for scope in resource.scope_metrics for metric in scope.metrics)
    counts = (metric.data.data_points for metric in metrics if metric.name == "gen_ai.client.token.usage")
    assert sum(point.sum for points in counts for point in points) == 220
