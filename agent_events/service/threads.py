"""A client's stored threads: listing, reading and managing them. Nothing here runs the agent."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import aclosing, contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from agent_events.core.scope import EVERYONE
from agent_events.errors import ConflictError, NotFoundError, RequestError
from agent_events.events import Event, InputMessage, LlmResponse, RunStart, is_input
from agent_events.privacy.values import transformed_text, transformed_value
from agent_events.service.audience import ANY_OWNER, Audience
from agent_events.service.bounds import check_ids
from agent_events.service.pages import events_of_page, filled_page
from agent_events.service.reader import F, Fold, Folded
from agent_events.service.records import ASIDE_PREFIX, Rating, Thread, ThreadRun
from agent_events.service.waiting import Inbox
from agent_events.storage import Cursor, Page, StoredBranch, StoredMessage, StoredRun, StoredSession
from agent_events.storage.db.schema import NAME_LENGTH

T = TypeVar("T")
R = TypeVar("R")
_SECONDS_TO_STOP = 8
"""How long a deletion waits for the runs that it has cancelled."""


class Threads:
    """Every method raises `NotFoundError` for a thread that the caller may not read."""

    def __init__(self, audience: Audience) -> None:
        self._audience = audience
        self._store = audience.store
        self._scope = audience.scope

    async def get(self, thread_id: str) -> Thread:
        return self._as_thread(await self._audience.session(thread_id))

    async def newest(
        self, *, limit: int, after: str | None = None, agent: str | None = None, archived: bool | None = None
    ) -> Page[Thread]:
        """Lists those that the caller may read."""
        read = partial(self._store.sessions, archived=archived, **await self._audience.list_filters(agent))
        return await filled_page(read, self.listed, limit=limit, after=after)

    async def update(self, thread_id: str, **changes: Any) -> Thread:
        """Changes any of `title`, `archived` and `metadata`."""
        changes = {name: transformed_value(self._audience.filters, value) for name, value in changes.items()}
        await self._audience.session(thread_id, "manage")
        with _clients_values():
            return self._as_thread(await self._store.update_session(thread_id, owner=self._scope, **changes))

    async def delete(self, thread_id: str, *, stop: bool = False) -> None:
        """Deletes a thread. While a run is live that is a conflict, unless it may `stop` the run."""
        session = await self._audience.session(thread_id, "manage")
        deadline = asyncio.get_running_loop().time() + (_SECONDS_TO_STOP if stop else 0)
        while True:
            try:
                await self._store.delete(thread_id, owner=self._scope)
                break
            except ConflictError:
                if asyncio.get_running_loop().time() >= deadline:
                    raise
            inbox = Inbox(self._audience)
            for waiting in await inbox.of(thread_id):  # or it would start once the run has stopped
                await inbox.withdraw(thread_id, waiting.run_id)
            await self.cancel(thread_id)
            await asyncio.sleep(0.1)
        await self._audience.service.until_forgotten(session)

    async def cancel(self, thread_id: str, run_id: str | None = None) -> bool:
        """Stops the thread's live run, on whichever worker it is. Returns whether there was one."""
        await self._audience.session(thread_id, "cancel")
        with _clients_values(run_id):
            return await self._store.cancel(thread_id, run_id=run_id, owner=self._scope)

    async def branches(self, thread_id: str) -> list[StoredBranch]:
        await self._audience.session(thread_id)
        with _clients_values():
            branches = await self._store.branches(thread_id, owner=self._scope)
        return [each.model_copy(update={"title": self._title(each.title)}) for each in branches]

    async def switch_branch(self, thread_id: str, branch_id: str) -> None:
        await self._audience.session(thread_id, "manage")
        with _clients_values():
            await self._store.switch_branch(thread_id, branch_id, owner=self._scope)

    async def rate(self, thread_id: str, message_id: str, score: Any, comment: Any = None) -> Rating | None:
        """Gives a message the score 1 or -1. None takes its rating back.

        The id of a reply, which is what `useChat` shows, stands for that reply's last turn.
        """
        comment = transformed_value(self._audience.filters, comment)
        await self._audience.session(thread_id, "manage")
        rate = partial(self._store.set_feedback, thread_id, score=score, comment=comment, owner=self._scope)
        with _clients_values():
            try:
                rated = await rate(message_id)
            except NotFoundError:
                if not (turn_id := (await self.fold(thread_id, _LastTurns)).fold.of_reply.get(message_id)):
                    raise
                rated = await rate(turn_id)
        return self._as_rating(rated) if score else None

    async def ratings(self, thread_id: str, *, limit: int, after: str | None) -> Page[Rating]:
        session = await self._audience.session(thread_id)
        with _clients_values():
            page = await self._store.feedback(session_id=session.id, limit=limit, after=after)
        return _converted(page, self._as_rating)

    async def page(self, thread_id: str, *, limit: int, before: str | None) -> Page[Event]:
        """Gives the events of the branch's last messages. `next` is the `before` of earlier ones."""
        await self._audience.session(thread_id)
        with _clients_values():
            page = await self._store.history(
                thread_id, owner=self._scope, limit=limit, before=before, file_bytes=False
            )
        return Page(await events_of_page(self._store, page.items, self._audience.sight()), page.next)

    async def fold(
        self, thread_id: str, kind: Callable[[], F], *, run_id: str | None = None, before_work_of: str = ""
    ) -> Folded[F]:
        """Folds the current branch, or one run, as `ThreadReader.read` does.

        Given `before_work_of`, it ends with the input of that run, unless another request has read on.
        """
        session, audience = await self._audience.session(thread_id), self._audience
        return await audience.service.reader.read(
            session,
            audience.caller.owner,
            audience.sight(),
            kind,
            run_id=run_id,
            until=lambda events: _before_work(before_work_of, events),
        )

    async def fold_until(self, thread_id: str, kind: Callable[[], F], cursor: str) -> F:
        """Folds the current branch up to the point that a live stream has reached."""
        session, audience = await self._audience.session(thread_id), self._audience
        folded, events = await audience.service.reader.begin(session, audience.sight(), kind)
        reached = Cursor().advance
        length = next((at for at, event in enumerate(events, 1) if reached(event) == cursor), len(events))
        await folded.add(events[:length])
        return folded.fold

    async def fold_before_work(self, thread_id: str, kind: Callable[[], F], run_id: str) -> Folded[F]:
        """Folds the current branch up to a run's input, however far the cache has read."""
        session, audience = await self._audience.session(thread_id), self._audience
        folded, events = await audience.service.reader.begin(session, audience.sight(), kind)
        await folded.add(_before_work(run_id, events))
        return folded

    def feed(self, run: ThreadRun, *, inline_files: bool = False) -> "RunFeed":
        return RunFeed(self._audience, run, inline_files)

    async def runs(
        self, *, limit: int, thread_id: str | None = None, task_id: str | None = None
    ) -> list[ThreadRun]:
        """Lists runs, newest first. Within a thread, the order is by sequence and not by time."""
        with _clients_values(thread_id, task_id):
            page = await self._store.runs(
                owner=self._scope, session_id=thread_id, task_id=task_id, limit=limit
            )
        try:
            for each in {self._as_run(run).thread_id for run in page}:
                await self._audience.session(each)
        except NotFoundError:
            return []
        return list(map(self._as_run, page))

    async def run_of_turn(self, message_id: str) -> tuple[ThreadRun, datetime]:
        """Finds the run that a turn is from, and the time at which that turn ended."""
        with _clients_values(message_id):
            turn = await self._store.turn(message_id=message_id, owner=self._scope)
        await self._audience.session(self._id_of(turn.session_id, turn.thread_id))
        [run] = await self._store.runs(session_id=turn.session_id, run_id=turn.run_id)
        return self._as_run(run), turn.created_at

    async def tasks(
        self, *, limit: int, after: str | None, thread_id: str | None, status: Any, since: datetime | None
    ) -> tuple[Page[ThreadRun], int]:
        """Lists the latest run of each task, and counts the tasks on all pages."""
        if self._audience.named_owner == ANY_OWNER:
            raise RequestError("Tasks are listed for one owner. Name her.")
        check_ids(thread_id)
        filters: Any = await self._audience.list_filters()
        filters |= {"session_id": thread_id, "status": status, "since": since}

        async def readable(run: StoredRun) -> ThreadRun | None:
            with suppress(NotFoundError):
                await self._audience.session((shown := self._as_run(run)).thread_id)
                return shown
            return None

        page = await filled_page(partial(self._store.tasks, **filters), readable, limit=limit, after=after)
        return page, await self._store.count_tasks(**filters)

    def _id_of(self, session_id: str, thread_id: str) -> str:
        """Returns the id by which this caller finds a thread. Across owners, only a session's is unique."""
        return session_id if self._scope is EVERYONE else thread_id

    def _title(self, title: str | None) -> str | None:
        if not (title and self._audience.view):
            return title
        return transformed_text(self._audience.view, title, is_cut=len(title) >= NAME_LENGTH) or None

    async def listed(self, session: StoredSession) -> Thread | None:
        """Returns a session as the caller's lists show it, if they do."""
        thread, is_aside = self._audience.record_of(session), session.thread_id.startswith(ASIDE_PREFIX)
        return self.shown(thread) if not is_aside and await self._audience.may("read", thread) else None

    def _as_thread(self, session: StoredSession) -> Thread:
        return self.shown(self._audience.record_of(session))

    def shown(self, thread: Thread) -> Thread:
        """Returns a thread's record through the caller's view."""
        metadata = transformed_value(self._audience.view, thread.metadata)
        return replace(thread, title=self._title(thread.title), metadata=metadata)

    def _as_run(self, run: StoredRun) -> ThreadRun:
        return ThreadRun(
            run.id, self._id_of(run.session_id, run.thread_id), run.task_id, run.outcome, run.updated_at
        )

    def _as_rating(self, rated: StoredMessage) -> Rating:
        feedback = rated.feedback
        assert feedback is not None
        comment = transformed_value(self._audience.view, feedback.comment)
        return Rating(rated.message.message_id, feedback.score, comment, feedback.updated_at)


