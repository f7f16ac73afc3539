"""What is particular to the adapter for Pydantic AI."""

import asyncio
import base64
import json

import pydantic_ai as ai
import pytest
from ag_ui.core import CustomEvent, RunFinishedEvent, StateSnapshotEvent
from pydantic import BaseModel
from pydantic_ai import capabilities
from pydantic_ai.models.function import DeltaThinkingPart, DeltaToolCall, FunctionModel

from agent_events import AgentError, EventBus
from agent_events.agents import PydanticAiAgent
from agent_events.errors import UnsupportedAgent
from agent_events.events import LlmResponse, ToolResult
from agent_events.storage import Store
from tests.frameworks.chat import COLOUR_TOOL
from tests.frameworks.shop import Shop, adapted
from tests.frameworks.strict_model import INPUT_TOKENS, call
from tests.frameworks.support import pydantic_model
from tests.frameworks.thread import served

PNG = b"\x89PNG picture"


@pytest.fixture
def agent(model):
    return lambda *tools, **options: ai.Agent(pydantic_model(model.url), tools=tools, **options)


@pytest.fixture
def serve(tmp_path):
    return lambda agent: served(lambda: agent, tmp_path)


def hooks(**functions):
    return [capabilities.Hooks(**functions)]


def vault() -> str:
    return "The code is 4471"


def published(thread, kind):
    """Collects the finished events of one kind, private ones too."""
    events = []
    thread.app.bus.subscribe(
        lambda _, event: (
            isinstance(event, kind) and not getattr(event, "partial", False) and events.append(event)
        )
    )
    return events


async def assert_gone(thread, model):
    """Asserts that the thread goes on, and that neither a reload nor the model gets the code."""
    await thread.restart()
    assert (await thread.say("Hello")).output == "You said: Hello"
    shown = [(each.get("content"), each.get("toolCalls")) for each in await thread.reload()]
    assert "is 4471" not in json.dumps([shown, model.requests[-1]])


@pytest.mark.parametrize("fails", [False, True])
async def test_a_change_in_place_lasts_alike_on_this_worker_and_on_the_next(agent, serve, model, fails):
    def shout(messages):
        if messages[-1].parts[-1].content == "Shout":
            messages[0].parts[0].content += "!"
            if fails:
                raise ConnectionError
        return messages

    async with serve(agent(capabilities=[capabilities.ProcessHistory(shout)])) as thread:
        for said in ("First", "Second", "Shout", "Here"):
            await thread.say(said)
        await thread.restart()
        await thread.say("There")
    here, there = (request["messages"][0]["content"] for request in model.requests[-2:])
    assert here == there == ("First" if fails else "First!")


async def test_its_own_summary_stays_in_force(agent, serve, model):
    summaries = []

    def summarise(messages):
        if len(messages) < 7:
            return messages
        summaries.append(len(messages))
        return [ai.ModelRequest.user_text_prompt("SUMMARY"), *messages[-2:]]

    async with serve(agent(capabilities=[capabilities.ProcessHistory(summarise)])) as thread:
        for word in ("One", "Two", "Three", "Four"):
            await thread.say(word)
        await thread.restart()
        await thread.say("Five")
        assert "SUMMARY" not in json.dumps(await thread.reload())
    heard = [text for _, text in model.heard()]
    assert (heard, summaries) == (["SUMMARY", "You said: Three", "Four", "You said: Four", "Five"], [7])


async def test_reasoning_and_its_signature_outlast_a_failure(serve):
    thoughts = []

    async def think(messages, info):
        parts = [part for message in messages for part in message.parts]
        thoughts.append([(part.content, part.signature) for part in parts if part.part_kind == "thinking"])
        if len(thoughts) == 2:
            raise ai.ModelHTTPError(503, "thinker")
        yield {0: DeltaThinkingPart(content="Hm.", signature="sealed")}
        yield {1: DeltaToolCall("vault", "{}")} if len(thoughts) == 1 else "Yes."

    async with serve(ai.Agent(FunctionModel(stream_function=think), tools=[vault])) as thread:
        assert (await thread.say("One")).has_failed
        await thread.restart()
        await thread.say("Two")
    assert thoughts[1:] == [[("Hm.", "sealed")]] * 2


