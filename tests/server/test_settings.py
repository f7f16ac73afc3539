"""One model makes the flags, the variables and the arguments of `App`."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
from mypy import api as mypy
from typer.testing import CliRunner

from agent_events.cli.app import app as command
from agent_events.server import App
from agent_events.server.process import worker
from agent_events.server.process.settings import ServeSettings

FLAGS = ServeSettings.flags()
ROOT = Path(__file__).parents[2]


@pytest.fixture
def read(monkeypatch):
    def read(*flags, **variables):
        chosen = []
        monkeypatch.setattr(worker, "check", chosen.append)
        monkeypatch.setattr(worker, "run", lambda settings, flags: None)
        CliRunner().invoke(command, ["serve", *flags], env=variables, catch_exceptions=False)
        return chosen[0]

    return read


def test_a_flag_a_variable_and_an_argument_give_the_same_setting(read):
    by_flags = read("--agent", "os:getcwd", "--drain", "3", "--allow-origin", "a", "--allow-origin", "b,c")
    variables = {"AGENT_EVENTS_DRAIN": "3", "AGENT_EVENTS_ALLOW_ORIGIN": "a b,c"}
    by_variables = read(AGENT_EVENTS_AGENT="os:getcwd", **variables)
    by_arguments = App(print, drain_seconds=3, origins=["a", "b", "c"]).settings
    for settings in (by_flags, by_variables, by_arguments):
        assert settings.drain_seconds == 3
        assert settings.origins == ("a", "b", "c")


def test_an_unknown_argument_is_refused_by_name():
    with pytest.raises(TypeError, match=r"no setting 'max_run'\. Did you mean 'max_runs'"):
        App(print, max_run=1)
    with pytest.raises(TypeError, match="no setting 'port'"):
        App(print, port=1)


def test_no_error_and_no_repr_shows_a_secret(read):
    with pytest.raises(ValueError, match="Bad token") as raised:
        App(print, token=["secret"])
    assert "secret" not in str(raised.value)
    flags = ("--token", "--upstream-key", "--db", "--upstream-header")
    assert "secret" not in repr(read("--upstream", "http://h", *(f"{flag}=a:secret" for flag in flags)))


def test_the_help_has_every_flag_with_the_common_ones_first():
    shown = CliRunner().invoke(command, ["serve", "--help"], env={"COLUMNS": "200"}).output
    listed = re.findall(r"^\W{1,6}(--[a-z-]+)", shown, re.MULTILINE)
    assert listed[:3] == ["--help", "--agent", "--upstream"]
    assert sorted(listed[1:]) == sorted(flag.name for flag in FLAGS.values())


def test_the_manual_names_every_flag():
    manual = (ROOT / "docs/server.md").read_text()
    assert [flag.name for flag in FLAGS.values() if not re.search(f"{flag.name}[ `]", manual)] == []


def test_the_command_starts_without_the_servers_imports():
    slow = {"starlette", "sqlalchemy", "aiohttp", "uvicorn", "a2a"}
    code = f"import sys, agent_events.cli; print({slow} & sys.modules.keys() or '')"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip() == b""


@pytest.mark.exhaustive
def test_a_type_checker_knows_the_arguments(monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    calls = ["App(print)", "App(print, db='a', history='client', hosts=['a'])"]
    calls += ["App(print, 'a', history='mine')", "App(print, max_run=1)"]
    code = "\n".join(["from agent_events.server import App", *calls])
    (program := tmp_path / "program.py").write_text(code)
    report, _, _ = mypy.run([str(program)])
    assert re.findall(r":(\d+): error", report) == ["4", "5"]


def test_help_shows_each_argument_of_the_app():
    parameters = inspect.signature(App).parameters
    assert list(parameters)[:2] == ["agent", "db"]
    assert (parameters["history"].default, parameters["view_for"].default) == ("server", None)
