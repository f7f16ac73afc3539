"""The filter `text`: which rows have a term, and where."""

from collections.abc import Callable
from typing import Any, TypeVar

import sqlalchemy as sa

from agent_events.storage.db.schema import Tables
from agent_events.storage.db.threads import Condition
from agent_events.storage.query import ids
from agent_events.storage.records import Match, Page, StoredRun, StoredSession
from agent_events.storage.search import index
from agent_events.storage.search.text import excerpt, fold

R = TypeVar("R", StoredSession, StoredRun)
Texts = sa.ColumnCollection[str, Any]
"""Columns that include `session_id` and `seq`."""


def narrowed(
    connection: sa.Connection, tables: Tables, session_id: sa.ColumnElement[str], term: str
) -> list[Condition]:
    """Builds the condition that a session may have the term, as text or as an id, if the index can tell."""
    if not term or (candidates := index.candidates(connection, tables, term)) is None:
        return []
    sessions = tables.sessions.c
    named = sa.select(sessions.id).where(ids.is_named(sessions, term))
    holders = sa.union_all(named, sa.select(ids.runs_with(tables, term).c.session_id))
    with_id = connection.scalars(holders.limit(index.MOST_CANDIDATES + 1)).all()
    return [session_id.in_(candidates.union(with_id))] if len(with_id) <= index.MOST_CANDIDATES else []


def is_said(tables: Tables, term: str, place: Callable[[Texts], list[Condition]]) -> Condition:
    """Builds the condition that a text in that place has the term."""
    # Marks alone fold to nothing, and only the messages themselves have them.
    texts = (tables.search_texts if (folded := fold(term)) else tables.messages).alias().c
    return sa.exists().where(*place(texts), texts.text.contains(folded or term, autoescape=True))


def with_matches(connection: sa.Connection, tables: Tables, page: Page[R], term: str) -> Page[R]:
    """Gives each session or run its first match. The current branch comes first, and a title last."""
    if not (page and term):
        return page
    texts, messages, runs = tables.search_texts, tables.messages.c, tables.runs.c
    first = (
        index.sources(tables)
        .add_columns(messages.id, messages.run_id)
        .join(texts, (texts.c.session_id == messages.session_id) & (texts.c.seq == messages.seq))
        .where(texts.c.session_id == sa.bindparam("session"))
        .where(texts.c.text.contains(fold(term), autoescape=True))
        .order_by(messages.on_branch.desc(), messages.seq)
        .limit(1)
    )
    is_run = (runs.session_id == texts.c.session_id, runs.id == sa.bindparam("run"))
    first_of_run = first.where(*is_run, texts.c.seq.between(runs.first_seq, runs.last_seq))

    def match(record: R) -> Match | None:
        if isinstance(record, StoredRun):
            row = connection.execute(first_of_run, {"session": record.session_id, "run": record.id}).first()
        elif (row := connection.execute(first, {"session": record.id}).first()) is None:
            return _match({"title": record.title or ""}, term)
        if row is None:
            return None
        return _match(index.texts_of(row._mapping), term, message_id=row.id, run_id=row.run_id, seq=row.seq)

    return Page([each.model_copy(update={"match": match(each)}) for each in page], page.next)


def _match(texts: dict[str, str], term: str, **place: Any) -> Match | None:
    for field, text in texts.items():
        if found := excerpt(text, term):
            shown = {"field": field, "excerpt": found.text, "start": found.start, "end": found.end}
            return Match.model_validate(shown | place)
    return None
