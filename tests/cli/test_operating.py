"""The commands that manage threads, and those that answer for costs, failures and private content."""

import asyncio
import csv
import io
import json
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from agent_events import EventBus
from agent_events.core import registry
from agent_events.events import Activity, Data, Failure, SubagentEnd, SubagentStart, ToolResult, Usage
from agent_events.parts import ToolCall
from agent_events.storage import Store
from tests.storage.tools import delta, eventually, final, say, sql
from tests.support.commands import command, fill, printed
from tests.support.operations import work_a_day

pytestmark = pytest.mark.usefixtures("database_in_environment")


def lines(*arguments):
    """A table's lines, with single spaces between the cells."""
    return [" ".join(line.split()) for line in command(*arguments).stdout.splitlines()]


def test_a_thread_is_managed(database_in_environment):
    async def converse(bus):
        await say(bus, "s", final("One", message_id="m"), input="First", run_id="1")
        await say(bus, "s", final("Two"), input="Second", run_id="2", history="client")

    fill(database_in_environment, converse)
    command("sessions", "rename", "s", "Trip")
    command("sessions", "archive", "s")
    command("sessions", "metadata", "s", '{"folder": "work"}')
    assert json.loads(command("sessions", "metadata", "s").stdout) == {"folder": "work"}
    assert printed("sessions", "list", "--not-archived") == []
    assert lines("sessions", "list", "--archived")[1].endswith(" yes Trip")
    command("sessions", "unarchive", "s")
    assert "ARCHIVED" not in command("sessions", "list").stdout

    command("sessions", "switch", "s", "1")
    branches = printed("sessions", "branches", "s")
    assert [(each["title"], each["is_current"]) for each in branches] == [("First", True), ("Second", False)]

    command("sessions", "rate", "s", "m", "down", "--comment", "Too short")
    assert lines("sessions", "feedback", "--score", "down")[1].endswith(" s m - -1 Too short One")
    assert [each["id"] for each in printed("sessions", "turns", "--feedback", "down")] == ["m"]
    shown = command("sessions", "show", "s").stdout
    assert ("[feedback -1] Too short" in shown, '"folder"' in shown, "Two" in shown) == (True, True, False)
    assert printed("sessions", "show", "s")["messages"][1]["feedback"]["score"] == -1
    command("sessions", "rate", "s", "m", "none")
    assert printed("sessions", "list", "--feedback", "any") == []


def test_a_search_shows_its_match(database_in_environment):
    fill(database_in_environment, lambda bus: say(bus, "s", final("Crème\nbrûlée!", message_id="m")))
    for listing in ("list", "runs"):
        assert lines("sessions", listing, "--search", "creme bru")[1].endswith(" m Crème brûlée!")
    assert printed("sessions", "list", "--text", "creme")[0]["match"]["end"] == 5
    assert "EXCERPT" not in command("sessions", "list").stdout


def test_cost_and_usage_are_known_or_unknown_but_never_zero(database_in_environment, tmp_path):
    async def spend(bus):
        await say(bus, "1", final(model="own", usage=Usage(input_tokens=500, output_tokens=100)), owner="ann")
        call = final(parts=(ToolCall(call_id="c", name="search", arguments="{}"),))
        await say(bus, "2", call, ToolResult(call_id="c", is_error=True, duration=2), owner="bob")

    fill(database_in_environment, spend)
    (tmp_path / "prices.json").write_text('{"own": {"input_mtok": 2, "output_mtok": 10}}')
    assert command("reprice", "--prices", tmp_path / "prices.json").stdout == "Changed the cost of 1 turn.\n"
    figures = [
        (each["owner"], each["cost"], each["input_tokens"]) for each in printed("stats", "--by", "owner")
    ]
    assert figures == [("ann", 0.002, 500), ("bob", None, None)]
    _, ann, bob = lines("stats", "--by", "owner")
    assert (" 0.002000 " in ann, bob.count("unknown")) == (True, 3)
    assert "$0.002000" in command("sessions", "show", "1").stdout
    assert (
        lines("stats", "--by", "tool")[1]
        == "search 1 0 1 1 100.0% 2.000 2.000 2.000 1 unknown unknown unknown 1 1"
    )


