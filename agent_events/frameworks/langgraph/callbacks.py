"""Listens to a served graph through LangChain's callbacks, which it awaits before it goes on."""

import asyncio
from collections.abc import Awaitable, Callable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.langchain import get_client
from langgraph.errors import GraphBubbleUp
from langsmith.utils import tracing_is_enabled

from agent_events.frameworks.langgraph.decoder.frames import Origin, conversation_in, is_node_event
from agent_events.frameworks.langgraph.decoder.reply import MODEL_URL
from agent_events.frameworks.langgraph.guardrails import NodeError, turned_away
from agent_events.frameworks.shared.addresses import model_url

_STATE_EVENTS = ("manually_emit_state", "copilotkit_manually_emit_intermediate_state")


def instrumented_by_langsmith() -> list[Literal["spans"]]:
    """Tells whether LangSmith sends its traces through OpenTelemetry, where its spans have the tokens."""
    return ["spans"] if tracing_is_enabled() and getattr(get_client(), "otel_exporter", None) else []


class Listener(Protocol):
    """The run of a graph, as its callbacks see it. They may be called in any thread."""

    @property
    def is_stopping(self) -> bool: ...

    def feed(self, frame: Any) -> None: ...

    async def in_loop(self, work: Callable[[], Awaitable[None]]) -> None: ...

    async def before_turn(self) -> None: ...

    async def after_turn(self) -> None: ...

    async def before_tool(self) -> None: ...

    async def emit_state(self, state: Any) -> None: ...

    def performs(self, call_id: str | None) -> bool: ...

    def note_output(self, output: Any) -> None: ...

    def repeats(self, call_id: str | None) -> bool: ...


@dataclass(slots=True)
class _Part:
    """A running part of the graph: a node, a model, a tool or a chain."""

    fields: dict[str, Any]
    """What each of its events has, in the shape of `astream_events`."""
    given: list[Any] = field(default_factory=list)
    is_quiet: bool = False
    """Whether the decoder needs no event for its end."""


