"""The example pages in headless Chromium. `make test-kits` builds them, and runs these tests."""

import re
from uuid import uuid4

import pytest_asyncio

from tests.support.browser import browser
from tests.support.kits import ASSISTANT_UI, COPILOTKIT, USE_CHAT, HeldModel, Server, Tab
from tests.support.model import serving_model

CAUSED_ON_PURPOSE = (
    "Failed to load resource|Failed to fetch|network error|Not now|no session|before the run ended"
)


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def chromium():
    async with browser(viewport={"width": 900, "height": 700}) as first_page:
        yield first_page


@pytest_asyncio.fixture(loop_scope="session")
async def new_page(chromium, tmp_path):
    """Opens pages. In the end each leaves a screenshot, and must have no error and no request elsewhere."""
    pages = []

    async def new_page(url, beside=None):
        pages.append(await beside.tab() if beside else chromium.another())
        await pages[-1].open(url)
        return pages[-1]

    yield new_page
    for number, page in enumerate(pages):
        await page.screenshot(tmp_path / f"page-{number}.png")
        requests, errors = await page.requests(), await page.errors()
        await page.close()
        assert [url for url in requests if not url.startswith(("http://127.0.0.1:", "data:", "blob:"))] == []
        assert [error for error in errors if not re.search(CAUSED_ON_PURPOSE, error)] == []


@pytest_asyncio.fixture(
    scope="session",
    loop_scope="session",
    params=[COPILOTKIT, ASSISTANT_UI, USE_CHAT],
    ids=lambda kit: kit.name,
)
async def server(request, tmp_path_factory):
    """Each kit has a server of its own, on another framework."""
    model, database = HeldModel(), tmp_path_factory.mktemp("kits") / "kits.db"
    async with (
        serving_model(model.complete) as api,
        Server(request.param, model, {"MODEL_URL": api.url, "DB": str(database)}) as server,
    ):
        yield server


@pytest_asyncio.fixture(loop_scope="session")
async def open_tab(server, new_page):
    """Opens tabs on one new thread. Each is in a browser of its own, unless it is `beside` another."""
    thread_id = str(uuid4())

    async def open_tab(beside=None):
        url = f"{server.url}/{server.kit.name}.html?thread={thread_id}"
        return Tab(await new_page(url, beside and beside.page), server.kit, thread_id)

    yield open_tab
    server.model.release()
    server.model.is_down, server.is_reachable = False, True
