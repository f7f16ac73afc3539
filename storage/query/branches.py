"""Lists a session's branches, and switches to one of them."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from agent_events.errors import NotFoundError, SessionBusy
from agent_events.events import InputMessage, RunEnd, RunStart
from agent_events.storage.db import event_rows, threads
from agent_events.storage.db.branch_marks import read_tree
from agent_events.storage.db.database import Database
from agent_events.storage.db.event_rows import Addition, Entry
from agent_events.storage.db.threads import (
    Name,
)
from agent_events.storage.db.titles import title_of
from agent_events.storage.records import StoredBranch
from agent_events.storage.write import endings, recovery
from agent_events.storage.write.claims import new_run


class _Branch(NamedTuple):
    tip: str
    """Its last run, which may be a mere switch to it."""
    run_ids: list[str]
    """The runs whose work it holds whole, so any of them may once have been its id."""
    messages: list[tuple[int, InputMessage]]
    end: RunEnd | None


def branches(connection: sa.Connection, database: Database, name: Name) -> list[StoredBranch]:
    session_id = threads.find(connection, database.tables, name).id
    tables, found = database.tables, _read(connection, database, session_id)
    runs = sa.select(tables.runs.c.id, tables.runs.c.updated_at).where(tables.runs.c.session_id == session_id)
    times = {run.id: run.updated_at for run in connection.execute(runs)}

    def described(branch: _Branch) -> StoredBranch:
        asked = max((seq for seq, message in branch.messages if message.role == "user"), default=0)
        question = event_rows.read(connection, tables, session_id, asked - 1, asked)
        return StoredBranch(
            id=branch.run_ids[-1],
            is_current=branch is found[-1],
            messages=len(branch.messages),
            last_message_id=branch.messages[-1][1].message_id if branch.messages else None,
            title=title_of(entry.event for entry in question),
            outcome=branch.end.outcome if branch.end else None,
            updated_at=times[branch.run_ids[-1]],
        )

    # In the order in which they parted, which neither a switch nor a later run changes.
    return list(map(described, sorted(found, key=lambda branch: [seq for seq, _ in branch.messages])))


def switch(connection: sa.Connection, database: Database, name: Name, branch_id: str) -> str:
    """Logs a run that goes on from the branch's end, does no work, and ends as that branch did.

    Returns the session's id.
    """
    runs = database.tables.runs
    session_id: str = threads.find(connection, database.tables, name, lock=True).id
    in_session = runs.c.session_id == session_id
    recovery.close_abandoned(connection, database, in_session)
    found = _read(connection, database, session_id)
    branch = next((each for each in reversed(found) if branch_id in (each.tip, *each.run_ids)), None)
    if branch is None:
        raise NotFoundError(f"The session {name.id!r} has no branch {branch_id!r}.")
    if branch is found[-1]:
        return session_id
    if live := connection.scalar(sa.select(runs.c.id).where(in_session, runs.c.outcome.is_(None))):
        raise SessionBusy(f"The session {name.id!r} has an active run, {live!r}.")
    assert branch.end is not None
    session = threads.find(connection, database.tables, name)
    start = RunStart(parent_run_id=branch.tip).in_session(session_id, session.thread_id)
    end = branch.end.model_copy(update={"history_hash": None})
    entries = [Entry.of(session.last_seq + 1, start), Entry.of(session.last_seq + 2, end)]
    connection.execute(
        runs.insert(), new_run(session_id, start.run_id, session.owner, session.last_seq, entries[0].at)
    )
    event_rows.append(
        connection, database.tables, [Addition(session_id, start.run_id, session.owner, entries)]
    )
    endings.follow_up(connection, database, [(session_id, start.run_id)])
    database.notify(connection, [session_id])
    return session_id


def _read(connection: sa.Connection, database: Database, session_id: str) -> list[_Branch]:
    """Reads the branches. The last is the current one."""
    tree = read_tree(connection, database.tables, session_id)
    return [_summed_up(tip, tree.branch(tip)) for tip in tree.branch_tips()]


def _summed_up(tip: str, path: list[tuple[int, Any]]) -> _Branch:
    run_ids: list[str] = []
    is_open, previous = False, None
    for _, event in path:
        if isinstance(event, RunStart):
            if is_open:  # an edit or a regenerate cut the run before this one short
                run_ids.pop()
            run_ids.append(event.run_id)
            is_open = True
        elif isinstance(event, RunEnd):
            if isinstance(previous, RunStart) and previous.parent_run_id is not None:  # a mere switch
                run_ids.pop()
            is_open = False
        previous = event
    messages = [
        (seq, event) for seq, event in path if isinstance(event, InputMessage) and not event.subagent_id
    ]
    return _Branch(tip, run_ids or [tip], messages, previous if isinstance(previous, RunEnd) else None)
