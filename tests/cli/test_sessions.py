"""The operator's commands."""

import asyncio
import csv
import io
import json
import os
import re
import subprocess
import sys

import pytest

from agent_events import EventBus
from agent_events.core import registry
from agent_events.events import Custom, Failure, Interrupt, ToolResult
from agent_events.parts import Reasoning, Text, ToolCall
from agent_events.storage import Store
from tests.storage.tools import delta, eventually, final, say, sql
from tests.support.commands import command, fill, printed
from tests.support.corpus import case
from tests.support.node import ag_ui_client

HOSTILE = "=1+1\x1b[2J\x1b]0;title\x07\x9b31m\r\u202e\0\x7f[bold]\nassistant"


async def converse(bus):
    await say(bus, "plain", final("Hello", model="other"), owner="ann")
    async with bus.run("mixed", "What is in stock?") as run:
        return await run.turn([case("openai-chat/mixed-with-reasoning").data])


@pytest.fixture
def turn(database_in_environment):
    return fill(database_in_environment, converse)


def test_list_and_show(database):
    turn = fill(database, converse)
    assert [each["id"] for each in printed("sessions", "list", "--db", database)] == ["mixed", "plain"]
    assert "What is in stock?" in command("sessions", "list", "--db", database).stdout
    _, shown = printed("sessions", "show", "mixed", "--db", database)["messages"]
    assert (shown["id"], shown["text"], shown["response_id"]) == (
        turn.message_id,
        turn.text,
        turn.response_id,
    )
    assert shown["parts"] == turn.model_dump(mode="json")["parts"]
    transcript = command("sessions", "show", "mixed", "--db", database).stdout
    for piece in (turn.message_id, turn.text, turn.reasoning, turn.calls[0].arguments, "TTFT"):
        assert transcript.count(piece) == 1


def test_filters_and_pages(turn):
    first = command("sessions", "list", "--limit", 1, "--json")
    second = printed("sessions", "list", "--limit", 1, "--after", first.stderr.split()[-1])
    assert [each["id"] for each in json.loads(first.stdout) + second] == ["mixed", "plain"]
    assert [each["id"] for each in printed("sessions", "list", "--owner", "ann", "--since", "1h")] == [
        "plain"
    ]
    assert printed("sessions", "list", "--until", "2020-01-01") == []
    assert [each["id"] for each in printed("sessions", "turns", "--tool", "check_stock")] == [turn.message_id]


def test_find_and_stats(turn):
    for turn_id in (turn.response_id, turn.message_id):
        assert [each["session_id"] for each in printed("sessions", "find", turn_id)] == ["mixed"]
        assert turn.text in command("sessions", "find", turn_id).stdout
    ttfts = {each["model"]: each["ttft_p50"] for each in printed("stats")}
    assert ttfts == {"other": None, turn.model: turn.timing.time_to_first_text}
    days = csv.DictReader(io.StringIO(command("stats", "--by", "day", "--csv").stdout))
    assert sum(int(day["turns"]) for day in days) == 2


def test_replay_to_every_target(turn):
    asked, _, answered = ag_ui_client(command("replay", "mixed", "--to", "ag-ui").stdout_bytes)["messages"]
    assert (asked["content"], answered["id"], answered["content"]) == (
        "What is in stock?",
        turn.message_id,
        turn.text,
    )
    for target in registry.TARGETS.built_in:
        assert turn.text in command("replay", "mixed", "--to", target).stdout


def test_export_import_delete_and_prune(turn, tmp_path):
    before = command("export").stdout
    command("export", "-o", tmp_path / "all.jsonl")
    assert command("import", "--db", tmp_path / "new.db", input=before).stdout == "Imported 2 runs.\n"
    assert command("prune", "--older-than", "1d").stdout == "Deleted 0 sessions.\n"
    command("delete", "plain")
    assert command("prune", "--older-than", "0s").stdout == "Deleted 1 session.\n"
    assert printed("sessions", "list") == []
    command("import", tmp_path / "all.jsonl")
    assert command("export").stdout == before


@pytest.mark.exhaustive
async def test_show_tail_and_cancel_a_live_run(database_in_environment):
    async def agent(run):
        await run.publish(delta("m", "So far"))
        await asyncio.Future()

    async with Store(database_in_environment) as store:
        await EventBus(store).run("s").start(agent)
        await eventually(lambda: sql(str(database_in_environment), "SELECT 1 FROM run_journal"))
        (shown,) = (await asyncio.to_thread(printed, "sessions", "show", "s"))["messages"]
        assert (shown["text"], shown["partial"]) == ("So far", True)
        tail = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "agent_events", "sessions", "tail", "s", stdout=subprocess.PIPE
        )
        await tail.stdout.readuntil(b"So far")
        await asyncio.to_thread(command, "sessions", "cancel", "s")
        assert (await tail.communicate())[0].decode() == "\n  [cancelled · r]\n== cancelled\n"


def test_tail_resumes_from_a_cursor(turn):
    lines = command("sessions", "tail", "mixed", "--json").stdout.splitlines()
    rest = command("sessions", "tail", "mixed", "--json", "--cursor", json.loads(lines[1])["cursor"])
    assert rest.stdout.splitlines() == lines[2:]


