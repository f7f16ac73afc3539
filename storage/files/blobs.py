"""Where the bytes lie: in the database, or through obstore in a folder or an object store."""

import os
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import sqlalchemy as sa

from agent_events.core.failures import safe_message
from agent_events.core.iterators import chained
from agent_events.core.limits import MIB
from agent_events.errors import StorageError
from agent_events.storage.db.database import Database
from agent_events.storage.files.rows import CHUNK_BYTES, IN_DATABASE, insert_chunk

if TYPE_CHECKING:
    from obstore.store import ObjectStore

    Place = str | os.PathLike[str] | ObjectStore
else:  # obstore is loaded only where it is used
    Place = Any

_S3_PART_BYTES = 5 * MIB
_PIECE_BYTES = 2 * MIB


class LostBlob(StorageError):
    """The bytes are not where their row says."""


class Blobs(Protocol):
    prefix: str
    """How the keys of its blobs begin, so that a file stays readable when new ones go elsewhere."""

    async def write(self, key: str, chunks: AsyncIterator[bytes]) -> None:
        """Takes chunks of `CHUNK_BYTES`, of which the last may be shorter."""

    def read(self, key: str, span: range, size: int) -> AsyncGenerator[bytes]:
        """Yields a span of a blob of that size, a piece at a time."""

    async def delete(self, key: str) -> None: ...


class DatabaseBlobs:
    """Gives each chunk a transaction, so that a large file holds neither memory nor SQLite's one lock."""

    prefix = IN_DATABASE

    def __init__(self, database: Database) -> None:
        self._database = database
        self._chunks = database.tables.file_chunks
        self._write = partial(database.write, retry_seconds=database.settings.commit_timeout)

    async def write(self, key: str, chunks: AsyncIterator[bytes]) -> None:
        tables, position = self._database.tables, 0
        async for data in chunks:
            await self._write(partial(insert_chunk, tables=tables, key=key, position=position, data=data))
            position += 1

    async def read(self, key: str, span: range, size: int) -> AsyncGenerator[bytes]:
        for start in range(span.start - span.start % CHUNK_BYTES, span.stop, CHUNK_BYTES):
            query = sa.select(self._chunks.c.data).filter_by(blob=key, position=start // CHUNK_BYTES)
            if (data := await self._database.read(partial(sa.Connection.scalar, statement=query))) is None:
                raise LostBlob(f"The database lacks the bytes of {key}.")
            yield _within(span, data, start)

    async def delete(self, key: str) -> None:
        await self._write(lambda connection: connection.execute(self._chunks.delete().filter_by(blob=key)))


class ObjectBlobs:
    prefix = "file-"

    def __init__(self, place: Place, retry_seconds: float) -> None:
        from obstore.store import LocalStore, from_url

        with _as_storage_errors():
            if (url := url_of(place)) is None:
                self._store: Any = place
            elif url.startswith("file:"):
                self._store = LocalStore.from_url(url, mkdir=True)
            else:
                self._store = from_url(url, retry_config={"retry_timeout": timedelta(seconds=retry_seconds)})

    async def write(self, key: str, chunks: AsyncIterator[bytes]) -> None:
        first = await anext(chunks, b"")
        # A stream takes three requests at least, and each of its parts in flight is held in memory.
        data = first if len(first) < CHUNK_BYTES else chained(first, chunks)
        with _as_storage_errors():
            await self._store.put_async(key, data, chunk_size=_S3_PART_BYTES, max_concurrency=1)

    async def read(self, key: str, span: range, size: int) -> AsyncGenerator[bytes]:
        """Asks for one piece at a time, since a request has a time limit and a download may be slow."""
        with _as_storage_errors():
            while span:
                result = await self._get(key, span[:_PIECE_BYTES], size)
                if result.meta["size"] != size:
                    raise LostBlob(f"The file store has other bytes than those of {key}.")
                start = result.range[0]
                async for piece in result.stream(min_chunk_size=_PIECE_BYTES):
                    if wanted := _within(span, bytes(piece), start):
                        yield wanted
                    if not (span := span[len(wanted) :]):
                        return
                    start += len(piece)

    async def _get(self, key: str, span: range, size: int) -> Any:
        from obstore.exceptions import GenericError

        try:
            options = {"range": (span.start, span.stop)} if len(span) < size else {}
            return await self._store.get_async(key, options=options)
        except GenericError as error:
            if "NotPartial" not in str(error):
                raise
        return await self._store.get_async(
            key
        )  # a server, such as rclone's, need not answer a range with 206

    async def delete(self, key: str) -> None:
        with suppress(LostBlob), _as_storage_errors():
            await self._store.delete_async(key)


def _within(span: range, piece: bytes, start: int) -> bytes:
    """Returns what a span has of a piece that begins at `start`."""
    return piece[max(span.start - start, 0) : span.stop - start]


def url_of(place: Place) -> str | None:
    """Returns a place's URL, which for a path is absolute. A store of obstore's has none."""
    if not isinstance(place, str | os.PathLike):
        return None
    return place if isinstance(place, str) and "://" in place else Path(place).absolute().as_uri()


@contextmanager
def _as_storage_errors() -> Iterator[None]:
    from obstore.exceptions import BaseError

    try:
        yield
    except FileNotFoundError as error:
        raise LostBlob("The file store lacks a file or its folder.") from error
    except (BaseError, OSError) as error:
        reason = safe_message(str(error).partition("\n")[0])
        raise StorageError(f"The file store failed: {reason}") from error
