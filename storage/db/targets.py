"""Chooses the `Database` for a path, a URL or an engine."""

import os
import re

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncEngine

from agent_events.errors import StorageError
from agent_events.storage.db.database import Database, Target
from agent_events.storage.db.postgres import Postgres
from agent_events.storage.db.sqlite import Sqlite, SqliteEngine
from agent_events.storage.settings import Settings

_LIBPQ_KEYWORDS = re.compile(r"\s*(host|hostaddr|port|dbname|user|password|service)\s*=")


def database_for(target: Target, settings: Settings) -> Database:
    """Raises `StorageError` for a target that cannot work. It does not connect."""
    if isinstance(target, AsyncEngine):
        kind = SqliteEngine if target.dialect.name == "sqlite" else Postgres
        return kind(target, settings)
    if isinstance(target, sa.URL) and target.get_backend_name() == "postgresql":
        target = target.set(drivername="postgresql+asyncpg")  # so that its text is read by SQLAlchemy's rules
    text = target.render_as_string(hide_password=False) if isinstance(target, sa.URL) else os.fspath(target)
    if re.match(r"postgres(ql)?(\+\w+)?://", text):
        return Postgres(text, settings)
    url = _sqlite_url(target if isinstance(target, sa.URL) else text)
    return Sqlite(url, settings)


def _sqlite_url(target: str | sa.URL) -> sa.URL:
    if not target:
        raise StorageError("The database's path is empty.")
    if isinstance(target, str) and "://" not in target:
        if _LIBPQ_KEYWORDS.match(target):  # or its password would become the name of a file
            raise StorageError("Give PostgreSQL as a URL: postgresql://USER:PASSWORD@HOST/NAME.")
        return sa.URL.create("sqlite", database=os.path.expanduser(target))
    try:
        url = sa.make_url(target)
    except (sa.exc.ArgumentError, ValueError):
        raise StorageError("The database's URL is malformed.") from None
    if url.get_backend_name() != "sqlite":
        raise StorageError(f"{url.get_backend_name()!r} is not supported. Use SQLite or PostgreSQL.")
    if url.host or url.port or url.username or url.password:
        raise StorageError("The database's URL is malformed. Write sqlite:///PATH, or the path alone.")
    return url
