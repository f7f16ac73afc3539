"""Moves the files that releases 0.1 and 0.2 stored inside events to the tables of files."""

import sqlalchemy as sa

from agent_events.core.ids import new_id
from agent_events.errors import StorageError
from agent_events.storage.db import bulk
from agent_events.storage.db.bodies import from_body, to_body
from agent_events.storage.db.schema import Tables
from agent_events.storage.files import rows
from agent_events.storage.files.references import Contents, without_bytes
from agent_events.storage.files.rows import CHUNK_BYTES, IN_DATABASE, insert_chunk


def move_all(connection: sa.Connection, tables: Tables) -> None:
    """Reads one row at a time, since each may hold many megabytes."""
    sessions, is_in_a_file = tables.sessions.c, '"kind":"file"'
    for table, key, may_have_one in (
        (tables.messages, ("seq",), tables.messages.c.body.contains(is_in_a_file)),
        (tables.journal, ("after_seq", "tick"), tables.journal.c.body.contains(is_in_a_file)),
        (tables.events, ("seq",), tables.events.c.type == "checkpoint"),
    ):
        places = sa.select(sessions.owner, *table.c[("session_id", *key)])
        for owner, *place in connection.execute(
            places.where(sessions.id == table.c.session_id, may_have_one)
        ).all():
            _move(connection, tables, table, dict(zip(("session_id", *key), place, strict=True)), owner)


def _move(
    connection: sa.Connection, tables: Tables, table: sa.Table, place: bulk.Row, owner: str | None
) -> None:
    contents: Contents = {}
    try:
        body = connection.execute(sa.select(table.c.body).filter_by(**place)).scalar_one()
        event = without_bytes(from_body(body), contents)
    except StorageError:  # a damaged row stays as it is
        return
    for digest, data in contents.items():
        file = rows.StoredFile(rows.file_id(owner, digest), owner, digest, len(data), IN_DATABASE + new_id())
        if not rows.listed(connection, tables, tables.files.c.id == file.id):
            for position, start in enumerate(range(0, len(data), CHUNK_BYTES)):
                insert_chunk(connection, tables, file.blob, position, data[start : start + CHUNK_BYTES])
            bulk.insert(connection, tables.files, [file._asdict()])
        use = {"session_id": place["session_id"], "file_id": file.id, "waiting_run_id": ""}
        bulk.insert(connection, tables.file_uses, [use], "ON CONFLICT DO NOTHING")
    if contents:
        connection.execute(table.update().filter_by(**place).values(body=to_body(event)))
