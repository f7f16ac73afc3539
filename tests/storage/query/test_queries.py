"""Lists, statistics, export and import, and the SQL in the docs."""

import asyncio
import json
import re
from collections import Counter
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pytest

from agent_events import ConflictError, EventBus, NotFoundError, StorageError
from agent_events.core.deltas import OpenTurns
from agent_events.events import Failure, InputMessage, Interrupt, Timing, ToolResult, Usage
from agent_events.parts import Text, ToolCall
from agent_events.storage import Store
from agent_events.storage.db import schema
from agent_events.storage.db.schema import Tables
from agent_events.storage.query import export, sizes
from tests.storage.tools import collect, delta, final, say, sql
from tests.support.postgres import also_through_pgbouncer

SCHEMA_PAGE = (Path(__file__).parents[3] / "docs" / "schema.md").read_text()
BROKEN = {"finish_reason": "error", "error": Failure(code="overloaded", message="Busy.")}


def calling(name, status="complete", **fields):
    return final(parts=(ToolCall(call_id=name, name=name, arguments="{}", status=status),), **fields)


async def all_pages(listing, key="after", **filters):
    pages = [await listing(limit=2, **filters)]
    while pages[-1].next:
        pages.append(await listing(limit=2, **{key: pages[-1].next}, **filters))
    return [page.items for page in pages]


async def test_filters(store, bus):
    await say(bus, "a", final("100% Sure", model="small"), owner="ann")
    between = datetime.now(timezone(timedelta(hours=9)))
    await say(bus, "b", calling("search", model="large"))
    await say(bus, "c", final("1000 sure", model="large", **BROKEN))
    for filters, expected in [
        ({}, "cba"),
        ({"owner": "ann"}, "a"),
        ({"since": between}, "cb"),
        ({"until": between}, "a"),
        ({"model": "large"}, "cb"),
        ({"tool": "search"}, "b"),
        ({"text": "sURE"}, "ca"),
        ({"text": "100%"}, "a"),
        ({"text": "\0"}, ""),
        ({"text": "sure", "model": "large"}, "c"),
    ]:
        assert "".join(session.id for session in await store.sessions(**filters)) == expected
        assert "".join(turn.session_id for turn in await store.turns(**filters)) == expected
    assert [session.id for session in await store.sessions(status="failed")] == ["c"]
    assert [turn.session_id for turn in await store.turns(status="error")] == ["c"]
    with pytest.raises(TypeError, match="Unknown filter 'onwer'"):
        await store.sessions(onwer="ann")


async def test_pages_hold_each_row_once_also_when_times_tie(store, bus, database):
    for name in "abcde":
        await say(bus, name, final(name))
    for table, column in (("sessions", "updated_at"), ("runs", "updated_at"), ("messages", "created_at")):
        await sql(database, f"UPDATE {table} SET {column} = (SELECT min({column}) FROM {table})")
    for listing, name in ((store.sessions, "id"), (store.turns, "session_id"), (store.runs, "session_id")):
        assert ["".join(getattr(row, name) for row in page) for page in await all_pages(listing)] == [
            "ed",
            "cb",
            "a",
        ]
    in_year_one = "WyIwMDAxLTAxLTAxVDAwOjAwOjAwKzIzOjAwIiwieCJd"
    for key in ("nonsense", "W10", in_year_one, (await store.turns(limit=1)).next):
        with pytest.raises(ValueError, match="not the key of a page"):
            await store.sessions(after=key)


async def test_history_pages_backwards(store, bus):
    await say(bus, "s", *map(final, "bcde"), input="a")
    pages = await all_pages(store.history, "before", session_id="s")
    assert ["".join(stored.message.text for stored in page) for page in pages] == ["de", "bc", "a"]


async def test_a_turn_is_found_by_either_id(store, bus):
    first, second = final(response_id="reused"), final(response_id="reused")
    run = await say(bus, "a", first)
    await say(bus, "b", second)
    found = await store.turn(message_id=first.message_id)
    assert (found.message, found.session_id, found.run_id) == (first, "a", run.run_id)
    assert (await store.turn(response_id="reused")).message == second
    with pytest.raises(NotFoundError, match="'other'"):
        await store.turn(response_id="other")


async def test_a_task_is_its_latest_run(store, bus):
    await say(bus, "a", Interrupt(reason="approval"), task_id="t1", run_id="1")
    await say(bus, "b", Interrupt(reason="approval"), task_id="t2", run_id="2")
    await say(bus, "a", final(), task_id="t1", run_id="3")
    await say(bus, "a", final(), run_id="4")
    async with bus.run("c", task_id="t3", run_id="5"):
        assert [run.id for run in await store.runs(task_id="t1")] == ["3", "1"]
        for filters, expected in [
            ({}, ["5", "3", "2"]),
            ({"session_id": "a"}, ["3"]),
            ({"outcome": "input_required"}, ["2"]),
            ({"status": ["running", "completed"]}, ["5", "3"]),
        ]:
            assert [run.id for page in await all_pages(store.tasks, **filters) for run in page] == expected
            assert await store.count_tasks(**filters) == len(expected)


