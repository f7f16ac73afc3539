"""Runs an agent for one run: on a list of items, or from the `RunState` that it paused in."""

from collections.abc import AsyncIterator
from itertools import takewhile
from typing import Any

from agent_events.core.json import as_text, parse_object
from agent_events.events import InputMessage, RunEnd, ToolResult
from agent_events.frameworks.openai_agents.copies import AgentCopies
from agent_events.frameworks.openai_agents.subagents import watching_subagents
from agent_events.frameworks.shared.approvals import Approval
from agent_events.frameworks.shared.base import FrameworkAgent
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.conversions import family_of, left_out
from agent_events.frameworks.shared.decoder import approval_request, as_json
from agent_events.frameworks.shared.differences import applied, difference
from agent_events.frameworks.shared.shared_state import state_of, with_state
from agent_events.parts import File
from agent_events.reading.reader import plain
from agent_events.translators.history import write_request


class OpenAiAgent(FrameworkAgent):
    """Serves an agent of the OpenAI Agents SDK.

    `context` is its run's context. `config` is a `RunConfig`, or more arguments for `Runner.run_streamed`.
    """

    _source = "openai-agents"
    _content_keys = ("tool_input", "custom_data", "outputInfo", "agentOutput")

    async def _answer(self, conversation: Conversation, context: Any, config: Any) -> None:
        from agents import Runner

        context = with_state(context, conversation.state_keys, conversation.state)
        arguments = dict(config or {}) if isinstance(config, dict | None) else {"run_config": config}
        copies = AgentCopies(
            conversation, conversation.recall(lambda memory: _open_calls(memory["items"])) or {}
        )
        agent = copies.of(self._agent)
        given = await _resumption(conversation, agent, context, copies)
        if given is None:
            items = conversation.recall(lambda memory: memory["items"]) or []
            given = [*items, *_items(await conversation.catch_up(_open_calls(items)))]
            arguments["context"] = context
            copies.results.clear()
        with watching_subagents(conversation, arguments.pop("hooks", None)) as hooks:
            result = Runner.run_streamed(agent, given, hooks=hooks, **arguments)

        async def relay(event: Any) -> AsyncIterator[Any]:
            if event.type == "agent_updated_stream_event":
                await conversation.set_steps([event.new_agent.name])
            if getattr(event, "name", None) != "tool_output":
                yield copies.with_true_ending(event)
            elif not copies.results.pop(plain(event.item.raw_item).get("call_id"), None):  # the client's own
                yield event
                await conversation.share(state_of(context, conversation.state_keys))

        if await conversation.publish_stream(_Events(result), relay):
            await conversation.share(state_of(context, conversation.state_keys))
            await _finish(conversation, result, copies)


class _Events:
    """A run's events. To close the SDK's own stream would wait for the agent, and not stop it."""

    def __init__(self, result: Any) -> None:
        self._result = result
        self._events = result.stream_events()

    def __aiter__(self) -> Any:
        return self._events

    async def aclose(self) -> None:
        if not self._result.is_complete:
            self._result.cancel()
        await self._events.aclose()


async def _resumption(conversation: Conversation, agent: Any, context: Any, copies: AgentCopies) -> Any:
    """Restores the paused run with its answers, or returns None if the agent is to start from its items."""
    from agents import RunState

    saved = conversation.recall(lambda memory: applied({"original_input": memory["items"]}, memory["paused"]))
    if not (saved and conversation.is_resuming and (conversation.answers or copies.results)):
        return None
    try:
        state = await RunState.from_json(agent, saved, context_override=context)
    except Exception as error:
        conversation.forget(f"its paused run cannot be restored ({type(error).__name__})")
        return None
    approvals = {
        conversation.ids.get(asked.interrupt_id): Approval.of(answer)
        for asked, answer in conversation.answers
    }
    for item in state.get_interruptions():
        approval = approvals.get(item.call_id) or Approval(item.call_id in copies.results)
        if approval.is_given_unedited:
            state.approve(item)
        else:
            state.reject(item, rejection_message=approval.denial)
    return state


async def _finish(conversation: Conversation, result: Any, copies: AgentCopies) -> None:
    """Publishes the structured output or the requests for approval, and saves the memory."""
    items = as_json(result.to_input_list(mode="normalized"))
    paused, asked = None, {}
    if result.interruptions:
        paused = _without_context(result.to_state().to_json(context_serializer=lambda _: {}))
        pending = [item.call_id for item in result.interruptions if item.name in copies.client_tools]
        interrupts = []
        for item in result.interruptions:
            if item.call_id not in pending:
                interrupts.append(
                    approval_request(
                        item.call_id, item.name, parse_object(item.arguments or "") or item.arguments
                    )
                )
                asked[interrupts[-1].interrupt_id] = item.call_id
        await conversation.run.turn(
            [*interrupts, RunEnd(outcome="input_required", pending_call_ids=tuple(pending))]
        )
    elif not isinstance(result.final_output, str):
        conversation.run.result = as_json(result.final_output)
    # A paused run begins with the same items, which need not be stored twice.
    await conversation.save(
        {"items": items, "paused": difference({"original_input": items}, as_json(paused))}, asked
    )


def _without_context(state: Any) -> Any:
    """Takes the context out of a saved run and its nested ones, since it may hold credentials."""
    if isinstance(state, list):
        return [_without_context(item) for item in state]
    if not isinstance(state, dict):
        return state
    emptied: dict[str, Any] = {"context": {}} if state.get("context") and "context_meta" in state else {}
    return {key: _without_context(value) for key, value in state.items()} | emptied


def _open_calls(items: list[dict[str, Any]]) -> dict[str, str]:
    calls = {}
    for item in items:
        if item.get("type") == "function_call":
            calls[item["call_id"]] = item["name"]
        elif item.get("type") == "function_call_output":
            calls.pop(item["call_id"], None)
    return calls


def _items(messages: list[InputMessage | ToolResult]) -> list[dict[str, Any]]:
    """Writes messages as Responses items. Results at the start answer calls that are in the memory."""
    leading = [
        each for each in takewhile(lambda each: each.role == "tool", messages) if isinstance(each, ToolResult)
    ]
    items = [
        {"type": "function_call_output", "call_id": each.call_id, "output": as_text(each.output)}
        for each in leading
    ]
    rest = map(_writable, messages[len(leading) :])
    for item in write_request(list(rest), "openai-responses")["input"]:
        # Only in this form does the SDK give a Chat model the text and the calls as one message.
        if item.get("role") == "assistant" and isinstance(item["content"], str):
            item["content"] = [{"type": "output_text", "text": item["content"], "annotations": []}]
        items.append(item)
    return items


def _writable(message: InputMessage | ToolResult) -> InputMessage | ToolResult:
    """Puts a turn's calls after its text, and leaves out the files that Responses has no item for."""
    if isinstance(message, ToolResult):
        return message
    parts = [
        left_out(part) if isinstance(part, File) and family_of(part) in ("audio", "video") else part
        for part in sorted(message.parts, key=lambda part: part.kind == "tool_call")
    ]
    return message.model_copy(update={"parts": tuple(parts), "author": None})