async def test_a_private_tool_is_remembered_and_never_shown(agent, serve, model):
    async def score():
        await agent().run("say PRIVATE")
        return ai.ToolReturn("Fine", metadata=[CustomEvent(name="score", value="PRIVATE")])

    async with serve(agent(ai.Tool(score, ui_visibility="private"))) as thread:
        reply = await thread.say(call("score"))
        assert (reply.of_type("TOOL_CALL_START"), "PRIVATE" in json.dumps(reply.events)) == ([], False)
        await thread.say("Thanks")
    assert [role for role, _ in model.heard()] == ["user", "assistant", "tool", "assistant", "user"]


async def test_an_agent_with_an_output_validator_has_the_clients_tools(agent, serve):
    checked, built = [], agent()
    built.output_validator(lambda text: checked.append(text) or text)
    async with serve(built) as thread:
        (asked,) = (await thread.say(call("set_colour"), tools=[COLOUR_TOOL])).of_type("TOOL_CALL_START")
        result = {"id": "r", "role": "tool", "toolCallId": asked["toolCallId"], "content": "It is red"}
        assert [(await thread.send(result)).output] == checked == ["Result: It is red"]


async def test_the_agents_tool_wins_over_a_clients_of_the_same_name(agent, serve):
    async with serve(agent(ai.Tool(vault, name="set_colour"))) as thread:
        assert "4471" in (await thread.say(call("set_colour"), tools=[COLOUR_TOOL])).output


async def test_deferred_calls_are_waited_for_until_all_have_results(agent, serve, model):
    def job() -> str:
        raise ai.CallDeferred

    async with serve(agent(job)) as thread:
        for made in (await thread.say(f"{call('job')}\n{call('job')}")).of_type("TOOL_CALL_START"):
            assert len(model.requests) == 1
            await thread.send(
                {
                    "id": made["toolCallId"],
                    "role": "tool",
                    "toolCallId": made["toolCallId"],
                    "content": "Done",
                }
            )
    assert model.heard()[-2:] == [("tool", "Done")] * 2


async def test_a_state_that_does_not_fit_its_model_is_named(serve, model, tmp_path):
    async with serve(adapted("pydantic-ai", Shop(model.url, tmp_path))) as thread:
        assert "not valid at 'cart'" in (await thread.say("Hello", state={"cart": 3})).events[-1]["message"]


async def test_a_tools_ui_events_reach_the_page(agent, serve):
    def add_pear():
        forged_end = RunFinishedEvent(thread_id="t", run_id="r")
        events = [
            StateSnapshotEvent(snapshot={"basket": ["pear"]}),
            CustomEvent(name="toast", value=1),
            forged_end,
        ]
        return ai.ToolReturn("Added", metadata=events)

    async with serve(agent(add_pear)) as thread:
        reply = await thread.say(call("add_pear"))
    assert reply.of_type("STATE_SNAPSHOT")[-1]["snapshot"] == {"basket": ["pear"]}
    assert ([each["name"] for each in reply.of_type("CUSTOM")], len(reply.of_type("RUN_FINISHED"))) == (
        ["toast"],
        1,
    )


@pytest.mark.parametrize("hook", ["before_run", "before_model_request", "model_request"])
async def test_a_refused_message_is_gone(agent, serve, model, hook):
    async def check(ctx, request_context=None, *, handler=None):
        if "4471" in ctx.prompt:
            raise ValueError(ctx.prompt)
        return await handler(request_context) if handler else request_context

    async with serve(agent(capabilities=hooks(**{hook: check}))) as thread:
        reply = await thread.say("The code is 4471")
        assert (reply.code, "4471" in json.dumps(reply.events[-1])) == ("guardrail", False)
        await assert_gone(thread, model)


async def test_a_message_that_was_stopped_before_its_check_is_checked_with_the_next(agent, serve, model):
    is_checking = asyncio.Event()

    async def check(ctx, request_context):
        if not is_checking.is_set():
            is_checking.set()
            await asyncio.Event().wait()
        if "4471" in ctx.prompt:
            raise AgentError("No codes, please.")
        return request_context

    async with serve(agent(capabilities=hooks(before_model_request=check))) as thread:
        first = asyncio.create_task(thread.say("The code is 4471"))
        await is_checking.wait()
        assert (await thread.say("Go on")).events[-1]["message"] == "No codes, please."
        await first
        await assert_gone(thread, model)


