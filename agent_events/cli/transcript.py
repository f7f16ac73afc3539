"""A session's events as text for people, and as messages for scripts."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from agent_events.cli.tables import one_line
from agent_events.cli.terminal import escaped
from agent_events.core.deltas import Progress, fold
from agent_events.core.json import as_text
from agent_events.events import (
    Activity,
    ActivityPatch,
    Answer,
    Checkpoint,
    Custom,
    Data,
    Event,
    Failure,
    InputMessage,
    Interrupt,
    LlmResponse,
    Message,
    Revision,
    RunEnd,
    RunStart,
    StatePatch,
    StateSnapshot,
    Step,
    SubagentEnd,
    SubagentStart,
    ToolResult,
)
from agent_events.parts import File, Opaque, Part, ProviderResult, Reasoning, Text, ToolCall

if TYPE_CHECKING:
    from agent_events.storage import StoredMessage


def with_whole_turns(events: Iterable[Event]) -> list[Event]:
    """Collapses each turn into one event, placed where the turn began.

    A turn with no final yet stays `partial`, with its parts so far.
    """
    shown: list[Event] = []
    open_turns: dict[str, tuple[int, list[LlmResponse]]] = {}
    for event in events:
        if isinstance(event, LlmResponse) and event.message_id in open_turns:
            position, deltas = open_turns[event.message_id]
            deltas.append(event)
            if not event.partial:
                shown[position] = event
                del open_turns[event.message_id]
            continue
        if isinstance(event, LlmResponse) and event.partial:
            open_turns[event.message_id] = len(shown), [event]
        shown.append(event)
    for position, deltas in open_turns.values():
        shown[position] = deltas[0].model_copy(update={"parts": fold(deltas)})
    return shown


def message_fields(message: Message) -> dict[str, Any]:
    text = as_text(message.output) if isinstance(message, ToolResult) else message.text
    return {"id": message.message_id, "role": message.role, "text": text} | message.model_dump(mode="json")


class EventPrinter:
    """Prints events as they come. Stored text is indented, so it cannot pass for a heading."""

    def __init__(self, stored: Iterable["StoredMessage"] = ()) -> None:
        """Starts a transcript. `stored` supplies the costs and feedback, which events lack."""
        self._stored = {each.message.message_id: each for each in stored}
        self._subagents: dict[str, str] = {}
        self._turns: dict[str, Progress] = {}
        self._speaker: str | None = None
        self._open_part: int | None = None

    def print(self, event: Event) -> None:
        if isinstance(event, LlmResponse):
            self._turn(event)
            return
        if isinstance(event, SubagentStart):
            self._subagents[event.subagent_id] = event.name
        labels, content = _described(event)
        self._heading(*labels, *self._marks(event))
        if isinstance(event, InputMessage):
            self._parts(event.parts)
            self._end_line()
        elif content is not None:
            self._line(as_text(content))
        if isinstance(event, Message):
            self._feedback(event)

    def close(self) -> None:
        if self._turns:
            self._line("[still streaming]")

    def _marks(self, event: Event) -> list[str]:
        marks = [f"private: {' '.join(private)}"] if (private := getattr(event, "private", ())) else []
        if subagent_id := getattr(event, "subagent_id", None):
            marks.insert(0, f"subagent {self._subagents.get(subagent_id, subagent_id)}")
        return marks

    def _turn(self, event: LlmResponse) -> None:
        if self._speaker != event.message_id:
            model = event.model or event.requested_model
            self._heading("assistant", event.author, model, event.message_id, *self._marks(event))
            self._speaker = event.message_id
        progress = self._turns.setdefault(event.message_id, Progress())
        if event.partial:
            progress.add(event)
            self._parts(event.parts)
            return
        rest = self._turns.pop(event.message_id).remainder(event)
        self._parts(rest.parts if rest else ())
        stored = self._stored.get(event.message_id)
        cost = stored and ("cost unknown" if stored.cost is None else f"${stored.cost:.6f}")
        self._line(f"[{_joined(*_figures(event), cost)}]")
        self._feedback(event)
        self._speaker = None

    def _feedback(self, message: Message) -> None:
        if (stored := self._stored.get(message.message_id)) and stored.feedback:
            self._line(f"[feedback {stored.feedback.score:+}] {stored.feedback.comment or ''}".rstrip())

    def _parts(self, parts: Iterable[Part]) -> None:
        for part in parts:
            match part:
                case Text() | Reasoning():
                    if self._open_part != part.index:
                        self._end_line()
                        self._write("  [reasoning] " if isinstance(part, Reasoning) else "  ")
                        self._open_part = part.index
                    self._write(part.text)
                case ToolCall():
                    status = "" if part.status == "complete" else f", {part.status}"
                    self._line(f"[call {part.call_id}{status}] {part.name} {part.arguments}")
                case ProviderResult():
                    self._line(f"[result {part.call_id}] {as_text(part.output)}")
                case File():
                    self._line(f"[file] {_joined(part.name, part.media_type, part.url, part.file_id)}")
                case Opaque():
                    self._line(f"[block for {part.issuer}]")

    def _heading(self, *labels: object) -> None:
        self._end_line()
        self._speaker = None
        print(_joined(*labels), flush=True)

    def _line(self, text: str) -> None:
        self._end_line()
        self._write("  " + text)
        print(flush=True)

    def _end_line(self) -> None:
        if self._open_part is not None:
            self._open_part = None
            print(flush=True)

    @staticmethod
    def _write(text: str) -> None:
        print(escaped(text).replace("\n", "\n  "), end="", flush=True)


def _joined(*labels: object) -> str:
    return " · ".join(one_line(str(label)) for label in labels if label)


def _described(event: Event) -> tuple[list[object], Any]:
    """Returns the labels of an event's heading, and the content to print below it, if any."""
    match event:
        case RunStart():
            kept = event.kept_messages
            return [
                f"== run {event.run_id}",
                event.forked_from and f"forked from session {event.forked_from}",
                event.parent_run_id and f"goes on from run {event.parent_run_id}",
                kept is not None and f"branches after message {kept}",
                event.trace_id and f"trace {event.trace_id}",
            ], None
        case RunEnd():
            return [f"== {event.outcome}", failure_text(event.error)], event.result
        case InputMessage() | LlmResponse():
            return [event.role, event.author, event.message_id], None
        case ToolResult():
            return ["tool", event.name, event.call_id, event.is_error and "failed"], as_text(event.output)
        case Interrupt():
            asked = [as_text(each) for each in (event.message, event.payload) if each is not None]
            return ["interrupt", event.reason, event.interrupt_id], "\n".join(asked)
        case Answer():
            return ["answer", event.interrupt_id, event.cancelled and "cancelled"], as_text(event.payload)
        case SubagentStart():
            return ["start", event.call_id and f"for call {event.call_id}"], None
        case SubagentEnd():
            return ["end", failure_text(event.error)], event.result
        case Step():
            return ["step", event.name, event.finished and "finished"], None
        case Activity():
            return ["activity", event.activity_type, event.message_id], event.content
        case ActivityPatch():
            return ["activity patch", event.activity_type, event.message_id], event.patch
        case Data():
            return ["data", event.name, event.message_id], event.data
        case Revision():
            return ["replaced" if event.message else "withdrawn", event.message_id], None
        case Custom():
            return ["custom", event.name], event.value
        case StateSnapshot():
            return ["state"], event.state
        case StatePatch():
            return ["state patch"], event.patch
        case Checkpoint():  # its value is a framework's own, and can be the whole conversation again
            return ["checkpoint"], event.ids


def failure_text(error: Failure | None) -> str | None:
    if error is None:
        return None
    kind = f"{error.code} ({error.exception_type})" if error.exception_type else error.code
    return f"{kind}: {error.message}"


def _figures(final: LlmResponse) -> list[str | None]:
    figures = [final.finish_reason, failure_text(final.error), final.response_id]
    if timing := final.timing:
        if timing.time_to_first_text is not None:
            figures.append(f"TTFT {timing.time_to_first_text:.3f} s")
        figures.append(f"took {timing.duration:.3f} s")
    if usage := final.usage:
        figures.append(f"{usage.input_tokens} tokens in, {usage.output_tokens} out")
    return figures
