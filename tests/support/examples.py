"""Runs the examples, and the code on the pages of the docs."""

import ast
import inspect
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
_NEEDS_A_FRAMEWORK = re.compile(
    r"^(from|import) (langchain|langgraph|pydantic_ai|agents\b|google\.adk|litellm|fastapi)", re.M
)


def examples(*, with_framework, root=ROOT):
    paths = (path for path in sorted(root.glob("examples/*.py")) if path.name != "replayed_model.py")
    return [path for path in paths if bool(_NEEDS_A_FRAMEWORK.search(path.read_text())) == with_framework]


def check_example(path, folder):
    env = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
    done = subprocess.run(
        [sys.executable, path], cwd=folder, env=env, capture_output=True, encoding="utf-8", timeout=240
    )
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    assert "Oslo" in done.stdout if "replayed_model" in path.read_text() else done.stdout.strip()


def code_blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


async def run_block(code, names):
    """Runs a block that may use `await` at its top level."""
    running = eval(compile(code, "<docs>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    if inspect.iscoroutine(running):
        await running


def commands(page):
    """Lists the commands in a page's `sh` blocks, each as its words."""
    lines = "".join(code_blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines]


def arguments_of(page):
    """Lists the arguments of each `agent-events` command on a page."""
    return [arguments for program, *arguments in commands(page) if program == "agent-events"]


def save_files(page, folder):
    """Saves each Python block of a page under the name that its first line gives, as `# name.py`."""
    for block in code_blocks(page):
        (folder / re.match(r"# (\w+\.py)\n", block)[1]).write_text(block, encoding="utf-8")
