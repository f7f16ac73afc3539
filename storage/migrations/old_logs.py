"""Rewrites the logs of releases 0.1 and 0.2 in today's form, so that no reader has to know theirs."""

import json
from contextlib import suppress

import sqlalchemy as sa

from agent_events.core.json import parse
from agent_events.core.jsonl import upgraded
from agent_events.storage.db import bulk, damage
from agent_events.storage.db.schema import Tables
from agent_events.storage.migrations.backfill import in_steps

_STARTS_A_STEP = 2000
_IS_OBJECT = """substr(old.body, 1, 2) = '{"' """
_MARKED = """'{"is_input":true,' || substr(old.body, 2)"""


def repair_strays(connection: sa.Connection, tables: Tables) -> None:
    """Makes a notice of each start or end that 0.1 stored in the middle of a run. It keeps the old body."""
    events, runs = tables.events.c, tables.runs.c
    bound = sa.case((events.type == "run_start", runs.first_seq), else_=runs.last_seq)
    is_in_place = sa.exists().where(
        runs.session_id == events.session_id, runs.id == events.run_id, bound == events.seq
    )
    strays = sa.select(tables.events).where(events.type.in_(damage.BOUNDS), ~is_in_place)
    changes = [
        {"session_id": row.session_id, "seq": row.seq, "type": "custom"}
        | {"body": _as_body(damage.notice(row.session_id, row.seq).model_dump() | {"damaged": row.body})}
        for row in connection.execute(strays)
    ]
    bulk.update(connection, tables.events, changes, key=("session_id", "seq"))


def mark_inputs(connection: sa.Connection, tables: Tables) -> None:
    """Marks each input event as one, in place of the count that its run's start had."""
    events, runs = tables.events.c, tables.runs.c
    starts = sa.select(events.session_id, events.seq, events.body, runs.last_seq).where(
        events.type == "run_start", runs.session_id == events.session_id, runs.id == events.run_id
    )
    for rows in in_steps(connection, starts, [events.session_id, events.seq], _STARTS_A_STEP):
        changes: list[bulk.Row] = []
        inputs: list[bulk.Row] = []
        for row in rows:
            with suppress(ValueError, AttributeError):  # a damaged row stays as it is
                start, count = upgraded(parse(row.body), 0)
                changes.append({"session_id": row.session_id, "seq": row.seq, "body": _as_body(start)})
                last = min(row.seq + count, row.last_seq)
                inputs += ({"session_id": row.session_id, "seq": seq + 1} for seq in range(row.seq, last))
        bulk.update(connection, tables.events, changes, key=("session_id", "seq"))
        # The database adds the mark, since an input may hold a large file.
        for table, can_be_input in (
            (tables.messages, "TRUE"),
            (tables.events, "old.type IN ('answer', 'state_snapshot')"),
        ):
            body = f"CASE WHEN {can_be_input} AND {_IS_OBJECT} THEN {_MARKED} ELSE old.body END"
            bulk.update(connection, table, inputs, key=("session_id", "seq"), body=body)


def _as_body(event: object) -> str:
    return json.dumps(event, separators=(",", ":"))