def test_a_failure_shows_its_exception_and_trace(database_in_environment):
    async def fail(bus):
        error = Failure(code="upstream_error", message="No answer.", exception_type="ConnectError")
        with suppress(KeyError):
            async with bus.run("s") as run:
                await run.publish(final(finish_reason="error", error=error, requested_model="asked"))
                raise KeyError

    fill(database_in_environment, fail)
    asyncio.run(sql(str(database_in_environment), "UPDATE runs SET trace_id = 'abc123'"))
    assert " asked error upstream_error (ConnectError): No answer. abc123 " in lines("sessions", "turns")[1]
    (row,) = csv.DictReader(io.StringIO(command("sessions", "turns", "--csv").stdout))
    assert (row["exception_type"], row["trace_id"]) == ("ConnectError", "abc123")
    [_, run] = lines("sessions", "runs", "--trace", "abc123")
    assert run.endswith(" failed agent_error KeyError abc123 1 The agent failed.")
    assert "== failed · agent_error (KeyError)" in command("sessions", "show", "s").stdout


def test_runs_are_listed_by_what_became_of_them(database_in_environment):
    fill(database_in_environment, lambda bus: work_a_day(bus.store))
    for options, expected in [
        ("--outcome failed --error-code agent_error --org acme", ["flaky-raised"]),
        ("--has failing_hook --agent research --sort owner", ["flaky-hooked", "secret-hooked"]),
        ("--has open_question --has waiting_message --owner bob", ["refund-asking"]),
    ]:
        assert [run["id"] for run in printed("runs", *options.split())] == expected
    assert lines("runs", "--has", "open_question")[1].endswith(" acme billing 1 1 2")
    assert [(row["org"], row["turns"]) for row in printed("stats", "--by", "org")] == [
        ("acme", 5),
        ("rival", 1),
    ]
    assert [job["run_id"] for job in printed("jobs", "--failing", "--org", "rival")] == ["secret-hooked"]


def test_the_operator_sees_everything_and_a_client_protocol_does_not(database_in_environment):
    events = [
        final("Classified", message_id="router", private=("all",)),
        SubagentStart(subagent_id="1", name="researcher"),
        final("Notes", message_id="notes", subagent_id="1"),
        SubagentEnd(subagent_id="1"),
        Activity(message_id="plan", activity_type="todo", content={"left": 1}),
        Data(message_id="card", name="weather", data=[20]),
        final("Public"),
    ]
    fill(database_in_environment, lambda bus: say(bus, "s", *events))
    shown = command("sessions", "show", "s").stdout
    for piece in (
        "assistant · router · private: all\n  Classified",
        "assistant · notes · subagent researcher\n  Notes",
        'activity · todo · plan\n  {"left":1}',
        "data · weather · card\n  [20]",
    ):
        assert piece in shown
    assert [each["marks"] for each in printed("sessions", "turns")] == [None, "subagent", "private"]
    assert len(printed("sessions", "show", "s")["events"]) == 4
    for target in registry.TARGETS.built_in:
        replayed = command("replay", "s", "--to", target).stdout
        assert ("Public" in replayed, "Classified" in replayed) == (True, target in ("events", "message")), (
            target
        )


async def test_a_turn_is_found_while_it_streams(database_in_environment):
    async with Store(database_in_environment, flush_interval=0.01) as store, EventBus(store).run("s") as run:
        await run.publish(delta("m", "So far"))
        await eventually(lambda: store.find("m"))
        found = await asyncio.to_thread(command, "sessions", "find", "m")
        assert found.stdout.endswith("  So far\n  [still streaming]\n")
        (shown,) = (await asyncio.to_thread(printed, "sessions", "show", "s"))["messages"]
        assert (shown["text"], shown["partial"]) == ("So far", True)


def test_a_released_database_is_read_once_it_is_migrated(database_in_environment):
    shutil.copy(Path(__file__).parents[1] / "released/0.1/sessions.db", database_in_environment)
    assert "Run: agent-events migrate" in command("stats", code=1).stderr
    command("migrate")
    assert "approval" in command("sessions", "show", "session").stdout


def test_an_export_names_a_damaged_row_and_imports(database_in_environment, tmp_path):
    fill(database_in_environment, lambda bus: say(bus, "s", Data(data=1), final("Kept")))
    asyncio.run(sql(str(database_in_environment), "UPDATE run_events SET body = '{}' WHERE seq = 3"))
    exported = command("export")
    assert exported.stderr.startswith("Warning: Row 3 of the session 's' is damaged.")
    command("import", "--db", tmp_path / "new.db", input=b"\xef\xbb\xbf" + exported.stdout_bytes)
    assert "Kept" in command("sessions", "show", "s", "--db", tmp_path / "new.db").stdout
