"""What a middleware masks or refuses is never shown, reloaded or given to the model again."""

import json
import sqlite3

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ModelCallLimitMiddleware,
    PIIMiddleware,
    ToolCallLimitMiddleware,
    after_agent,
    after_model,
    before_agent,
    before_model,
    wrap_model_call,
    wrap_tool_call,
)
from langchain_core.messages import AIMessage, RemoveMessage

from agent_events import AgentError
from tests.frameworks.langgraph.graphs import CHECKPOINTERS, from_langchain_1_7, line
from tests.frameworks.strict_model import call
from tests.frameworks.support import chat_openai

ADDRESS = "kim@example.org"


def look_up() -> str:
    """Finds the customer's address."""
    return f"Write to {ADDRESS}"


async def contents(thread):
    return [each.get("content") for each in await thread.reload()]


def pii(**options):
    return PIIMiddleware("email", **{"apply_to_input": False} | options)


@from_langchain_1_7
@pytest.mark.parametrize("said", [f"Write to {ADDRESS}", "Write to Kim"])
@pytest.mark.parametrize("is_nested", [False, True])
async def test_an_answer_is_shown_as_the_middleware_leaves_it(serve, llm, said, is_nested):
    agent = create_agent(llm, middleware=[pii(apply_to_output=True)])
    async with serve(line(("inner", agent)) if is_nested else agent) as thread:
        reply = await thread.say(f"say {said}")
        shown = said.replace(ADDRESS, "[REDACTED_EMAIL]")
        assert (reply.output, (await contents(thread))[1:]) == (shown, [shown])
        assert [usage["inputTokens"] for usage in reply.events[-1]["usage"]] == [100]


async def test_a_masked_result_and_answer_reload_masked(serve, llm):
    middleware = [pii(apply_to_output=True, apply_to_tool_results=True)]
    async with serve(create_agent(llm, [look_up], middleware=middleware)) as thread:
        await thread.say(call("look_up"))
        await thread.say(f"say {ADDRESS}")
        assert [ADDRESS in str(each) for each in await contents(thread)] == [False] * 4 + [True, False]


async def test_an_answer_that_was_cut_behind_the_middleware_fails(serve, llm):
    async with serve(create_agent(llm, middleware=[pii(apply_to_output=True)])) as thread:
        assert (await thread.say("cut")).code == "truncated"


async def test_a_model_that_is_hidden_itself_stays_hidden(serve, model):
    async with serve(create_agent(chat_openai(model.url, tags=["nostream"]))) as thread:
        assert "You said" not in json.dumps([(await thread.say("Hello")).events, await thread.reload()])


@from_langchain_1_7
async def test_a_tools_result_is_shown_masked(serve, llm, model):
    async with serve(create_agent(llm, [look_up], middleware=[pii(apply_to_tool_results=True)])) as thread:
        reply = await thread.say(call("look_up"))
        assert (await contents(thread))[2] == "Write to [REDACTED_EMAIL]"
        assert ADDRESS not in json.dumps([reply.events, await thread.reload(), model.requests])


@pytest.mark.parametrize("checkpointer", CHECKPOINTERS)
async def test_a_masked_message_reloads_masked(serve, llm, model):
    async with serve(create_agent(llm, middleware=[pii(apply_to_input=True)])) as thread:
        await thread.say(f"I am {ADDRESS}")
        await thread.say("Thanks")
        assert (await contents(thread))[0] == "I am [REDACTED_EMAIL]"
        assert ADDRESS not in json.dumps([await thread.reload(), model.requests])


def refuse(text):
    if ADDRESS in text:
        raise ValueError(f"Not allowed: {text}")


@before_agent
def checks_the_last_message(state, runtime):
    refuse(state["messages"][-1].text)


@wrap_model_call
async def checks_the_request(request, handler):
    refuse(str(request.messages))
    return await handler(request)


@pytest.mark.parametrize("checkpointer", CHECKPOINTERS)
@pytest.mark.parametrize(
    "guard", [pii(apply_to_input=True, strategy="block"), checks_the_last_message, checks_the_request]
)
async def test_a_refused_message_leaves_the_thread(serve, llm, model, guard):
    async with serve(line(("inner", create_agent(llm, middleware=[guard])))) as thread:
        await thread.say("Hello")
        refused = await thread.say(f"I am {ADDRESS}")
        assert (refused.code, ADDRESS in refused.events[-1]["message"]) == ("guardrail", False)
        await thread.restart()
        await thread.say("Go on")
        assert await contents(thread) == ["Hello", "You said: Hello", "Go on", "You said: Go on"]
        assert [text for _, text in model.heard()] == ["Hello", "You said: Hello", "Go on"]


@after_model
def checks_the_answer(state, runtime):
    refuse(state["messages"][-1].text)


@wrap_model_call
async def checks_the_response(request, handler):
    response = await handler(request)
    refuse(response.result[-1].text)
    return response


@pytest.mark.parametrize(
    "guard", [pii(apply_to_output=True, strategy="block"), checks_the_answer, checks_the_response]
)
async def test_a_refused_answer_leaves_the_thread(serve, llm, model, guard):
    async with serve(create_agent(llm, [look_up], middleware=[guard])) as thread:
        assert (await thread.say(call("look_up"))).code == "guardrail"
        assert (await thread.say("Go on")).output == "You said: Go on"
        assert "Result:" not in json.dumps([await thread.reload(), model.requests])
        assert [role for role, _ in model.heard()] == ["user", "assistant", "tool", "user"]


@before_model
def checks_the_results(state, runtime):
    refuse(str(state["messages"]))


