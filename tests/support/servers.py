"""Fixtures: a scripted model, and an app that is served on loopback."""

import shutil
from contextlib import AsyncExitStack

import httpx
import pytest

from agent_events.server import App, Upstream
from tests.support.model import serving_model
from tests.support.serving import serving


@pytest.fixture
async def model():
    async with serving_model() as model:
        yield model


@pytest.fixture
async def serve(model, tmp_path, sqlite_template):
    """Serves an agent, or else the `model`, and gives an HTTP client that has the server's `url`."""
    async with AsyncExitStack() as stack:

        async def serve(agent=None, db=tmp_path / "served.db", **settings):
            if db == tmp_path / "served.db" and not db.exists():
                shutil.copy(sqlite_template, db)  # which is quicker than migrating
            app = App(agent or Upstream(model.url), db, **{"drain_seconds": 0, **settings})
            url = await stack.enter_async_context(serving(app))
            http = await stack.enter_async_context(
                httpx.AsyncClient(base_url=url, trust_env=False, verify=False, timeout=30)
            )
            http.url, http.app, http.store = url, app, app.bus.store
            return http

        yield serve
