"""`agent-events translate`."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import PIPE

import pytest

from tests.support.commands import command, printed
from tests.support.corpus import case
from tests.support.node import ag_ui_client
from tests.support.turns import chunk, sse

COMMAND = [sys.executable, "-m", "agent_events"]
MIXED = case("openai-chat/mixed-text-and-call")


def test_a_stored_translation_is_listed_and_shown_under_the_same_id(tmp_path):
    db = ("--db", tmp_path / "x.db")
    outputs = [command("translate", MIXED.path, "--to", "ag-ui", *db, "--session", "s1") for _ in range(2)]
    assert [done.stderr for done in outputs] == ["", ""]
    first, second = ag_ui_client(*(done.stdout_bytes for done in outputs))["messages"]
    assert first["content"] == second["content"] == "Logging the delivery."
    assert first["toolCalls"][0]["id"] != second["toolCalls"][0]["id"]
    assert "s1" in command("sessions", "list", *db).stdout
    shown = json.dumps(printed("sessions", "show", "s1", *db))
    assert (first["id"] in shown, second["id"] in shown) == (True, True)


@pytest.mark.parametrize("stored", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_it_streams_as_it_reads_and_fails_on_a_cut(tmp_path, stored):
    flags = ["--to", "ag-ui", *(["--db", tmp_path / "x.db"] if stored else [])]
    with (
        ThreadPoolExecutor() as pool,
        subprocess.Popen(
            [*COMMAND, "translate", "-", *flags], stdin=PIPE, stdout=PIPE, stderr=PIPE
        ) as process,
    ):
        process.stdin.write(sse(chunk(content="Early"), done=False))
        process.stdin.flush()
        pool.submit(lambda: next(line for line in process.stdout if b"Early" in line)).result(timeout=120)
        process.stdin.close()
        assert b"RUN_ERROR" in process.stdout.read()
        assert (process.wait(), b"truncated" in process.stderr.read()) == (1, True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("source", ["text", "auto"])
def test_a_file_reads_however_it_was_saved(tmp_path, encoding, source):
    saved = "Grüße" if source == "text" else sse(chunk("stop", content="Grüße")).decode()
    (path := tmp_path / "saved.txt").write_text(saved, encoding)
    done = command("translate", path, "--from", source, "--to", "events")
    assert json.loads(done.stdout.splitlines()[-1])["parts"][0]["text"] == "Grüße"


def test_options_reach_the_decoder(tmp_path):
    tools = tmp_path / "tools.json"
    tools.write_text(json.dumps([{"name": "f", "parameters": {"properties": {"n": {"type": "integer"}}}}]))
    text = b"<tool_call>f<arg_key>n</arg_key><arg_value>7</arg_value></tool_call>"
    done = command(
        "translate", "--from", "text", "--markup", "glm", "--tools", tools, "--to", "message", input=text
    )
    assert json.loads(json.loads(done.stdout)["parts"][0]["arguments"]) == {"n": 7}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.sse", "--to", "ag-ui"], "Cannot read missing.sse"),
        (["--to", "agui"], "Choose from: ag-ui"),
        (["--to", "a2a", "--from", "chat"], "openai-chat"),
    ],
)
def test_a_mistake_is_named_and_prints_no_frame(arguments, cause):
    done = command("translate", *arguments, code=2)
    assert (done.stdout, cause in done.stderr) == ("", True)


def test_an_export_does_not_overwrite_a_database(tmp_path):
    db = tmp_path / "x.db"
    command("translate", MIXED.path, "--to", "message", "--db", db, "--session", "s1")
    command("export", "--db", db, "-o", db, code=2)
    assert "s1" in command("sessions", "list", "--db", db).stdout


def test_a_captured_run_brings_the_client_its_messages_and_state():
    done = command("translate", Path(__file__).parents[1] / "released/0.1/events.jsonl", "--to", "ag-ui")
    seen = ag_ui_client(done.stdout_bytes)
    assert (seen["messages"][0]["role"], seen["state"]) == ("user", {"count": 2})
