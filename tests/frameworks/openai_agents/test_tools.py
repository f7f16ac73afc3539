"""How each kind of tool is asked about, run, stopped and reported."""

import asyncio
import base64
import json
import threading

import agents
import pytest
from agents.extensions.handoff_filters import remove_all_tools
from aiohttp import web

from agent_events import AgentError
from agent_events.agents import OpenAiAgent
from agent_events.core.ids import new_id
from agent_events.testing import Script
from tests.frameworks.chat import COLOUR_TOOL
from tests.frameworks.openai_agents.support import agent, serving, tool
from tests.frameworks.parity import NO, YES
from tests.frameworks.strict_model import StrictModel, call
from tests.frameworks.support import client

LOOK = call("look", what="a")
PICTURE = "iVBORw0KGgoAAAANSUhEUg=="
CSV = base64.b64encode(b"item,price\njam,3\n").decode()


def published(thread, kind):
    events = []
    thread.app.bus.subscribe(lambda _, event: event.type == kind and events.append(event))
    return events


def crash(what: str) -> str:
    raise ConnectionError("classified")


async def hang(what: str) -> str:
    await asyncio.Event().wait()


REJECTION = agents.ToolInputGuardrail(lambda _: agents.ToolGuardrailFunctionOutput.reject_content("No."))


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (crash, {}),
        (crash, {"failure_error_function": lambda *_: "Try later."}),
        (crash, {"failure_error_function": None}),
        (hang, {"timeout": 0.01}),
        (hang, {"tool_input_guardrails": [REJECTION]}),
    ],
    ids=["default words", "own words", "raised", "timeout", "rejected"],
)
async def test_a_tool_that_did_not_do_its_work_has_a_failed_result(tmp_path, function, options):
    def build(world):
        return agent(
            world, tools=[agents.function_tool(function, name_override="look", **options), tool(world, "pay")]
        )

    async with serving(build, tmp_path) as (thread, _):
        results = published(thread, "tool_result")
        events = (await thread.say(LOOK)).events
        await thread.say(call("pay", what="b"))
    assert [(each.name, each.is_error) for each in results] == [("look", True), ("pay", False)]
    assert "classified" not in json.dumps(events)


async def test_a_handoff_whose_filter_drops_its_call_leaves_nothing_to_the_client(tmp_path):
    def build(world):
        return agent(world, handoffs=[agents.handoff(agent(world, "billing"), input_filter=remove_all_tools)])

    async with serving(build, tmp_path) as (thread, _):
        results = published(thread, "tool_result")
        assert (await thread.say(call("transfer_to_billing"))).events[-1]["outcome"] == {"type": "success"}
    assert [(each.author, each.is_error) for each in results] == [("desk", False)]


async def test_a_tools_files_reach_the_page_and_the_model(tmp_path):
    def look(what: str):
        return [
            agents.ToolOutputText(text="Found"),
            agents.ToolOutputImage(image_url=f"data:image/png;base64,{PICTURE}"),
            agents.ToolOutputFileContent(file_data=CSV, filename="prices.csv"),
        ]

    async with serving(lambda world: agent(world, tools=[agents.function_tool(look)]), tmp_path) as (
        thread,
        world,
    ):
        results = published(thread, "tool_result")
        await thread.say(LOOK)
        await thread.restart()
        await thread.say("Again")
    assert results[0].output == "Found"
    assert [(file.media_type, file.name) for file in results[0].files] == [
        ("image/png", None),
        ("text/csv", "prices.csv"),
    ]
    for request in world.model.requests[1:]:
        assert json.dumps(request).count(f"data:image/png;base64,{PICTURE}") == 1
        assert "jam,3" in json.dumps(request)


async def test_a_pages_tool_gives_the_model_its_picture_and_its_error(tmp_path):
    async def reply(**result):
        asked = await thread.say(call("set_colour", colour="red"), tools=[COLOUR_TOOL])
        (call_id,) = asked.events[-1]["outcome"]["pendingToolCallIds"]
        await thread.send({"id": new_id(), "role": "tool", "toolCallId": call_id, **result})

    async with serving(agent, tmp_path) as (thread, world):
        image = {"type": "image", "source": {"type": "data", "value": PICTURE, "mimeType": "image/png"}}
        await reply(content=[{"type": "text", "text": "Taken."}, image])
        assert ("tool", "Taken.") in world.model.heard()
        assert f"data:image/png;base64,{PICTURE}" in json.dumps(world.model.requests[-1]["messages"][-1])
        await reply(content="No page", error="No page")
        assert world.model.heard()[-1] == ("tool", "Error: No page")


