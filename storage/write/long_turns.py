"""Stores the body of a very long turn piece by piece.

Serialised whole and passed to a driver, it would be in memory four more times. So its row is first written
with a marker in place of each long text. Then the pieces of the real body pass through the journal, inside
the same transaction, and the database joins them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import sqlalchemy as sa
from pydantic_core import to_json

from agent_events.core.ids import new_id
from agent_events.core.limits import MIB
from agent_events.events import Event, LlmResponse
from agent_events.parts import Part, ToolCall
from agent_events.storage.db import bulk
from agent_events.storage.db.bodies import to_body
from agent_events.storage.db.event_rows import Entry
from agent_events.storage.db.part_order import Mark
from agent_events.storage.db.schema import Tables

_LONG_CHARACTERS = 4 * MIB
_PIECE_CHARACTERS = MIB
_NO_SEQ = -1


@dataclass(frozen=True, slots=True)
class LongEntry(Entry):
    """An entry whose `body` has the `marker` where each of the `texts` belongs."""

    marker: str = ""
    texts: Sequence[str] = ()

    @property
    def size(self) -> int:
        return len(self.body) + sum(map(len, self.texts))

    def pieces(self) -> Iterator[str]:
        for between, text in zip(self.body.split(self.marker), (*self.texts, ""), strict=True):
            yield between
            for start in range(0, len(text), _PIECE_CHARACTERS):
                yield to_json(text[start : start + _PIECE_CHARACTERS], ensure_ascii=True)[1:-1].decode()


def entry_of(seq: int, event: Event, marks: Sequence[Mark]) -> Entry:
    """Makes an event's entry, which for a turn with a long part is a `LongEntry`."""
    if not (isinstance(event, LlmResponse) and (texts := list(filter(None, map(_long_text, event.parts))))):
        return Entry.of(seq, event, marks)
    marker = new_id()
    parts = (
        part.model_copy(update={_field(part): marker}) if _long_text(part) else part for part in event.parts
    )
    body = to_body(event.model_copy(update={"parts": tuple(parts)}))
    return LongEntry(seq, event, body, marks=marks, marker=marker, texts=texts)


def _field(part: Part) -> str:
    return "arguments" if isinstance(part, ToolCall) else "text"


def _long_text(part: Part) -> str | None:
    text = vars(part).get(_field(part))
    return text if isinstance(text, str) and len(text) > _LONG_CHARACTERS else None


def complete_body(connection: sa.Connection, tables: Tables, session_id: str, entry: LongEntry) -> None:
    """Gives the entry's row, which must be written already, its real body."""
    journal, messages = tables.journal, tables.messages
    place = {"session_id": session_id, "after_seq": _NO_SEQ}
    for tick, piece in enumerate(entry.pieces()):
        bulk.insert(connection, journal, [place | {"tick": tick, "message_id": "", "body": piece}])
    staged = [journal.c[name] == value for name, value in place.items()]
    in_order = sa.select(journal.c.body).where(*staged).order_by(journal.c.tick).subquery()
    this_row = (messages.c.session_id == session_id, messages.c.seq == entry.seq)
    others = [column for column in messages.c if column.name != "body"]
    row = connection.execute(messages.delete().where(*this_row).returning(*others)).one()
    # SQLite would copy the joined text once more for an `UPDATE`.
    values = (sa.literal(value, column.type) for column, value in zip(others, row, strict=True))
    whole = sa.select(*values, sa.func.aggregate_strings(in_order.c.body, ""))
    connection.execute(messages.insert().from_select([*others, messages.c.body], whole))
    connection.execute(journal.delete().where(*staged))
