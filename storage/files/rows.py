"""The rows of files, of their uses and of loose blobs. Each function is a share of one transaction."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import sqlalchemy as sa

from agent_events.core.limits import MIB
from agent_events.errors import StorageError
from agent_events.storage.db import bulk
from agent_events.storage.db.event_rows import now
from agent_events.storage.db.schema import Tables

Condition = sa.ColumnElement[bool]

IN_DATABASE = "db-"
"""How the key of a blob in the database begins."""
CHUNK_BYTES = MIB
"""The size of such a blob's rows. Stored blobs depend on it."""
_LONGEST_WRITE = timedelta(days=1)
"""After this long, a blob that is still being written is taken for what a dead worker left."""
_ROWS_A_STEP = 500


class StoredFile(NamedTuple):
    id: str
    owner: str | None
    digest: str
    size: int
    blob: str


class Use(NamedTuple):
    """Files that a session refers to."""

    session_id: str
    owner: str | None
    digests: Collection[str]
    waiting_run_id: str = ""
    """Set for a waiting message. The use then lasts only while that waits."""


class Missing(Exception):
    """A transaction would refer to files that are not stored."""

    def __init__(self, uses: Sequence[Use]) -> None:
        self.uses = uses


class OverQuota(Exception):
    """An owner's files would take more room than she has."""


def file_id(owner: str | None, digest: str) -> str:
    return hashlib.sha256(f"{digest} {owner!a}".encode()).hexdigest()


def listed(connection: sa.Connection, tables: Tables, *which: Condition) -> list[StoredFile]:
    query = sa.select(*tables.files.c[StoredFile._fields]).where(*which).limit(_ROWS_A_STEP)
    return list(map(StoredFile._make, connection.execute(query)))


def is_used_by(tables: Tables, *sessions: Condition) -> Condition:
    """Builds the condition that a file has a use in one of those sessions."""
    uses = tables.file_uses.c
    return sa.exists().where(
        uses.file_id == tables.files.c.id, uses.session_id == tables.sessions.c.id, *sessions
    )


def bytes_of(connection: sa.Connection, tables: Tables, owner: str | None) -> int:
    files = tables.files.c
    query = sa.select(sa.func.sum(files.size)).where(files.owner == owner)
    return int(connection.scalar(query) or 0)


def begin_blob(connection: sa.Connection, tables: Tables, blob: str) -> None:
    _loosen(connection, tables, [blob], now() + _LONGEST_WRITE)


def insert_chunk(connection: sa.Connection, tables: Tables, key: str, position: int, data: bytes) -> None:
    row = {"blob": key, "position": position, "data": data}
    bulk.insert(connection, tables.file_chunks, [row], "ON CONFLICT DO NOTHING")


def abandon_blob(connection: sa.Connection, tables: Tables, blob: str) -> None:
    connection.execute(tables.loose_blobs.update().filter_by(blob=blob).values(delete_at=now()))


def add(
    connection: sa.Connection, tables: Tables, file: StoredFile, expires_at: datetime, quota: int | None
) -> None:
    """Adds a file whose blob is written. If the owner has that file already, the new blob is given up."""
    if quota is not None:
        connection.execute(sa.select(tables.file_settings).with_for_update())  # one upload at a time
        is_new = not listed(connection, tables, tables.files.c.id == file.id)
        if is_new and bytes_of(connection, tables, file.owner) + file.size > quota:
            raise OverQuota
    loose = tables.loose_blobs
    if not connection.execute(
        loose.delete().filter_by(blob=file.blob).where(loose.c.delete_at > now())
    ).rowcount:
        if listed(connection, tables, tables.files.c.id == file.id):  # an earlier try has landed
            return
        raise StorageError("The file was given up before it was whole.")
    row, renew = file._asdict() | {"expires_at": expires_at}, "SET expires_at = excluded.expires_at"
    [[kept]] = bulk.upsert(connection, tables.files, [row], f"ON CONFLICT (id) DO UPDATE {renew}", ["blob"])
    if kept != file.blob:
        _loosen(connection, tables, [file.blob], now())


