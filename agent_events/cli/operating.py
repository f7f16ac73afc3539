"""What the operator's commands share: their options, and a store to work on."""

import logging
import re
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from functools import partial, update_wrapper
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer

from agent_events.cli.terminal import Db, Prices, TablePrefix, escaped, fail
from agent_events.core.logs import logger
from agent_events.core.scope import EVERYONE, Scope
from agent_events.errors import ConflictError, NotFoundError, StorageError

if TYPE_CHECKING:
    from agent_events.storage import Store

T = TypeVar("T")
Command = Callable[..., None]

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


SessionId = Annotated[
    str, typer.Argument(metavar="ID", help="The session's id, or with --owner the thread's.")
]
Owner = Annotated[str | None, typer.Option(help="Only this owner's sessions.")]
RunId = Annotated[str | None, typer.Option("--run", metavar="ID", help="Only this run.")]
AllBranches = Annotated[bool, typer.Option("--all", help="Also what edits and regenerates cut off.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
AsCsv = Annotated[bool, typer.Option("--csv", help="Print CSV.")]

SCORES = {"up": 1, "down": -1, "any": "any"}
PAGING = ("limit", "after")


def _option(kind: Any, help: str, *flags: str, default: Any = None, **more: Any) -> tuple[Any, Any]:
    return Annotated[kind, typer.Option(*flags, help=help, **more)], default


_SHARED: dict[str, tuple[Any, Any]] = {
    "db": (Db, Parameter.empty),
    "table_prefix": (TablePrefix, ""),
    "prices": (Prices, None),
    "owner": (Owner, None),
    "org": _option(str | None, "Only this organisation's sessions."),
    "agent": _option(str | None, "Only the sessions of this served agent."),
    "error_code": _option(str | None, "Only what failed with this code.", metavar="CODE"),
    "has": _option(
        list[str] | None,
        "Only with an error, call, invalid_call, result, failed_call, retry, waiting_message, open_question "
        "or failing_hook. Repeat it for several.",
        metavar="TRAIT",
    ),
    "missing": _option(
        list[str] | None, "Only with no model, author, usage, cost, owner, org or agent.", metavar="FIELD"
    ),
    "sort": _option(str | None, "Sort by a column, and with a minus the largest first.", metavar="[-]COLUMN"),
    "session_id": _option(str | None, "Only this session.", "--session", metavar="ID"),
    "since": _option(
        datetime | None, "From this age (12h) or time (2026-01-31).", parser=moment, metavar="WHEN"
    ),
    "until": _option(datetime | None, "Before this age or time.", parser=moment, metavar="WHEN"),
    "model": _option(str | None, "Only with this model, by the name asked for or the one that answered."),
    "tool": _option(str | None, "Only with a call of this tool."),
    "author": _option(str | None, "Only with messages by this agent."),
    "text": _option(
        str | None, "Only with this text, whatever its case and accents, or this id.", "--text", "--search"
    ),
    "feedback": _option(Literal["up", "down", "any"] | None, "Only with this feedback."),
    "score": _option(Literal["up", "down"] | None, "Only this score."),
    "archived": _option(
        bool | None, "Only sessions that are archived, or are not.", "--archived/--not-archived"
    ),
    "trace_id": _option(str | None, "Only the runs of this trace.", "--trace", metavar="ID"),
    "limit": _option(int, "The size of a page.", default=50, min=1),
    "after": _option(str | None, "The key that the page before printed.", metavar="KEY"),
}
"""The options that are keywords of `Store` or of its methods, each with its type and its default."""


def scope(owner: str | None) -> Scope:
    """Reads `--owner`. Without it, an operator reaches everyone's sessions."""
    return EVERYONE if owner is None else owner


def on_store(*shared: str, writes: bool = False) -> Callable[[Callable[..., Awaitable[None]]], Command]:
    """Makes a command of an async function whose first argument is an open store.

    The function's other positional parameters are its own options. The command also takes `--db`,
    `--table-prefix` and the `shared` options, which the function gets as keywords for the store's methods.
    """

    def decorate(work: Callable[..., Awaitable[None]]) -> Command:
        def command(db: str, table_prefix: str, prices: Path | None = None, **given: Any) -> None:
            for name in given.keys() & {"owner", "feedback", "score"}:
                given[name] = scope(given[name]) if name == "owner" else SCORES.get(given[name])
            with_store(db, table_prefix, partial(work, **given), writes=writes, prices=prices)

        _, *own = (
            each for each in signature(work).parameters.values() if each.kind is each.POSITIONAL_OR_KEYWORD
        )
        added = [
            Parameter(name, Parameter.KEYWORD_ONLY, annotation=_SHARED[name][0], default=_SHARED[name][1])
            for name in ("db", *shared, "table_prefix")
        ]
        update_wrapper(command, work)
        vars(command)["__signature__"] = Signature([*own, *added])
        command.__annotations__ = {each.name: each.annotation for each in (*own, *added)}
        return command

    return decorate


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
