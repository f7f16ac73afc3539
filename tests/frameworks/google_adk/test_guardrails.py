"""What a callback or plugin masks or refuses is not shown, reloaded or given to a model again."""

import pytest
from google.adk import Agent
from google.adk.apps import App
from google.adk.models import LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.tools import AgentTool
from google.genai import types

from agent_events import AgentError
from agent_events.agents import GoogleAdkAgent
from agent_events.events import LlmResponse as Turn
from tests.frameworks.chat import COLOUR_TOOL
from tests.frameworks.google_adk.support import Model, obey, pending, published, result, shown, text_of
from tests.frameworks.strict_model import call
from tests.frameworks.thread import served


def guarded(model, hook, check, **options):
    """Makes an app that calls `check` in one hook of a plugin."""

    async def callback(self, **arguments):
        return check(**arguments)

    plugin = type("Guard", (BasePlugin,), {hook: callback})("guard")
    return App(name="shop", root_agent=Agent(name="clerk", model=model, **options), plugins=[plugin])


def refuse(content, error=ValueError):
    if "4111" in text_of(content):
        raise error("No cards, such as 4111." if error is ValueError else "No cards.")


def masked(content):
    return types.Content.model_validate_json(content.model_dump_json().replace("4111", "####"))


def mask_message(user_message, **_):
    return masked(user_message)


def mask_event(event, **_):
    return (
        event.model_copy(update={"content": masked(event.content)})
        if event.content and not event.partial
        else None
    )


def mask_response(llm_response, **_):
    return None if llm_response.partial else LlmResponse(content=masked(llm_response.content))


REFUSERS = {
    "message": lambda model: guarded(
        model, "on_user_message_callback", lambda user_message, **_: refuse(user_message)
    ),
    "run": lambda model: guarded(
        model, "before_run_callback", lambda invocation_context: refuse(invocation_context.user_content)
    ),
    "agent": lambda model: Agent(
        name="clerk",
        model=model,
        before_agent_callback=lambda callback_context: refuse(callback_context.user_content),
    ),
    "request": lambda model: Agent(
        name="clerk",
        model=model,
        before_model_callback=lambda llm_request, **_: [*map(refuse, llm_request.contents)] and None,
    ),
}


@pytest.mark.parametrize("name", REFUSERS)
async def test_a_refused_message_leaves_the_thread_which_goes_on(name, tmp_path):
    model = Model()
    async with served(lambda: REFUSERS[name](model), tmp_path) as thread:
        await thread.say("Hello")
        refused = await thread.say("Card 4111")
        assert (refused.code, "4111" in refused.events[-1]["message"]) == ("guardrail", False)
        await thread.restart()
        assert (await thread.say("Go on")).output == "You said: Go on"
        assert "4111" not in str(await shown(thread)) + model.heard
    assert "Hello" in model.heard


async def test_a_plugins_outage_is_no_refusal_and_its_message_is_screened_later(tmp_path):
    outages = [ConnectionError()]

    def check(user_message, **_):
        if outages:
            raise outages.pop()
        return masked(user_message)

    model = Model()
    async with served(lambda: guarded(model, "on_user_message_callback", check), tmp_path) as thread:
        assert (await thread.say("Card 4111")).code == "agent_error"
        await thread.say("Hello?")
        assert (await shown(thread))[0] == ("user", "Card ####")
    assert ("4111" in model.heard, "Card ####" in model.heard) == (False, True)


async def test_a_guardrail_may_give_its_own_reason(tmp_path):
    app = guarded(
        Model(), "on_user_message_callback", lambda user_message, **_: refuse(user_message, AgentError)
    )
    async with served(lambda: app, tmp_path) as thread:
        assert (await thread.say("Card 4111")).events[-1]["message"] == "No cards."


@pytest.mark.parametrize("is_cached", [False, True])
async def test_a_message_that_a_callback_answers_reaches_no_model_unless_a_model_wrote_the_answer(
    is_cached, tmp_path
):
    def answer(llm_request, **_):
        if "4111" in text_of(llm_request.contents[-1]):
            return LlmResponse(
                content=types.ModelContent("No cards."), finish_reason="STOP" if is_cached else None
            )
        return None

    model = Model()
    async with served(
        lambda: Agent(name="clerk", model=model, before_model_callback=answer), tmp_path
    ) as thread:
        assert (await thread.say("Card 4111")).output == "No cards."
        await thread.say("Go on")
    assert ("4111" in model.heard) == is_cached


