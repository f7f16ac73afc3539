"""Changes that need no run: a session's title, archive mark and metadata, and feedback on a message.

Neither counts as an event, so a session keeps its place in lists and its age for `prune`.
"""

import json
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from agent_events.core.json import deeper_than, dump, well_formed
from agent_events.errors import NotFoundError
from agent_events.storage.db import event_rows, threads
from agent_events.storage.db.database import Database
from agent_events.storage.db.schema import NAME_LENGTH
from agent_events.storage.db.threads import (
    Name,
)
from agent_events.storage.query import lists
from agent_events.storage.query.filters import check_choice
from agent_events.storage.records import Score, StoredMessage, StoredSession
from agent_events.storage.search import index

METADATA_BYTES = 16 * 1024
COMMENT_LENGTH = 10_000
_METADATA_DEPTH = 32


def session_values(
    title: str | None, archived: bool | None, metadata: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Checks what is given, and returns it as columns of `sessions`. Raises ValueError."""
    values: dict[str, Any] = {}
    if title is not None:
        if not (isinstance(title, str) and 0 < len(title := title.strip()) <= NAME_LENGTH):
            raise ValueError(f"A title is text of 1 to {NAME_LENGTH} characters.")
        values["title"] = title
    if archived is not None:
        if not isinstance(archived, bool):
            raise ValueError("archived is true or false.")
        values["archived"] = archived
    if metadata is not None:
        values["metadata"] = _metadata_text(metadata)
    return values


def _metadata_text(metadata: Mapping[str, Any]) -> str:
    try:
        value = well_formed(dict(metadata.items()))
        text, size = json.dumps(value, separators=(",", ":")), len(dump(value))
    except (AttributeError, ValueError, RecursionError):
        raise ValueError("Metadata is a JSON object.") from None
    if size > METADATA_BYTES or deeper_than(text.encode(), _METADATA_DEPTH):
        raise ValueError(
            f"Metadata is at most {METADATA_BYTES:,} bytes of JSON, nested at most {_METADATA_DEPTH} deep."
        )
    return text


def feedback_values(score: Score | None, comment: str | None) -> dict[str, Any]:
    """Checks feedback, and returns it as columns of `messages`. Raises ValueError."""
    check_choice("score", score, (1, -1, None))
    if comment is not None and not (isinstance(comment, str) and len(comment) <= COMMENT_LENGTH):
        raise ValueError(f"A comment is text of at most {COMMENT_LENGTH:,} characters.")
    if comment and score is None:
        raise ValueError("A comment needs a score.")
    return {"feedback_score": score and int(score), "feedback_comment": comment or None}


def update_session(
    connection: sa.Connection, database: Database, name: Name, values: dict[str, Any]
) -> StoredSession:
    sessions = database.tables.sessions
    row = threads.find(connection, database.tables, name, lock=True)
    if values:
        update = sessions.update().where(sessions.c.id == row.id).values(values)
        row = connection.execute(update.values(edited_at=event_rows.now()).returning(sessions)).one()
    if "title" in values:
        index.renew(connection, database.tables, row.id, index.TITLE_SEQ)
    return lists.as_session(row)


def set_feedback(
    connection: sa.Connection,
    database: Database,
    name: Name,
    message_id: str,
    values: dict[str, Any],
) -> StoredMessage:
    table = database.tables.messages
    session_id = threads.find(connection, database.tables, name, lock=True).id
    in_session = table.c.session_id == session_id
    # An id that a client chose may repeat on other branches.
    candidates = sa.select(table.c.seq).where(in_session, table.c.id == message_id)
    seq = connection.scalar(candidates.order_by(table.c.on_branch.desc(), table.c.seq.desc()).limit(1))
    if seq is None:
        raise NotFoundError(f"The session {name.id!r} has no finished message {message_id!r}.")
    this_row = in_session & (table.c.seq == seq)
    connection.execute(table.update().where(this_row).values(values | {"feedback_at": event_rows.now()}))
    index.renew(connection, database.tables, session_id, seq)
    return lists.as_message(connection.execute(lists.message_rows(database.tables).where(this_row)).one())
