"""What the decoders of agent frameworks share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from traceback import walk_tb
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from agent_events.core.json import as_text, well_formed
from agent_events.events import Interrupt, LlmResponse, Revision, ToolResult
from agent_events.parts import File, ToolCall
from agent_events.reading.turn import TurnBuilder, Turns

APPROVAL_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


def is_from(package: str, item: object) -> bool:
    """Tells whether the item's class, or one of its bases, is defined in the package."""
    kind: type = type(item)
    return _is_defined_in(package, kind)


@lru_cache(maxsize=1024)  # it is asked of each message of a thread, several times a run
def _is_defined_in(package: str, kind: type) -> bool:
    return any(f"{base.__module__}.".startswith(f"{package}.") for base in kind.__mro__)


def raised_in(exception: BaseException, *packages: str) -> bool:
    """Tells whether the exception, or the one that caused it, passed through one of the packages."""
    prefixes = tuple(f"{package}." for package in packages)
    return any(
        f"{frame.f_globals.get('__name__')}.".startswith(prefixes)
        for raised in (exception, exception.__cause__ or exception)
        for frame, _ in walk_tb(raised.__traceback__)
    )


def as_json(value: Any) -> Any:
    """Converts any object, such as a tool's result, to JSON. What JSON cannot hold is kept as its text."""
    try:
        return well_formed(value)
    except (ValueError, RecursionError):
        try:
            return to_jsonable_python(value, bytes_mode="base64", fallback=str)
        except ValueError:
            return str(value)


def approval_request(
    call_id: str | None, name: str, arguments: Any, *, editable: bool = False, **fields: Any
) -> Interrupt:
    """Makes the interrupt that asks whether a call may run. `fields` replace the defaults.

    Only an `editable` one takes an answer with other arguments.
    """
    arguments = as_json(arguments)
    offered = APPROVAL_SCHEMA["properties"] | ({"editedArgs": {"type": "object"}} if editable else {})
    defaults: dict[str, Any] = {
        "message": f"Approve {name}({as_text(arguments)})?",
        "payload": {"name": name, "args": arguments},
        "response_schema": APPROVAL_SCHEMA | {"properties": offered},
    }
    given = {key: value for key, value in fields.items() if value}
    return Interrupt(reason="tool_call", call_id=call_id, **defaults | given)


class Waiting(NamedTuple):
    """A tool call that has no result yet, with the turn that made it."""

    call: ToolCall
    turn: LlmResponse

    @property
    def provider_id(self) -> str:
        return self.call.provider_call_id or self.call.call_id

    def is_call(self, name: str, arguments: Any) -> bool:
        return (self.call.name, self.call.parsed_arguments) == (name, arguments)


class AgentRun:
    """Finishes an agent's turns, tracks their unanswered calls, and matches tool results to them."""

    def __init__(self, turns: Turns) -> None:
        turns.several = True
        self._turns = turns
        self._waiting: dict[str, Waiting] = {}

    @contextmanager
    def started_at(self, start: float) -> Iterator[None]:
        """Sets the start time of a turn begun inside the block.

        The default is the end of the latest turn, which may belong to a parallel agent.
        """
        latest, self._turns.next_start = self._turns.next_start, start
        yield
        self._turns.next_start = latest

    def finish(self, turn: TurnBuilder) -> LlmResponse:
        final = self._turns.finish(turn)
        self._waiting |= {
            call.call_id: Waiting(call, final) for call in final.calls if call.executor == "client"
        }
        return final

    def waiting(self, subagent_id: str | None = None) -> list[Waiting]:
        """Lists the unanswered calls of a subagent, or of the run's own agent."""
        return [each for each in self._waiting.values() if each.turn.subagent_id == subagent_id]

    def call_id(
        self,
        provider_id: str | None,
        name: str | None,
        author: str | None = None,
        subagent_id: str | None = None,
    ) -> str | None:
        """Maps a framework's call id to ours, among the unanswered calls.

        It falls back to the tool's name, because a framework may make up an id of its own.
        """
        waiting = self.waiting(subagent_id)
        matches = [each for each in waiting if each.provider_id == provider_id] or [
            each for each in waiting if each.call.name == name
        ]
        # Ids are used again by parallel agents, and by the retry of a failed turn.
        matches.sort(
            key=lambda each: (bool(each.turn.error), each.turn.author != author, each.call.name != name)
        )
        return matches[0].call.call_id if matches else provider_id

    def result(
        self,
        provider_id: str | None,
        name: str | None,
        output: Any,
        *,
        files: Iterable[File] = (),
        is_error: bool = False,
        author: str | None = None,
        subagent_id: str | None = None,
        private: Iterable[str] = (),
    ) -> ToolResult:
        """Emits a tool's result with its call's author and privacy marks. The next turn is timed from now."""
        call_id = self.call_id(provider_id, name, author, subagent_id) or ""
        if asked := self._waiting.pop(call_id, None):
            name, author, private = asked.call.name, asked.turn.author, (*asked.turn.private, *private)
        result = ToolResult(
            call_id=call_id,
            name=name,
            output=as_json(output),
            files=tuple(files),
            is_error=is_error,
            author=author or self._turns.options.get("author"),
            subagent_id=subagent_id,
            private=result_marks(private, name),
        )
        self._turns.emit(result)
        self._turns.request_starts()
        return result

    def revise(self, revision: Revision) -> None:
        """Emits a revision. Of a turn's calls, only those that it still has go on waiting."""
        self._turns.emit(revision)
        waiting = self._waiting.items()
        self._waiting = {key: each for key, each in waiting if each.turn.message_id != revision.message_id}
        if isinstance(turn := revision.message, LlmResponse):
            was_waiting = dict(waiting)
            self._waiting |= {
                call.call_id: Waiting(call, turn) for call in turn.calls if call.call_id in was_waiting
            }


def result_marks(marks: Iterable[str], tool: str | None) -> tuple[str, ...]:
    """Picks the privacy marks that hide a result of this tool."""
    hiding = {"all", "tool-calls", "tool-results", f"tool-calls:{tool}", f"tool-results:{tool}"}
    return tuple(mark for mark in dict.fromkeys(marks) if mark in hiding)
