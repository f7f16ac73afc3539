"""The operator's commands that manage one session without a run."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from agent_events.cli import operating as option
from agent_events.cli.operating import SCORES, on_store, with_store
from agent_events.cli.tables import print_json, print_rows
from agent_events.cli.terminal import Db, TablePrefix, fail
from agent_events.core.json import parse_object
from agent_events.core.scope import Scope

if TYPE_CHECKING:
    from agent_events.storage import Store

_BRANCH_COLUMNS = ("id", "is_current", "messages", "outcome", "updated_at", "title")


@on_store("owner", writes=True)
async def rename(
    store: "Store",
    session_id: option.SessionId,
    title: Annotated[str, typer.Argument(help="The new title.")],
    *,
    owner: Scope,
) -> None:
    """Give a session a title."""
    await store.update_session(session_id, owner=owner, title=title)
    print(f"Renamed the session {session_id!r}.")


@on_store("owner", writes=True)
async def archive(store: "Store", session_id: option.SessionId, *, owner: Scope) -> None:
    """Take a session out of its user's list of threads. Nothing is deleted."""
    await store.update_session(session_id, owner=owner, archived=True)
    print(f"Archived the session {session_id!r}.")


@on_store("owner", writes=True)
async def unarchive(store: "Store", session_id: option.SessionId, *, owner: Scope) -> None:
    """Put an archived session back into its user's list of threads."""
    await store.update_session(session_id, owner=owner, archived=False)
    print(f"Unarchived the session {session_id!r}.")


def metadata(
    session_id: option.SessionId,
    db: Db,
    new: Annotated[str | None, typer.Argument(metavar="[JSON]", help="An object to replace it with.")] = None,
    owner: option.Owner = None,
    table_prefix: TablePrefix = "",
) -> None:
    """Print a session's metadata, or replace it."""
    scope = option.scope(owner)
    if new is None:
        print_json(
            with_store(db, table_prefix, lambda store: store.session(session_id, owner=scope)).metadata
        )
        return
    if (given := parse_object(new)) is None:
        fail('Metadata is a JSON object, such as {"folder": "work"}.', 2)
    with_store(
        db,
        table_prefix,
        lambda store: store.update_session(session_id, owner=scope, metadata=given),
        writes=True,
    )
    print(f"Replaced the metadata of the session {session_id!r}.")


@on_store("owner", writes=True)
async def rate(
    store: "Store",
    session_id: option.SessionId,
    message_id: Annotated[str, typer.Argument(metavar="MESSAGE", help="The message's id.")],
    rating: Annotated[Literal["up", "down", "none"], typer.Argument(help="none takes feedback back.")],
    comment: Annotated[str | None, typer.Option(help="What was good or bad about it.")] = None,
    *,
    owner: Scope,
) -> None:
    """Give feedback on a message."""
    score: Any = SCORES.get(rating)
    await store.set_feedback(session_id, message_id, score, comment, owner=owner)
    print("Stored the feedback." if score else "Took the feedback back.")


@on_store("owner")
async def branches(
    store: "Store",
    session_id: option.SessionId,
    as_json: option.AsJson = False,
    as_csv: option.AsCsv = False,
    *,
    owner: Scope,
) -> None:
    """List the branches that edits and regenerates have made, oldest first."""
    found = await store.branches(session_id, owner=owner)
    print_rows([each.model_dump() for each in found], _BRANCH_COLUMNS, as_json, as_csv)


@on_store("owner", writes=True)
async def switch(
    store: "Store",
    session_id: option.SessionId,
    branch_id: Annotated[str, typer.Argument(metavar="BRANCH", help="An id that `branches` printed.")],
    *,
    owner: Scope,
) -> None:
    """Make a branch the one that the conversation goes on from."""
    await store.switch_branch(session_id, branch_id, owner=owner)
    print(f"The session is on the branch {branch_id!r}.")