async def test_statistics(store, bus):
    usage = Usage(input_tokens=10, output_tokens=1)
    spoken = [
        final(model="m", usage=usage, timing=Timing(time_to_first_text=n, duration=2 * n))
        for n in range(1, 21)
    ]
    silent = [
        calling("f", status, model="m", timing=Timing(duration=100))
        for status in ["invalid"] + ["complete"] * 3
    ]
    resent = InputMessage(role="assistant", parts=(Text(text="Not a turn"),))
    await say(bus, "s", *spoken, *silent, final(model="m", **BROKEN), final(), input=[resent])
    known, unknown = await store.stats("model")
    assert known.model_dump() == {
        "key": "m",
        "turns": 25,
        "ttft_p50": 10,
        "ttft_p95": 19,
        "ttft_p99": 20,
        "duration_p50": 24,
        "duration_p95": 100,
        "duration_p99": 100,
        "input_tokens": 200,
        "output_tokens": 20,
        "errors": 1,
        "error_rate": 0.04,
        "calls": 4,
        "invalid_calls": 1,
        "invalid_call_rate": 0.25,
        "cost": None,
        "unknown_cost": 25,
        "unknown_usage": 5,
    }
    assert (unknown.key, unknown.ttft_p50, unknown.invalid_call_rate) == (None, None, None)
    days = Counter(turn.created_at.date().isoformat() for turn in await store.turns())
    assert {day.key: day.turns for day in await store.stats("day")} == days


@pytest.fixture
async def exported(tmp_path):
    """Three sessions, with an owner, a branch and parallel turns. A last run is live, and so left out."""
    async with Store(tmp_path / "source.db") as source:
        bus = EventBus(source)
        await say(bus, "a", final("a\0😀"), owner="ann")
        await say(bus, "a", calling("f"), input="Again", history="client")
        await say(
            bus, "b", delta("1", "x"), delta("2", "y"), final("y", message_id="2"), final("x", message_id="1")
        )
        await say(bus, "c", final())
        streams = {name: await collect(source.follow(name)) for name in "abc"}
        listed = (await source.sessions()).items
        async with bus.run("b", "Live"), bus.run("bb", "Live"):
            return await collect(source.export()), streams, listed


@pytest.mark.parametrize(("page", "step"), [(500, 2**22), (3, 7000), (1, 1)])
@also_through_pgbouncer
async def test_an_import_restores_an_export(store, exported, monkeypatch, page, step):
    monkeypatch.setattr(export, "_RUNS_A_PAGE", page)
    monkeypatch.setattr(sizes, "BYTES_A_STEP", step)
    lines, streams, listed = exported
    assert await store.import_(lines[:4]) == 1
    assert await store.import_(lines) == 3
    assert await store.import_(lines) == 0
    progress = []
    assert await collect(store.export(on_progress=lambda *counts: progress.append(counts))) == lines
    assert progress[-1] == (len(lines), len(lines))
    assert {name: await collect(store.follow(name)) for name in "abc"} == streams
    assert [each.model_dump(exclude={"created_at"}) for each in await store.sessions()] == [
        each.model_dump(exclude={"created_at"}) for each in listed
    ]
    assert [stored.message.text for stored in await store.history("a", owner="ann")] == ["Again", ""]


async def test_a_bad_line_is_named_and_the_runs_before_it_stay(store, exported):
    lines, *_ = exported
    later = json.dumps(json.loads(lines[4]) | {"v": 3})
    for rest, reason in [
        ([b"{broken"], "Line 5"),
        ([later], "Line 5 cannot be imported: v:"),
        (lines[4:6], "ends inside a run"),
        (lines[5:], "start or end is missing"),
        ([lines[4], *lines[6:]], "Line 6 .* out of place"),
        ([lines[4].replace(b'"kept_messages":0', b'"kept_messages":-1')], "not before it"),
        ([json.dumps(json.loads(lines[4]) | {"outline": [[2**70, 1, 0, "text"]]})], "not before it"),
        ([json.dumps(json.loads(lines[4]) | {"at": "0001-01-01T00:00:00+05:00"})], "out of range"),
    ]:
        with pytest.raises(ValueError, match=reason):
            await store.import_([*lines[:4], *rest])
        assert len(await store.runs()) == 1


async def test_an_import_never_mixes_sessions(store, bus, exported):
    lines, *_ = exported
    await say(bus, "b", final("Another story"))
    with pytest.raises(ConflictError, match="stored session 'b'"):
        await store.import_(lines)
    with pytest.raises(ConflictError, match="stored session 'a'"):
        await store.import_(lines, owner="bob")
    with pytest.raises(NotFoundError):
        await store.session("c")
    assert [stored.message.text for stored in await store.history("b")] == ["Hi", "Another story"]