@wrap_tool_call
async def checks_the_result(request, handler):
    result = await handler(request)
    refuse(result.text)
    return result


@pytest.mark.parametrize(
    "guard", [pii(apply_to_tool_results=True, strategy="block"), checks_the_results, checks_the_result]
)
async def test_a_refused_result_is_withheld(serve, llm, model, guard):
    async with serve(create_agent(llm, [look_up], middleware=[guard])) as thread:
        assert (await thread.say(call("look_up"))).code == "guardrail"
        assert (await thread.say("Go on")).output == "You said: Go on"
        assert ADDRESS not in json.dumps([await thread.reload(), model.requests])
        assert model.heard()[2] == ("tool", "The tool ran, but a guardrail withheld its result.")


@after_agent
def changes_in_place(state, runtime):
    state["messages"][-1].content = "I cannot say."


@after_model
def replaces_by_id(state, runtime):
    return {"messages": [AIMessage("I cannot say.", id=state["messages"][-1].id)]}


@after_model
def removes_and_adds(state, runtime):
    return {"messages": [RemoveMessage(id=state["messages"][-1].id), AIMessage("I cannot say.")]}


@wrap_model_call
async def answers_itself(request, handler):
    await handler(request)
    return AIMessage("I cannot say.")


@pytest.mark.parametrize("checkpointer", ["memory", "by version"])
@pytest.mark.parametrize("guard", [changes_in_place, replaces_by_id, removes_and_adds, answers_itself])
async def test_an_answer_that_had_streamed_is_replaced(serve, llm, model, guard):
    async with serve(create_agent(llm, middleware=[guard])) as thread:
        assert not (await thread.say("One")).has_failed
        await thread.restart()
        await thread.say("Two")
        assert await contents(thread) == ["One", "I cannot say.", "Two", "I cannot say."]
        assert model.heard()[1] == ("assistant", "I cannot say.")


async def test_a_call_that_a_middleware_drops_waits_for_nobody(serve, llm):
    @after_model
    def drops_calls(state, runtime):
        return {"messages": [state["messages"][-1].model_copy(update={"tool_calls": []})]}

    async with serve(create_agent(llm, [look_up], middleware=[drops_calls])) as thread:
        assert (await thread.say(call("look_up"))).events[-1]["outcome"] == {"type": "success"}
        assert "look_up" not in json.dumps((await thread.reload())[1:])


@pytest.mark.parametrize("is_an_agent", [False, True])
async def test_a_guardrails_own_model_is_counted_and_not_shown(serve, llm, is_an_agent):
    @after_model
    async def judge(state, runtime):
        await (
            create_agent(llm).ainvoke({"messages": "say VERDICT"})
            if is_an_agent
            else llm.ainvoke("say VERDICT")
        )

    async with serve(create_agent(llm, middleware=[judge])) as thread:
        reply = await thread.say("Hello")
        assert "VERDICT" not in json.dumps([reply.events, await thread.reload()])
        assert sum(usage["inputTokens"] for usage in reply.events[-1]["usage"]) == 200


@pytest.mark.parametrize("checkpointer", CHECKPOINTERS)
async def test_a_message_that_was_turned_away_never_reaches_the_model(serve, llm, model):
    @before_agent(can_jump_to=["end"])
    def turns_away(state, runtime):
        if ADDRESS in state["messages"][-1].text:
            return {"messages": [{"role": "assistant", "content": "Please rephrase."}], "jump_to": "end"}
        return None

    async with serve(create_agent(llm, middleware=[turns_away])) as thread:
        assert (await thread.say(f"I am {ADDRESS}")).output == "Please rephrase."
        assert (await thread.say("Go on")).output == "You said: Go on"
        assert ADDRESS not in json.dumps(model.requests)


async def test_trimming_and_added_context_leave_the_thread_as_it_was(serve, llm, model):
    @before_model
    def trims_and_adds(state, runtime):
        *older, last = state["messages"]
        longer = last.model_copy(update={"content": f"{last.text} CONTEXT"})
        return {"messages": [*(RemoveMessage(id=each.id) for each in older), longer]}

    async with serve(create_agent(llm, middleware=[trims_and_adds])) as thread:
        await thread.say("One")
        await thread.say("Two")
        assert (await contents(thread))[::2] == ["One", "Two"]
        assert model.heard() == [("user", "Two CONTEXT")]


@pytest.mark.parametrize(
    ("error", "message", "is_kept"),
    [
        (KeyError("bug"), "The agent failed.", True),
        (sqlite3.OperationalError(), "The agent failed.", True),
        (AgentError("Not here."), "Not here.", False),
    ],
)
async def test_a_middlewares_fault_is_no_refusal_and_its_own_words_are_kept(
    serve, llm, error, message, is_kept
):
    @before_model
    def raises(state, runtime):
        raise error

    async with serve(create_agent(llm, middleware=[raises])) as thread:
        assert (await thread.say("Hello")).events[-1]["message"] == message
        assert await contents(thread) == ["Hello"] * is_kept


@pytest.mark.parametrize(
    ("middleware", "config"),
    [
        ([ModelCallLimitMiddleware(run_limit=1, exit_behavior="error")], {}),
        ([ToolCallLimitMiddleware(run_limit=0, exit_behavior="error")], {}),
        ([], {"recursion_limit": 2}),
    ],
)
async def test_a_limit_is_named_and_the_thread_goes_on(serve, llm, middleware, config):
    async with serve(create_agent(llm, [look_up], middleware=middleware), config=config) as thread:
        assert (await thread.say(call("look_up"))).code == "turn_limit"
        assert (await thread.say("Go on")).output == "You said: Go on"
        assert (await contents(thread))[0] == call("look_up")
