"""Each feature of Pydantic AI's guides on tools, hooks, output, history and delegation, alone and served."""

import asyncio
from dataclasses import dataclass, field, replace

import pydantic_ai as ai
import pytest
from pydantic import BaseModel
from pydantic_ai import capabilities, exceptions
from pydantic_ai.agent import WrapperAgent
from pydantic_core import to_jsonable_python

from agent_events.agents import PydanticAiAgent
from tests.frameworks.parity import NO, YES, assert_parity
from tests.frameworks.strict_model import call
from tests.frameworks.support import pydantic_model
from tests.frameworks.thread import Reply


class Alone:
    """Passes each successful run's messages to the next run."""

    def __init__(self, agent, **arguments):
        self._agent, self._arguments = agent, arguments
        self._history, self._asked = [], []

    async def say(self, text):
        return await self._run(text)

    async def answer(self, *payloads):
        denial = ai.ToolDenied("The user denied this call.")
        decisions = zip(self._asked, payloads, strict=True)
        approvals = {asked.tool_call_id: payload["approved"] or denial for asked, payload in decisions}
        return await self._run(deferred_tool_results=ai.DeferredToolResults(approvals=approvals))

    async def _run(self, *prompt, **arguments):
        try:
            result = await self._agent.run(
                *prompt, message_history=self._history, **self._arguments, **arguments
            )
        except (exceptions.AgentRunError, PermissionError):
            return Reply(has_failed=True)
        self._history = result.all_messages()
        if isinstance(result.output, ai.DeferredToolRequests):
            self._asked = result.output.approvals
            return Reply(questions=len(self._asked))
        return Reply(to_jsonable_python(result.output))


class Order(BaseModel):
    item: str


def look_up(world):
    def look(city: str) -> str:
        """Tells the weather."""
        world.ran.append(city)
        return f"Rain in {city}"

    return look


def agent(world, *tools, **options):
    tools = [look_up(world), *tools]
    return ai.Agent(pydantic_model(world.url), system_prompt="You help.", tools=tools, **options)


def hooked(world, *tools, **hooks):
    return agent(world, *tools, capabilities=[capabilities.Hooks(**hooks)])


def pausing(world, *tools):
    return agent(world, *tools, output_type=[str, ai.DeferredToolRequests])


OSLO, ROME = call("look", city="Oslo"), call("look", city="Rome")
SCENARIOS = {}


def scenario(*moves):
    return lambda build: SCENARIOS.setdefault(build.__name__, (build, [*moves, "Thanks"]))


@scenario("Hello", f"{OSLO}\n{ROME}")
def memory_and_parallel_tools(world):
    return agent(world, instructions="Be brief.")


@scenario("One", OSLO)
def dynamic_prompt_and_instructions(world):
    built = agent(world)
    built.system_prompt(dynamic=True)(lambda ctx: f"The thread has {len(ctx.messages)} messages.")
    built.instructions(lambda ctx: f"This is step {ctx.run_step}.")
    return built


@scenario(call("look", town="Oslo"), call("shy"), call("broken"))
def invalid_arguments_a_retry_and_a_failure(world):
    def shy() -> str:
        raise ai.ModelRetry("Ask again.")

    def broken() -> str:
        raise exceptions.ToolFailed("No stock.")

    return agent(world, shy, broken)


@scenario(call("rich"))
def tool_return_with_content(world):
    def rich():
        return ai.ToolReturn({"rows": [1, 2]}, content="See the rows.", metadata={"handle": object()})

    return agent(world, rich)


@scenario(call("slow"))
def tool_timeout(world):
    async def slow() -> str:
        await asyncio.Event().wait()

    return agent(world, ai.Tool(slow, timeout=0.01))


@scenario(call("far_look", city="Oslo"))
def prefixed_and_prepared_toolsets(world):
    async def only_at_first(ctx, tools):
        return tools if ctx.run_step == 1 else []

    return agent(
        world, toolsets=[ai.FunctionToolset([look_up(world)]).prefixed("far").prepared(only_at_first)]
    )


@scenario(f"{call('pay', city='Oslo')}\n{ROME}\n{call('pay', city='Bern')}", [YES, NO])
def approvals_beside_a_plain_call(world):
    return pausing(world, ai.Tool(look_up(world), name="pay", requires_approval=True))


@scenario(call("pay", euros=5), call("pay", euros=500), [YES])
def approval_that_depends_on_the_arguments(world):
    def pay(ctx: ai.RunContext, euros: int) -> str:
        if euros > 100 and not ctx.tool_call_approved:
            raise ai.ApprovalRequired
        world.ran.append(euros)
        return "Paid"

    return pausing(world, pay)


@scenario(call("pay", city="Oslo"))
def approvals_decided_by_a_handler(world):
    async def approve(ctx, requests):
        return requests.build_results(approve_all=True)

    pay = ai.Tool(look_up(world), name="pay", requires_approval=True)
    return agent(world, pay, capabilities=[capabilities.HandleDeferredToolCalls(approve)])


