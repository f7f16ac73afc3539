"""Each feature of ADK's guides does the same behind `App` as alone."""

import pytest
from google.adk import Agent, Context, Event, Workflow
from google.adk.agents import BaseAgent, LoopAgent, ParallelAgent, SequentialAgent
from google.adk.apps import App, ResumabilityConfig
from google.adk.apps.app import EventsCompactionConfig
from google.adk.apps.base_events_summarizer import BaseEventsSummarizer
from google.adk.events import EventActions, RequestInput
from google.adk.events.event_actions import EventCompaction
from google.adk.models import LlmResponse
from google.adk.plugins import BasePlugin, ReflectAndRetryToolPlugin
from google.adk.plugins.context_filter_plugin import ContextFilterPlugin
from google.adk.plugins.global_instruction_plugin import GlobalInstructionPlugin
from google.adk.tools import AgentTool, FunctionTool, LongRunningFunctionTool, ToolContext, exit_loop
from google.adk.tools.base_toolset import BaseToolset
from google.adk.workflow import JoinNode, RetryConfig, node
from google.genai import types
from pydantic import BaseModel

from tests.frameworks.google_adk.support import AdkAlone, text_of
from tests.frameworks.parity import NO, YES, assert_parity
from tests.frameworks.strict_model import call
from tests.frameworks.support import adk_model

SCENARIOS = {}
PAY = call("pay", amount=5)


def scenario(*moves):
    def add(build):
        SCENARIOS[build.__name__] = build, moves
        return build

    return add


def payer(world):
    def pay(amount: int) -> str:
        """Pays."""
        world.ran.append(amount)
        if amount < 0:
            raise ValueError("No negative amounts.")
        return f"Paid {amount}"

    return pay


def agent(world, name="clerk", **options):
    return Agent(name=name, model=adk_model(world.url), **{"tools": [payer(world)]} | options)


def app(root, *plugins, **options):
    return App(name="shop", root_agent=root, plugins=list(plugins), **options)


def guarded(world):
    return [FunctionTool(payer(world), require_confirmation=lambda amount: amount > 1)]


@scenario("Hello", PAY, PAY + "\n" + call("pay", amount=6), call("pay", sum=1), "Thanks")
def function_tools(world):
    return agent(world)


@scenario(PAY, "Thanks")
def a_toolset(world):
    class Till(BaseToolset):
        async def get_tools(self, readonly_context=None):
            return [FunctionTool(payer(world))]

    return agent(world, tools=[Till()])


@scenario(call("book"), "Any news?")
def a_long_running_tool(world):
    def book() -> dict:
        """Begins a booking."""
        return {"status": "pending"}

    return agent(world, tools=[LongRunningFunctionTool(book)])


@scenario(
    PAY, [YES], PAY, [NO], call("pay", amount=1), PAY + "\n" + call("pay", amount=6), [NO, YES], "Thanks"
)
def confirmations(world):
    return agent(world, tools=guarded(world))


@scenario(call("count"), call("count"), "Thanks")
def state_in_every_scope(world):
    def count(tool_context: ToolContext) -> dict:
        """Counts."""
        keys = ("n", "user:n", "app:n", "temp:n")
        tool_context.state.update({key: tool_context.state.get(key, 0) + 1 for key in keys})
        return {key: tool_context.state[key] for key in keys}

    return agent(world, tools=[count], instruction="You last said {last?}, at {user:n?}.", output_key="last")


@scenario(call("note", file="a.txt"), call("note", file="user:b.txt"), call("note", file="a.txt"))
def artifacts(world):
    async def note(file: str, tool_context: ToolContext) -> list:
        """Adds to a note."""
        old = await tool_context.load_artifact(file)
        version = await tool_context.save_artifact(file, types.Part(text=(old.text if old else "") + "x"))
        return [version, old and old.text, await tool_context.list_artifacts()]

    return agent(world, tools=[note])


@scenario(call("transfer_to_agent", agent_name="clerk"), PAY, [YES], "Thanks")
def a_transfer(world):
    return agent(world, "desk", tools=[], sub_agents=[agent(world, tools=guarded(world))])


@scenario(call("transfer_to_agent", agent_name="clerk"), "Who is there?")
def a_transfer_for_one_turn(world):
    return agent(world, "desk", tools=[], sub_agents=[agent(world, disallow_transfer_to_parent=True)])


@scenario(call("clerk", request=PAY), "Thanks")
def an_agent_as_a_tool(world):
    return agent(world, "desk", tools=[AgentTool(agent(world))])


@scenario(call("clerk", request=PAY), "Thanks")
def an_agent_as_a_tool_that_gives_the_answer(world):
    return agent(world, "desk", tools=[AgentTool(agent(world), skip_summarization=True)])


@scenario(call("clerk", request=PAY), [YES], "Thanks")
def a_single_turn_agent_that_asks(world):
    return agent(world, "desk", tools=[], sub_agents=[agent(world, mode="single_turn", tools=guarded(world))])


@scenario(call("clerk", request="Ask the sum"), PAY, call("finish_task", result="Paid"), "Thanks")
def a_task_agent(world):
    return agent(world, "desk", tools=[], sub_agents=[agent(world, mode="task")])


@scenario(PAY, "Again")
def a_sequence(world):
    second = agent(world, "second", instruction="Check {first}", include_contents="none")
    return SequentialAgent(name="job", sub_agents=[agent(world, output_key="first"), second])