async def test_a_refusal_before_a_subagents_turn_fails_the_run(tmp_path):
    async def budget(run):
        asked.append(run)
        if len(asked) == 2:
            raise AgentError("Your budget is spent.")

    def build(world):
        desk = agent(world, tools=[agent(world, "clerk").as_tool("ask", "Asks.")])
        return OpenAiAgent(desk, context=lambda run: run.turn_hooks.append(budget))

    asked = []
    async with serving(build, tmp_path) as (thread, world):
        assert (await thread.say(call("ask", input="Hi"))).events[-1]["message"] == "Your budget is spent."
        assert len(world.model.requests) == 1


async def test_an_agent_that_a_sync_tool_runs_is_counted(tmp_path):
    def build(world):
        def look(what: str) -> str:
            return asyncio.run(
                agents.Runner.run(agent(world, "clerk", tools=[tool(world)]), LOOK)
            ).final_output

        return agent(world, tools=[agents.function_tool(look)])

    async with serving(build, tmp_path) as (thread, _):
        turns = published(thread, "llm_response")
        assert (await thread.say(LOOK)).output == "Result: Result: look: a"
    assert [turn.usage.input_tokens for turn in turns if not turn.partial] == [100] * 4


class BuiltIn(StrictModel):
    """A Responses model that answers `go` with a built-in tool's call, and refuses one with no output."""

    def __init__(self, item):
        super().__init__()
        self._item = item

    @property
    def outputs(self):
        items = self.requests[-1]["input"]
        return [item for item in items if item.get("type", "").endswith(("_output", "_response"))]

    async def answer(self, http):
        self.requests.append(request := await http.json())
        if sum(item.get("type") == self._item["type"] for item in request["input"]) != len(self.outputs):
            self.refusals.append("A call has no output.")
        text = {"type": "output_text", "text": "Done", "annotations": []}
        said = {
            "type": "message",
            "id": new_id(),
            "role": "assistant",
            "status": "completed",
            "content": [text],
        }
        item = self._item if '"go"' in json.dumps(request["input"][-1]) else said
        whole = {"id": new_id(), "object": "response", "model": "m", "status": "completed", "output": [item]}
        events = [
            {"type": "response.created", "response": whole | {"output": []}},
            {"type": "response.completed", "response": whole},
        ]
        body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return web.Response(text=body, content_type="text/event-stream")


class Editor:
    def __init__(self, work):
        self.create_file = self.update_file = self.delete_file = work


CALL = {"id": "item_1", "call_id": "call_1", "status": "completed"}
BUILT_IN = {
    "shell": (
        CALL | {"type": "shell_call", "action": {"commands": ["rm -r build"]}},
        lambda work, asks: agents.ShellTool(executor=work, needs_approval=asks),
    ),
    "patch": (
        CALL | {"type": "apply_patch_call", "operation": {"type": "delete_file", "path": "build"}},
        lambda work, asks: agents.ApplyPatchTool(editor=Editor(work), needs_approval=asks),
    ),
    "custom": (
        CALL | {"type": "custom_tool_call", "name": "sql", "input": "drop table build"},
        lambda work, asks: agents.CustomTool("sql", "Runs SQL.", work, needs_approval=asks),
    ),
    "hosted mcp": (
        {"type": "mcp_approval_request", "id": "call_1", "name": "drop", "server_label": "db"}
        | {"arguments": '{"table": "build"}'},
        lambda *_: agents.HostedMCPTool({"type": "mcp", "server_label": "db", "require_approval": "always"}),
    ),
}


def serving_built_in(kind, work, folder, *, asks):
    item, make_tool = BUILT_IN[kind]

    def build(world):
        model = agents.OpenAIResponsesModel("m", client(world.url))
        return agent(world, model=model, tools=[make_tool(work, asks)])

    return serving(build, folder, BuiltIn(item))


