"""The operator's commands that move, stop and remove sessions, and look after the database."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, BinaryIO

import typer

from agent_events.cli import operating as option
from agent_events.cli.operating import moment, with_store
from agent_events.cli.terminal import Db, Prices, TablePrefix, fail

if TYPE_CHECKING:
    from agent_events.storage import Store


@contextmanager
def _opened(path: str, mode: str) -> Iterator[BinaryIO]:
    try:
        with ExitStack() as stack:
            standard = (sys.stdin if mode == "rb" else sys.stdout).buffer
            file = standard if path == "-" else stack.enter_context(open(path, mode))
            yield file  # type: ignore[misc]
    except BrokenPipeError:
        raise
    except OSError as error:
        fail(f"Cannot {'read' if mode == 'rb' else 'write'} {path}: {error.strerror}.")


def _is_a_database(path: str) -> bool:
    path = path.removesuffix("-wal").removesuffix("-shm")  # these hold a database's latest commits
    if not os.path.isfile(path):
        return False
    with _opened(path, "rb") as file:
        return file.read(15) == b"SQLite format 3"


def export(
    db: Db,
    session_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="One session. All by default.")
    ] = None,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="- is standard output.")
    ] = "-",
    owner: option.Owner = None,
    since: option.Since = None,
    until: option.Until = None,
    table_prefix: TablePrefix = "",
) -> None:
    """Write sessions as JSON Lines, which `import` reads. Live runs are left out."""
    from rich.console import Console
    from rich.progress import Progress

    if _is_a_database(output):
        fail(f"{output} is a SQLite database, which the export would overwrite.", 2)

    async def write(store: "Store") -> None:
        if session_id is not None:
            await store.session(session_id, owner=owner)  # before the file is emptied
        console = Console(stderr=True)
        is_hidden = not console.is_terminal or (output == "-" and sys.stdout.isatty())
        with (
            _opened(output, "wb") as file,
            Progress(console=console, disable=is_hidden, redirect_stdout=False) as bar,
        ):
            task = bar.add_task("Exporting", total=None)

            def advance(done: int, due: int) -> None:
                bar.update(task, completed=done, total=due)

            async for line in store.export(
                session_id, owner=owner, since=since, until=until, on_progress=advance
            ):
                file.write(line.replace(b"\x7f", b"\\u007f"))

    with_store(db, table_prefix, write)


def import_(
    db: Db,
    file: Annotated[str, typer.Argument(help="An export, or - for standard input.")] = "-",
    owner: Annotated[str | None, typer.Option(help="Give the sessions to this owner.")] = None,
    prices: Prices = None,
    table_prefix: TablePrefix = "",
) -> None:
    """Add the runs of an export that the database lacks."""
    with _opened(file, "rb") as lines:
        count = with_store(
            db,
            table_prefix,
            lambda store: store.import_(lines, owner=option.scope(owner)),
            writes=True,
            create=True,
            prices=prices,
        )
    print(f"Imported {_counted(count, 'run')}.")


def cancel(
    session_id: option.SessionId,
    db: Db,
    owner: option.Owner = None,
    run_id: option.RunId = None,
    table_prefix: TablePrefix = "",
) -> None:
    """Ask a session's live run to stop, in whatever process it is."""
    if not with_store(
        db, table_prefix, lambda store: store.cancel(session_id, run_id=run_id, owner=owner), writes=True
    ):
        fail(f"The session {session_id!r} has no such live run.")
    print("Asked the run to stop.")


def delete(
    session_id: option.SessionId, db: Db, owner: option.Owner = None, table_prefix: TablePrefix = ""
) -> None:
    """Delete a session for good."""
    with_store(db, table_prefix, lambda store: store.delete(session_id, owner=owner), writes=True)
    print(f"Deleted the session {session_id!r}.")


def prune(
    db: Db,
    older_than: Annotated[
        datetime, typer.Option(parser=moment, metavar="WHEN", help="An age (30d) or a time (2026-01-31).")
    ],
    owner: option.Owner = None,
    table_prefix: TablePrefix = "",
) -> None:
    """Delete for good the sessions that have been idle for this long."""
    count = with_store(db, table_prefix, lambda store: store.prune(older_than, owner=owner), writes=True)
    print(f"Deleted {_counted(count, 'session')}.")


def migrate(db: Db, prices: Prices = None, table_prefix: TablePrefix = "") -> None:
    """Bring the database to this release's schema. Stop the workers of the earlier release first."""
    with_store(db, table_prefix, lambda store: store.ping(), writes=True, prices=prices)
    print("The database is up to date.")


def reprice(
    db: Db,
    prices: Prices = None,
    owner: option.Owner = None,
    since: option.Since = None,
    until: option.Until = None,
    model: option.Model = None,
    table_prefix: TablePrefix = "",
) -> None:
    """Work out the cost of stored turns again. A turn whose model has no price keeps its cost."""
    count = with_store(
        db,
        table_prefix,
        lambda store: store.reprice(owner=owner, since=since, until=until, model=model),
        writes=True,
        prices=prices,
    )
    print(f"Changed the cost of {_counted(count, 'turn')}.")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
