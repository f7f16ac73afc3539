"""Sorts the items of a LangChain or LangGraph stream into turns, results and interrupts.

A graph reports one message several times: as chunks, in its node's update and in each later state. So most
of the work here is to publish each message once.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from agent_events.core.failures import from_stream_exception
from agent_events.events import Custom, Interrupt, LlmResponse, RunEnd
from agent_events.frameworks.langgraph.decoder.frames import (
    Origin,
    call_ids_in,
    fields_of,
    is_callback_event,
    is_message,
    is_node_event,
    is_part,
    messages_in,
    resumes,
    unpack,
)
from agent_events.frameworks.langgraph.decoder.graph_stream import GraphStream
from agent_events.frameworks.langgraph.decoder.interrupts import CLIENT_CALL, read_breakpoint, read_interrupt
from agent_events.frameworks.langgraph.decoder.reply import Reply, private_marks
from agent_events.frameworks.langgraph.decoder.subagents import Subagents
from agent_events.frameworks.shared.decoder import AgentRun, Waiting, as_json, raised_in
from agent_events.reading.turn import Turns
from agent_events.request import tools_by_name

# The prefixes of a model run's id, and of any id that LangChain generates for a message.
_RUN_ID, _AUTO_ID = "lc_run", "lc_"


class _Open(NamedTuple):
    """An unfinished reply, and where in the graph it runs."""

    reply: Reply
    graph: str
    step: int
    task: str
    is_streamed: bool


class LangChainDecoder:
    """Decodes a chat model's chunks, a graph's stream or `astream_events`, publishing each message once."""

    takes_objects = True

    def __init__(self, turns: Turns) -> None:
        self._turns = turns
        self._run = AgentRun(turns)
        self._subagents = Subagents(turns, self._run)
        self._graph = GraphStream(turns.stream)
        self._has_messages_mode = "messages" in self._graph.modes
        self._is_resumed = self._graph.is_resumed
        self._has_state = False
        self._open: dict[object, _Open] = {}
        self._aliases: dict[object, object] = {}
        self._starts: dict[object, float] = {}
        self._seen: set[object] = set()
        self._answered: set[tuple[str | None, str]] = {
            (None, call_id) for call_id in getattr(turns.stream, "answered_calls", ())
        }
        self._streamed: list[LlmResponse] = []
        """The streamed turns that a node may still return again, copied into a new message."""
        self._tasks: dict[str, str] = {}
        """The task that each turn ran in, by its message id."""
        self._last_turn: LlmResponse | None = None
        self._raised_by: dict[str, str] = {}
        """The call that raised an interrupt, by the interrupt's id."""
        self._interrupts: list[Interrupt] = []
        self._is_paused = False
        self._result: Any = None
        self._earlier_result: Any = None

    @staticmethod
    def recognizes(frame: Any) -> bool:
        if isinstance(frame, tuple):
            return bool(unpack(frame)[1])
        if not isinstance(frame, dict):
            return is_message(frame)
        return (
            is_callback_event(frame) or is_part(frame) or "__interrupt__" in frame or any(messages_in(frame))
        )

    @staticmethod
    def recognizes_stream(stream: Any) -> bool:
        """Recognizes a graph's stream before its first item.

        A stream of only `custom` items is not claimed, since those may be in any format.
        """
        return GraphStream(stream).modes not in ([], ["custom"])

    @staticmethod
    def blames_agent(exception: BaseException) -> bool:
        return raised_in(exception, "langgraph") and not raised_in(
            exception, "langchain_core.language_models"
        )

    def feed(self, frame: Any) -> None:
        if is_callback_event(frame):
            self._read_callback_event(frame)
            return
        namespace, mode, payload = unpack(frame)
        match mode:
            case "messages":
                self._has_messages_mode = True
                self._read_message(payload[0], Origin.of(payload[1]))
            case "updates":
                self._read_update(fields_of(payload), namespace)
            case "values":
                self._read_state(fields_of(payload), namespace)
                if is_part(frame) and frame.get("interrupts") and not namespace:
                    self._read_interrupts(frame["interrupts"])
            case "custom":
                self._turns.emit(Custom(name="custom", value=as_json(payload)))

    def close(self) -> None:
        turns = self._turns
        self._finish_replies(lambda _: True)
        self._end_subagents(self._subagents.all())
        if turns.failure or turns.is_cancelled or (self._last_turn and self._last_turn.error):
            return
        if (interrupts := self._graph.interrupts) is not None:
            self._read_interrupts(interrupts)
        self._close_dropped_calls()
        if self._is_paused:
            asked = {interrupt.call_id for interrupt in self._interrupts}
            others = [each for each in self._run.waiting() if each.call.call_id not in asked]
            # The graph runs its own calls when it resumes, so they must not be offered to the client.
            if len(clients := list(filter(self._is_clients, others))) < len(others):
                pending = tuple(each.call.call_id for each in clients)
                turns.emit(RunEnd(outcome="input_required", pending_call_ids=pending))
        elif (self._result is not None or not turns.final) and not self._run.waiting():
            turns.emit(RunEnd(outcome="completed", result=as_json(self._result)))

    def _read_callback_event(self, event: dict[str, Any]) -> None:
        data, key = event["data"], event["run_id"]
        metadata = {**(event.get("metadata") or {}), "tags": event.get("tags")}
        origin = Origin.of(metadata, event.get("parent_ids") or [])
        match event["event"]:
            case "on_chat_model_start":
                self._starts[key] = self._turns.clock()
            case "on_chat_model_stream":
                self._read_reply(key, data["chunk"], origin)
            case "on_chat_model_end" if is_message(data.get("output")):
                self._read_whole(key, data["output"], origin)
                self._seen.add(data["output"].id)
            case "on_chat_model_error" if key in self._open and isinstance(data["error"], Exception):
                self._open[key].reply.turn.fail(from_stream_exception(data["error"]))
                self._finish_replies(lambda other: other is self._open.get(key))
            case "on_tool_start":
                self._subagents.tool_started(key, event["name"], data.get("input"))
            case "on_tool_end":
                for message in messages_in(data.get("output")):
                    if message.type == "tool":
                        self._read_message(message, origin)
            case "on_tool_error" if type(data["error"]).__name__ == "GraphInterrupt":
                self._raised_by |= {raised.id: data.get("tool_call_id") for raised in data["error"].args[0]}
            case "on_chain_start" if is_node_event(event):
                self._skip(fields_of(data.get("input")))
            case "on_chain_start" if not origin.parent_ids:
                self._is_resumed = resumes(data.get("input"))
            case "on_chain_end" if is_node_event(event):
                self._read_node_output(data.get("output"), origin)
            case "on_chain_stream" if not origin.parent_ids and isinstance(data.get("chunk"), dict | tuple):
                namespace, mode, _ = unpack(data["chunk"])
                if mode == "custom" or not (namespace or mode == "messages"):
                    self.feed(data["chunk"])
            case "on_custom_event":
                self._turns.emit(Custom(name=event["name"], value=as_json(data), author=origin.author))

    def _read_node_output(self, output: Any, origin: Origin) -> None:
        """Reads the messages that a node returns.

        For a tool that failed, no other event carries the result that the model is given.
        """
        returned = list(messages_in(output)) or fields_of(output)
        self._read_new_messages(returned, origin)
        kept = call_ids_in(returned)
        for each in self._run.waiting(self._subagents.id_of(origin)):
            if self._tasks[each.turn.message_id] == origin.task[2] and each.provider_id not in kept:
                self._close_call(each)

    def _read_update(self, update: dict[str, Any], namespace: str) -> None:
        # A graph that resumes repeats what the finished tasks of its step gave before the pause.
        if self._is_resumed and fields_of(update.get("__metadata__")).get("cached"):
            self._skip(update)
        for node, change in update.items():
            if node == "__interrupt__":
                if not namespace:  # a subgraph's interrupt comes again from the graph around it
                    self._read_interrupts(change)
                continue
            if node.endswith(".after_model"):  # a middleware returns the turn that it reviewed
                self._seen.update(
                    each.id for each in messages_in(change) if getattr(each, "tool_calls", None)
                )
            self._read_change(change, Origin({"langgraph_node": node}, namespace))
        self._turns.request_starts()

    def _read_state(self, state: dict[str, Any], namespace: str) -> None:
        """Reads the whole state. The first is the run's input, with all its history."""
        if self._has_state:
            self._read_change(state, Origin({}, namespace))
            self._turns.request_starts()
        else:
            self._skip([state, self._graph.pending_writes])
            self._earlier_result = state.get("structured_response")
        self._has_state = True
        if "__interrupt__" in state and not namespace:
            self._read_interrupts(state["__interrupt__"])

    def _skip(self, earlier: Any) -> None:
        self._seen.update(message.id for message in messages_in(earlier))

    def _read_change(self, change: Any, origin: Origin) -> None:
        if not self._has_messages_mode:  # that mode has every new message, and none of the old
            self._read_new_messages(change, origin)
        for writes in change if isinstance(change, list) else [change]:
            result = fields_of(writes).get("structured_response")
            if result is not None and result is not self._earlier_result and not origin.namespace:
                self._result = result

    def _read_new_messages(self, change: Any, origin: Origin) -> None:
        """Reads the messages after the last human one, since a subgraph returns the whole conversation."""
        messages = list(messages_in(change))
        start = max((at + 1 for at, message in enumerate(messages) if message.type == "human"), default=0)
        for message in messages[start:]:
            self._read_message(message, origin)

    def _read_interrupts(self, interrupts: Any) -> None:
        """Emits the interrupts that are new. A static breakpoint comes as an empty list of them."""
        self._finish_replies(lambda other: other.reply.ended)
        new = [] if interrupts or self._is_paused else [read_breakpoint(self._run)]
        for interrupt in interrupts:
            if interrupt.id not in self._seen and not _waits_for_client(interrupt):
                self._seen.add(interrupt.id)
                new.append(read_interrupt(interrupt, self._run, self._raised_by.get(interrupt.id)))
        self._is_paused = True
        self._interrupts += new
        for each in new:
            self._turns.emit(each)

    def _read_message(self, message: Any, origin: Origin) -> None:
        if message.id is not None and message.id in self._seen:
            return
        if message.type == "AIMessageChunk":
            self._read_reply(self._key_of(message.id, origin), message, origin)
        elif message.type == "ai":
            key = self._aliases.get(message.id, message.id)
            if key in self._open or not self._is_rewrapped(message, origin):
                self._read_whole(key, message, origin)
            self._seen.add(message.id)
        elif message.type == "tool":
            self._read_result(message, origin)

    def _is_rewrapped(self, message: Any, origin: Origin) -> bool:
        """Tells whether a message is a node's copy of a turn that was already streamed."""
        if "ls_model_type" in origin.metadata:
            return False
        subagent_id, calls = self._subagents.id_of(origin), call_ids_in(message)
        for turn in self._streamed:
            same_calls = calls <= {call.provider_call_id or call.call_id for call in turn.calls}
            if turn.subagent_id == subagent_id and same_calls and turn.text.strip() == message.text.strip():
                self._streamed.remove(turn)
                return True
        return False

    def _read_whole(self, key: object, message: Any, origin: Origin) -> None:
        """Reads a whole message. If its chunks were already streamed, this only ends the reply."""
        if key in self._open:
            self._open[key].reply.end()
            self._finish_replies()
        else:
            self._read_reply(key, message, origin)

    def _key_of(self, chunk_id: str | None, origin: Origin) -> object:
        """Returns the key of the reply that a chunk belongs to.

        A reply's id may change in mid-stream, or differ in every chunk.
        """
        if chunk_id in self._open:
            return chunk_id
        if not chunk_id or (chunk_id.startswith(_AUTO_ID) and not chunk_id.startswith(_RUN_ID)):
            return next(iter(self._keys_open_in(origin)), None)
        if chunk_id not in self._aliases and not chunk_id.startswith(_RUN_ID):
            for key in self._keys_open_in(origin):
                if _is_renamed(key, chunk_id):
                    self._aliases[chunk_id] = key
        return self._aliases.get(chunk_id, chunk_id)

    def _keys_open_in(self, origin: Origin) -> list[object]:
        return [
            key for key, each in self._open.items() if each.task == origin.task[2] and not each.reply.ended
        ]

    def _read_reply(self, key: object, message: Any, origin: Origin) -> None:
        if key is not None and key in self._seen:
            return
        reply = self._open[key].reply if key in self._open else self._begin(key, message, origin)
        if not reply.ended:
            reply.feed(message)
        if reply.ended:
            self._finish_replies()

    def _begin(self, key: object, message: Any, origin: Origin) -> Reply:
        graph, step, task = origin.task
        self._finish_replies(lambda other: other.graph == graph and other.step < step)
        subagent_id = self._subagents.enter(origin)
        self._end_subagents(self._subagents.of_call(subagent_id, None))
        start = self._turns.next_start
        if task:  # a step starts when the last one ends, and a node's next request when its last does
            start = self._starts.get(task) or self._starts.setdefault((graph, step), start)
        author = self._subagents.name_of(subagent_id) or message.name or origin.author
        with self._run.started_at(self._starts.pop(key, start)):
            reply = Reply(self._turns, author, origin.metadata)
        reply.turn.subagent_id = subagent_id
        is_streamed = message.type == "AIMessageChunk" or "ls_model_type" in origin.metadata
        self._open[key] = _Open(reply, graph, step, task, is_streamed)
        return reply

    def _finish_replies(self, is_over: Callable[[_Open], bool] = lambda _: False) -> None:
        """Finishes a node's replies in the order they began, so that a failed try precedes its retry."""
        waiting: set[str] = set()
        for key, each in list(self._open.items()):
            if not (is_over(each) or (each.reply.ended and each.task not in waiting)):
                waiting.add(each.task)
                continue
            del self._open[key]
            self._seen.add(key)
            each.reply.close()
            final = self._run.finish(each.reply.turn)
            self._starts[each.task] = self._turns.next_start
            self._tasks[final.message_id] = each.task
            if not final.subagent_id:
                self._last_turn = final
            # What a node makes of a hidden turn is its own answer, which the client must get.
            if each.is_streamed and not {"all", "text"}.intersection(final.private):
                self._streamed.append(final)

    def _read_result(self, message: Any, origin: Origin) -> None:
        self._seen.add(message.id)
        graph, step, _ = origin.task
        self._finish_replies(lambda other: other.graph == graph and (other.step < step or not other.task))
        subagent_id, given = self._subagents.enter(origin), message.tool_call_id
        is_waiting = any(each.provider_id == given for each in self._run.waiting(subagent_id))
        if (subagent_id, given) in self._answered and not is_waiting:
            return
        self._answered.add((subagent_id, given))
        call_id = self._run.call_id(given, message.name, origin.author, subagent_id)
        self._end_subagents(self._subagents.of_call(subagent_id, call_id))
        self._run.result(
            given,
            message.name,
            message.content,
            is_error=message.status == "error",
            author=origin.author,
            subagent_id=subagent_id,
            private=private_marks(origin.metadata),
        )

    def _end_subagents(self, subagent_ids: list[str]) -> None:
        if subagent_ids:
            self._finish_replies(lambda other: other.reply.turn.subagent_id in subagent_ids)
            self._subagents.end(subagent_ids, self._turns.failure)

    def _close_dropped_calls(self) -> None:
        """Closes the calls that the finished graph did not keep in its state, or went on without."""
        state = self._graph.state
        kept, kept_all = call_ids_in(state), state is not None and not self._is_paused
        for each in self._run.waiting():
            if each.provider_id not in kept and (kept_all or each.turn is not self._last_turn):
                self._close_call(each)

    def _close_call(self, each: Waiting) -> None:
        """Emits a placeholder result for a call that only carried structured output, so that nobody runs it.

        A router's call is an example.
        """
        if each.call.runnable and not (each.turn.error or self._is_clients(each)):
            self._answered.add((each.turn.subagent_id, each.provider_id))
            self._run.result(each.provider_id, each.call.name, "Received.", subagent_id=each.turn.subagent_id)

    def _is_clients(self, each: Waiting) -> bool:
        return each.call.name in tools_by_name(self._turns.options.get("tools"))


def _waits_for_client(interrupt: Any) -> bool:
    return isinstance(interrupt.value, str) and interrupt.value == CLIENT_CALL


def _is_renamed(key: object, chunk_id: str) -> bool:
    """Tells whether a chunk with a new id continues the reply under `key`.

    It does if the id is the provider's, arriving late, or that of a Responses output item.
    """
    is_an_items = chunk_id.startswith("msg_") and not str(key).startswith("msg_")
    return is_an_items or key is None or str(key).startswith(_RUN_ID)
