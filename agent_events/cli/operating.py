"""What the operator's commands share: their options, and a store to work on."""

import re
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from agent_events.cli.terminal import fail
from agent_events.errors import ConflictError, NotFoundError, StorageError

if TYPE_CHECKING:
    from agent_events.storage import Store

T = TypeVar("T")

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def moment(text: str) -> datetime:
    """An age such as `30d`, or an ISO time, which is UTC unless it says otherwise."""
    try:
        if age := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", text):
            return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: float(age[1])})
        given = datetime.fromisoformat(text)
        return given.astimezone(UTC) if given.tzinfo else given.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise typer.BadParameter(
            "Give an age such as 90m, 12h or 30d, or a time such as 2026-01-31."
        ) from None


SessionId = Annotated[str, typer.Argument(metavar="ID", help="The session's id.")]
Owner = Annotated[str | None, typer.Option(help="Only this owner's sessions.")]
Since = Annotated[
    datetime | None,
    typer.Option(parser=moment, metavar="WHEN", help="From this age (12h) or time (2026-01-31)."),
]
Until = Annotated[
    datetime | None, typer.Option(parser=moment, metavar="WHEN", help="Before this age or time.")
]
Model = Annotated[str | None, typer.Option(help="Only with this model.")]
Tool = Annotated[str | None, typer.Option(help="Only with a call of this tool.")]
Text = Annotated[str | None, typer.Option(help="Only with this text, in any case.")]
Session = Annotated[str | None, typer.Option(metavar="ID", help="Only this session.")]
RunId = Annotated[str | None, typer.Option("--run", metavar="ID", help="Only this run.")]
AllBranches = Annotated[bool, typer.Option("--all", help="Also what edits and regenerates cut off.")]
Limit = Annotated[int, typer.Option(min=1, help="The size of a page.")]
After = Annotated[str | None, typer.Option(metavar="KEY", help="The key that the page before printed.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
AsCsv = Annotated[bool, typer.Option("--csv", help="Print CSV.")]


def with_store(
    db: str,
    table_prefix: str,
    work: Callable[["Store"], Awaitable[T]],
    *,
    writes: bool = False,
    create: bool = False,
) -> T:
    """Runs `work` on the store. An error that the operator can mend ends the command with its message."""
    import asyncio

    from agent_events.storage import Store

    async def run() -> T:
        async with Store(db, table_prefix=table_prefix, read_only=not writes, create=create) as store:
            return await work(store)

    try:
        return asyncio.run(run())
    except (StorageError, NotFoundError, ConflictError, ValueError) as error:
        fail(error)
