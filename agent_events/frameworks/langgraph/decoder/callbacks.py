"""Reads the events of LangChain's callbacks, as `astream_events` and a served graph give them.

They tell when each node, model and tool starts and ends. So here we can also follow an agent's middleware: in
an agent, a turn or a result is what its node returns, and not what the model or the tool first gave.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from agent_events.core import failures
from agent_events.core.failure_codes import failure
from agent_events.core.json import as_text
from agent_events.events import Custom, LlmResponse, Revision
from agent_events.frameworks.langgraph.decoder.frames import (
    Origin,
    as_message,
    call_ids_in,
    conversation_in,
    fields_of,
    hook_of,
    is_message,
    is_node_event,
    message_writes,
    messages_in,
    nodes_in,
    unwrapped,
)
from agent_events.frameworks.langgraph.decoder.transcript import Transcript, is_hidden
from agent_events.frameworks.shared.decoder import as_json
from agent_events.reading.turn import Turns


@dataclass(slots=True)
class _HeldTurn:
    """A turn that a middleware hides while it runs. It is shown if its node returns it."""

    origin: Origin
    message: Any = None
    is_streamed: bool = False


class CallbackEvents:
    """Decodes the events of nodes, models and tools, and those that a node dispatches itself."""

    def __init__(self, turns: Turns, transcript: Transcript) -> None:
        self.raised_by: dict[str, str] = {}
        """The call that raised an interrupt, by the interrupt's id."""
        self._turns = turns
        self._transcript = transcript
        self._held: dict[str, _HeldTurn] = {}
        self._nodes: dict[str, tuple[Origin, list[Any]]] = {}
        """Each running node's origin and the messages that it was given, by its task."""
        self._hidden_tools: set[str] = set()
        self._asked: set[str] = set()
        """The ids of the turns that a model was asked for, as against those that a node wrote."""
        self._raised: set[str] = set()
        """The ids of the turns whose request raised an exception."""

    def read(self, event: dict[str, Any]) -> None:
        transcript, data, key = self._transcript, event["data"], event["run_id"]
        origin = self._origin_of(event)
        match event["event"]:
            case "on_chat_model_start":
                self._start_turn(key, origin)
            case "on_chat_model_stream" if key in self._held:
                self._held[key].is_streamed = True
            case "on_chat_model_stream":
                self._predict_state(data["chunk"], origin)
                transcript.read_reply(key, data["chunk"], origin)
            case "on_chat_model_end" if key in self._held:
                self._held[key].message = data.get("output")
            case "on_chat_model_end" if is_message(data.get("output")):
                transcript.read_whole(key, data["output"], origin)
                transcript.seen.add(data["output"].id)
            case "on_chat_model_error":
                self._fail_turn(key, data["error"])
            case "on_tool_start":
                transcript.subagents.tool_started(key, event["name"], data.get("input"))
                self._hidden_tools |= {key} if origin.is_hidden else set()
            case "on_tool_end" if not self._node_of(origin).is_in_agent:
                self._read_results(data.get("output"), origin)
            case "on_tool_result":  # a served graph's own event, for a result that has passed all middleware
                self._read_results(data["output"], origin)
            case "on_tool_repeat":  # likewise, so that the thread shows each time that a tool ran
                self._show_call(data, origin)
            case "on_tool_error":
                self._fail_tool(key, data)
            case "on_chain_start" if is_node_event(event):
                self._start_node(data.get("input"), origin)
            case "on_chain_end" if is_node_event(event):
                self._end_node(data.get("output"), origin)
            case "on_custom_event":
                self._read_dispatched(event["name"], data, origin)

    def close(self) -> None:
        """Counts the turns that no node returned. A guardrail may have refused what they say."""
        for key in list(self._held):
            self._release(key, is_refused=True)

    def _origin_of(self, event: dict[str, Any]) -> Origin:
        """What works for a middleware, or inside a tool whose result is to be masked, is hidden too."""
        metadata = {**(event.get("metadata") or {}), "tags": event.get("tags")}
        origin = Origin.of(metadata, event.get("parent_ids") or [])
        if any(map(hook_of, nodes_in(origin.task[0]))):
            return origin.hidden()
        return origin if self._hidden_tools.isdisjoint(origin.parent_ids or ()) else origin.hidden()

    def _node_of(self, origin: Origin) -> Origin:
        """Returns the origin of the node that a model or a tool runs in."""
        return self._nodes[origin.task[2]][0] if origin.task[2] in self._nodes else origin

    def _start_turn(self, key: str, origin: Origin) -> None:
        self._transcript.starts[key] = self._turns.clock()
        node = self._node_of(origin)
        if not node.is_hidden and (hook_of(node.node) or (_is_agents_model(node) and origin.is_hidden)):
            self._held[key] = _HeldTurn(origin)
        else:
            self._asked.add(self._transcript.begin(key, origin).turn.message_id)

    def _release(self, key: str, *, is_refused: bool = False) -> None:
        """Publishes a held turn as a hidden one, so that it is stored and counted."""
        held = self._held.pop(key)
        if held.message is None:
            self._transcript.begin(key, held.origin.hidden())
            return
        emptied = {"content": "", "tool_calls": [], "invalid_tool_calls": [], "additional_kwargs": {}}
        message = held.message.model_copy(update=emptied) if is_refused else held.message
        self._transcript.read_whole(key, message, held.origin.hidden())

    def _fail_turn(self, key: str, error: BaseException) -> None:
        transcript = self._transcript
        if held := self._held.pop(key, None):
            transcript.begin(key, held.origin.hidden())
        if failed := transcript.open.get(key):
            self._raised.add(failed.reply.turn.message_id)
            if isinstance(error, Exception):
                failed.reply.turn.fail(failures.from_stream_exception(error))
            else:
                failed.reply.turn.cancel()
            transcript.finish_replies(lambda other: other is failed)

    def _read_results(self, output: Any, origin: Origin) -> None:
        for message in messages_in(output):
            if message.type == "tool":
                self._transcript.read_message(message, origin)

    def _fail_tool(self, key: str, data: dict[str, Any]) -> None:
        error, transcript = data["error"], self._transcript
        if type(error).__name__ == "GraphInterrupt":
            self.raised_by |= {raised.id: data.get("tool_call_id", "") for raised in error.args[0]}
        elif not isinstance(error, Exception):
            transcript.end_subagents(transcript.subagents.of_tool(key), failures.CANCELLED)
        elif type(error).__name__ != "ParentCommand":
            cause = failure("agent_error", "The subagent failed.", error)
            transcript.end_subagents(transcript.subagents.of_tool(key), cause)

    def _start_node(self, state: Any, origin: Origin) -> None:
        transcript, task = self._transcript, origin.task[2]
        if task in self._nodes:  # it failed, and is tried again
            self._release_all(task, [], is_refused=True)
            waiting = {
                each.call.call_id for each in transcript.run.waiting(transcript.subagents.id_of(origin))
            }
            tried = transcript.by_task.pop(task, [])
            self._withdraw(turn for turn in tried if waiting.issuperset(call.call_id for call in turn.calls))
        given = conversation_in(state)
        self._nodes[task] = origin, given
        transcript.skip(fields_of(state))
        transcript.revisions.note_given(given)

    def _end_node(self, update: Any, origin: Origin) -> None:
        """Reads what a node returns. For a tool that failed, no other event has the result."""
        transcript, task = self._transcript, origin.task[2]
        _, given = self._nodes.pop(task, (None, []))
        returned = transcript.returned_by(update, given)
        self._release_all(task, returned)
        transcript.finish_replies(lambda other: other.task == task and other.reply.ended)
        transcript.read_new(returned, origin)
        replaces = any(unwrapped(write) is not write for write in message_writes(update))
        transcript.revise(transcript.revisions.made_by(given, returned, replaces=replaces))
        self._settle(transcript.by_task.pop(task, []), returned, origin)

    def _settle(self, made: list[LlmResponse], returned: list[Any], origin: Origin) -> None:
        """Deals with the turns that a finished node made and did not return.

        A failed try is withdrawn, and so is a turn that an agent's middleware replaced. Any other is the
        node's own business, such as a router's, so nobody is to run its calls.
        """
        transcript = self._transcript
        kept = transcript.revisions.published_as(returned)
        for turn in made:
            is_failed = turn.message_id in self._raised
            is_replaced = _is_agents_model(origin) and not is_hidden(turn) and turn.message_id in self._asked
            if turn.message_id not in kept and (is_failed or is_replaced):
                self._withdraw([turn])
        made_ids, kept_calls = {turn.message_id for turn in made}, call_ids_in(returned)
        for each in transcript.run.waiting(transcript.subagents.id_of(origin)):
            if each.turn.message_id in made_ids and each.provider_id not in kept_calls:
                transcript.close_call(each)

    def _release_all(self, task: str, returned: list[Any], *, is_refused: bool = False) -> None:
        """Publishes the turns that were held in a node. Those that it returns are shown, as it left them."""
        for key, held in list(self._held.items()):
            if held.origin.task[2] != task:
                continue
            shown = held.message and next((each for each in returned if each.id == held.message.id), None)
            if shown:
                del self._held[key]
                self._transcript.read_whole(key, shown, held.origin.shown(), is_joined=held.is_streamed)
                self._transcript.seen.add(shown.id)
            else:
                self._release(key, is_refused=is_refused)

    def _withdraw(self, turns: Iterable[LlmResponse]) -> None:
        self._transcript.revise([Revision(message_id=turn.message_id) for turn in turns])

    def _read_dispatched(self, name: str, data: Any, origin: Origin) -> None:
        """Reads a custom event. Those that ag-ui-langgraph and CopilotKit define also make a message."""
        match name.removeprefix("copilotkit_"), data:
            case "manually_emit_message", {"message": str(text)}:
                self._show(origin, content=text, id=data.get("message_id"))
            case "manually_emit_tool_call", {"id": _, "name": _, "args": _}:
                self._show_call(data, origin)
        self._turns.emit(Custom(name=name, value=as_json(data), author=origin.author))

    def _show_call(self, call: dict[str, Any], origin: Origin) -> None:
        function = {"name": call["name"], "arguments": as_text(as_json(call["args"]))}
        self._show(
            origin, content="", tool_calls=[{"id": call["id"], "type": "function", "function": function}]
        )

    def _show(self, origin: Origin, **fields: Any) -> None:
        if message := as_message({"role": "assistant", **fields}):
            self._transcript.read_emitted(message, origin)

    def _predict_state(self, chunk: Any, origin: Origin) -> None:
        """Tells a CopilotKit page which of a call's arguments to show as state while they stream."""
        metadata = origin.metadata
        if rules := metadata.get("predict_state") or metadata.get("copilotkit:emit-intermediate-state"):
            names = {call.get("name") for call in getattr(chunk, "tool_call_chunks", ())}
            if any(rule.get("tool") in names for rule in as_json(rules)):
                self._turns.emit(Custom(name="PredictState", value=as_json(rules), author=origin.author))


def _is_agents_model(origin: Origin) -> bool:
    return origin.is_in_agent and origin.node == "model"
