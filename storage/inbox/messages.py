"""The rows of messages that wait for their thread."""

import json
from collections.abc import Collection, Iterable, Sequence
from itertools import dropwhile
from typing import Any, NamedTuple

import sqlalchemy as sa

from agent_events.core.ids import new_id
from agent_events.errors import ConflictError, InboxFull
from agent_events.events import Answer, Event, Message, ToolResult
from agent_events.storage.db import bulk, threads
from agent_events.storage.db.bodies import from_body, to_body
from agent_events.storage.db.database import Database
from agent_events.storage.db.threads import Name
from agent_events.storage.files import rows as file_rows
from agent_events.storage.files.references import digests_in
from agent_events.storage.inbox import jobs
from agent_events.storage.records import WaitingMessage
from agent_events.storage.write import recovery

_WITHDRAWN_IDS = 100


class Bounds(NamedTuple):
    """How many messages may wait."""

    for_a_thread: int
    for_an_owner: int


class Work(NamedTuple):
    """What a worker is to do next for a session."""

    thread_id: str
    org: str | None
    run_id: str
    continuation: str
    attempt: int = 1
    message: WaitingMessage | None = None
    """The message to start. With None, the run is live and needs a worker."""


class RunIds(NamedTuple):
    """The id of the run that each of a session's messages was to get, by the message's id."""

    waiting: dict[str, str]
    withdrawn: dict[str, str]
    """The latest only. A tab may still show them, and send them in its list."""


class Unsettled(Exception):
    """A run has claimed the session, and may yet be refused. No end of a run would follow then."""


def add(
    connection: sa.Connection,
    database: Database,
    name: Name,
    message: WaitingMessage,
    bounds: Bounds,
    org: str | None,
) -> None:
    """Adds a message behind the others, unless its run id is known."""
    inbox, runs = database.tables.inbox, database.tables.runs.c
    new = threads.NewSession(name.id, message.created_at, message.agent, org)
    session = threads.take(connection, database, {name: new})[name]
    if refusal := threads.admit(connection, database.tables, name, session, message.agent, org):
        raise refusal
    waiting = _rows(connection, database, session.id)
    has_run = sa.exists().where(runs.session_id == session.id, runs.id == message.run_id)
    if any(row.run_id == message.run_id for row in waiting) or connection.scalar(sa.select(has_run)):
        return
    replies = [_as_message(row) for row in waiting if row.is_reply]
    last = max((row.position for row in waiting), default=0)
    for position, each in enumerate(_replies_apart(message), last + 1):
        if not (is_reply := _check_reply(each, replies)):  # a reply may be what the others wait for
            _check_bounds(connection, database, session.owner, len(waiting), bounds)
        row = each.model_dump(exclude={"input"}) | {
            "input": "\n".join(map(to_body, each.input)),
            "session_id": session.id,
            "owner": session.owner,
            "position": position,
            "is_reply": is_reply,
        }
        digests = {digest for event in each.input for digest in digests_in(event)}
        file_rows.use(
            connection, database.tables, [file_rows.Use(session.id, session.owner, digests, each.run_id)]
        )
        connection.execute(inbox.insert(), row)
    live = _live_run(connection, database, session.id)
    if live is None or live.last_seq < live.first_seq:
        jobs.add(connection, database, [jobs.Job(jobs.ADVANCE, message.agent, session.owner, session.id)])
    database.notify(connection, [session.id])


def _replies_apart(message: WaitingMessage) -> list[WaitingMessage]:
    """Gives the answers and results beside a new message a run of their own.

    Together they would wait behind the very question that they answer, and be dropped if that had gone.
    """
    later = dropwhile(lambda event: isinstance(event, ToolResult), message.input)
    news = tuple(event for event in later if isinstance(event, Message))
    taken = set(map(id, news))
    rest = tuple(event for event in message.input if id(event) not in taken)
    if not (news and any(isinstance(event, Answer | ToolResult) for event in rest)):
        return [message]
    return [
        message.model_copy(update={"input": rest, "run_id": new_id()}),
        message.model_copy(update={"input": news}),
    ]


def _check_reply(message: WaitingMessage, replies: Sequence[WaitingMessage]) -> bool:
    """Tells whether a message brings answers or results. It refuses a second answer to one question."""

    def questions(events: Sequence[Event]) -> set[str]:
        return {event.interrupt_id for event in events if isinstance(event, Answer)}

    for key in questions(message.input) & questions([event for each in replies for event in each.input]):
        raise ConflictError(f"The interrupt {key!r} was already answered.")
    given = [event for event in message.input if isinstance(event, Message | Answer)]
    return bool(given) and all(isinstance(event, Answer | ToolResult) for event in given)


def _check_bounds(
    connection: sa.Connection, database: Database, owner: str | None, in_thread: int, bounds: Bounds
) -> None:
    if in_thread >= bounds.for_a_thread:
        raise InboxFull(f"The thread is at its limit max_waiting={bounds.for_a_thread}.")
    count = sa.select(sa.func.count()).select_from(database.tables.inbox).filter_by(owner=owner)
    if owner is not None and connection.execute(count).scalar_one() >= bounds.for_an_owner:
        raise InboxFull(
            f"Too many of your messages wait. The limit is max_owner_waiting={bounds.for_an_owner}."
        )


def of_session(connection: sa.Connection, database: Database, session_id: str) -> list[WaitingMessage]:
    """Lists a session's waiting messages in the order in which they will run."""
    return list(map(_as_message, _rows(connection, database, session_id)))


