"""Headless Chromium. It is async, so that a server on the test's own loop goes on answering."""

import asyncio
import json
import os
import shutil
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager
from uuid import uuid4

import pytest

from tests.support.node import JS


def _chromium():
    names = [os.environ["CHROMIUM"]] if os.environ.get("CHROMIUM") else ["chromium", "chromium-browser"]
    for path in filter(None, map(shutil.which, names)):
        return path
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    return give_up(f"There is no {names[0]}. Put Chromium on PATH, or its path in CHROMIUM.")


@asynccontextmanager
async def browser(**options):
    """A page in a new browser. The options are those of Playwright's `newContext`."""
    process = await asyncio.create_subprocess_exec(
        "node", "browser.mjs", _chromium(), json.dumps(options), cwd=JS, stdin=PIPE, stdout=PIPE, limit=2**26
    )
    try:
        yield Page(process)
    finally:
        process.stdin.close()
        await process.communicate()


class Page:
    """Selectors are Playwright's, and expressions are JavaScript. Whatever waits gives up after 60 s."""

    def __init__(self, process):
        self._process = process
        self._id = str(uuid4())

    def another(self):
        """Returns another page of the same browser, with cookies and storage of its own."""
        return Page(self._process)

    async def tab(self):
        """Returns another page that shares this one's cookies, storage and locks."""
        tab = Page(self._process)
        await self._ask("tab", tab._id)
        return tab

    async def close(self):
        await self._ask("close")

    async def open(self, url):
        """Returns the HTTP status."""
        return await self._ask("open", url)

    async def reload(self):
        return await self._ask("reload")

    async def evaluate(self, expression):
        return await self._ask("evaluate", expression)

    async def texts(self, selector):
        """The text of each element that matches now."""
        return await self._ask("texts", selector)

    async def click(self, selector, times=1):
        await self._ask("click", selector, times)

    async def type(self, selector, text):
        """Replaces what the field holds."""
        await self._ask("type", selector, text)

    async def press(self, selector, key):
        await self._ask("press", selector, key)

    async def keys(self, *keys):
        """Presses keys wherever the focus is."""
        await self._ask("keys", *keys)

    async def choose(self, selector, path):
        """Clicks what opens the file dialog, and chooses a file in it."""
        await self._ask("choose", selector, str(path))

    async def wait(self, expression):
        """Waits until the expression is truthy, and returns its value."""
        return await self._ask("wait", expression)

    async def wait_for(self, selector):
        """Waits until an element that matches is visible."""
        await self._ask("waitFor", selector)

    async def screenshot(self, path, *, full_page=False):
        await self._ask("screenshot", os.path.abspath(path), full_page)

    async def color_scheme(self, scheme):
        await self._ask("colorScheme", scheme)

    async def resize(self, width, height):
        await self._ask("resize", width, height)

    async def errors(self):
        """Every uncaught exception, error in the browser's console, and dialog so far."""
        return await self._ask("errors")

    async def requests(self):
        """Every URL that the page has asked for."""
        return await self._ask("requests")

    async def _ask(self, *command):
        self._process.stdin.write(json.dumps([self._id, *command]).encode() + b"\n")
        line = await self._process.stdout.readline()
        assert line, "The browser ended. Has `npm ci` run in tests/js?"
        answer = json.loads(line)
        assert "error" not in answer, answer["error"]
        return answer["value"]
