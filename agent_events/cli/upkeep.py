"""The operator's commands that move, stop and remove sessions, and look after the database."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO

import typer

from agent_events.cli import operating as option
from agent_events.cli.operating import moment, on_store, with_store
from agent_events.cli.terminal import Db, Prices, TablePrefix, fail
from agent_events.core.scope import Scope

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


@on_store("owner", "since", "until")
async def export(
    store: "Store",
    session_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="One session. All by default.")
    ] = None,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="- is standard output.")
    ] = "-",
    **bounds: Any,
) -> None:
    """Write sessions as JSON Lines, which `import` reads. Live runs are left out."""
    from rich.console import Console
    from rich.progress import Progress

    if _is_a_database(output):
        fail(f"{output} is a SQLite database, which the export would overwrite.", 2)

    if session_id is not None:
        await store.session(session_id, owner=bounds["owner"])  # before the file is emptied
    console = Console(stderr=True)
    is_hidden = not console.is_terminal or (output == "-" and sys.stdout.isatty())
    with (
        _opened(output, "wb") as file,
        Progress(console=console, disable=is_hidden, redirect_stdout=False) as bar,
    ):
        task = bar.add_task("Exporting", total=None)

        def advance(done: int, due: int) -> None:
            bar.update(task, completed=done, total=due)

        async for line in store.export(session_id, on_progress=advance, **bounds):
            file.write(line.replace(b"\x7f", b"\\u007f"))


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


@on_store("owner", writes=True)
async def cancel(
    store: "Store", session_id: option.SessionId, run_id: option.RunId = None, *, owner: Scope
) -> None:
    """Ask a session's live run to stop, in whatever process it is."""
    if not await store.cancel(session_id, run_id=run_id, owner=owner):
        fail(f"The session {session_id!r} has no such live run.")
    print("Asked the run to stop.")


@on_store("owner", writes=True)
async def delete(store: "Store", session_id: option.SessionId, *, owner: Scope) -> None:
    """Delete a session for good."""
    await store.delete(session_id, owner=owner)
    print(f"Deleted the session {session_id!r}.")


@on_store("owner", writes=True)
async def prune(
    store: "Store",
    older_than: Annotated[
        datetime, typer.Option(parser=moment, metavar="WHEN", help="An age (30d) or a time (2026-01-31).")
    ],
    *,
    owner: Scope,
) -> None:
    """Delete for good the sessions that have been idle for this long."""
    count = await store.prune(older_than, owner=owner)
    print(f"Deleted {_counted(count, 'session')}.")


@on_store(writes=True)
async def erase(store: "Store", owner: Annotated[str, typer.Option(help="Whose data to erase.")]) -> None:
    """Delete for good all that an owner has. The ledger keeps her amounts without her name."""
    print(f"Erased {_counted(await store.erase(owner), 'session')}.")


@on_store("prices", writes=True)
async def migrate(store: "Store") -> None:
    """Bring the database to this release's schema. Stop the workers of the earlier release first."""
    await store.ping()
    print("The database is up to date.")


@on_store("prices", "owner", "since", "until", "model", writes=True)
async def reprice(store: "Store", **filters: Any) -> None:
    """Work out the cost of stored turns again. A turn whose model has no price keeps its cost."""
    count = await store.reprice(**filters)
    print(f"Changed the cost of {_counted(count, 'turn')}.")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