async def test_another_run_with_the_same_id_is_not_taken_as_imported(store, bus):
    await say(bus, "s", final("One story"), run_id="1")
    lines = await collect(store.export())
    await store.delete("s")
    await say(bus, "s", final("Another story"), run_id="1")
    with pytest.raises(ConflictError, match="stored session 's'"):
        await store.import_(lines)


async def test_a_session_deleted_during_an_export_spoils_no_other(store, exported, monkeypatch):
    monkeypatch.setattr(sizes, "BYTES_A_STEP", 1)
    await store.import_(exported[0])
    lines = []
    async for line in store.export():
        if not lines:
            await store.delete("b")
        lines.append(line)
    await store.prune(timedelta())
    assert await store.import_(lines) == 3
    assert {session.id for session in await store.sessions()} == {"a", "c"}


async def test_an_export_fails_at_a_missing_row(store, bus, database):
    await say(bus, "s", final())
    await sql(database, "DELETE FROM messages WHERE seq = 3")
    with pytest.raises(StorageError, match="Row 3 of the session 's'"):
        await collect(store.export())


async def test_what_could_not_be_read_back_fails_its_run_and_spares_the_session(store, bus):
    with pytest.raises(StorageError, match="cannot be stored"):
        await say(bus, "s", ToolResult(call_id="c", name="power", output=10**5000))
    await say(bus, "s")
    ends = [event.outcome for event in await collect(store.replay("s")) if event.type == "run_end"]
    assert ends == ["failed", "completed"]


async def test_a_filter_may_hold_what_no_column_can(store):
    for name in ("session_id", "run_id", "response_id", "message_id", "model", "status", "tool", "text"):
        assert not await store.turns(**{name: "\0\udc80"})
    assert not await store.find("\0\udc80" * 50_000)
    assert not await store.turns(text="\ufdfa" * 1000)  # the character that folds to the most
    for filters in ({"text": "x" * 1001}, {"since": datetime.fromisoformat("0001-01-01T00:00+23:00")}):
        with pytest.raises(ValueError, match=r"at most|out of range"):
            await store.sessions(**filters)


async def test_a_damaged_journal_keeps_no_run_open(store, bus, database, monkeypatch):
    with monkeypatch.context() as dying_worker:
        dying_worker.setattr(OpenTurns, "end", lambda *_: [])
        await say(bus, "s", delta("1", "Kept"), delta("2", "Damaged"))
    await sql(database, "UPDATE run_journal SET body = '{' WHERE message_id = '2'")
    with pytest.raises(StorageError, match="cannot be read"):
        await collect(store.replay("s"))
    await sql(database, "DELETE FROM run_events WHERE type = 'run_end'")
    await sql(database, "UPDATE sessions SET last_seq = 2")
    await sql(database, "UPDATE runs SET outcome = NULL, last_seq = 2, lease_expires = 0")
    await say(bus, "s")
    assert [turn.message.text for turn in await store.turns()] == ["Kept"]


async def test_two_deletes_at_once_find_no_active_run(store, bus):
    await say(bus, "s")
    results = await asyncio.gather(store.delete("s"), store.delete("s"), return_exceptions=True)
    assert not any(isinstance(result, ConflictError) for result in results)


@also_through_pgbouncer
async def test_prune_and_delete_leave_no_rows_and_spare_live_runs(store, bus, database):
    await say(bus, "old", calling("f"), delta("unfinished", "x"))
    await say(bus, "kept", owner="ann")
    async with bus.run("live"):
        cutoff = datetime.now(UTC)
        await say(bus, "kept")
        assert await store.prune(timedelta(days=1)) == 0
        assert await store.prune(cutoff, owner="ann") == 0
        assert await store.prune(cutoff) == 1
        with pytest.raises(ConflictError, match="active run"):
            await store.delete("live")
    await store.delete("live")
    await store.delete("kept")
    kept = {"agent_events_version", "file_settings", "ledger"} | (
        {"search_index"} if "://" in database else set()
    )
    for table in Tables("").runs.metadata.tables.keys() - kept:
        assert await sql(database, f"SELECT * FROM {table}") == []


async def test_the_documented_sql_runs_and_finds_rows(bus, database):
    timing = Timing(time_to_first_text=1, duration=2)
    await say(bus, "demo", calling("f", "invalid"), final(response_id="chatcmpl-1", timing=timing, **BROKEN))
    queries = re.findall(r"```sql\n(.*?)```", SCHEMA_PAGE, re.DOTALL)
    assert queries
    for query in queries:
        assert await sql(database, query), query


def test_every_column_is_documented():
    sections = dict(re.findall(r"## `(\w+)`\n(.*?)(?=\n## )", SCHEMA_PAGE, re.DOTALL))
    for name, table in Tables("").runs.metadata.tables.items():
        assert f"`{name}`" in SCHEMA_PAGE
        described = sections.get(name, schema.__doc__)
        assert [column.name for column in table.c if f"`{column.name}`" not in described] == []
