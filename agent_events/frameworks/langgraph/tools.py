"""Runs the calls of a `ToolNode` in a served graph, each at most once."""

import asyncio
from typing import Any

from langchain_core.runnables import ensure_config
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.func import task
from langgraph.types import interrupt

from agent_events.events import ToolResult
from agent_events.frameworks.langgraph.decoder.interrupts import CLIENT_CALL
from agent_events.frameworks.langgraph.graph_run import GraphRun
from agent_events.frameworks.langgraph.guardrails import is_refusal
from agent_events.frameworks.langgraph.internals import Tools
from agent_events.frameworks.langgraph.messages import as_langchain
from agent_events.frameworks.langgraph.work import current_call, despite_cancellation
from agent_events.frameworks.shared.history import result_for
from agent_events.frameworks.shared.withdrawals import REFUSED, WITHHELD
from agent_events.parts import ToolCall
from agent_events.runs.tools import describe_failure


async def run_round(run: GraphRun, tools: Tools, given: Any, config: Any) -> Any:
    """Runs a node's calls, and returns its update.

    LangGraph would run all of a node's calls again when one of them resumes. So each of several gets a task
    of its own, which keeps its outcome and its interrupts apart. An agent already gives each call a task.
    """
    calls = tools.calls_in(given)
    if len(calls) == 1:
        return tools.update_of(await _run_call(run, tools, calls[0], given, config), given)
    if config.get("max_concurrency"):  # the node holds one of the places that its tasks would wait for
        return await despite_cancellation(tools.node.ainvoke(given, config))

    async def tool_call(call: dict[str, Any]) -> list[Any]:
        return await _run_call(run, tools, call, given, ensure_config())

    outcomes: list[Any] = await asyncio.gather(*map(task(tool_call), calls), return_exceptions=True)
    errors = [each for each in outcomes if isinstance(each, BaseException)]
    if failure := next((each for each in errors if not isinstance(each, GraphInterrupt)), None):
        raise failure
    if errors:
        raise GraphInterrupt(tuple(asked for each in errors for asked in each.args[0]))
    return tools.update_of([output for each in outcomes for output in each], given)


async def _run_call(run: GraphRun, tools: Tools, call: dict[str, Any], given: Any, config: Any) -> list[Any]:
    """Returns the results and commands of one call: those that it has already, or those of its tool."""
    name, conversation = call["name"], run.conversation
    made = conversation.run.find_call(call["id"])
    ours = made.call if made else ToolCall(call_id=call["id"], name=name, arguments="{}")
    if made and made.result and ours.call_id in run.earlier_calls:
        return [as_langchain(result_for(ours, made.result).model_copy(update={"call_id": call["id"]}))]
    if not ours.runnable:  # LangChain completes the JSON of a stream that was cut, so 1000 may have become 10
        outputs = [as_langchain(result_for(ours, None).model_copy(update={"call_id": call["id"]}))]
        run.publish_results(outputs, config)
        return outputs
    if name not in tools.node.tools_by_name and any(tool.name == name for tool in conversation.tools):
        interrupt(CLIENT_CALL)

    async def work() -> list[Any]:
        token = current_call.set(call["id"])
        try:
            outputs = await tools.run(call, given, config)
        except GraphInterrupt as paused:
            run.raised_by |= {asked.id: ours.call_id for asked in paused.args[0]}
            run.unmark_call(ours.call_id)
            raise
        except Exception as error:
            if made and not isinstance(error, GraphBubbleUp):
                output = describe_failure(error)
                if is_refusal(error):
                    output = WITHHELD if call["id"] in run.begun_calls else REFUSED
                run.failures[ours.call_id] = ToolResult(call_id=ours.call_id, output=output, is_error=True)
            raise
        finally:
            current_call.reset(token)
        run.publish_results(outputs, config)
        run.unmark_call(ours.call_id)
        return outputs

    run.begun_calls.discard(call["id"])  # a provider may use an id again
    await run.mark_call(ours.call_id)
    if tools.runs_in_thread(name):
        return await despite_cancellation(conversation.run.perform(ours, work, cancellable=False))
    return await conversation.run.perform(ours, work)
