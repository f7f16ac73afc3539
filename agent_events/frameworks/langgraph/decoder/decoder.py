"""Sorts the items of a LangChain or LangGraph stream into messages, interrupts and the run's result."""

from typing import Any

from agent_events.events import Custom, Interrupt, RunEnd
from agent_events.frameworks.langgraph.decoder.callbacks import CallbackEvents
from agent_events.frameworks.langgraph.decoder.frames import (
    Origin,
    call_ids_in,
    fields_of,
    hook_of,
    is_callback_event,
    is_message,
    is_part,
    messages_in,
    resumes,
    unpack,
)
from agent_events.frameworks.langgraph.decoder.graph_stream import GraphStream
from agent_events.frameworks.langgraph.decoder.interrupts import read_breakpoint, read_interrupt
from agent_events.frameworks.langgraph.decoder.transcript import Transcript
from agent_events.frameworks.shared.decoder import as_json, raised_in
from agent_events.reading.turn import Turns


class LangChainDecoder:
    """Decodes a chat model's chunks, a graph's stream or `astream_events`, publishing each message once."""

    takes_objects = True

    def __init__(self, turns: Turns) -> None:
        self._turns = turns
        self._transcript = Transcript(turns)
        self._callbacks = CallbackEvents(turns, self._transcript)
        self._graph = GraphStream(turns.stream)
        self._has_messages_mode = "messages" in self._graph.modes
        self._is_resumed = self._graph.is_resumed
        self._has_state = False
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
                self._transcript.read_message(payload[0], Origin.of(payload[1]))
            case "updates":
                self._read_update(fields_of(payload), namespace)
            case "values":
                self._read_state(fields_of(payload), namespace)
                if is_part(frame) and frame.get("interrupts") and not namespace:
                    self._read_interrupts(frame["interrupts"])
            case "custom":
                self._turns.emit(Custom(name="custom", value=as_json(payload)))

    def close(self) -> None:
        turns, transcript = self._turns, self._transcript
        self._callbacks.close()
        transcript.finish_all()
        if turns.failure and turns.final and turns.final.subagent_id:  # its failure would not be the run's
            turns.emit(RunEnd(outcome="failed", error=turns.failure))
        if turns.failure or turns.is_cancelled or (transcript.last_turn and transcript.last_turn.error):
            return
        if (interrupts := self._graph.interrupts) is not None:
            self._read_interrupts(interrupts)
        self._close_dropped_calls()
        if self._is_paused:
            asked = {interrupt.call_id for interrupt in self._interrupts}
            others = [each for each in transcript.run.waiting() if each.call.call_id not in asked]
            # The graph runs its own calls when it resumes, so they must not be offered to the client.
            if len(clients := list(filter(transcript.is_clients, others))) < len(others):
                pending = tuple(each.call.call_id for each in clients)
                turns.emit(RunEnd(outcome="input_required", pending_call_ids=pending))
        elif (self._result is not None or not transcript.last_turn) and not transcript.run.waiting():
            turns.emit(RunEnd(outcome="completed", result=as_json(self._result)))

    def _read_callback_event(self, event: dict[str, Any]) -> None:
        """The outermost run's events hold the graph's own stream. All others are those of its parts."""
        data, is_outermost = event["data"], not event.get("parent_ids")
        if is_outermost and event["event"] == "on_chain_start":
            self._is_resumed = resumes(data.get("input"))
        elif is_outermost and event["event"] == "on_chain_stream":
            namespace, mode, _ = unpack(chunk := data.get("chunk"))
            if isinstance(chunk, dict | tuple) and (
                mode == "custom" or not (namespace or mode == "messages")
            ):
                self.feed(chunk)
        else:
            self._callbacks.read(event)

    def _read_update(self, update: dict[str, Any], namespace: str) -> None:
        transcript = self._transcript
        # A graph that resumes repeats what the finished tasks of its step gave before the pause.
        is_repeat = self._is_resumed and fields_of(update.get("__metadata__")).get("cached")
        for node, change in update.items():
            if node == "__interrupt__":
                if not namespace:  # a subgraph's interrupt comes again from the graph around it
                    self._read_interrupts(change)
                continue
            returned = transcript.returned_by(change)
            if is_repeat:
                transcript.skip(returned)
                returned = [each for each in returned if each.id]
            elif hook_of(node) == "after_model":  # a middleware returns the turn that it reviewed
                transcript.skip([each for each in returned if getattr(each, "tool_calls", None)])
            self._read_change(change, returned, Origin({"langgraph_node": node}, namespace))
        self._turns.request_starts()

    def _read_state(self, state: dict[str, Any], namespace: str) -> None:
        """Reads the whole state. The first is the run's input, with all its history."""
        if self._has_state:
            self._read_change(state, list(messages_in(state)), Origin({}, namespace))
            self._turns.request_starts()
        else:
            self._transcript.skip([state, self._graph.pending_writes])
            self._earlier_result = state.get("structured_response")
        self._has_state = True
        if "__interrupt__" in state and not namespace:
            self._read_interrupts(state["__interrupt__"])

    def _read_change(self, change: Any, messages: list[Any], origin: Origin) -> None:
        if (
            self._has_messages_mode
        ):  # that mode has all that is new, except what nodes write as dicts or pairs
            messages = [each for each in messages if each.type != "tool" and not each.response_metadata]
        self._transcript.read_new(messages, origin)
        for writes in change if isinstance(change, list) else [change]:
            result = fields_of(writes).get("structured_response")
            if result is not None and result is not self._earlier_result and not origin.namespace:
                self._result = result

    def _read_interrupts(self, interrupts: Any) -> None:
        """Emits the interrupts that are new. A static breakpoint comes as an empty list of them."""
        transcript = self._transcript
        transcript.finish_replies(lambda other: other.reply.ended)
        waiting = transcript.run.waiting()
        own = [each for each in waiting if not transcript.is_clients(each)]
        new = [] if interrupts or self._is_paused else read_breakpoint(own)
        for interrupt in interrupts:
            if interrupt.id not in transcript.seen:
                transcript.seen.add(interrupt.id)
                new += read_interrupt(interrupt, waiting, self._callbacks.raised_by.get(interrupt.id))
        self._is_paused = True
        self._interrupts += new
        for each in new:
            self._turns.emit(each)

    def _close_dropped_calls(self) -> None:
        """Closes the calls that the finished graph did not keep in its state, or went on without."""
        transcript, state = self._transcript, self._graph.state
        kept, kept_all = call_ids_in(state), state is not None and not self._is_paused
        for each in transcript.run.waiting():
            if each.provider_id not in kept and (kept_all or each.turn != transcript.last_turn):
                transcript.close_call(each)
