"""Each feature of the SDK's guides on tools, guardrails, handoffs, sessions and approvals, played twice."""

import asyncio
import json

import agents
import pytest
from agents import RunConfig
from agents.extensions.handoff_filters import remove_all_tools
from agents.mcp import MCPServer
from mcp import types as mcp
from pydantic import BaseModel

from agent_events.agents import OpenAiAgent
from tests.frameworks.openai_agents.support import Alone, agent, tool, verdict
from tests.frameworks.parity import NO, YES, assert_parity
from tests.frameworks.strict_model import call
from tests.frameworks.support import client

LOOK, PAY = call("look", what="a"), call("pay", what="b")
TRANSFER = call("transfer_to_billing")
SCENARIOS = {}


def scenario(*moves):
    """Registers a function that returns an agent, or an agent and the options of its runs."""

    def register(build):
        SCENARIOS[build.__name__] = build, moves
        return build

    return register


class Order(BaseModel):
    item: str


def failing(world, **options):
    def look(what: str) -> str:
        world.ran.append(what)
        raise ConnectionError("classified")

    return agents.function_tool(look, **options)


# Tools


@scenario(LOOK + "\n" + PAY, "Thanks")
def parallel_tools(world):
    return agent(world, tools=[tool(world), tool(world, "pay")])


@scenario(LOOK, "Thanks")
def a_sync_tool_that_returns_an_object(world):
    def look(what: str) -> Order:
        world.ran.append(what)
        return Order(item=what)

    return agent(world, tools=[agents.function_tool(look)])


@scenario(LOOK, "Thanks")
def a_tool_made_by_hand(world):
    async def invoke(context, arguments):
        world.ran.append((context.tool_name, json.loads(arguments)))
        return "Seen"

    schema = {"type": "object", "properties": {"what": {"type": "string"}}}
    return agent(world, tools=[agents.FunctionTool("look", "Looks.", schema, invoke)])


@scenario(LOOK, call("look", wrong=1))
def a_tools_error_in_the_default_words(world):
    return agent(world, tools=[failing(world)])


@scenario(LOOK, "Thanks")
def a_tools_error_in_its_own_words(world):
    return agent(world, tools=[failing(world, failure_error_function=lambda _, error: "Try later.")])


@scenario(LOOK)
def a_tools_error_that_ends_the_run(world):
    return agent(world, tools=[failing(world, failure_error_function=None)])


@scenario(LOOK, "Thanks")
def a_timeout(world):
    async def look(what: str) -> str:
        await asyncio.Event().wait()

    return agent(world, tools=[agents.function_tool(look, timeout=0.01)])


@scenario(LOOK, PAY)
def a_tool_that_is_not_enabled(world):
    return agent(world, tools=[tool(world), tool(world, "pay", is_enabled=lambda *_: False)])


@scenario(LOOK)
def a_forced_tool_is_reset(world):
    return agent(world, tools=[tool(world)], model_settings=agents.ModelSettings(tool_choice="required"))


@scenario(LOOK, "Thanks")
def stop_on_first_tool(world):
    return agent(world, tools=[tool(world)], tool_use_behavior="stop_on_first_tool")


@scenario(LOOK, PAY, "Thanks")
def stop_at_tools(world):
    behavior = agents.StopAtTools(stop_at_tool_names=["pay"])
    return agent(world, tools=[tool(world), tool(world, "pay")], tool_use_behavior=behavior)


@scenario(LOOK, "Thanks")
def a_function_makes_the_output_from_tools(world):
    def decide(context, results):
        return agents.ToolsToFinalOutputResult(True, f"Checked {results[0].output}")

    return agent(world, tools=[tool(world)], tool_use_behavior=decide)


@scenario(call("ask", input=LOOK), "Thanks")
def an_agent_as_a_tool(world):
    async def extract(result):
        return result.final_output.upper()

    inner = agent(world, "clerk", tools=[tool(world)])
    return agent(world, tools=[inner.as_tool("ask", "Asks.", custom_output_extractor=extract)])


@scenario(call("ask", input=LOOK), "Thanks")
def an_agent_as_a_tool_that_streams(world):
    inner = agent(world, "clerk", tools=[tool(world)])
    return agent(world, tools=[inner.as_tool("ask", "Asks.", on_stream=lambda event: None)])