def run_ids(connection: sa.Connection, database: Database, name: Name) -> RunIds:
    session = threads.find(connection, database.tables, name)
    return RunIds(
        _run_ids(of_session(connection, database, session.id)), json.loads(session.withdrawn or "{}")
    )


def _run_ids(waiting: Iterable[WaitingMessage]) -> dict[str, str]:
    return {
        event.message_id: each.run_id
        for each in waiting
        for event in each.input
        if isinstance(event, Message)
    }


def is_waiting(connection: sa.Connection, database: Database, session_id: str, run_id: str) -> bool:
    query = sa.select(database.tables.inbox.c.run_id).filter_by(session_id=session_id, run_id=run_id)
    return connection.scalar(query) is not None


def taken_by(
    connection: sa.Connection, database: Database, session_id: str, run_id: str, message_id: str
) -> str | None:
    """Finds the run that took a waiting message: its own, or the one that it steered."""
    own = sa.select(database.tables.runs.c.id).filter_by(session_id=session_id, id=run_id)
    steered = sa.select(database.tables.messages.c.run_id).filter_by(session_id=session_id, id=message_id)
    found: str | None = connection.scalar(own) or connection.scalar(steered.limit(1))
    return found


def withdraw(connection: sa.Connection, database: Database, name: Name, run_id: str) -> bool:
    """Deletes a message that no run has taken yet, and notes its id."""
    inbox, session = database.tables.inbox, threads.find(connection, database.tables, name, lock=True)
    live = _live_run(connection, database, session.id)
    if live and live.id == run_id:
        return False
    is_free = [inbox.c.steered_run_id.is_distinct_from(live.id)] if live else []
    delete = inbox.delete().filter_by(session_id=session.id, run_id=run_id).where(*is_free)
    if deleted := list(map(_as_message, connection.execute(delete.returning(inbox)))):
        withdrawn = [*(json.loads(session.withdrawn or "{}") | _run_ids(deleted)).items()]
        update = database.tables.sessions.update().filter_by(id=session.id)
        connection.execute(update.values(withdrawn=json.dumps(dict(withdrawn[-_WITHDRAWN_IDS:]))))
    recovery.delete_if_empty(connection, database, session.id)
    database.notify(connection, [session.id])
    return bool(deleted)


def remove(connection: sa.Connection, database: Database, session_id: str, run_ids: Collection[str]) -> None:
    """Deletes messages that get no run of their own."""
    inbox = database.tables.inbox
    database.lock_sessions(connection, database.tables.sessions.c.id == session_id)
    those = database.among(inbox.c.run_id, run_ids)
    connection.execute(inbox.delete().where(inbox.c.session_id == session_id, those))
    recovery.delete_if_empty(connection, database, session_id)
    database.notify(connection, [session_id])


def has_steering(connection: sa.Connection, database: Database, session_id: str) -> bool:
    """Is asked at every step of every run, so it builds no statement."""
    this, inbox = {"session_id": session_id, "steers": True}, database.tables.inbox
    clauses = "WHERE (session_id, steers) IN (SELECT session_id, steers FROM given) LIMIT 1"
    return bool(bulk.select(connection, inbox, [this], ["run_id"], clauses))


def take_steering(
    connection: sa.Connection, database: Database, session_id: str, run_id: str
) -> list[WaitingMessage]:
    """Gives a live run the messages that steer, which can then no longer be withdrawn."""
    inbox = database.tables.inbox
    database.lock_sessions(connection, database.tables.sessions.c.id == session_id)
    update = inbox.update().where(inbox.c.session_id == session_id, inbox.c.steers)
    rows = connection.execute(update.values(steered_run_id=run_id).returning(inbox))
    return list(map(_as_message, sorted(rows, key=lambda row: row.position)))


def next_work(connection: sa.Connection, database: Database, session_id: str) -> Work | None:
    """Finds a session's run that needs a worker, or else the message whose turn it is."""
    sessions = database.tables.sessions
    if (session := connection.execute(sa.select(sessions).filter_by(id=session_id)).first()) is None:
        return None
    if live := _live_run(connection, database, session_id):
        if live.last_seq < live.first_seq:
            raise Unsettled
        work = Work(session.thread_id, session.org, live.id, live.continuation, live.attempt + 1)
        return None if live.lease else work
    if not (rows := _rows(connection, database, session_id)):
        return None
    # A message that may cancel a question does so for those before it too, since they go first.
    is_held = not rows[0].is_reply and all(row.is_held for row in rows)
    if is_held and session.status == "input_required":
        return None
    first = _as_message(rows[0]).model_copy(update={"is_held": is_held})
    return Work(session.thread_id, session.org, first.run_id, first.continuation, message=first)


def _rows(connection: sa.Connection, database: Database, session_id: str) -> Sequence[sa.Row[Any]]:
    inbox = database.tables.inbox
    query = sa.select(inbox).filter_by(session_id=session_id)
    return connection.execute(query.order_by(inbox.c.is_reply.desc(), inbox.c.position)).all()


def _live_run(connection: sa.Connection, database: Database, session_id: str) -> sa.Row[Any] | None:
    return connection.execute(
        sa.select(database.tables.runs).filter_by(session_id=session_id, outcome=None)
    ).first()


def _as_message(row: sa.Row[Any]) -> WaitingMessage:
    fields = {name: getattr(row, name) for name in WaitingMessage.model_fields}
    return WaitingMessage.model_validate(fields | {"input": tuple(map(from_body, row.input.splitlines()))})
