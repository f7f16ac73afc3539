"""The server as a process, or several, under uvicorn."""

import asyncio
import json
import logging
import os
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from types import FrameType

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from agent_events.http.streaming import STALLED_SECONDS
from agent_events.server.access import is_loopback
from agent_events.server.app import DRAIN_SECONDS, App
from agent_events.server.process.gc_tuning import collect_garbage
from agent_events.server.process.otlp import export_by_otlp
from agent_events.server.process.settings import Settings
from agent_events.storage.db.keepalive import drop_when_silent

# Each worker is a new process, which finds its settings here.
_SETTINGS_VARIABLE = "AGENT_EVENTS_WORKER_SETTINGS"
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class _Worker(App):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings.agent(), settings.store(), **settings.app_arguments())

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        with export_by_otlp():
            async with super().lifespan(app):
                for number in _STOP_SIGNALS:
                    self._drain_on(number)
                collector = asyncio.create_task(collect_garbage(lambda: len(self.bus.active_runs)))
                try:
                    yield
                finally:
                    collector.cancel()

    def _drain_on(self, number: int) -> None:
        """Drains on this signal. uvicorn ends the lifespan too late to tell clients of their ending."""
        loop, stop_uvicorn = asyncio.get_running_loop(), signal.getsignal(number)

        def handle(number: int, frame: FrameType | None) -> None:
            loop.call_soon_threadsafe(self._service.drain)
            if callable(stop_uvicorn):
                stop_uvicorn(number, frame)

        signal.signal(number, handle)


class _Connection(HttpToolsProtocol):
    """Has the kernel drop a client that reads nothing, since uvicorn would wait for it for ever."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        drop_when_silent(transport, STALLED_SECONDS)


def worker() -> App:
    logging.basicConfig(format="%(levelname)s: %(name)s: %(message)s")
    return _Worker(Settings(json.loads(os.environ.pop(_SETTINGS_VARIABLE))))


def check(settings: Settings) -> None:
    """Finds here, once and plainly, what would otherwise stop each worker with a traceback."""
    flags = settings.flags
    if not (is_loopback(flags["host"]) or flags.get("token") or flags.get("auth")):
        raise ValueError(f"Refusing to listen on {flags['host']} with neither --token nor --auth.")
    _Worker(settings)
    export_by_otlp()

    async def open_store() -> None:
        async with settings.store():
            pass

    asyncio.run(open_store())


def run(settings: Settings) -> None:
    flags = settings.flags
    os.environ[_SETTINGS_VARIABLE] = json.dumps(flags, default=os.fspath)
    _allow_many_connections()
    # uvicorn raises the signal again after a clean shutdown, which would read as a failure.
    signal.signal(signal.SIGTERM, lambda *_: None)
    uvicorn.run(
        f"{__name__}:worker",
        factory=True,
        host=flags["host"],
        port=flags["port"],
        workers=flags.get("workers"),
        lifespan="on",
        http=_Connection,
        ws="none",
        access_log=False,
        timeout_graceful_shutdown=int(flags.get("drain", DRAIN_SECONDS)) + 5,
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