class _LastTurns(Fold):
    """Finds each reply's last turn. A reply is all that answers a message, and has its first run's id."""

    def __init__(self) -> None:
        self.of_reply: dict[str, str] = {}
        self._reply_ids: list[str] = []

    @property
    def size(self) -> int:
        return sum(len(reply_id + turn_id) for reply_id, turn_id in self.of_reply.items())

    def add(self, events: Iterable[Event]) -> None:
        for event in events:
            match event:
                case RunStart():
                    self._reply_ids.append(event.run_id)
                case InputMessage(subagent_id=None):
                    unused = [each for each in self._reply_ids[-1:] if each not in self.of_reply]
                    self._reply_ids = [f"{event.message_id}-reply", *unused]  # its id if it came in mid-run
                case LlmResponse(subagent_id=None, partial=False):
                    self.of_reply |= dict.fromkeys(self._reply_ids, event.message_id)


class RunFeed:
    """One run's events from its start, on whichever worker it is: first `stored`, and then `later`."""

    def __init__(self, audience: Audience, run: ThreadRun, inline_files: bool) -> None:
        self._audience = audience
        self._run = run
        self._viewer = audience.viewer(inline_files=inline_files)
        self._needs_bytes = inline_files or audience.sight().needs_bytes
        self._cursor: str | None = None

    async def stored(self) -> list[Event]:
        """Returns what the run has published so far."""
        audience, run, cursor = self._audience, self._run, Cursor()
        replay = audience.store.replay(
            run.thread_id, run_id=run.id, owner=audience.scope, file_bytes=self._needs_bytes
        )
        events = [each async for each in replay]
        for event in events:
            self._cursor = cursor.advance(event)
        return self._viewer.show(events) + self._viewer.end_input()

    async def later(self) -> AsyncGenerator[Event]:
        """Yields the rest as it comes, up to the run's end."""
        audience, run = self._audience, self._run
        events = audience.service.followers.follow(
            run.thread_id, run_id=run.id, cursor=self._cursor, owner=audience.scope
        )
        async with aclosing(events):
            async for _, event in events:
                for shown in self._viewer.feed(event):
                    yield shown
                if self._viewer.error:
                    return


@contextmanager
def _clients_values(*ids: str | None) -> Iterator[None]:
    """Checks a client's ids, and reports any other value that the store refuses as the client's mistake."""
    check_ids(*ids)
    try:
        yield
    except ValueError as error:
        raise RequestError(str(error)) from error


def _converted(page: Page[T], convert: Callable[[T], R]) -> Page[R]:
    return Page(list(map(convert, page)), page.next)


def _before_work(run_id: str, events: list[Event]) -> list[Event]:
    is_in_run = False
    for position, event in enumerate(events):
        if is_in_run and not is_input(event):
            return events[:position]
        is_in_run |= isinstance(event, RunStart) and event.run_id == run_id
    return events
