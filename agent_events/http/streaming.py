"""Responses that notice a client that has left."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from agent_events.reading.wrapping import aclose_source

KEEP_ALIVE_SECONDS = 15.0
# A client that takes no data for this many keep-alive periods is dropped.
_STALLED_PERIODS = 8
STALLED_SECONDS = KEEP_ALIVE_SECONDS * _STALLED_PERIODS
TRANSPORT = "agent_events.transport"
"""Where in a scope's `state` a server offers its transport. It must send bodies in HTTP/1.1's chunks."""

T = TypeVar("T")


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


async def _stop(*tasks: asyncio.Future[Any]) -> None:
    if running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running)


async def while_connected(receive: Receive, work: Awaitable[T]) -> T:
    """Awaits the work. If the client leaves first, cancels it and raises `ClientDisconnect`."""
    working, gone = asyncio.ensure_future(work), asyncio.create_task(_disconnect(receive))
    try:
        await asyncio.wait((working, gone), return_when=asyncio.FIRST_COMPLETED)
    finally:
        await _stop(working, gone)
    if working.cancelled():
        raise ClientDisconnect
    return working.result()


class EventStream(StreamingResponse):
    """Sends server-sent events, and a keep-alive comment in each silence.

    `on_close` is called however the response ends.
    """

    def __init__(
        self,
        frames: AsyncIterator[bytes],
        *,
        on_close: Callable[[], object] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        headers = {"cache-control": "no-store", "x-accel-buffering": "no", **(headers or {})}
        super().__init__(frames, headers=headers, media_type="text/event-stream")
        self._frames = frames
        self._on_close = on_close
        self._has_sent = False
        self._is_sending = False
        self._socket: asyncio.WriteTransport | None = None

    def is_free(self) -> bool:
        """Tells whether `push` may be called: the server offers its transport, and the client keeps up."""
        transport = self._socket
        return transport is not None and not (transport.is_closing() or transport.get_write_buffer_size())

    def push(self, data: bytes) -> None:
        """Writes to the socket from any task. It is for the time when `frames` waits for its next item."""
        if data and self._socket:
            self._socket.write(b"%x\r\n%b\r\n" % (len(data), data))
            self._has_sent = True

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("http_version") == "1.1":
            self._socket = scope.get("state", {}).get(TRANSPORT)
        pump, gone = asyncio.create_task(self._pump(send)), asyncio.create_task(_disconnect(receive))
        try:
            stalled = 0
            while not (pump.done() or gone.done()) and stalled < _STALLED_PERIODS:
                self._has_sent = False
                await asyncio.wait(
                    (pump, gone), timeout=KEEP_ALIVE_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                stalled = stalled + 1 if self._is_sending and not self._has_sent else 0
                if not (self._has_sent or self._is_sending or pump.done() or gone.done()):
                    await send({"type": "http.response.body", "body": b": keep-alive\n\n", "more_body": True})
        finally:
            self._socket = None
            if self._on_close:
                self._on_close()
            await _stop(pump, gone)
            await aclose_source(self._frames)
        if not pump.cancelled():
            pump.result()

    async def _pump(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        async for data in self._frames:
            if data:
                self._is_sending = True
                await send({"type": "http.response.body", "body": data, "more_body": True})
                self._is_sending, self._has_sent = False, True
        await send({"type": "http.response.body"})
