"""Reads a turn's text with its family's grammar, beside reasoning that the engine sends in a field."""

from collections.abc import Hashable

from agent_events.core.pieces import missing_end
from agent_events.reading.markup.grammar import Grammar
from agent_events.reading.markup.invoke_families import MiniMax
from agent_events.reading.markup.json_families import DeepSeek, Hermes, Kimi, Llama3, Mistral
from agent_events.reading.markup.literal_families import Gemma, Pythonic
from agent_events.reading.markup.message_families import Harmony, Inkling
from agent_events.reading.markup.output import Held, Output
from agent_events.reading.markup.scanner import Scanner, Sink, Wait, any_of
from agent_events.reading.markup.tag_families import Glm, Qwen3Coder
from agent_events.reading.options import Options
from agent_events.reading.turn import TurnBuilder

GRAMMARS: dict[str | None, type[Grammar]] = {
    None: Grammar,
    "inkling": Inkling,
    "hermes": Hermes,
    "qwen3-coder": Qwen3Coder,
    "glm": Glm,
    "mistral": Mistral,
    "llama3": Llama3,
    "deepseek": DeepSeek,
    "kimi": Kimi,
    "harmony": Harmony,
    "minimax": MiniMax,
    "gemma": Gemma,
    "pythonic": Pythonic,
}


class MarkupReader:
    """Parses the markup in a turn's text, and in the reasoning field that the engine sends beside it.

    If the model never closes its thought, the engine leaves the call in that field. So it is held back from
    a call's opener on. If an answer or another call follows, the model only thought about the call, and it
    stays reasoning. If the turn ends with neither, it is read as a call.
    """

    def __init__(self, turn: TurnBuilder, options: Options) -> None:
        self._turn = turn
        self._options = options
        self._grammar = GRAMMARS[options.get("markup")]
        self._reasoning = _ReasoningOnce(turn)
        self._text = self._scanner(Output(turn, turn.text, self._reasoning.from_tags), options)
        self._field: Scanner | None = None
        self._field_key: Hashable = None
        self._possible_call = Held(turn)

    def feed(self, text: str) -> None:
        if self._field and text.strip():
            self._write_field(self._end_field())
        self._text.feed(text)

    def feed_reasoning(self, text: str, key: Hashable) -> None:
        if key != self._field_key:
            self._write_field(self._end_field())
            self._field_key = key
        if self._grammar.openers:
            self._field = self._field or Scanner(self._read_field)
            self._field.feed(text)
        else:
            self._write_field(text)

    def close(self) -> None:
        self._text.close()
        held = self._end_field()
        if self._turn.has_calls:
            self._write_field(held)
        elif held:
            out = Output(self._turn, self._write_field, self._write_field)
            scanner = self._scanner(out, self._options | {"think": "tags"})
            scanner.feed(held)
            scanner.close()
        self._reasoning.close()

    def _scanner(self, out: Output, options: Options) -> Scanner:
        return Scanner(lambda scanner: self._grammar(scanner, out, options).read())

    def _read_field(self, scanner: Scanner) -> Wait[None]:
        yield from scanner.until(any_of(*self._grammar.openers), self._write_field)
        while True:
            self._possible_call.add(scanner.take(len(scanner.text)))
            yield

    def _end_field(self) -> str:
        """Returns what was held back of the field."""
        if self._field:
            self._field.close()
            self._field = None
        return self._possible_call.release()

    def _write_field(self, text: str) -> None:
        self._reasoning.write("field", text, self._field_key)


class _ReasoningOnce:
    """Deduplicates reasoning that comes both in tags and in a field. Whichever comes first is streamed."""

    def __init__(self, turn: TurnBuilder) -> None:
        self._turn = turn
        self._first_way = ""
        self._sent: list[str] = []
        self._key: Hashable = None
        self._other_way = Held(turn)
        self.from_tags: Sink = lambda text: self.write("tags", text, None)

    def write(self, way: str, text: str, key: Hashable) -> None:
        if text and not self._first_way:
            self._first_way = way
        if way == self._first_way:
            self._sent.append(text)
            self._key = key
            self._turn.reasoning(text, key)
        else:
            self._other_way.add(text)

    def close(self) -> None:
        """Adds any reasoning that only the source which was not streamed contained."""
        sent, other = "".join(self._sent).lstrip(), self._other_way.release()
        if "".join(other.split()) not in "".join(sent.split()):
            self._turn.reasoning(missing_end(other.lstrip(), sent) or other, self._key)