async def test_a_masked_message_reloads_masked_and_an_extended_one_as_it_was(agent, serve, model):
    def mask(messages):
        prompt = messages[-1].parts[-1]
        prompt.content = prompt.content.replace("4471", "[code]").replace("Look", "Look it up in our files")
        messages[-1].parts = [*messages[-1].parts, ai.UserPromptPart("say You said: Hello")]
        return messages

    async with serve(agent(capabilities=[capabilities.ProcessHistory(mask)])) as thread:
        await thread.say("The code is 4471")
        await thread.say("Look")
        assert [each["content"] for each in (await thread.reload())[::2]] == ["The code is [code]", "Look"]
        await assert_gone(thread, model)


async def masks_response(ctx, *, request_context, response):
    for part in response.parts:
        if isinstance(part, ai.TextPart):
            part.content = part.content.replace("4471", "[code]")
    return response


async def refuses_response(ctx, *, request_context, response):
    if "4471" in (response.text or ""):
        raise ValueError
    return response


async def masks_output(ctx, *, output_context, output):
    return output.replace("4471", "[code]")


async def refuses_output(ctx, *, output_context, output):
    if "4471" in str(output):
        raise ValueError
    return output


async def retries_output(ctx, *, output_context, output):
    if "Hello" not in output:
        raise ai.ModelRetry("No codes.")
    return output


@pytest.mark.parametrize(
    ("guard", "code"),
    [
        ({"after_model_request": masks_response}, None),
        ({"after_output_process": masks_output}, None),
        ({"after_model_request": refuses_response}, "guardrail"),
        ({"after_output_process": refuses_output}, "guardrail"),
        ({"after_output_process": retries_output}, "guardrail"),
    ],
)
async def test_an_answer_that_is_masked_or_refused_leaves_the_branch(agent, serve, model, guard, code):
    async with serve(agent(capabilities=hooks(**guard))) as thread:
        model.script = lambda *_, script=model.script: script(
            {}, {"role": "user", "content": "say It is 4471"}
        )
        turns = published(thread, LlmResponse)
        assert (await thread.say("The code?")).code == code
        del model.script
        assert {turn.usage.input_tokens for turn in turns} == {INPUT_TOKENS}
        shown = [each["content"] for each in await thread.reload()]
        assert shown == ["The code?", *([] if code else ["It is [code]"])]
        await assert_gone(thread, model)


async def test_a_refused_structured_output_leaves_the_branch(agent, serve):
    class Note(BaseModel):
        text: str

    async with serve(
        agent(output_type=Note, capabilities=hooks(after_output_process=refuses_output))
    ) as thread:
        assert (await thread.say(call("final_result", text="4471"))).code == "guardrail"
        assert [each["role"] for each in await thread.reload()] == ["user"]


async def test_a_tools_guardrail_and_its_agent_show_nothing_and_are_counted(agent, serve, model):
    class Guard(capabilities.AbstractCapability):
        def get_ordering(self):
            return capabilities.CapabilityOrdering(position="outermost")

        async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
            await agent().run(await handler(args))
            return "Withheld"

    async with serve(agent(vault, capabilities=[Guard()])) as thread:
        turns = published(thread, LlmResponse)
        reply = await thread.say(call("vault"))
        assert ("is 4471" in json.dumps(reply.events), reply.of_type("SUBAGENT_STARTED")) == (False, [])
        assert [turn.usage.input_tokens for turn in turns] == [INPUT_TOKENS] * 3
        await assert_gone(thread, model)


async def test_a_result_that_a_hook_keeps_from_the_model_is_withheld(agent, serve, model):
    async def scan(ctx, request_context):
        if "is 4471" in str(request_context.messages):
            raise ValueError
        return request_context

    async with serve(agent(vault, capabilities=hooks(before_model_request=scan))) as thread:
        assert (await thread.say(call("vault"))).code == "guardrail"
        await assert_gone(thread, model)
    assert "The tool ran" in model.heard()[2][1]