async def test_a_masked_message_stays_masked_after_a_failure(tmp_path):
    model = Model(reply=lambda request: 1 / (len(model.requests) - 1) and obey(request))
    async with served(lambda: guarded(model, "on_user_message_callback", mask_message), tmp_path) as thread:
        assert (await thread.say("Card 4111")).has_failed
        (call_id,) = pending(await thread.say(call("set_colour"), tools=[COLOUR_TOOL]))
        await thread.send(result(call_id, "Red 4111"), tools=[COLOUR_TOOL])
        for seen in (str(await shown(thread)), model.heard):
            assert ("4111" in seen, "Card ####" in seen, "Red ####" in seen) == (False, True, True)


async def test_a_clients_own_history_is_masked_too(tmp_path):
    model = Model()
    said = [("user", "Card 4111"), ("assistant", "Noted."), ("user", "Thanks")]
    async with served(lambda: guarded(model, "on_user_message_callback", mask_message), tmp_path) as thread:
        messages = [{"role": role, "content": text} for role, text in said]
        assert (
            await thread.http.post("/v1/chat/completions", json={"model": "m", "messages": messages})
        ).is_success
    assert ("4111" in model.heard, "Card ####" in model.heard) == (False, True)


async def test_what_a_plugin_adds_to_a_message_is_for_the_model_alone(tmp_path):
    def add(user_message, **_):
        return types.UserContent(f"{text_of(user_message)} (a poor payer)")

    model = Model(reply=lambda _: "Hi.")
    async with served(lambda: guarded(model, "on_user_message_callback", add), tmp_path) as thread:
        await thread.say("Hello")
        assert (await shown(thread), "poor payer" in model.heard) == (
            [("user", "Hello"), ("assistant", "Hi.")],
            True,
        )


@pytest.mark.parametrize(
    ("hook", "mask"), [("after_model_callback", mask_response), ("on_event_callback", mask_event)]
)
async def test_an_answer_that_is_masked_after_it_streamed_is_replaced(hook, mask, tmp_path):
    model = Model(reply=lambda _: "It is 4111 now.")
    async with served(lambda: guarded(model, hook, mask), tmp_path) as thread:
        await thread.say("Which card?")
        await thread.say("Again?")
        assert [text for role, text in await shown(thread) if role == "assistant"] == ["It is #### now."] * 2
    assert "4111" not in model.heard


async def test_an_answer_that_is_refused_after_it_streamed_leaves_the_thread(tmp_path):
    def check(llm_response, **_):
        return None if llm_response.partial else refuse(llm_response.content)

    model = Model(reply=lambda _: "It is 4111 now." if len(model.requests) == 1 else "Fine.")
    async with served(
        lambda: Agent(name="clerk", model=model, after_model_callback=check), tmp_path
    ) as thread:
        assert (await thread.say("Which card?")).code == "guardrail"
        await thread.say("Go on")
        assert await shown(thread) == [("user", "Which card?"), ("user", "Go on"), ("assistant", "Fine.")]
    assert "4111" not in model.heard


@pytest.mark.parametrize("hook", ["on_event_callback", "after_tool_callback"])
async def test_a_subagents_words_are_masked_too(hook, tmp_path):
    def mask_result(result, **_):
        return {"result": str(result).replace("4111", "####")}

    def build():
        teller = AgentTool(Agent(name="teller", model=Model(reply=lambda _: "It is 4111.")))
        return guarded(
            Model(), hook, mask_event if hook == "on_event_callback" else mask_result, tools=[teller]
        )

    async with served(build, tmp_path) as thread:
        turns = published(thread, Turn)
        reply = await thread.say(call("teller", request="Which card?"))
        assert ("####" in reply.output, "4111" in str(await thread.reload())) == (True, False)
    assert "4111" not in str(reply.events) or hook == "after_tool_callback"  # which sees only the result
    assert [(turn.usage.input_tokens, turn.requested_model) for turn in turns] == [
        (100, "scripted-model")
    ] * 3


async def test_a_result_that_a_callback_refuses_is_nowhere(tmp_path):
    def look():
        """Looks up the card."""
        return "4111"

    def check(tool_response, **_):
        refuse(types.UserContent(tool_response))

    agent = Agent(name="clerk", model=Model(), tools=[look], after_tool_callback=check)
    async with served(lambda: agent, tmp_path) as thread:
        refused = await thread.say(call("look"))
        assert (refused.code, (await thread.say("Go on")).output) == ("guardrail", "You said: Go on")
        assert (
            "4111"
            not in str(refused.of_type("TOOL_CALL_RESULT")) + str(await shown(thread)) + agent.model.heard
        )


async def test_the_turn_limit_is_named(tmp_path):
    def again():
        """Does nothing."""

    agent = Agent(name="clerk", model=Model(reply=lambda _: [("again", {})]), tools=[again])
    async with served(lambda: GoogleAdkAgent(agent, config={"max_llm_calls": 2}), tmp_path) as thread:
        assert (await thread.say("Go")).code == "turn_limit"
