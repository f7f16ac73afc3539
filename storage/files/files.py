"""`Store.files`: writes, reads and frees files."""

import asyncio
import hashlib
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Awaitable,
    Callable,
    Iterable,
    Mapping,
    Sequence,
)
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import TypeVar

import sqlalchemy as sa

from agent_events.core.ids import new_id
from agent_events.core.logs import logger
from agent_events.core.scope import EVERYONE, Scope
from agent_events.errors import StorageError
from agent_events.events import Event
from agent_events.storage.db import threads
from agent_events.storage.db.database import Database, Work
from agent_events.storage.db.event_rows import now
from agent_events.storage.db.threads import Condition
from agent_events.storage.files import rows
from agent_events.storage.files.blobs import (
    Blobs,
    DatabaseBlobs,
    LostBlob,
    ObjectBlobs,
    Place,
    url_of,
)
from agent_events.storage.files.references import Contents, Restorer, digests_in
from agent_events.storage.files.rows import CHUNK_BYTES, Missing, StoredFile

T = TypeVar("T")
E = TypeVar("E", bound=Event)

_SWEEP_SECONDS = 60


class Files:
    """New files go to `place`, or with None to the database."""

    def __init__(self, database: Database, place: Place | None) -> None:
        self.secret = b""
        """A random key that is the same for all who share the database. It is read by `open`."""
        self._database = database
        self._tables = database.tables
        self._place = place
        self._inside = DatabaseBlobs(database)
        self._outside: Blobs | None = None

    async def open(self) -> None:
        """Reads the secret, and notes the place, so that a process which is told none still finds it."""
        table = self._tables.file_settings
        settings = await self._read(lambda each: each.execute(sa.select(table)).one())
        self.secret = settings.secret.encode()
        if self._place is not None:
            self._outside = ObjectBlobs(self._place, self._database.settings.commit_timeout)
            if (url := url_of(self._place)) not in (None, settings.url) and not self._database.read_only:
                await self._write(lambda each: each.execute(table.update().values(url=url)))

    # Writing

    async def add(
        self, owner: str | None, data: AsyncIterable[bytes], quota: int | None = None
    ) -> StoredFile:
        """Stores a file, which expires unless it is used. Raises `OverQuota`, and whatever `data` raises."""
        blobs = self._outside if self._place is not None and self._outside else self._inside
        tables, key, source = self._tables, blobs.prefix + new_id(), _Source(data)
        await self._write(partial(rows.begin_blob, tables=tables, blob=key))
        try:
            await blobs.write(key, source.chunks())
            if source.error:
                raise source.error
            digest = source.hash.hexdigest()
            file = StoredFile(rows.file_id(owner, digest), owner, digest, source.size, key)
            expires_at = now() + timedelta(seconds=self._database.settings.upload_lifetime)
            await self._write(lambda each: rows.add(each, tables, file, expires_at, quota))
        except Exception:
            with suppress(StorageError):  # then the blob falls due by itself
                await self._write(partial(rows.abandon_blob, tables=tables, blob=key))
                await self.delete_loose_blobs()
            raise
        await self.delete_loose_blobs()
        [stored] = await self._listed(tables.files.c.id == file.id) or [file]
        return stored

    async def ensure(self, owner: str | None, contents: Mapping[str, bytes]) -> None:
        """Stores those of the files that the owner does not have."""
        for digest, data in contents.items():
            if not await self._listed(self._tables.files.c.id == rows.file_id(owner, digest)):
                await self.add(owner, in_chunks(data))

    async def supplying(self, contents: Contents, write: Callable[[], Awaitable[T]]) -> T:
        """Awaits a write that uses these files, and stores them whenever it finds some missing."""
        while True:
            try:
                return await write()
            except Missing as missing:
                for use in missing.uses:
                    await self.ensure(use.owner, {digest: contents[digest] for digest in use.digests})

    # Reading

    async def find(self, key: str, *, owner: Scope = EVERYONE) -> StoredFile | None:
        """Finds a file by its id or its digest."""
        return next(iter(await self.find_all(key, owner=owner)), None)

    async def find_all(self, key: str, *, owner: Scope = EVERYONE) -> list[StoredFile]:
        """Is `find` for every owner who has a file with that digest."""
        return await self._named(key, *threads.owned(self._tables.files, owner))

    async def find_in_thread(self, key: str, thread_id: str, *, owner: str | None) -> StoredFile | None:
        sessions = self._tables.sessions
        which = sessions.c.thread_id == thread_id, *threads.owned(sessions, owner)
        return next(iter(await self._named(key, rows.is_used_by(self._tables, *which))), None)

    async def sizes_in_thread(self, thread_id: str, *, owner: Scope) -> dict[str, int]:
        """Gives the size of each of a thread's files, by its digest."""
        tables, files, uses = self._tables, self._tables.files.c, self._tables.file_uses.c
        query = sa.select(files.digest, files.size).where(
            uses.session_id == threads.session_id_of(tables, threads.Name(owner, thread_id)),
            files.id == uses.file_id,
            *threads.owned(tables.files, owner, by_index=False),
        )
        return await self._read(lambda each: {row.digest: row.size for row in each.execute(query)})

    async def sessions_using(self, file: StoredFile) -> Sequence[str]:
        query = sa.select(self._tables.file_uses.c.session_id).filter_by(file_id=file.id).distinct()
        return await self._read(lambda each: each.scalars(query).all())

    async def is_upload(self, file: StoredFile) -> bool:
        """Tells whether a file was uploaded, and no message has used it since."""
        files = self._tables.files.c
        return bool(await self._listed(files.id == file.id, files.expires_at.is_not(None)))

    async def bytes_of(self, owner: str | None) -> int:
        return await self._read(lambda each: rows.bytes_of(each, self._tables, owner))

    async def read(self, file: StoredFile, start: int = 0, stop: int | None = None) -> AsyncGenerator[bytes]:
        """Yields the bytes from `start` up to `stop`, a piece at a time."""
        if span := range(file.size)[start:stop]:
            async for piece in (await self._holder(file.blob)).read(file.blob, span, file.size):
                yield piece

    async def content(self, file: StoredFile) -> bytes:
        return b"".join([piece async for piece in self.read(file)])

    async def restorer(self, session_id: str, events: Iterable[Event], *, strict: bool = False) -> Restorer:
        """Reads the files that these events of a session refer to.

        A file whose bytes are lost stays a reference, so that the session goes on. With `strict` it raises.
        """
        tables, contents = self._tables, Contents()
        for digest in {digest for event in events for digest in digests_in(event)}:
            is_its = rows.is_used_by(tables, tables.sessions.c.id == session_id)
            for file in await self._listed(tables.files.c.digest == digest, is_its):
                try:
                    contents[digest] = await self.content(file)
                except LostBlob as error:
                    if strict:
                        raise
                    logger.error("A file of the session %r cannot be read. %s", session_id, error)
            if strict and digest not in contents:
                raise StorageError(f"The session {session_id!r} was deleted while its files were read.")
        return Restorer(contents)

    async def restored(self, session_id: str, event: E, *, strict: bool = False) -> E:
        """Returns one event of a session with its files' bytes."""
        return (
            (await self.restorer(session_id, [event], strict=strict))(event) if digests_in(event) else event
        )

    # Freeing

    async def erase(self, owner: str) -> None:
        """Frees all of an owner's files that no session uses, and so also her uploads."""
        await self._write(lambda each: rows.free(each, self._tables, self._tables.files.c.owner == owner))
        await self.delete_loose_blobs()

    async def sweep(self) -> None:
        """Frees expired uploads and the files of withdrawn messages, and deletes the loose blobs."""
        tables = self._tables
        ended, expired = rows.has_stopped_waiting(tables), rows.has_expired(tables)
        # Reading first leaves an idle database without writes.
        if await self._read(lambda each: each.scalar(sa.select(sa.exists().where(ended)))):
            await self._write(lambda each: rows.release(each, tables, ended))
        if await self._listed(expired):
            await self._write(lambda each: rows.free(each, tables, expired))
        await self.delete_loose_blobs()

    async def keep_sweeping(self) -> None:
        while True:
            await asyncio.sleep(min(_SWEEP_SECONDS, self._database.settings.upload_lifetime))
            with suppress(StorageError):
                await self.sweep()

    async def delete_loose_blobs(self) -> None:
        """Deletes the blobs that are due. After a failure, the next sweep tries again."""
        try:
            while due := await self._read(partial(rows.due_blobs, tables=self._tables)):
                for key in due:
                    await (await self._holder(key)).delete(key)
                    await self._write(partial(rows.forget_blob, tables=self._tables, blob=key))
        except StorageError as error:
            logger.warning("The bytes of a freed file are not deleted yet. %s", error)

    async def _holder(self, key: str) -> Blobs:
        if key.startswith(self._inside.prefix):
            return self._inside
        if self._outside is None:
            url = await self._read(lambda each: each.scalar(sa.select(self._tables.file_settings.c.url)))
            if url is None:
                raise StorageError(
                    "Files are kept outside the database. Give the store that place as files=."
                )
            self._outside = ObjectBlobs(url, self._database.settings.commit_timeout)
        return self._outside

    async def _named(self, key: str, *which: Condition) -> list[StoredFile]:
        files = self._tables.files.c
        return await self._listed((files.id == key) | (files.digest == key), *which)

    async def _listed(self, *which: Condition) -> list[StoredFile]:
        return await self._read(lambda each: rows.listed(each, self._tables, *which))

    async def _read(self, work: Work[T]) -> T:
        return await self._database.read(work, retry_seconds=self._database.settings.commit_timeout)

    async def _write(self, work: Work[T]) -> T:
        return await self._database.write(work, retry_seconds=self._database.settings.commit_timeout)


async def in_chunks(data: bytes) -> AsyncGenerator[bytes]:
    for start in range(0, len(data), CHUNK_BYTES):
        yield data[start : start + CHUNK_BYTES]


class _Source:
    """Measures a stream of bytes, and cuts it into chunks of one size."""

    def __init__(self, data: AsyncIterable[bytes]) -> None:
        self.hash = hashlib.sha256()
        self.size = 0
        self.error: Exception | None = None
        """What ended the stream early. Raised into obstore, it would leave the parts of an upload behind."""
        self._data = data

    async def chunks(self) -> AsyncGenerator[bytes]:
        held = bytearray()
        try:
            async for data in self._data:
                self.hash.update(data)
                self.size += len(data)
                held += data
                while len(held) >= CHUNK_BYTES:
                    yield bytes(held[:CHUNK_BYTES])
                    del held[:CHUNK_BYTES]
        except Exception as error:
            self.error = error
        if held and not self.error:
            yield bytes(held)