class Server(MCPServer):
    name = "shelf"

    def __init__(self, world, **options):
        super().__init__(**options)
        self._world = world

    async def list_tools(self, *_):
        schema = {"type": "object", "properties": {"what": {"type": "string"}}}
        return [mcp.Tool(name="look", inputSchema=schema)]

    async def call_tool(self, name, arguments, meta=None):
        self._world.ran.append(arguments)
        return mcp.CallToolResult(content=[mcp.TextContent(type="text", text="On the shelf")])

    connect = cleanup = list_prompts = get_prompt = None


@scenario(LOOK, [YES], "Thanks")
def an_mcp_tool_that_needs_approval(world):
    return agent(world, mcp_servers=[Server(world, require_approval="always")])


# Guardrails


def forbids(text, **options):
    return agents.InputGuardrail(lambda _, __, given: verdict(text in json.dumps(given)), **options)


@scenario("Hello", "forbidden", "Bye")
def an_input_guardrail_that_blocks(world):
    return agent(world, input_guardrails=[forbids("forbidden", run_in_parallel=False)])


@scenario(LOOK, "Bye")
def an_input_guardrail_that_runs_an_agent(world):
    async def judge(context, _, given):
        return verdict("Yes" in (await agents.Runner.run(agent(world, "judge"), "say No")).final_output)

    return agent(
        world, tools=[tool(world)], input_guardrails=[agents.InputGuardrail(judge, run_in_parallel=False)]
    )


@scenario("Hello", "say secret")
def an_output_guardrail(world):
    guardrail = agents.OutputGuardrail(lambda _, __, output: verdict("secret" in output))
    return agent(world), {"run_config": RunConfig(output_guardrails=[guardrail])}


@scenario(LOOK, "Thanks")
def an_output_guardrail_lets_a_tools_output_through(world):
    guardrails = [agents.OutputGuardrail(lambda *_: verdict(False))]
    return agent(
        world, tools=[tool(world)], tool_use_behavior="stop_on_first_tool", output_guardrails=guardrails
    )


@scenario(LOOK + "\n" + PAY, "Thanks")
def tool_guardrails_reject_content(world):
    def reject(data):
        return agents.ToolGuardrailFunctionOutput.reject_content("Not allowed.")

    look = tool(world, tool_input_guardrails=[agents.ToolInputGuardrail(reject)])
    pay = tool(world, "pay", tool_output_guardrails=[agents.ToolOutputGuardrail(reject)])
    return agent(world, tools=[look, pay])


# Handoffs


@scenario(TRANSFER, PAY, "Thanks")
def the_agent_that_was_handed_to_goes_on(world):
    return agent(world, handoffs=[agent(world, "billing", tools=[tool(world, "pay")])])


@scenario(TRANSFER, call("transfer_to_desk"), "Thanks")
def a_handoff_back(world):
    desk = agent(world)
    desk.handoffs = [agent(world, "billing", handoffs=[desk])]
    return desk


@scenario(call("escalate", item="jam"), "Thanks")
def a_handoff_with_input(world):
    def note(context, order):
        world.ran.append(order)

    billing = agent(world, "billing")
    handoff = agents.handoff(billing, tool_name_override="escalate", on_handoff=note, input_type=Order)
    return agent(world, handoffs=[handoff])


@scenario(LOOK, LOOK + "\n" + TRANSFER, "Thanks")
def a_handoff_filter(world):
    handoff = agents.handoff(agent(world, "billing"), input_filter=remove_all_tools)
    return agent(world, tools=[tool(world)], handoffs=[handoff])


@scenario(TRANSFER, "Thanks")
def a_handoff_filter_for_the_whole_run(world):
    config = RunConfig(handoff_input_filter=remove_all_tools)
    return agent(world, handoffs=[agent(world, "billing")]), {"run_config": config}


# Sessions and the run's options


@scenario(LOOK, "Two", "Three")
def a_session(world):
    return agent(world, tools=[tool(world)]), {"session": agents.SQLiteSession("alone")}


@scenario("One", LOOK, "Three", "Four", "Five")
def a_sessions_limit(world):
    config = RunConfig(session_settings=agents.SessionSettings(limit=2))
    return agent(world, tools=[tool(world)]), {"session": agents.SQLiteSession("alone"), "run_config": config}