@scenario("Hello", call("exit_loop"), "Again")
def a_loop(world):
    return LoopAgent(name="job", max_iterations=2, sub_agents=[agent(world, tools=[exit_loop])])


@scenario(PAY, "Again")
def a_parallel_agent(world):
    return ParallelAgent(name="job", sub_agents=[agent(world)])


@scenario(PAY, "Again")
def a_custom_agent(world):
    class Twice(BaseAgent):
        async def _run_async_impl(self, ctx):
            for _ in range(2):
                async for event in self.sub_agents[0].run_async(ctx):
                    yield event

    return Twice(name="job", sub_agents=[agent(world)])


@scenario('say {"item": "jam"}', "Thanks")
def an_output_schema(world):
    class Order(BaseModel):
        item: str

    return agent(world, tools=[], output_schema=Order)


@scenario('say ["jam"]')
def a_list_as_the_output_schema(world):
    return agent(world, tools=[], output_schema=list[str])


@scenario(PAY, [YES], PAY, [NO])
def a_workflow_with_an_agent_that_asks(world):
    def wrap_up(node_input):
        world.ran.append("wrapped")
        return f"Finally {node_input}"

    return Workflow(name="job", edges=[("START", agent(world, tools=guarded(world)), wrap_up)])


@scenario("A shirt", [{"size": "M"}], "A hat", [{"size": "S"}])
def a_workflow_that_asks_for_input(world):
    def prepare(node_input):
        world.ran.append(text_of(node_input))
        return "ready"

    def ask(node_input):
        yield RequestInput(interrupt_id="size", message="Which size?")

    return Workflow(
        name="job", edges=[("START", prepare, ask, node(lambda node_input: node_input, name="end"))]
    )


@scenario("Go")
def a_workflow_with_routes_a_join_and_a_retry(world):
    def choose(node_input):
        return Event(output="x", route="both")

    @node(retry_config=RetryConfig(max_attempts=3, initial_delay=0.001))
    def flaky(node_input):
        world.ran.append("try")
        return 1 / (len(world.ran) - 1)

    @node(rerun_on_resume=True)
    async def careful(ctx: Context):
        try:
            await ctx.run_node(node(lambda: 1 / 0, name="broken"))
        except Exception:
            return "caught"

    join = JoinNode(name="join")
    edges = [("START", choose), (choose, {"both": (flaky, careful)}), (flaky, join), (careful, join)]
    return Workflow(name="job", edges=edges)


@scenario(PAY, call("pay", amount=0), call("pay", amount=-1), "Thanks")
def tool_callbacks(world):
    def before(tool, args, tool_context):
        args["amount"] *= 2
        return None if args["amount"] else {"result": "Nothing to pay"}

    return agent(
        world,
        before_tool_callback=before,
        after_tool_callback=lambda tool, args, tool_context, tool_response: {"checked": tool_response},
        on_tool_error_callback=lambda tool, args, tool_context, error: {"problem": str(error)},
    )


@scenario("Card 4111", "refuse 400", "Thanks")
def model_callbacks(world):
    def before(callback_context, llm_request):
        for content in llm_request.contents:
            content.parts = [types.Part(text=text_of(content).replace("4111", "####"))]

    def on_error(callback_context, llm_request, error):
        return LlmResponse(content=types.ModelContent("Try later."))

    return agent(world, before_model_callback=before, on_model_error_callback=on_error)


@scenario("Hello", "Again")
def agent_callbacks(world):
    def before(callback_context):
        callback_context.state["visits"] = callback_context.state.get("visits", 0) + 1

    def after(callback_context):
        return types.ModelContent("Goodbye.")

    return agent(
        world, instruction="Visit {visits}", before_agent_callback=before, after_agent_callback=after
    )


@scenario("Card 4111", call("pay", amount=-1), "One", "Two")
def plugins(world):
    class Mask(BasePlugin):
        async def on_user_message_callback(self, *, invocation_context, user_message):
            world.ran.append("screened")
            return types.UserContent(text_of(user_message).replace("4111", "####"))

    prompt, trim = GlobalInstructionPlugin("Be brief."), ContextFilterPlugin(num_invocations_to_keep=2)
    return app(agent(world), Mask("mask"), prompt, trim, ReflectAndRetryToolPlugin())


@scenario("One", "Two", "Three", "Four", "Five")
def compaction(world):
    class Summarizer(BaseEventsSummarizer):
        async def maybe_summarize_events(self, *, events):
            summary = EventCompaction(
                start_timestamp=events[0].timestamp,
                end_timestamp=events[-1].timestamp,
                compacted_content=types.ModelContent(" ".join(text_of(event.content) for event in events)),
            )
            return Event(
                author="user", invocation_id=Event.new_id(), actions=EventActions(compaction=summary)
            )

    config = EventsCompactionConfig(summarizer=Summarizer(), compaction_interval=2, overlap_size=0)
    return app(agent(world), events_compaction_config=config)


@scenario(PAY, [YES], "Thanks")
def a_resumable_app(world):
    return app(agent(world, tools=guarded(world)), resumability_config=ResumabilityConfig(is_resumable=True))


@scenario("refuse 400", "Hello?")
def a_models_failure(world):
    return agent(world)


@pytest.mark.parametrize("name", SCENARIOS)
async def test_a_served_agent_does_what_it_does_alone(name, tmp_path):
    build, moves = SCENARIOS[name]
    await assert_parity(build, AdkAlone, moves, tmp_path)
