"""Makes a turn of an artifact, or of a series of status messages."""

from agent_events.core.json import as_text
from agent_events.events import Data
from agent_events.parts import ProviderResult
from agent_events.reading.turn import TurnBuilder
from agent_events.translators.a2a.decoder.frames import file_of, kind_of, text_of
from agent_events.translators.a2a.values import tool_output, with_integers
from agent_events.translators.shared.decoding.remote_run import (
    Json,
    RemoteRun,
    citations_of,
    is_ours,
    label_call,
    metadata_of,
    read_our_metadata,
)


class Content:
    """Builds the turn of an artifact or of status messages, skipping what a later update repeats."""

    def __init__(
        self, run: RemoteRun, content_id: str | None, name: str | None = None, subagent_id: str | None = None
    ) -> None:
        self.turn: TurnBuilder | None = None
        """The open turn. It begins with the first part that belongs in one."""
        self.texts: list[str] = []
        self.call_ids: set[str] = set()
        self._run = run
        self._id = content_id
        self._name = name
        self._subagent_id = subagent_id
        self._lengths = {"text": 0, "reasoning": 0}
        self._others: list[Json] = []
        self._metadata: Json = {}
        self._has_begun = False

    def is_restated_by(self, parts: list[Json]) -> bool:
        whole = text_of(parts)
        return len(whole) >= self._lengths["text"] and whole.startswith("".join(self.texts))

    def add(self, parts: list[Json], metadata: Json, *, restated: bool) -> None:
        """Takes more parts. If they are `restated`, they begin with all that has come before."""
        self._metadata = with_integers(metadata)
        places = dict.fromkeys(self._lengths, 0) if restated else dict(self._lengths)
        for part in parts:
            if (kind := kind_of(part)) in places:
                self._add_prose(kind, part, places[kind])
                places[kind] += len(part["text"])
            elif not (restated and part in self._others):
                self._others.append(part)
                self._add_other(kind, part)
        # One of our turns may be empty.
        if (
            is_ours(metadata)
            and (self.turn or not self._has_begun)
            and read_our_metadata(self._open(), self._metadata)
        ):
            self.finish()

    def finish(self) -> None:
        if self.turn:
            self._run.finish(self.turn)
            self.turn = None
            self.call_ids.clear()

    def _open(self) -> TurnBuilder:
        if self.turn is None:
            self.turn, self._has_begun = self._run.begin(self._id, self._author(), self._subagent_id), True
        return self.turn

    def _author(self) -> str | None:
        author = self._metadata.get("author") or self._metadata.get("adk_author")
        return author if isinstance(author, str) else None

    def _add_prose(self, kind: str, part: Json, place: int) -> None:
        """Adds what is new in a part of text or reasoning. `place` is its offset in all text of its kind."""
        new, labels = part["text"][max(0, self._lengths[kind] - place) :], metadata_of(part)
        self._lengths[kind] += len(new)
        if new and kind == "reasoning":
            self._open().reasoning(new)
        elif new:
            self.texts.append(new)
            self._open().text(new, refusal=labels.get("refusal") is True)
        if self.turn and is_ours(self._metadata):
            self.turn.annotate("text", citations=citations_of(with_integers(labels), place))

    def _add_other(self, kind: str, part: Json) -> None:
        data = with_integers(part.get("data"))
        if kind == "function_call":
            self._add_call(data, metadata_of(part))
        elif kind == "provider_result":
            output, is_error = tool_output(data.get("response"))
            self._open().add(ProviderResult(call_id=data["id"], output=output, is_error=is_error))
        elif file := file_of(part):
            self._open().add(file)
        elif kind == "data":
            message_id = self._run.turns.claim_message_id(self._id)
            source: Json = {"author": self._author(), "subagent_id": self._subagent_id}
            self._run.emit(Data(message_id=message_id, name=self._name, data=data, **source))

    def _add_call(self, data: Json, labels: Json) -> None:
        turn, call_id = self._open(), data.get("id")
        by_provider = labels.get("executor") == "provider"
        call = turn.open_call(data.get("name"), call_id, executor="provider" if by_provider else "client")
        self.call_ids.add(call_id or "")
        label_call(call, labels)
        turn.arguments(call, labels.get("arguments", as_text(data.get("args") or {})))
        turn.end_call(call)
