"""Writes a grammar's text, reasoning and calls to the turn."""

from functools import partial

from agent_events.core.json import parse_object, whole_characters
from agent_events.parts import CallStatus, Executor
from agent_events.reading.markup.scanner import Sink
from agent_events.reading.turn import OpenCall, TurnBuilder


class Held:
    """A buffer for text that cannot be emitted yet. Its size counts toward the turn's limit."""

    def __init__(self, turn: TurnBuilder) -> None:
        self._turn = turn
        self._pieces: list[str] = []

    def add(self, text: str) -> None:
        self._turn.spend(len(text))
        self._pieces.append(text)

    def release(self) -> str:
        text = "".join(self._pieces)
        self._pieces.clear()
        self._turn.spend(-len(text))
        return text


class Call:
    """A call that a grammar is reading."""

    def __init__(self, turn: TurnBuilder, call: OpenCall) -> None:
        self._turn = turn
        self._call = call
        self.write: Sink = partial(turn.arguments, call)

    def parsed(self) -> dict[str, object] | None:
        return parse_object(self._call.arguments.joined())

    def name_late(self, name: str) -> None:
        self._call.name = name

    def identify_late(self, provider_id: str) -> None:
        """Records a provider's id that follows the arguments.

        Our own id has already been emitted, so this one is used only in history.
        """
        self._turn.spend(len(provider_id))
        self._call.provider_id = whole_characters(provider_id)

    def end(self, status: CallStatus) -> None:
        self._turn.end_call(self._call, "invalid" if status == "complete" and not self._call.name else status)


class Output:
    """Routes text to the answer or to reasoning, and opens calls.

    Whitespace that only separates markup is dropped.
    """

    def __init__(self, turn: TurnBuilder, text: Sink, reasoning: Sink) -> None:
        self.thinking = False
        self.latest = ""
        """The last piece written since the last markup."""
        self._turn = turn
        self._text = self._emit = text
        self._reasoning = reasoning
        self._space = Held(turn)
        self._blank = True
        """Whether only whitespace has come since the last markup."""
        self._saw_markup = False

    @property
    def stopped_short(self) -> bool:
        return self._turn.stopped_short

    def write(self, text: str) -> None:
        if self._blank:
            if not text.strip():
                self._space.add(text)
                return
            text, self._blank = self._space.release() + text, False
        self.latest = text
        self._emit(text)

    def markup(self, *, thinking: bool = False) -> None:
        """Notes that markup came, and whether reasoning or text follows it."""
        self._space.release()
        self._blank = self._saw_markup = True
        self.thinking, self.latest = thinking, ""
        self._emit = self._reasoning if thinking else self._text

    def call(
        self,
        name: str = "",
        provider_id: str | None = None,
        *,
        executor: Executor = "client",
        tool_type: str = "function",
    ) -> Call:
        self.markup()
        call = self._turn.open_call(
            name, provider_id, executor=executor, tool_type=tool_type, layout="markup"
        )
        return Call(self._turn, call)

    def hold(self) -> Held:
        return Held(self._turn)

    def close(self) -> None:
        if not self._saw_markup:
            self._emit(self._space.release())