@scenario("One", "Two", "Three")
def a_sessions_input_callback(world):
    config = RunConfig(session_input_callback=lambda past, new: past[-1:] + new)
    return agent(world), {"session": agents.SQLiteSession("alone"), "run_config": config}


@scenario("One", "Two", "Three")
def a_model_input_filter(world):
    def trim(data):
        world.ran.append(len(data.model_data.input))
        return agents.run.ModelInputData(data.model_data.input[-1:], "Be brief.")

    return agent(world), {"run_config": RunConfig(call_model_input_filter=trim)}


@scenario(LOOK)
def a_turn_limit(world):
    return agent(world, tools=[tool(world)]), {"max_turns": 1}


@scenario(LOOK, "Thanks")
def a_handled_turn_limit(world):
    handlers = {"max_turns": lambda _: agents.RunErrorHandlerResult("I gave up.")}
    return agent(world, tools=[tool(world)]), {"max_turns": 1, "error_handlers": handlers}


@scenario('say {"item": "jam"}', 'say {"item": "tea"}')
def structured_output(world):
    return agent(world, output_type=Order)


@scenario(LOOK, "Thanks")
def a_model_given_by_name(world):
    provider = agents.OpenAIProvider(openai_client=client(world.url), use_responses=False)
    return agent(world, model="gpt-4o", tools=[tool(world)]), {
        "run_config": RunConfig(model_provider=provider)
    }


@scenario(LOOK + "\n" + TRANSFER, "Thanks")
def hooks_and_dynamic_instructions(world):
    class Hooks(agents.RunHooks):
        def __getattribute__(self, name):
            async def note(*_, **__):
                world.ran.append(name)

            return note if name.startswith("on_") else super().__getattribute__(name)

    billing = agent(world, "billing", instructions=lambda context, agent: f"{agent.name} {context.context}")
    return agent(world, tools=[tool(world)], handoffs=[billing]), {
        "hooks": Hooks(),
        "context": {"plan": "gold"},
    }


# Approvals


@scenario("\n".join([LOOK, PAY, call("pay", what="c")]), [NO, YES], "Thanks")
def approvals(world):
    return agent(world, tools=[tool(world), tool(world, "pay", needs_approval=True)])


@scenario(call("pay", what="small"), call("pay", what="large"), [YES])
def an_approval_that_depends_on_the_arguments(world):
    async def is_large(context, arguments, call_id):
        return arguments["what"] == "large"

    return agent(world, tools=[tool(world, "pay", needs_approval=is_large)])


@scenario(TRANSFER, PAY, [YES], "Thanks")
def an_approval_after_a_handoff(world):
    return agent(world, handoffs=[agent(world, "billing", tools=[tool(world, "pay", needs_approval=True)])])


@scenario(call("ask", input=PAY), [YES], [YES], "Thanks")
def approvals_for_and_inside_an_agent_that_is_a_tool(world):
    inner = agent(world, "clerk", tools=[tool(world, "pay", needs_approval=True)])
    return agent(world, tools=[inner.as_tool("ask", "Asks.", needs_approval=True)])


@scenario(call("choose") + "\n" + call("pay"), [YES])
def the_context_survives_an_approval(world):
    def choose(context: agents.RunContextWrapper) -> str:
        context.context["account"] = "A-7"
        return "Chosen"

    def pay(context: agents.RunContextWrapper) -> str:
        return f"Paid from {context.context['account']}"

    tools = [agents.function_tool(choose), agents.function_tool(pay, needs_approval=True)]
    return agent(world, tools=tools), {"context": {"account": None}}


def adapted(served):
    first, options = served
    config = {key: value for key, value in options.items() if key not in ("context", "session")}
    return OpenAiAgent(first, context=options.get("context"), config=config)


@pytest.mark.parametrize("name", SCENARIOS)
async def test_the_served_agent_does_what_it_does_alone(name, tmp_path):
    build, moves = SCENARIOS[name]

    def with_options(world):
        built = build(world)
        return built if isinstance(built, tuple) else (built, {})

    await assert_parity(with_options, Alone, moves, tmp_path, adapt=adapted)
