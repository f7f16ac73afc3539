"""Keeps the folded texts and their index: an FTS5 table on SQLite, and a GIN index on PostgreSQL."""

from collections.abc import Iterable, Mapping
from typing import Any

import sqlalchemy as sa

from agent_events.privacy.hidden import WITHDRAWN
from agent_events.storage.db import bulk
from agent_events.storage.db.columns import TEXT_LENGTH
from agent_events.storage.db.schema import Tables
from agent_events.storage.search.grams import UNLISTED, grams
from agent_events.storage.search.text import fold, readable

TITLE_SEQ = 0
"""The `seq` of a title's text. A title that was taken from a message needs none: that message has it."""
MOST_CANDIDATES = 2000
"""Beyond so many texts, a list fills its page sooner by reading back from its newest row."""

_WITHDRAWN = ",".join(WITHDRAWN)
_MOST_GRAMS = 32
_PAGES_A_STEP = 500


def sources(tables: Tables) -> sa.Select[Any]:
    """Selects what `add` and `texts_of` read of `messages`."""
    return sa.select(*tables.messages.c["session_id", "seq", "role", "private", "text", "feedback_comment"])


def texts_of(message: Mapping[Any, Any]) -> dict[str, str]:
    """Returns the `text` and the `feedback` by which a row of `messages` is found."""
    if (message.get("private") or "").endswith(_WITHDRAWN):
        return {}
    text = message["text"] or ""
    texts = {"text": readable(text) if message.get("role") == "tool" else text}
    return texts | {"feedback": comment} if (comment := message.get("feedback_comment")) else texts


def add(connection: sa.Connection, tables: Tables, messages: Iterable[Mapping[Any, Any]]) -> None:
    """Lists these rows of `messages`, which must be new to the index."""
    # No folded term has a line break, so none is found across two texts.
    rows = [
        {"session_id": message["session_id"], "seq": message["seq"], "text": text}
        for message in messages
        if (text := "\n".join([fold(each)[:TEXT_LENGTH] for each in texts_of(message).values()]))
    ]
    texts = tables.search_texts
    if connection.dialect.name == "postgresql":
        given = "SELECT session_id, seq, text, string_to_array(grams, ' ')::int[] FROM given"
        listed = [row | {"grams": grams(row["text"])} for row in rows]
        bulk.execute(connection, texts, listed, f"INSERT INTO {texts.name} ({{columns}}) {given}")
        return
    bulk.insert(connection, texts, rows)
    listed = [
        {"session_id": row["session_id"], "seq": row["seq"], "grams": each}
        for row in rows
        if (each := grams(row["text"]))
    ]
    # FTS5 writes all that it holds whenever a rowid is lower than the last.
    given = f"SELECT id, grams FROM given CROSS JOIN {texts.name} USING (session_id, seq)"
    bulk.execute(connection, texts, listed, f"INSERT INTO {tables.search_index.name} (rowid, grams) {given}")


def remove(connection: sa.Connection, tables: Tables, *which: sa.ColumnElement[bool]) -> None:
    """Removes the texts that meet these conditions on `search_texts`."""
    texts, name = tables.search_texts, tables.search_index.name
    if connection.dialect.name == "sqlite":
        # The FTS5 table keeps no copy of a row, so it has to be told the grams again.
        stored = connection.execute(sa.select(texts.c.id, texts.c.text).where(*which).order_by(texts.c.id))
        listed = [{"id": id, "grams": each} for id, text in stored if (each := grams(text))]
        deletion = f"INSERT INTO {name} ({name}, rowid, grams) SELECT 'delete', id, grams FROM given"
        bulk.execute(connection, texts, listed, deletion)
    connection.execute(texts.delete().where(*which))


def renew(connection: sa.Connection, tables: Tables, session_id: str, seq: int | None = None) -> None:
    """Lists a message, the title or with no `seq` the whole session again, after a change."""
    place = {"session_id": session_id} | ({} if seq is None else {"seq": seq})
    remove(connection, tables, *(tables.search_texts.c[name] == value for name, value in place.items()))
    if seq != TITLE_SEQ:
        add(connection, tables, connection.execute(sources(tables).filter_by(**place)).mappings())
    if not seq:
        add(connection, tables, connection.execute(titles(tables).filter_by(id=session_id)).mappings())


def titles(tables: Tables) -> sa.Select[Any]:
    """Selects the titles, as `add` reads them."""
    sessions = tables.sessions.c
    columns = {"session_id": sessions.id, "seq": sa.literal(TITLE_SEQ), "text": sessions.title}
    return sa.select(*(each.label(name) for name, each in columns.items())).where(sessions.title.is_not(None))


def compact(connection: sa.Connection, tables: Tables, *, is_first: bool) -> bool:
    """Takes a step to rewrite the FTS5 table without the hashes of deleted texts. Tells if more are due."""
    name, changes = tables.search_index.name, sa.select(sa.func.total_changes())
    before = connection.execute(changes).scalar_one()
    # A negative count begins a merge of all segments, and a positive one goes on with it.
    pages = -_PAGES_A_STEP if is_first else _PAGES_A_STEP
    connection.exec_driver_sql(f"INSERT INTO {name} ({name}, rank) VALUES ('merge', {pages})")
    return bool(connection.execute(changes).scalar_one() - before > 1)


def candidates(connection: sa.Connection, tables: Tables, term: str) -> set[str] | None:
    """Returns the ids of the sessions that may have the term, or None if the index cannot narrow them."""
    if not (wanted := sorted(set(grams(fold(term)).split()))[:_MOST_GRAMS]):
        return None
    texts, index = tables.search_texts.name, tables.search_index.name
    if connection.dialect.name == "sqlite":
        listed = f"SELECT rowid FROM {index} WHERE {index} MATCH '({' '.join(wanted)}) OR {UNLISTED}'"
        query = f"SELECT session_id FROM {texts} WHERE id IN ({listed} LIMIT {MOST_CANDIDATES + 1})"
    else:
        # Materialized, or the planner might scan the table in the hope of reaching the limit early.
        has_all = f"grams @> '{{{','.join(wanted)}}}' OR grams @> '{{{UNLISTED}}}'"
        listed = f"WITH listed AS MATERIALIZED (SELECT session_id FROM {texts} WHERE {has_all})"
        query = f"{listed} SELECT session_id FROM listed LIMIT {MOST_CANDIDATES + 1}"
    found = connection.exec_driver_sql(query).scalars().all()
    return set(found) if len(found) <= MOST_CANDIDATES else None
