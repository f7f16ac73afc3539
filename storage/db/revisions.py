"""Makes a `Revision` in the row of its message, so that every reader and query finds the new version."""

import sqlalchemy as sa

from agent_events.events import InputMessage, LlmResponse, Message, Revision
from agent_events.privacy.hidden import ALL
from agent_events.storage.db import bulk, columns
from agent_events.storage.db.bodies import from_body, to_body
from agent_events.storage.db.schema import Tables
from agent_events.storage.db.search_text import search_text
from agent_events.storage.db.titles import title_of


def revise(connection: sa.Connection, tables: Tables, session_id: str, seq: int, revision: Revision) -> None:
    """Rewrites the latest message with that id before `seq`. If withdrawn, it is marked as private."""
    messages, calls = tables.messages, tables.tool_calls
    named = sa.select(messages.c.seq, messages.c.body, messages.c.on_branch).where(
        messages.c.session_id == session_id, messages.c.id == revision.message_id, messages.c.seq < seq
    )
    if (row := connection.execute(named.order_by(messages.c.seq.desc()).limit(1)).first()) is None:
        return
    old: Message = from_body(row.body)
    new = revision.message or old.model_copy(update={"private": (ALL,)})
    values = columns.of_message(new) | {
        "body": to_body(new),
        "on_branch": row.on_branch and revision.message is not None,
    }
    del values["cost"]
    place = {"session_id": session_id, "seq": row.seq}
    connection.execute(messages.update().filter_by(**place).values(values))
    session = tables.sessions.update().filter_by(id=session_id)
    connection.execute(session.values(revisions=tables.sessions.c.revisions + 1))
    if isinstance(new, LlmResponse):
        connection.execute(calls.delete().filter_by(**place))
        bulk.insert(connection, calls, [place | call for call in columns.of_calls(new)])
    elif isinstance(old, InputMessage) and (old_title := title_of([old])):
        title = title_of([new])
        taken_from_it = session.filter_by(title=old_title)
        connection.execute(taken_from_it.values(title=title, search_title=title and search_text(title)))
