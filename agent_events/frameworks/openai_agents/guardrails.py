"""Takes what a guardrail refused out of the thread, and out of the memory that the model gets next time."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from agents import (
    InputGuardrailTripwireTriggered,
    MaxTurnsExceeded,
    OutputGuardrailTripwireTriggered,
    RunContextWrapper,
    ToolInputGuardrailTripwireTriggered,
    ToolOutputGuardrailTripwireTriggered,
)

from agent_events.core.logs import logger
from agent_events.errors import AgentError
from agent_events.events import InputMessage, LlmResponse, Message, Revision, ToolResult
from agent_events.frameworks.openai_agents.items import Item, caught_up, open_calls, split_last_turn
from agent_events.frameworks.openai_agents.tools import WITHHELD, may_be_judged
from agent_events.frameworks.shared import refusals
from agent_events.frameworks.shared.withdrawals import withdraw, withhold
from agent_events.parts import ToolCall
from agent_events.runs.run import Run

_TRIPWIRES = (
    InputGuardrailTripwireTriggered,
    OutputGuardrailTripwireTriggered,
    ToolInputGuardrailTripwireTriggered,
    ToolOutputGuardrailTripwireTriggered,
)


def explained(error: Exception) -> Exception:
    """Returns the error to fail the run with, which names a cause that the user may be told."""
    if isinstance(error, _TRIPWIRES):
        return refusals.guardrail()
    if isinstance(error, MaxTurnsExceeded):
        return refusals.turn_limit()
    return error.__cause__ if isinstance(error.__cause__, AgentError) else error  # the SDK wraps a tool's


def unanswered_ids(history: Sequence[Message]) -> set[str]:
    """Returns the ids of the user's messages since the last whole turn, which waited for their verdict."""
    since = takewhile(lambda each: not _is_whole_turn(each), reversed(history))
    return {each.message_id for each in since if each.role == "user"}


def _is_whole_turn(message: Message) -> bool:
    return message.role == "assistant" and getattr(message, "finish_reason", None) not in (
        "cancelled",
        "error",
    )


async def screened(
    run: Run,
    items: list[Item],
    new: list[InputMessage | ToolResult],
    guardrails: list[Any],
    agent: Any,
    context: Any,
) -> list[InputMessage | ToolResult]:
    """Judges each new message of the user's but the last, which the SDK judges, and drops the refused ones.

    A run may end before its verdict. Its message would then pass a guardrail that reads only the latest one.
    """
    unanswered = unanswered_ids(run.history) if guardrails else ()
    for message in [each for each in new if each.message_id in unanswered][:-1]:
        given, dropped = caught_up(items, new[: new.index(message) + 1]), set[str]()
        try:
            if await _is_refused(given, guardrails, agent, context):
                dropped = await withdraw_input(run, message.message_id)
        except Exception:  # a message that breaks a guardrail must not lock the thread
            logger.exception("A guardrail failed again, so the model is not given a message")
            dropped = {message.message_id}
        new = [each for each in new if each.message_id not in dropped]
    return new


async def _is_refused(given: list[Item], guardrails: list[Any], agent: Any, context: Any) -> bool:
    for guardrail in guardrails:
        if (await guardrail.run(agent, given, RunContextWrapper(context))).output.tripwire_triggered:
            return True
    return False


async def withdraw_input(run: Run, message_id: str) -> set[str]:
    """Withdraws a user's message, and the turns that answered it without a tool. Returns their ids."""
    at = [each.message_id for each in run.history].index(message_id)
    replies = list(takewhile(lambda each: each.role != "user", run.history[at + 1 :]))
    answered = {each.call_id for each in replies if isinstance(each, ToolResult)}
    turns = (each for each in replies if not isinstance(each, ToolResult))
    ids = [
        message_id,
        *(turn.message_id for turn in turns if answered.isdisjoint(c.call_id for c in turn.calls)),
    ]
    await withdraw(run, ids)
    return set(ids)


async def withdraw_output(run: Run, items: list[Item], agent: Any, run_config: Any) -> list[Item]:
    """Withdraws a refused final output, which is a model's answer or a tool's result. Returns the memory."""
    earlier, turn, _ = split_last_turn(items)
    last = _last_turn(run)
    if not last.runnable_calls:
        await run.publish(Revision(message_id=last.message_id))
        return earlier
    for call in last.runnable_calls:
        made = run.find_call(call.call_id)
        if (
            made
            and made.result
            and made.result.output != WITHHELD
            and may_be_judged(agent, call.name, run_config)
        ):
            await withhold(run, made.result, WITHHELD)
    return _with_results(run, earlier + turn)


async def withdraw_calls(run: Run, items: list[Item], started: set[str]) -> list[Item]:
    """Withdraws the last turn's calls that did not start, since one was refused. Returns the memory."""
    earlier, turn, _ = split_last_turn(items)
    last = _last_turn(run)
    made = filter(None, (run.find_call(call.call_id) for call in last.runnable_calls))
    refused = [each.call for each in made if not each.result and started.isdisjoint(each.call.ids)]
    if len(refused) == len(last.runnable_calls):
        await run.publish(Revision(message_id=last.message_id))
        return earlier
    parts = tuple(part for part in last.parts if not (isinstance(part, ToolCall) and part in refused))
    await run.publish(Revision(message_id=last.message_id, message=last.model_copy(update={"parts": parts})))
    ids = {call_id for call in refused for call_id in call.ids}
    return _with_results(run, earlier + [item for item in turn if item.get("call_id") not in ids])


def _last_turn(run: Run) -> LlmResponse:
    return next(each for each in reversed(run.history) if isinstance(each, LlmResponse))


def _with_results(run: Run, items: list[Item]) -> list[Item]:
    """Answers the open calls of the memory with the results that the history has for them."""
    found = {call_id: run.find_call(call_id) for call_id in open_calls(items)}
    results = (
        made.result.model_copy(update={"call_id": key}) for key, made in found.items() if made and made.result
    )
    return caught_up(items, list(results))