def test_stored_text_cannot_act(database_in_environment):
    name = HOSTILE.replace("\0", "")
    parts = (
        Reasoning(text=HOSTILE),
        Text(index=1, text=HOSTILE),
        ToolCall(index=2, call_id=name, name=name, arguments=name),
    )
    events = [
        final(parts=parts, model=name, author=name, response_id=name),
        ToolResult(call_id=name, name=name, output=HOSTILE),
        Interrupt(reason=name, message=HOSTILE),
        Custom(name=name, value=HOSTILE),
        final(message_id="m", finish_reason="error", error=Failure(code=name, message=HOSTILE)),
    ]
    fill(database_in_environment, lambda bus: say(bus, name, *events, input=HOSTILE, owner=name, run_id=name))
    command("sessions", "rate", name, "m", "up", "--comment", name)
    command("sessions", "metadata", name, json.dumps({name: HOSTILE}))
    lists = [["list"], ["turns"], ["runs"], ["feedback"], ["find", name], ["branches", name]]
    tables = [*(["sessions", *words] for words in lists), ["stats"]]
    views = [["sessions", *words, name] for words in (["show"], ["tail"], ["tail", "--json"])]
    for arguments in [
        *tables,
        *views,
        ["replay", name, "--to", "ag-ui"],
        ["export"],
        ["delete", "no" + name],
    ]:
        output = command(*arguments, code=int(arguments[0] == "delete")).output
        assert not re.search("[\0-\x09\x0b-\x1f\x7f-\x9f\u202e]", output), arguments
        assert "assistant" not in output.splitlines()
    for arguments in tables:
        cells = [cell for row in csv.reader(io.StringIO(command(*arguments, "--csv").stdout)) for cell in row]
        assert any(cell.startswith("'=1+1\\u001b") for cell in cells)
        assert not any(cell.startswith("=") for cell in cells)
        assert "\x9b" not in command(*arguments, "--json").stdout
    assert printed("sessions", "show", name)["messages"][0]["text"] == HOSTILE


@pytest.mark.parametrize(
    "words", ["sessions list", "sessions show s", "export", "delete s", "prune --older-than 1d"]
)
def test_a_missing_database_is_an_error_and_stays_missing(database_in_environment, words):
    assert "There is no database at" in command(*words.split(), code=1).stderr
    assert list(database_in_environment.parent.iterdir()) == []


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        ("sessions show nope", 1, "no session 'nope'"),
        ("sessions show plain --owner bob", 1, "no session 'plain'"),
        ("sessions find nope", 1, "no turn 'nope'"),
        ("sessions cancel plain", 1, "no such live run"),
        ("sessions list --after nope", 1, "not the key"),
        ("sessions list --json --csv", 2, "not both"),
        ("sessions list --table-prefix other_", 1, "no table other_agent_events_version"),
        ("prune --older-than soon", 2, "Give an age"),
        ("replay plain --to nope", 1, "Unknown target"),
        ("import nope.jsonl", 1, "Cannot read nope.jsonl"),
        ("reprice --prices nope.json", 1, "nope.json cannot be read"),
        ("sessions metadata plain [1]", 2, "a JSON object"),
        ("sessions rate plain nope up", 1, "no finished message 'nope'"),
        ("sessions switch plain nope", 1, "no branch 'nope'"),
        ("sessions archive plain --owner bob", 1, "no session 'plain'"),
    ],
)
def test_mistakes_are_named(turn, words, code, said):
    assert said in command(*words.split(), code=code).stderr


def test_find_says_when_there_are_more(database_in_environment):
    fill(database_in_environment, lambda bus: say(bus, "s", final(), final()))
    assert "There are more" in command("sessions", "find", "r", "--limit", 1).stderr
    assert not command("sessions", "find", "r").stderr


@pytest.mark.parametrize("suffix", ["", "-wal"])
def test_an_export_never_overwrites_a_database(turn, database_in_environment, suffix):
    assert "would overwrite" in command("export", "-o", f"{database_in_environment}{suffix}", code=2).stderr


def listed_by_a_process(*flags, stdout=subprocess.PIPE):
    environment = os.environ | {"PYTHONIOENCODING": "ascii", "PYTHONUNBUFFERED": ""}
    arguments = [sys.executable, "-m", "agent_events", "sessions", "list", *flags]
    return subprocess.run(arguments, env=environment, stdout=stdout, stderr=subprocess.PIPE)


@pytest.mark.exhaustive
def test_text_that_the_locale_lacks_is_printed(database_in_environment):
    fill(database_in_environment, lambda bus: say(bus, "s", input="é😀"))
    assert rb"\xe9\U0001f600" in listed_by_a_process().stdout
    assert json.loads(listed_by_a_process("--json").stdout)[0]["title"] == "é😀"
    assert "é😀" in listed_by_a_process("--csv").stdout.decode()


@pytest.mark.exhaustive
@pytest.mark.skipif(sys.platform != "linux", reason="It needs /dev/full.")
def test_a_full_disk_is_named(turn):
    with open("/dev/full", "wb") as full:
        done = listed_by_a_process(stdout=full)
    assert (done.returncode, done.stderr) == (
        1,
        b"Error: Cannot write the output: No space left on device.\n",
    )


@pytest.mark.exhaustive
def test_the_command_line_starts_without_sqlalchemy():
    check = "import sys, agent_events.cli; sys.exit('sqlalchemy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
