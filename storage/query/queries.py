"""The methods of `Store` that list, change, export, import and delete sessions."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Literal, TypeVar, Unpack, overload

import sqlalchemy as sa

from agent_events.core.scope import EVERYONE, Scope
from agent_events.errors import ConflictError, NotFoundError
from agent_events.storage.db import event_rows, ledger, threads
from agent_events.storage.db.database import Database, Work
from agent_events.storage.db.threads import (
    Condition,
    Name,
    check_scope,
    owned,
)
from agent_events.storage.files.files import Files
from agent_events.storage.follow.changes import Watcher
from agent_events.storage.query import (
    branches,
    costs,
    delete,
    edits,
    export,
    importing,
    lists,
    sizes,
    streaming,
    values,
)
from agent_events.storage.query.conditions import scoped
from agent_events.storage.query.filters import (
    Bounds,
    FeedbackFilters,
    Filters,
    RunFilters,
    TurnFilters,
    check_filters,
    scans,
    scope_of,
)
from agent_events.storage.query.stats import Grouping, run_counts, tool_stats, turn_stats
from agent_events.storage.records import (
    Page,
    RunCount,
    Score,
    Stats,
    StoredBranch,
    StoredMessage,
    StoredRun,
    StoredSession,
    ToolStats,
    UsageTotal,
)
from agent_events.storage.search import index

T = TypeVar("T")


class Queries:
    """The part of `Store` that needs no live run."""

    def __init__(self, database: Database, watcher: Watcher, files: Files) -> None:
        self.files = files
        self._database = database
        self._tables = database.tables
        self._watcher = watcher
        self._settings = database.settings

    async def session(self, session_id: str, *, owner: Scope = EVERYONE) -> StoredSession:
        row = await self._database.read(
            partial(threads.find, tables=self._tables, name=Name(owner, session_id))
        )
        return lists.as_session(row)

    async def sessions(
        self,
        *,
        limit: int = 50,
        after: str | None = None,
        sort: str | None = None,
        **filters: Unpack[Filters],
    ) -> Page[StoredSession]:
        """Lists sessions by their last event, or by `sort`, such as `"owner"` or `"-turns"`."""
        check_filters(filters, Filters)
        return await self._list(
            filters, lambda each: lists.sessions(each, self._tables, filters, limit, after, sort), sort
        )

    async def history(
        self,
        session_id: str,
        *,
        limit: int = 100,
        before: str | None = None,
        owner: Scope = EVERYONE,
        file_bytes: bool = True,
    ) -> Page[StoredMessage]:
        """Lists the current branch's last messages, oldest first. `next` is the `before` of earlier ones."""

        def read(connection: sa.Connection) -> Page[StoredMessage]:
            session = threads.find(connection, self._tables, Name(owner, session_id))
            return lists.history(connection, self._tables, session.id, limit, before)

        page = await self._database.read(read)
        return await self._with_bytes(page) if file_bytes else page

    async def turns(
        self,
        *,
        limit: int = 50,
        after: str | None = None,
        sort: str | None = None,
        **filters: Unpack[TurnFilters],
    ) -> Page[StoredMessage]:
        """Lists the finished turns of every branch, with those of subagents."""
        check_filters(filters, TurnFilters)
        page = await self._list(
            filters, lambda each: lists.turns(each, self._tables, filters, limit, after, sort), sort
        )
        return await self._with_bytes(page)

    async def turn(
        self, *, response_id: str | None = None, message_id: str | None = None, owner: Scope = EVERYONE
    ) -> StoredMessage:
        """Returns the finished turn with this id: the latest, since providers reuse theirs."""
        if response_id is None and message_id is None:
            raise TypeError("Give a response_id or a message_id.")
        for found in await self.turns(response_id=response_id, message_id=message_id, owner=owner, limit=1):
            return found
        raise NotFoundError(f"There is no turn {response_id or message_id!r}.")

    async def find(
        self, turn_id: str, *, owner: Scope = EVERYONE, org: str | None = None, limit: int = 50
    ) -> list[StoredMessage]:
        """Lists the turns with this `response_id` or `message_id`, newest first.

        One that is still streaming is `partial`, and has its parts so far.
        """
        turn_id, tables = turn_id.strip(), self._tables
        reach: TurnFilters = {"owner": owner, "org": org}

        def read(connection: sa.Connection) -> list[StoredMessage]:
            finished = lists.turns(connection, tables, {"response_id": turn_id, **reach}, limit, None)
            finished = finished or lists.turns(
                connection, tables, {"message_id": turn_id, **reach}, limit, None
            )
            return [*streaming.find(connection, tables, turn_id, reach), *finished][:limit]

        return list(await self._with_bytes(Page(await self._database.read(read), None)))

    async def runs(
        self,
        *,
        limit: int = 50,
        after: str | None = None,
        sort: str | None = None,
        **filters: Unpack[RunFilters],
    ) -> Page[StoredRun]:
        """Lists runs, newest first, with why they failed and what waits for them."""
        check_filters(filters, RunFilters)
        return await self._list(
            filters,
            lambda each: lists.runs(each, self._database, filters, limit, after, sort, tasks=False),
            sort,
        )

    async def run_counts(self, **filters: Unpack[RunFilters]) -> list[RunCount]:
        """Counts runs by their status and error code, the most common first."""
        check_filters(filters, RunFilters)
        return await self._search(lambda each: run_counts(each, self._database, filters))

    async def runs_from(
        self, session_id: str, run_id: str | None, *, forward: bool, limit: int = 50, owner: Scope = EVERYONE
    ) -> list[StoredRun]:
        """Lists a run and those after it, or before it, nearest first. None starts at the session's edge."""
        filters = RunFilters(session_id=session_id, owner=owner)
        return await self._database.read(
            lambda each: lists.runs_from(each, self._database, filters, run_id, limit, forward=forward)
        )

    async def tasks(
        self, *, limit: int = 50, after: str | None = None, **filters: Unpack[RunFilters]
    ) -> Page[StoredRun]:
        """Lists the latest run of each task, if it passes the filters."""
        check_filters(filters, RunFilters)
        return await self._list(
            filters, lambda each: lists.runs(each, self._database, filters, limit, after, tasks=True)
        )

    async def count_tasks(self, **filters: Unpack[RunFilters]) -> int:
        check_filters(filters, RunFilters)
        return await self._search(lambda each: lists.count_tasks(each, self._database, filters))

    @overload
    async def stats(self, by: Grouping = "model", **filters: Unpack[TurnFilters]) -> list[Stats]: ...

    @overload
    async def stats(self, by: Literal["tool"], **filters: Unpack[TurnFilters]) -> list[ToolStats]: ...

    async def stats(
        self, by: Grouping | Literal["tool"] = "model", **filters: Unpack[TurnFilters]
    ) -> list[Stats] | list[ToolStats]:
        """Sums up the turns that pass the filters, or by `tool` their calls. Periods of time are in UTC."""
        check_filters(filters, TurnFilters)
        if by == "tool":
            return await self._search(lambda each: tool_stats(each, self._database, filters))
        return await self._search(lambda each: turn_stats(each, self._database, by, filters))

    async def usage(self, **filters: Unpack[Bounds]) -> UsageTotal:
        """Sums the turns of an owner, an organisation or an agent, also those whose session was deleted.

        `org=None` means those with no organisation, so that a budget never takes everyone's for its own.
        """
        check_filters(filters, Bounds)
        table = self._tables.ledger
        which = scoped(self._tables, table, table.c.created_at, filters)
        if "org" in filters and filters["org"] is None:
            which.append(table.c.org.is_(None))
        total = await self._database.read(lambda each: ledger.total(each, self._tables, which))
        return UsageTotal.model_validate(total, from_attributes=True)

    async def reprice(self, **filters: Unpack[TurnFilters]) -> int:
        """Prices stored turns again, and returns how many changed. One that has no price keeps its cost."""
        check_filters(filters, TurnFilters)
        self._database.check_writable()
        prices, changed, after = self._database.prices, 0, None
        await prices.load()
        while True:
            page = await self._search(
                partial(costs.changed_costs, tables=self._tables, prices=prices, filters=filters, after=after)
            )
            if page:
                await self._write(partial(costs.store_costs, tables=self._tables, changes=page.items))
            changed += len(page)
            if (after := page.next) is None:
                return changed

    async def update_session(
        self,
        session_id: str,
        *,
        owner: Scope = EVERYONE,
        title: str | None = None,
        archived: bool | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> StoredSession:
        """Changes what is given, also during a run. `metadata` replaces all of the earlier metadata."""
        columns = edits.session_values(title, archived, metadata)
        return await self._write(
            lambda each: edits.update_session(each, self._database, Name(owner, session_id), columns)
        )

    async def branches(self, session_id: str, *, owner: Scope = EVERYONE) -> list[StoredBranch]:
        """Lists the branches that edits and regenerates have made, oldest first."""
        return await self._database.read(
            lambda each: branches.branches(each, self._database, Name(owner, session_id))
        )

    async def switch_branch(self, session_id: str, branch_id: str, *, owner: Scope = EVERYONE) -> None:
        """Makes a branch current, with its state and interrupts. Raises `ConflictError` during a run."""
        switch = partial(branches.switch, database=self._database, name=Name(owner, session_id))
        self._watcher.wake(await self._write(partial(switch, branch_id=branch_id)))

    async def set_feedback(
        self,
        session_id: str,
        message_id: str,
        score: Score | None,
        comment: str | None = None,
        *,
        owner: Scope = EVERYONE,
    ) -> StoredMessage:
        """Rates a message with 1 or -1, in place of any earlier feedback. A score of None takes it back."""
        columns = edits.feedback_values(score, comment)
        return await self._write(
            lambda each: edits.set_feedback(
                each, self._database, Name(owner, session_id), message_id, columns
            )
        )

    async def feedback(
        self, *, limit: int = 50, after: str | None = None, **filters: Unpack[FeedbackFilters]
    ) -> Page[StoredMessage]:
        """Lists the messages that have feedback, by the time at which it was given."""
        check_filters(filters, FeedbackFilters)
        page = await self._list(
            filters, lambda each: lists.feedback(each, self._tables, filters, limit, after)
        )
        return await self._with_bytes(page)

    async def read_values(self, space: str, *, owner: str | None = None) -> dict[str, Any]:
        """Reads what an agent keeps beyond a thread, for an owner or with None for everyone, by key."""
        return await self._database.read(lambda each: values.read(each, self._tables, owner, space))

    async def write_values(
        self, space: str, changed: Mapping[str, Any], dropped: Iterable[str] = (), *, owner: str | None = None
    ) -> None:
        """Sets some of an agent's values and deletes others, in one commit. Values are JSON."""
        texts = dict.fromkeys(dropped) | {key: values.as_text(value) for key, value in changed.items()}
        await self._write(lambda each: values.write(each, self._tables, owner, space, texts))

    async def export(
        self,
        session_id: str | None = None,
        *,
        on_progress: Callable[[int, int], None] | None = None,
        **scope: Unpack[Bounds],
    ) -> AsyncGenerator[bytes, None]:
        """Yields the ended runs as JSON Lines. `on_progress` gets the lines done and the total.

        An export of everything, or of all that one owner has, ends with what agents keep beyond a thread.
        """
        check_filters(scope, Bounds)
        database, tables, sessions = self._database, self._tables, self._tables.sessions
        which = scoped(tables, sessions, sessions.c.updated_at, scope)
        if session_id is not None:
            which.append(sessions.c.id == (await self.session(session_id, owner=scope_of(scope))).id)
        count = sa.select(sa.func.sum(sessions.c.last_seq)).where(*which)
        due = await self._search(lambda each: each.scalar(count)) if on_progress else 0
        done, last = 0, None
        while runs := await self._search(
            partial(export.measure_runs, database=database, which=which, after=last)
        ):
            for step in sizes.in_steps(runs):
                lines = await self._search(partial(export.export_runs, database=database, step=step))
                for line in lines:
                    yield await line.written(self.files)
                done += len(lines)
                if on_progress:
                    on_progress(done, max(done, due or 0))
            last = runs[-1]
        if session_id is None and not any(given for name, given in scope.items() if name != "owner"):
            for owner, space in await self._search(lambda each: values.spaces(each, tables, scope_of(scope))):
                yield await self._search(partial(values.export_line, tables=tables, owner=owner, space=space))
        if on_progress:
            on_progress(done, done)

    async def import_(self, lines: Iterable[bytes | str], *, owner: Scope = EVERYONE) -> int:
        """Adds the runs of an export that are not stored yet, and returns how many. `owner` takes them over.

        A bad line raises ValueError, and a run that does not fit `ConflictError`. The runs before it stay.
        """
        check_scope(owner)
        imported, prices = 0, self._database.prices
        for runs in importing.read_export(lines, owner):
            if isinstance(runs, values.Space):
                await self._write(partial(values.import_line, tables=self._tables, line=runs))
                continue
            await prices.prepare(entry.event for run in runs for entry in run.entries if entry.cost is None)
            work = partial(importing.import_runs, database=self._database, runs=runs, prices=prices)
            contents = {digest: data for run in runs for digest, data in run.files.items()}
            count, refusal = await self.files.supplying(contents, partial(self._write, work))
            imported += count
            if refusal:
                raise refusal
        # Only now, since an export may hold a fork before its origin.
        await self._write(partial(importing.complete_forks, tables=self._tables))
        return imported

    async def delete(self, session_id: str, *, owner: Scope = EVERYONE) -> None:
        """Deletes a session for good. Raises `ConflictError` while it has a live run."""
        session, sessions = await self.session(session_id, owner=owner), self._tables.sessions
        which = [sessions.c.id == session.id, *owned(sessions, owner)]
        if await self._delete([session.id], which):
            return
        # Someone else may have deleted it, or a try of ours that was reported as failed.
        if await self._database.read(lambda each: each.scalar(sa.select(sa.exists().where(*which)))):
            raise ConflictError(f"The session {session_id!r} has an active run. Cancel it first.")

    async def prune(self, older_than: timedelta | datetime, *, owner: Scope = EVERYONE) -> int:
        """Deletes the sessions that have been idle for so long, or since then. Returns how many."""
        until = event_rows.now() - older_than if isinstance(older_than, timedelta) else older_than
        self._database.check_writable()
        sessions, inbox = self._tables.sessions, self._tables.inbox.c
        idle = scoped(self._tables, sessions, sessions.c.updated_at, {"owner": owner, "until": until})
        has_news = sa.exists().where(inbox.session_id == sessions.c.id, inbox.created_at >= until)
        return await self._delete_all([*idle, ~has_news])

    async def _delete_all(self, which: Sequence[Condition]) -> int:
        """Deletes those sessions in steps, apart from the ones that have a live run. Returns how many."""
        measure = partial(delete.measure_sessions, database=self._database, which=which)
        pruned, last = 0, None
        while sessions := await self._search(partial(measure, after=last)):
            for step in sizes.in_steps(sessions):
                pruned += await self._in_turn(self._delete([session.id for session in step], which))
            last = sessions[-1].id
        await self.files.sweep()
        return pruned

    async def _compact_index(self) -> None:
        """Drops the hashes that deleted texts have left in SQLite's index. PostgreSQL's go as it vacuums."""
        step, is_first = partial(index.compact, tables=self._tables), True
        while self._database.is_sqlite and await self._in_turn(self._write(partial(step, is_first=is_first))):
            is_first = False

    async def _in_turn(self, step: Awaitable[T]) -> T:
        """Awaits one step of a long job, and then leaves the database to others."""
        began = time.monotonic()
        result = await step
        # SQLite has one lock and no queue for it, so live runs get it only while we leave it alone.
        await asyncio.sleep(time.monotonic() - began if self._database.is_sqlite else 0)
        return result

    async def _delete(self, ids: list[str], which: Sequence[Condition]) -> int:
        deleted = await self._write(lambda each: delete.delete_sessions(each, self._database, ids, which))
        for session_id in deleted:
            self._watcher.wake(session_id)
        await self.files.delete_loose_blobs()
        return len(deleted)

    async def _with_bytes(self, page: Page[StoredMessage]) -> Page[StoredMessage]:
        for position, each in enumerate(page.items):
            if (message := await self.files.restored(each.session_id, each.message)) is not each.message:
                page.items[position] = each.model_copy(update={"message": message})
        return page

    async def _list(self, filters: Bounds, work: Work[T], sort: str | None = None) -> T:
        return await (self._search if sort or scans(filters) else self._database.read)(work)

    async def _search(self, work: Work[T]) -> T:
        return await self._database.search(work)

    async def _write(self, work: Work[T]) -> T:
        return await self._database.write(work, retry_seconds=self._settings.commit_timeout)
