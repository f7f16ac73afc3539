"""Makes a `Revision` in the row of its message, so that every reader and query finds the new version."""

import sqlalchemy as sa

from agent_events.events import InputMessage, LlmResponse, Message, Revision, ToolResult
from agent_events.privacy.hidden import WITHDRAWN
from agent_events.storage.db import bulk, columns, damage
from agent_events.storage.db.bodies import to_body
from agent_events.storage.db.schema import Tables
from agent_events.storage.db.titles import title_of
from agent_events.storage.search import index

_MEASURES = ("model", "requested_model", "provider", "is_local", "usage", "timing")


def revise(connection: sa.Connection, tables: Tables, session_id: str, seq: int, revision: Revision) -> None:
    """Rewrites the latest message with that id before `seq`. A withdrawn one is marked as private."""
    messages, calls = tables.messages, tables.tool_calls
    named = sa.select(*messages.c["session_id", "run_id", "seq", "body", "on_branch"]).where(
        messages.c.session_id == session_id, messages.c.id == revision.message_id, messages.c.seq < seq
    )
    latest = named.add_columns(messages.c.role.label("kind")).order_by(messages.c.seq.desc()).limit(1)
    if (row := connection.execute(latest).first()) is None:
        return
    old = damage.read(row)
    assert isinstance(old, Message)
    if old.private[-2:] == WITHDRAWN:  # nothing brings a withdrawn message back
        return
    new = _revised(old, revision.message)
    values = columns.of_message(new) | {
        "body": to_body(new),
        "on_branch": row.on_branch and revision.message is not None,
    }
    del values["cost"]
    place = {"session_id": session_id, "seq": row.seq}
    connection.execute(messages.update().filter_by(**place).values(values))
    index.renew(connection, tables, session_id, row.seq)
    session = tables.sessions.update().filter_by(id=session_id)
    connection.execute(session.values(revisions=tables.sessions.c.revisions + 1))
    if isinstance(new, LlmResponse):
        connection.execute(calls.delete().filter_by(**place))
        bulk.insert(connection, calls, [place | call for call in columns.of_calls(new)])
    elif isinstance(old, InputMessage) and (old_title := title_of([old])):
        connection.execute(session.filter_by(title=old_title).values(title=title_of([new])))
        index.renew(connection, tables, session_id, index.TITLE_SEQ)


def _revised(old: Message, new: Message | None) -> Message:
    """Returns what the row is to hold. A turn stays a turn, and counts as it did."""
    if new is None:
        return old.model_copy(update={"private": old.private + WITHDRAWN})
    if not isinstance(old, LlmResponse) or isinstance(new, ToolResult):
        return new
    if not isinstance(new, LlmResponse):
        new = old.model_copy(update={"parts": new.parts, "token_ids": None, "native": None})
    return new.model_copy(update={name: getattr(new, name) or getattr(old, name) for name in _MEASURES})