def use(connection: sa.Connection, tables: Tables, uses: Sequence[Use]) -> None:
    """Adds uses, or raises `Missing`. An upload that is used no longer expires."""
    rows = [
        {"session_id": each.session_id, "file_id": key, "waiting_run_id": each.waiting_run_id}
        for each in uses
        for key in (file_id(each.owner, digest) for digest in each.digests)
    ]
    if not rows:
        return
    files, found = tables.files, set[str]()
    for those in _in_steps(files, {row["file_id"] for row in rows}):
        found.update(_lock(connection, files, those))
        connection.execute(files.update().where(those).values(expires_at=None))
    if missing := [
        each._replace(digests=lacking)
        for each in uses
        if (lacking := [digest for digest in each.digests if file_id(each.owner, digest) not in found])
    ]:
        raise Missing(missing)
    bulk.insert(connection, tables.file_uses, rows, "ON CONFLICT DO NOTHING")


def release(connection: sa.Connection, tables: Tables, which: Condition) -> None:
    """Deletes those uses, and frees the files that they were the last of."""
    files, uses = tables.files, tables.file_uses
    ids = set(connection.scalars(uses.delete().where(which).returning(uses.c.file_id)))
    for those in _in_steps(files, ids):
        free(connection, tables, those, files.c.expires_at.is_(None))


def free(connection: sa.Connection, tables: Tables, *which: Condition) -> None:
    """Frees those of the files that have no use. The others are no longer uploads that may expire."""
    files = tables.files
    is_unused = ~sa.exists().where(tables.file_uses.c.file_id == files.c.id)
    # A statement after the lock sees the uses that were committed while we waited for it.
    for locked in _in_steps(files, _lock(connection, files, *which)):
        blobs = connection.scalars(files.delete().where(locked, is_unused).returning(files.c.blob)).all()
        connection.execute(files.update().where(locked).values(expires_at=None))
        _loosen(connection, tables, blobs, now())


def has_stopped_waiting(tables: Tables) -> Condition:
    """Builds the condition that a use is of a message that has been withdrawn, or has become a run."""
    uses, inbox = tables.file_uses.c, tables.inbox.c
    waits = sa.exists().where(inbox.session_id == uses.session_id, inbox.run_id == uses.waiting_run_id)
    return (uses.waiting_run_id != sa.literal_column("''")) & ~waits


def has_expired(tables: Tables) -> Condition:
    return tables.files.c.expires_at <= now()


def due_blobs(connection: sa.Connection, tables: Tables) -> Sequence[str]:
    loose = tables.loose_blobs.c
    query = sa.select(loose.blob).where(loose.delete_at <= now()).order_by(loose.delete_at)
    return connection.scalars(query.limit(_ROWS_A_STEP)).all()


def forget_blob(connection: sa.Connection, tables: Tables, blob: str) -> None:
    connection.execute(tables.loose_blobs.delete().filter_by(blob=blob))


def _in_steps(files: sa.Table, ids: Iterable[str]) -> list[Condition]:
    """Builds conditions for these files, in order, each with few enough parameters for a statement."""
    ordered = sorted(ids)
    return [files.c.id.in_(ordered[at : at + _ROWS_A_STEP]) for at in range(0, len(ordered), _ROWS_A_STEP)]


def _lock(connection: sa.Connection, files: sa.Table, *which: Condition) -> set[str]:
    """Locks files in the order of their ids, so that no two writers deadlock."""
    return set(connection.scalars(sa.select(files.c.id).where(*which).order_by(files.c.id).with_for_update()))


def _loosen(connection: sa.Connection, tables: Tables, blobs: Iterable[str], delete_at: datetime) -> None:
    rows = [{"blob": blob, "delete_at": delete_at} for blob in blobs]
    bulk.insert(connection, tables.loose_blobs, rows, "ON CONFLICT DO NOTHING")