class Callbacks(BaseCallbackHandler):  # type: ignore[misc]
    """Gives the decoder the events that `astream_events` would, but at once, and passes the run's gates."""

    run_inline = True
    raise_error = True

    def __init__(self, listener: Listener) -> None:
        self.errors: list[NodeError] = []
        self.turned_away: list[Any] = []
        """The user's messages that a middleware has kept from the model."""
        self._listener = listener
        self._parts: dict[UUID, _Part] = {}
        self._answers: dict[str, list[Any]] = {}
        """What the models of each running node have answered, by the node's task."""

    def _start(self, run_id: UUID, parent_run_id: UUID | None, name: Any, about: dict[str, Any]) -> _Part:
        parent = self._parts.get(parent_run_id) if parent_run_id else None
        parents = [*parent.fields["parent_ids"], parent.fields["run_id"]] if parent else [str(parent_run_id)]
        tags, metadata = list(about.get("tags") or ()), dict(about.get("metadata") or {})
        fields = {
            "run_id": str(run_id),
            "parent_ids": parents,
            "name": name,
            "tags": tags,
            "metadata": metadata,
        }
        part = self._parts[run_id] = _Part(fields)
        return part

    def _send(self, part: _Part | None, event: str, **data: Any) -> None:
        if part:
            self._listener.feed({"event": event, "data": data, **part.fields})

    async def _pass(self, gate: Callable[[], Awaitable[None]]) -> None:
        """Only a cancellation gets past every handler of errors in LangChain and in the agent."""
        await self._listener.in_loop(gate)
        if self._listener.is_stopping:
            raise asyncio.CancelledError

    def on_chain_start(
        self, _: Any, inputs: Any, *, run_id: UUID, parent_run_id: Any = None, **about: Any
    ) -> None:
        part = self._start(run_id, parent_run_id, about.get("name"), about)
        part.is_quiet = not is_node_event(part.fields)
        if not part.is_quiet:
            part.given = conversation_in(inputs)
            self._send(part, "on_chain_start", input=inputs)

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **_: Any) -> None:
        if (part := self._parts.pop(run_id, None)) and not part.is_quiet:
            origin = Origin(part.fields["metadata"])
            self._answers.pop(origin.task[2], None)
            self.turned_away += turned_away(origin.node, part.given, outputs)
            self._send(part, "on_chain_end", output=outputs)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if (part := self._parts.pop(run_id, None)) and not part.is_quiet:
            origin = Origin(part.fields["metadata"])
            answers = self._answers.pop(origin.task[2], [])
            if not isinstance(error, GraphBubbleUp) and all(each.error is not error for each in self.errors):
                self.errors.append(NodeError(error, origin, part.given, answers))

    async def on_chat_model_start(
        self, serialized: Any, *_: Any, run_id: UUID, parent_run_id: Any = None, **about: Any
    ) -> None:
        await self._pass(self._listener.before_turn)
        part = self._start(run_id, parent_run_id, about.get("name"), about)
        settings = (serialized or {}).get("kwargs") or {}
        part.fields["metadata"][MODEL_URL] = model_url(settings, part.fields["metadata"].get("ls_provider"))
        self._send(part, "on_chat_model_start")

    async def on_llm_start(self, *_: Any, **__: Any) -> None:
        await self._pass(self._listener.before_turn)

    def on_llm_new_token(self, *_: Any, run_id: UUID, chunk: Any = None, **__: Any) -> None:
        if self._listener.is_stopping:  # a model that a sync node asks cannot be cancelled in any other way
            raise asyncio.CancelledError
        if hasattr(chunk, "message"):
            self._send(self._parts.get(run_id), "on_chat_model_stream", chunk=chunk.message)

    async def on_llm_end(self, response: Any, *, run_id: UUID, **_: Any) -> None:
        if part := self._parts.pop(run_id, None):
            generations = response.generations and response.generations[0]
            # From another thread the decoder reads it later, when a middleware may have changed it.
            message = deepcopy(generations[0].message) if generations else None
            self._answers.setdefault(Origin(part.fields["metadata"]).task[2], []).extend(
                filter(None, [message])
            )
            self._send(part, "on_chat_model_end", output=message)
        await self._pass(self._listener.after_turn)

    async def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._send(self._parts.pop(run_id, None), "on_chat_model_error", error=error)
        if isinstance(error, Exception):
            await self._listener.in_loop(self._listener.after_turn)

    async def on_tool_start(
        self, serialized: Any, _: Any, *, run_id: UUID, parent_run_id: Any = None, **about: Any
    ) -> None:
        part = self._start(run_id, parent_run_id, about.get("name") or serialized.get("name"), about)
        call_id = about.get("tool_call_id")
        part.is_quiet = self._listener.performs(call_id)
        if not part.is_quiet:
            if self._listener.repeats(call_id):
                self._send(
                    part,
                    "on_tool_repeat",
                    id=call_id,
                    name=part.fields["name"],
                    args=about.get("inputs") or {},
                )
            await self._pass(self._listener.before_tool)
        self._send(part, "on_tool_start", input=about.get("inputs"))

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        if (part := self._parts.pop(run_id, None)) and not part.is_quiet:
            self._send(part, "on_tool_end", output=output)
        elif part:
            self._listener.note_output(output)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._send(self._parts.pop(run_id, None), "on_tool_error", error=error)

    def on_retriever_start(self, *_: Any, run_id: UUID, parent_run_id: Any = None, **about: Any) -> None:
        self._start(run_id, parent_run_id, about.get("name"), about)  # a model may run inside one

    async def on_custom_event(self, name: str, data: Any, *, run_id: UUID, **_: Any) -> None:
        if name in _STATE_EVENTS:
            await self._listener.in_loop(lambda: self._listener.emit_state(data))
        elif part := self._parts.get(run_id):
            self._listener.feed(part.fields | {"event": "on_custom_event", "name": name, "data": data})
