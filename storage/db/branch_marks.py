"""Keeps `on_branch` true for just the rows that `SessionState` puts on the current branch.

The reducer is given a log without its content, which may be large and has no say in how a session branches.
"""

from collections.abc import Iterator, Mapping

import sqlalchemy as sa

from agent_events.events import Answer, Event, InputMessage, Revision, RunStart, Step
from agent_events.history.session_state import Branch, SessionState
from agent_events.storage.db import bulk, damage, revisions
from agent_events.storage.db.schema import Tables

_ANY_OTHER = Step(name="")
_ANY_OTHER_INPUT = Answer(interrupt_id="", is_input=True)
_INPUT_BODY = '{"is_input":true'
"""How the body of an input event begins, since the mark is its first field."""


def follow(connection: sa.Connection, tables: Tables, session_id: str, added: Mapping[int, Event]) -> None:
    """Makes the revisions among the events that were just stored, and moves the marks. Most need nothing."""
    forks = [
        event
        for event in added.values()
        if isinstance(event, RunStart) and (event.parent_run_id, event.kept_messages) != (None, None)
    ]
    is_one_edit = len(forks) == 1 and forks[0].parent_run_id is None
    for seq, event in added.items():
        if isinstance(event, Revision):
            revisions.revise(connection, tables, session_id, seq, event)
        elif is_one_edit and event is forks[0]:
            _cut(connection, tables, session_id, seq, event.kept_messages or 0)
    if forks and not is_one_edit:
        mark_all(connection, tables, session_id)


def mark_all(connection: sa.Connection, tables: Tables, session_id: str) -> None:
    on_branch = {seq for seq, _ in read_tree(connection, tables, session_id).branch()}
    for table in (tables.messages, tables.events):
        stored = connection.execute(
            sa.select(table.c.seq, table.c.on_branch).where(table.c.session_id == session_id)
        )
        changes = [
            {"session_id": session_id, "seq": seq, "on_branch": not was_on}
            for seq, was_on in stored
            if was_on != (seq in on_branch)
        ]
        bulk.update(connection, table, changes, key=("session_id", "seq"))


def read_tree(connection: sa.Connection, tables: Tables, session_id: str) -> SessionState:
    sessions, tree = tables.sessions.c, SessionState()
    last = connection.execute(sa.select(sessions.last_seq).where(sessions.id == session_id)).scalar_one()
    for _, event in _without_content(connection, tables, session_id, 1, last):
        tree.apply(event)
    return tree


def _cut(connection: sa.Connection, tables: Tables, session_id: str, start_seq: int, kept: int) -> None:
    """Takes off the branch what an edit cuts. It reads one run, so that a long session holds up no commit."""
    messages, runs = tables.messages.c, tables.runs.c
    history = sa.select(messages.seq, messages.run_id).where(
        messages.session_id == session_id,
        messages.seq < start_seq,
        messages.on_branch,
        messages.subagent_id.is_(None),
    )
    if (
        first_cut := connection.execute(history.order_by(messages.seq).offset(kept).limit(1)).first()
    ) is None:
        return
    its_run = sa.select(runs.first_seq).where(runs.session_id == session_id, runs.id == first_cut.run_id)
    first, branch = connection.execute(its_run).scalar_one(), Branch()
    in_run = sa.select(messages.seq).where(messages.session_id == session_id, messages.seq >= first)
    withdrawn = set(connection.scalars(in_run.where(messages.seq < first_cut.seq, ~messages.on_branch)))
    for seq, event in _without_content(connection, tables, session_id, first, first_cut.seq):
        branch.add(seq, None if seq in withdrawn else event)
    cut = max(branch.fork_points[-1] + 1, first), start_seq - 1
    for table in (tables.messages, tables.events):
        rows = (table.c.session_id == session_id, table.c.seq.between(*cut), table.c.on_branch)
        connection.execute(table.update().where(*rows).values(on_branch=False))


def _without_content(
    connection: sa.Connection, tables: Tables, session_id: str, first: int, last: int
) -> Iterator[tuple[int, Event]]:
    """Reads a span of the log. Revisions and runs' bounds are real; a message keeps its id, role and mark."""
    messages, events = tables.messages.c, tables.events.c
    log: dict[int, Event] = {}
    for table in (messages, events):
        inputs = sa.select(table.seq).where(
            table.session_id == session_id,
            table.seq.between(first, last),
            sa.func.substr(table.body, 1, len(_INPUT_BODY)) == _INPUT_BODY,
        )
        log |= dict.fromkeys(connection.scalars(inputs), _ANY_OTHER_INPUT)
    history = sa.select(messages.seq, messages.id, messages.role, messages.subagent_id).where(
        messages.session_id == session_id, messages.seq.between(first, last)
    )
    for seq, message_id, role, subagent_id in connection.execute(history):
        log[seq] = InputMessage(
            message_id=message_id,
            role="user" if role == "user" else "assistant",
            subagent_id=subagent_id,
            is_input=seq in log,
        )
    kind = damage.kind_of_event(tables).label("kind")
    bounds = sa.select(*events["session_id", "run_id", "seq", "body"], kind).where(
        events.session_id == session_id,
        events.seq.between(first, last),
        events.type.in_(("run_start", "run_end", "revision")),
    )
    for row in connection.execute(bounds):
        log[row.seq] = damage.read(row)
    return ((seq, log.get(seq, _ANY_OTHER)) for seq in range(first, last + 1))