@pytest.mark.parametrize("answer", [YES, NO, None], ids=["yes", "no", "ignored"])
@pytest.mark.parametrize("kind", BUILT_IN)
async def test_a_built_in_tools_question_shows_its_work_and_its_call_gets_an_output(tmp_path, kind, answer):
    threads = []

    def work(*_):
        threads.append(threading.current_thread())
        return "Removed"

    async with serving_built_in(kind, work, tmp_path, asks=True) as (thread, world):
        (asked,) = (await thread.say("go")).interrupts
        assert "build" in asked["message"]
        await thread.restart()
        results = published(thread, "tool_result")
        assert (await (thread.answer(answer) if answer else thread.say("Never mind"))).output == "Done"
        assert (await thread.say("Thanks")).output == "Done"
    (output,) = world.model.outputs
    assert ("Removed" in json.dumps(output) or output.get("approve", False)) == (answer == YES)
    assert [each.is_error for each in results] == ([answer == NO] if answer else [])
    assert len(threads) == (answer == YES and kind != "hosted mcp")
    assert threading.current_thread() not in threads


@pytest.mark.parametrize("kind", ["shell", "custom"])
async def test_a_sync_executor_finishes_after_a_stop_and_its_result_is_kept(tmp_path, kind):
    has_started, may_finish = threading.Event(), threading.Event()

    def work(*_):
        has_started.set()
        assert may_finish.wait(30)
        return "Removed"

    async with serving_built_in(kind, work, tmp_path, asks=False) as (thread, world):
        runs = []
        thread.app.bus.subscribe(lambda run, _: runs.append(run))
        stopped = asyncio.create_task(thread.say("go"))
        await asyncio.to_thread(has_started.wait, 30)
        runs[0].cancel()
        await asyncio.sleep(0.05)
        may_finish.set()
        await stopped
        await thread.say("Thanks")
    assert "Removed" in json.dumps(world.model.outputs)


@pytest.mark.parametrize("answers", [(YES, NO), (NO, YES)])
async def test_subagents_whose_calls_have_the_same_id_are_answered_separately(tmp_path, answers):
    class Model(StrictModel):
        def script(self, request, last):
            if str(last["content"]).startswith("pay "):
                return Script(new_id()).call(
                    "pay", json.dumps({"what": last["content"][4:]}), call_id="call_0"
                )
            return super().script(request, last)

    def build(world):
        clerk = agent(world, "clerk", tools=[tool(world, "pay", needs_approval=True)])
        return agent(world, tools=[clerk.as_tool("ask", "Asks.")])

    async with serving(build, tmp_path, Model()) as (thread, world):
        asked = (
            await thread.say(call("ask", input="pay rent") + "\n" + call("ask", input="pay tax"))
        ).interrupts
        await thread.restart()
        assert (await thread.answer(*answers)).output
    assert world.ran == [("pay", asked[answers.index(YES)]["metadata"]["payload"]["args"]["what"])]


async def test_a_responses_model_gets_no_made_up_id_with_a_clients_history(tmp_path):
    said = [
        ("user", "One"),
        ("assistant", "First"),
        ("user", "Two"),
        ("assistant", "Second"),
        ("user", "Three"),
    ]
    async with serving_built_in("shell", print, tmp_path, asks=True) as (thread, world):
        messages = [{"role": role, "content": text} for role, text in said]
        await thread.http.post("/v1/chat/completions", json={"model": "any", "messages": messages})
    sent = world.model.requests[0]["input"]
    texts = [item["content"] if item["role"] == "user" else item["content"][0]["text"] for item in sent]
    assert [(item["role"], text, item.get("id")) for item, text in zip(sent, texts, strict=True)] == [
        (*each, None) for each in said
    ]


async def test_an_approved_tool_has_one_span_and_each_token_counts_once(tmp_path, otel):
    def build(world):
        ask = agent(world, "clerk", tools=[tool(world)]).as_tool("ask", "Asks.", needs_approval=True)
        return agent(world, tools=[ask])

    async with serving(build, tmp_path) as (thread, world):
        await thread.say(call("ask", input=LOOK))
        await thread.answer(YES)
    assert [span.name for span in otel.spans() if span.name.startswith("execute_tool")] == [
        "execute_tool look",
        "execute_tool ask",
    ]
    # The fake model decodes its own script for a subagent, which makes a span outside any run.
    turns = [span for span in otel.spans() if span.name.startswith("chat") and span.parent]
    tokens = sum(span.attributes["gen_ai.usage.input_tokens"] for span in turns)
    assert tokens == 100 * len(world.model.requests) == 400
