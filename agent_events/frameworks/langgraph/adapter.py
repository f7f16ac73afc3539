"""Runs a compiled graph for one run: with new messages, or from where it paused."""

from collections.abc import AsyncIterator
from typing import Any

from agent_events.errors import AgentError
from agent_events.events import Answer, Interrupt
from agent_events.frameworks.langgraph.client_tools import client_prompt, client_values, with_client_tools
from agent_events.frameworks.langgraph.decoder.frames import fields_of, is_node_event
from agent_events.frameworks.langgraph.decoder.interrupts import approvals_in
from agent_events.frameworks.langgraph.messages import as_langchain, open_calls
from agent_events.frameworks.langgraph.threads import open_thread
from agent_events.frameworks.shared.approvals import Approval
from agent_events.frameworks.shared.base import FrameworkAgent
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.decoder import as_json

_START_ANEW = object()


class LangGraphAgent(FrameworkAgent):
    """Serves a compiled graph. `context` is its runtime context, and `config` its `RunnableConfig`."""

    _source = "langgraph"
    _content_keys = ("values", "writes")

    async def _answer(self, conversation: Conversation, context: Any, config: Any) -> None:
        thread = await open_thread(self._agent, conversation, config or {})
        before = await thread.read()
        values = fields_of(before.values)
        messages = values.get("messages") or []
        writes = _writes(thread.graph, values, conversation.state | client_values(conversation))

        given, answered = _START_ANEW, set[str]()
        if conversation.is_resuming and before.next:
            results = conversation.client_results(open_calls(messages))
            if results:
                writes["messages"] = [as_langchain(each) for each in results]
            given = _resumption(conversation.answers, writes, is_breakpoint=not before.interrupts)
            answered = {each.call_id for each in results} if "tools" in before.next else set()
        if given is _START_ANEW:
            new = [as_langchain(each) for each in await conversation.catch_up(open_calls(messages))]
            if conversation.is_resuming and before.next and not new:
                return  # its question was cancelled, and from its start the graph would only ask it again
            new = [*client_prompt(thread.graph, conversation), *new]
            is_appended = _has_reducer(thread.graph, "messages")
            given, answered = writes | {"messages": new if is_appended else [*messages, *new]}, set()

        graph = with_client_tools(thread.graph, conversation, answered)
        nodes: dict[str, str] = {}

        async def relay(event: dict[str, Any]) -> AsyncIterator[Any]:
            yield event
            kind, depth = event["event"], len(event["parent_ids"])
            if depth == 1 and is_node_event(event) and not event["name"].startswith("__"):
                if kind == "on_chain_start":
                    nodes[event["run_id"]] = event["name"]
                elif kind != "on_chain_stream":
                    nodes.pop(event["run_id"], None)
                await conversation.set_steps(nodes.values())
            elif depth == 0 and kind == "on_chain_stream" and event["data"]["chunk"][:2] == ((), "values"):
                await conversation.share(fields_of(event["data"]["chunk"][2]))

        # Only `astream_events` has the turns tagged `nostream`, and tells when each request starts.
        events = graph.astream_events(
            given,
            thread.config,
            context=context,
            stream_mode=["updates", "values", "custom"],
            subgraphs=True,
            durability=thread.durability,
        )
        if await conversation.publish_stream(events, relay):
            await thread.save()


def _has_reducer(graph: Any, key: str) -> bool:
    from langgraph.channels import LastValue

    return not isinstance(graph.channels.get(key), LastValue | None)


def _writes(graph: Any, values: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    """Makes the writes that give the graph's state the wanted values, whatever its reducers do."""
    from langgraph.types import Overwrite

    return {
        key: Overwrite(value) if _has_reducer(graph, key) and key in values else value
        for key, value in wanted.items()
        if key in graph.channels and (key not in values or as_json(values[key]) != value)
    }


def _resumption(
    answers: list[tuple[Interrupt, Answer]], writes: dict[str, Any], *, is_breakpoint: bool
) -> Any:
    """Makes the input that resumes a paused graph, unless what it waits for was declined or never came."""
    from langgraph.types import Command

    if is_breakpoint:
        if not (answers and all(Approval.of(answer).is_given for _, answer in answers)):
            return _START_ANEW
        return Command(update=writes) if writes else None
    is_declined = any(answer.cancelled and not approvals_in(asked.payload) for asked, answer in answers)
    if is_declined or not (answers or "messages" in writes):
        return _START_ANEW
    resume = {asked.interrupt_id: _resume_value(asked, answer) for asked, answer in answers}
    return Command(update=writes or None, resume=resume or None)


def _resume_value(asked: Interrupt, answer: Answer) -> Any:
    """Words our approval as `HumanInTheLoopMiddleware`'s decisions. Any other answer goes as it came."""
    actions, payload = approvals_in(asked.payload), answer.payload
    if not actions:
        return payload
    fields = payload if isinstance(payload, dict) and not answer.cancelled else {}
    decisions = fields.get("decisions")
    if decisions is None:
        decision = fields if "type" in fields else _decision(Approval.of(answer), actions)
        decisions = [decision] * len(actions)
    return {"decisions": decisions} if "action_requests" in asked.payload else decisions[0]


def _decision(approval: Approval, actions: list[dict[str, Any]]) -> dict[str, Any]:
    if not approval.is_given:
        return {"type": "reject", "message": approval.denial}
    if approval.edited_arguments is None:
        return {"type": "approve"}
    if len(actions) > 1:
        raise AgentError("editedArgs cannot answer for several calls. Send one of `decisions` for each.")
    return {"type": "edit", "edited_action": {"name": actions[0]["name"], "args": approval.edited_arguments}}