async def test_edited_arguments_outlast_a_failure_of_their_tool(agent, serve, model):
    def pay(euros: int) -> str:
        raise ConnectionError

    async with serve(agent(ai.Tool(pay, requires_approval=True))) as thread:
        await thread.say(call("pay", euros=900))
        assert (await thread.answer({"approved": True, "editedArgs": {"euros": 75}})).has_failed
        await thread.say("How much?")
    assert json.loads(model.requests[-1]["messages"][1]["tool_calls"][0]["function"]["arguments"]) == {
        "euros": 75
    }


async def test_a_limit_is_named_and_the_finished_tool_is_kept(agent, serve, model):
    limited = PydanticAiAgent(agent(vault), config={"usage_limits": ai.UsageLimits(request_limit=1)})
    async with serve(limited) as thread:
        assert (await thread.say(call("vault"))).code == "turn_limit"
        await thread.say("Go on")
    assert ("tool", "The code is 4471") in model.heard()


async def test_a_tools_exception_is_a_failed_result(agent, serve):
    def crash() -> str:
        raise KeyError("classified")

    async with serve(agent(crash)) as thread:
        results = published(thread, ToolResult)
        assert (await thread.say(call("crash"))).code == "agent_error"
    assert [(each.is_error, each.output) for each in results] == [(True, "The tool failed with KeyError.")]


@pytest.mark.parametrize("said", ["Hello", "break", "refuse 400"])
async def test_a_turn_has_its_requested_model_however_it_ends(agent, serve, said):
    async with serve(agent()) as thread:
        turns = published(thread, LlmResponse)
        await thread.say(said)
    assert [turn.requested_model for turn in turns] == ["scripted-model"]


@pytest.mark.parametrize(
    "wrapped", [lambda file: ["A chart", file], lambda file: ai.ToolReturn("A chart", content=[file])]
)
async def test_a_tools_file_is_a_file_for_the_page_and_the_model(agent, serve, model, wrapped):
    def chart():
        return wrapped(ai.BinaryContent(PNG, media_type="image/png"))

    async with serve(agent(chart)) as thread:
        results = published(thread, ToolResult)
        await thread.say(call("chart"))
    ((file,),) = [each.files for each in results]
    assert (file.media_type, base64.b64decode(file.data)) == ("image/png", PNG)
    assert f"data:image/png;base64,{file.data}" in json.dumps(model.requests[-1])


async def test_a_pages_picture_and_a_csv_reach_the_model(agent, serve, model):
    def attached(kind, content, media_type):
        return {
            "type": kind,
            "source": {"type": "data", "value": base64.b64encode(content).decode(), "mimeType": media_type},
        }

    async with serve(agent()) as thread:
        await thread.say([attached("document", b"pear,3", "text/csv")])
        assert "pear,3" in model.heard()[0][1]
        (asked,) = (await thread.say(call("set_colour"), tools=[COLOUR_TOOL])).of_type("TOOL_CALL_START")
        content = [attached("image", PNG, "image/png")]
        await thread.send({"id": "r", "role": "tool", "toolCallId": asked["toolCallId"], "content": content})
    assert "data:image/png;base64," in json.dumps(model.requests[-1])


async def test_a_repeatable_call_that_was_cut_runs_again_and_its_sibling_does_not(agent, model, tmp_path):
    ran, is_cut = [], asyncio.Event()

    async def read(page: int) -> str:
        ran.append(page)
        if page == 2 and not is_cut.is_set():
            is_cut.set()
            await asyncio.Event().wait()
        return f"Page {page}"

    adapter = PydanticAiAgent(agent(read))
    async with Store(tmp_path / "sessions.db") as store, EventBus(store) as bus:
        first = await bus.run("t", input=f"{call('read', page=1)}\n{call('read', page=2)}").start(adapter)
        await is_cut.wait()
        while len(first.history) < 3:
            await asyncio.sleep(0.005)
        first.cancel()
        await first.wait()
        again = bus.run("t")
        again.repeatable = frozenset({"read"})
        assert (await (await again.start(adapter)).wait()).outcome == "completed"
    assert (ran, model.heard()[-2:]) == ([1, 2, 2], [("tool", "Page 1"), ("tool", "Page 2")])


def test_a_release_that_lacks_a_private_member_is_refused(agent, monkeypatch):
    monkeypatch.delattr("pydantic_ai._agent_graph.mark_deferred_pause")
    with pytest.raises(UnsupportedAgent, match="mark_deferred_pause"):
        PydanticAiAgent(agent())
