"""What the operator's commands share: their options, and a store to work on."""

import logging
import re
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer

from agent_events.cli.terminal import escaped, fail
from agent_events.core.logs import logger
from agent_events.core.scope import EVERYONE, Scope
from agent_events.errors import ConflictError, NotFoundError, StorageError

if TYPE_CHECKING:
    from agent_events.storage import Store

T = TypeVar("T")

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def moment(text: str) -> datetime:
    """Parses an age such as `30d`, or an ISO time, which is UTC unless it says otherwise."""
    try:
        if age := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", text):
            return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: float(age[1])})
        given = datetime.fromisoformat(text)
        return given.astimezone(UTC) if given.tzinfo else given.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise typer.BadParameter(
            "Give an age such as 90m, 12h or 30d, or a time such as 2026-01-31."
        ) from None


def scope(owner: str | None) -> Scope:
    """Reads `--owner`. Without it, an operator reaches everyone's sessions."""
    return EVERYONE if owner is None else owner


SessionId = Annotated[
    str, typer.Argument(metavar="ID", help="The session's id, or with --owner the thread's.")
]
Owner = Annotated[
    Any, typer.Option(parser=str, callback=scope, metavar="NAME", help="Only this owner's sessions.")
]
Since = Annotated[
    datetime | None,
    typer.Option(parser=moment, metavar="WHEN", help="From this age (12h) or time (2026-01-31)."),
]
Until = Annotated[
    datetime | None, typer.Option(parser=moment, metavar="WHEN", help="Before this age or time.")
]
Model = Annotated[
    str | None, typer.Option(help="Only with this model, by the name asked for or the one that answered.")
]
Tool = Annotated[str | None, typer.Option(help="Only with a call of this tool.")]
Text = Annotated[
    str | None, typer.Option(help="Only with this text, whatever its case and accents, or this id.")
]
Author = Annotated[str | None, typer.Option(help="Only with messages by this agent.")]
Rating = Literal["up", "down", "any"]
Feedback = Annotated[Rating | None, typer.Option(help="Only with this feedback.")]
Archived = Annotated[
    bool | None,
    typer.Option("--archived/--not-archived", help="Only sessions that are archived, or are not."),
]
Session = Annotated[str | None, typer.Option(metavar="ID", help="Only this session.")]
RunId = Annotated[str | None, typer.Option("--run", metavar="ID", help="Only this run.")]
AllBranches = Annotated[bool, typer.Option("--all", help="Also what edits and regenerates cut off.")]
Limit = Annotated[int, typer.Option(min=1, help="The size of a page.")]
After = Annotated[str | None, typer.Option(metavar="KEY", help="The key that the page before printed.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
AsCsv = Annotated[bool, typer.Option("--csv", help="Print CSV.")]

SCORES = {"up": 1, "down": -1, "any": "any", None: None}


class _Warnings(logging.Handler):
    """Prints each of the store's warnings once, such as that of a damaged row."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._printed: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._printed:
            self._printed.add(message)
            typer.echo(f"Warning: {escaped(message)}", err=True)


def with_store(
    db: str,
    table_prefix: str,
    work: Callable[["Store"], Awaitable[T]],
    *,
    writes: bool = False,
    create: bool = False,
    prices: Path | None = None,
) -> T:
    """Opens the store and runs `work` on it.

    An error that the operator can fix ends the command with its message.
    """
    import asyncio

    from agent_events.storage import Store

    async def run() -> T:
        store = Store(db, table_prefix=table_prefix, read_only=not writes, create=create, prices=prices)
        async with store:
            return await work(store)

    logger.addHandler(warnings := _Warnings())
    try:
        return asyncio.run(run())
    except (StorageError, NotFoundError, ConflictError, ValueError) as error:
        fail(error)
    finally:
        logger.removeHandler(warnings)
