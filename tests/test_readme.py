"""Runs every code block of the README."""

import asyncio
import os
import shlex
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from examples.replayed_model import serve
from tests.support.examples import ROOT, code_blocks, run_block
from tests.support.serving import server_process

COMMANDS = [
    shlex.split(line, comments=True)
    for block in code_blocks("README.md", "sh")
    for line in block.splitlines()
]
# CI itself runs the two make targets, and tests/test_packaging.py installs the package.
SET_UP = [["make", "demo"], ["make", "test"], ["pip", "install", ".[server]"]]


@pytest.mark.parametrize("block", code_blocks("README.md"))
async def test_its_python_runs(block, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_BASE_URL", serve())
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    await run_block(block, {})
    assert "RUN_FINISHED" in capsys.readouterr().out


async def test_its_commands_run_in_order(tmp_path):
    os.symlink(ROOT / "examples", tmp_path / "examples")
    assert COMMANDS[: len(SET_UP)] == SET_UP
    for program, *arguments in COMMANDS[len(SET_UP) :]:
        if arguments[0] == "serve":
            async with (
                server_process(*arguments, cwd=tmp_path) as server,
                httpx.AsyncClient(trust_env=False) as http,
            ):
                assert "first" in (await http.get(server.url)).text
        else:
            command = [Path(sys.executable).with_name(program), *arguments]
            assert await asyncio.to_thread(subprocess.check_output, command, cwd=tmp_path)
