"""The server as a process, or several, under uvicorn."""

import asyncio
import json
import logging
import os
import signal
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from agent_events.http.streaming import STALLED_SECONDS, TRANSPORT
from agent_events.server.access import is_loopback
from agent_events.server.app import App
from agent_events.server.process.gc_tuning import collect_garbage
from agent_events.server.process.otlp import export_by_otlp
from agent_events.server.process.settings import ServeSettings
from agent_events.storage.db.keepalive import drop_when_silent

# Each worker is a new process, which finds its flags here.
_FLAGS_VARIABLE = "AGENT_EVENTS_WORKER_SETTINGS"


class _Worker(App):
    """An app that has the process to itself: the telemetry, the garbage collector and the store."""

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        with export_by_otlp():
            async with self.store, super().lifespan(app):
                collector = asyncio.create_task(collect_garbage(lambda: len(self.bus.active_runs)))
                try:
                    yield
                finally:
                    collector.cancel()


class _Connection(HttpToolsProtocol):
    """Offers its transport to event streams, and has the kernel drop a client that reads nothing.

    uvicorn would wait for such a client for ever.
    """

    def __init__(self, *, app_state: dict[str, Any], **arguments: Any) -> None:
        self._state = dict(app_state)  # each of its requests gets a copy
        super().__init__(app_state=self._state, **arguments)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._state[TRANSPORT] = transport
        drop_when_silent(transport, STALLED_SECONDS)


def worker() -> App:
    logging.basicConfig(format="%(levelname)s: %(name)s: %(message)s")
    settings = ServeSettings.from_flags(json.loads(os.environ.pop(_FLAGS_VARIABLE)))
    return _Worker(**settings.app_arguments())


def check(settings: ServeSettings) -> None:
    """Finds here, once and plainly, what would otherwise stop each worker with a traceback."""
    if not (is_loopback(settings.host) or settings.token or settings.authenticate):
        raise ValueError(f"Refusing to listen on {settings.host} with neither --token nor --auth.")
    store = App(**settings.app_arguments()).store
    export_by_otlp()

    async def open_store() -> None:
        async with store:
            pass

    asyncio.run(open_store())


def run(settings: ServeSettings, flags: Mapping[str, object]) -> None:
    """Serves until a signal. `flags` are the texts that the settings were read from."""
    os.environ[_FLAGS_VARIABLE] = json.dumps(flags)
    _allow_many_connections()
    # uvicorn raises the signal again after a clean shutdown, which would read as a failure.
    signal.signal(signal.SIGTERM, lambda *_: None)
    uvicorn.run(
        f"{__name__}:worker",
        factory=True,
        host=settings.host,
        port=settings.port,
        workers=settings.workers,
        reload=settings.reload,
        lifespan="on",
        http=_Connection,
        ws="none",
        access_log=False,
        timeout_graceful_shutdown=int(settings.drain_seconds) + 5,
        timeout_worker_healthcheck=60,
    )


def _allow_many_connections() -> None:
    """Raises the limit on open files. A stream takes two sockets, and the usual soft limit is 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 10_240 if hard == resource.RLIM_INFINITY else hard
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