@scenario(call("final_result", item="jam"), call("final_result", item="tea"))
def structured_output(world):
    return agent(world, output_type=[Order, str])


@scenario('say {"item": "jam"}')
def prompted_output(world):
    return agent(world, output_type=ai.PromptedOutput(Order), retries=0)


@scenario(call("final_result", text="a"))
def output_function(world):
    def finish(text: str) -> str:
        return f"Checked: {text}"

    return agent(world, output_type=[finish, str])


@scenario("Hello")
def text_output_function(world):
    def shout(text: str) -> str:
        return text.upper()

    return agent(world, output_type=ai.TextOutput(shout))


@scenario("say Rude")
def output_validator_asks_again(world):
    def polite(text: str) -> str:
        if text == "Rude":
            raise ai.ModelRetry("Be polite.")
        return text

    built = agent(world)
    built.output_validator(polite)
    return WrapperAgent(built)


@scenario("Hello", "say 4471")
def output_validator_refuses(world):
    def no_codes(text: str) -> str:
        if "4471" in text:
            raise PermissionError(text)
        return text

    built = agent(world)
    built.output_validator(no_codes)
    return built


@scenario("One", OSLO, "Three")
def history_processor_trims(world):
    def last_three(messages):
        return messages[-3:] if len(messages) > 4 else messages

    return agent(world, capabilities=[capabilities.ProcessHistory(last_three)])


@scenario("Hello", "The code is 4471")
def hook_refuses_a_message(world):
    async def check(ctx, request_context):
        if "4471" in ctx.prompt:
            raise PermissionError
        return request_context

    return hooked(world, before_model_request=check)


@scenario("Cached")
def hook_answers_in_the_models_place(world):
    async def cache(ctx, request_context):
        if ctx.prompt == "Cached":
            raise exceptions.SkipModelRequest(ai.ModelResponse([ai.TextPart("From the cache")]))
        return request_context

    return hooked(world, before_model_request=cache)


@scenario(f"{OSLO}\n{ROME}")
def hook_drops_a_call(world):
    async def one_call(ctx, *, request_context, response):
        return replace(response, parts=response.parts[:2])

    return hooked(world, after_model_request=one_call)


@scenario(OSLO, ROME)
def hooks_change_and_skip_tools(world):
    async def before(ctx, *, call, tool_def, args):
        if args["city"] == "Rome":
            raise exceptions.SkipToolExecution("Not Rome.")
        return {"city": "Bergen"}

    async def after(ctx, *, call, tool_def, args, result):
        return result.replace("Rain", "[weather]")

    return hooked(world, before_tool_execute=before, after_tool_execute=after)


@scenario(call("crash"))
def hook_recovers_from_a_tools_error(world):
    def crash() -> str:
        raise KeyError

    async def recover(ctx, *, call, tool_def, args, error):
        return "Out of order"

    return hooked(world, crash, tool_execute_error=recover)


@scenario(call("note"))
def tool_enqueues_a_message(world):
    async def note(ctx: ai.RunContext) -> str:
        ctx.enqueue("Also this")
        return "Noted"

    return agent(world, note)


@scenario(call("ask", request=OSLO))
def delegation(world):
    async def ask(ctx: ai.RunContext, request: str) -> str:
        return (await agent(world).run(request, usage=ctx.usage)).output

    return agent(world, ask)


@scenario(call("final_result", request=OSLO))
def handoff_by_an_output_function(world):
    async def hand_off(request: str) -> str:
        return (await agent(world).run(request)).output

    return agent(world, output_type=[hand_off, str])


@scenario(OSLO)
def own_event_stream_handler(world):
    async def note(ctx, stream):
        world.ran += [event.event_kind async for event in stream]

    return agent(world, capabilities=[capabilities.ProcessEventStream(note)])


@pytest.mark.parametrize("name", SCENARIOS)
async def test_served_as_alone(name, tmp_path):
    await assert_parity(SCENARIOS[name][0], Alone, SCENARIOS[name][1], tmp_path)


async def test_what_a_tool_wrote_in_deps_survives_an_approval(tmp_path):
    @dataclass
    class Deps:
        cart: list = field(default_factory=list)

    def add(ctx: ai.RunContext) -> str:
        ctx.deps.cart.append("jam")
        return "Added"

    def pay(ctx: ai.RunContext) -> str:
        return f"Paid for {ctx.deps.cart}"

    played = await assert_parity(
        lambda world: pausing(world, add, ai.Tool(pay, requires_approval=True)),
        lambda built: Alone(built, deps=Deps()),
        [f"{call('add')}\n{call('pay')}", [YES]],
        tmp_path,
        adapt=lambda built: PydanticAiAgent(built, context=lambda run: Deps()),
    )
    assert "Paid for ['jam']" in str(played.requests[-1])
