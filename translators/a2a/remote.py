"""Calls an agent over A2A. A branch of a session is a context, and a task lasts while it waits for input.

A task outlives its stream. So a stream that is cut is followed again, and only a run that has ended for
good cancels its task.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing, suppress

import aiohttp

from agent_events.core.failure_codes import is_retryable
from agent_events.core.logs import logger
from agent_events.errors import StreamFault
from agent_events.events import LlmResponse
from agent_events.http.client import Body, HttpClient, UpstreamRefusal, silence
from agent_events.http.retries import backoff
from agent_events.runs.loose_ends import worker_lost
from agent_events.translators.a2a.decoder.frames import LIVE_STATES, WAITING_STATES, payload_of
from agent_events.translators.a2a.endpoint import Endpoint
from agent_events.translators.a2a.remote_task import RemoteTask
from agent_events.translators.shared.exchange import Exchange, Json, cancel_remotely, frames_of

_RETRIES = 5
"""How often in a row a task that we follow again may be out of reach. The waits add up to about 10 s."""
_POLL_SECONDS = 1
_AUTH_SECONDS = 15
"""How long an agent that asks for a credential gets to find it elsewhere, before the user is asked."""
# How an agent refuses an id that it no longer knows, in JSON-RPC and in REST.
_UNKNOWN_ID_CODES = (-32602, -32001, -32004)
_UNKNOWN_ID_STATUSES = (400, 404, 410)
_LOST = "The remote agent's stream was cut, and its task could not be followed again."


class A2aRemote:
    def __init__(self, http: HttpClient) -> None:
        self._http = http
        self._endpoint: Endpoint | None = None

    async def answer(self, exchange: Exchange) -> LlmResponse:
        task = RemoteTask(exchange)
        if exchange.run.attempt > 1 and not (task.is_taken_over or exchange.is_subagent):
            raise worker_lost()  # the message may have arrived, and its task is unknown
        # A task gets one reply, so that one which the remote has lost cannot block the thread.
        if task.id and not task.is_taken_over:
            await exchange.remember(context_id=task.context_id)
        # With nothing to say, the user has only declined to answer.
        is_declined = not (task.content or task.is_taken_over)
        try:
            frames = [{"task": {"status": {"state": "canceled"}}}] if is_declined else self._frames(task)
            final = await exchange.publish(frames, "a2a")
            if task.state in WAITING_STATES and not (is_declined or final.error):
                await task.remember_as_waiting()
                task.id = None
        finally:
            # No run will follow this task any more, and a closed connection does not stop it.
            is_followed = exchange.run.is_leaving and not exchange.is_subagent
            if task.id and task.state in (*LIVE_STATES, *WAITING_STATES) and not is_followed:
                await cancel_remotely(self._cancel(task.id))
        if final.error:
            self._endpoint = None  # the card may have changed
        return final

    async def _found_endpoint(self) -> Endpoint:
        self._endpoint = self._endpoint or await Endpoint.discover(self._http)
        return self._endpoint

    async def _cancel(self, task_id: str) -> None:
        await (await self._found_endpoint()).cancel(task_id)

    async def _frames(self, task: RemoteTask) -> AsyncGenerator[Json, None]:
        """Yields the frames of the task until it ends or waits, over as many connections as that takes."""
        if not task.is_taken_over:
            try:
                async with aclosing(self._send(task)) as frames:
                    async for frame in frames:
                        yield frame
            except aiohttp.ClientError:
                if not (task.has_answered and task.id):
                    raise
        if task.has_answered and task.id:
            async with aclosing(self._follow(task, task.id)) as frames:
                async for frame in frames:
                    yield frame

    async def _send(self, task: RemoteTask) -> AsyncGenerator[Json, None]:
        """Sends the message and yields its answer. A refused message did nothing, so it may go again."""
        endpoint = await self._found_endpoint()
        while True:
            try:
                async with aclosing(_read(task, endpoint.send(task.message()))) as frames:
                    async for frame in frames:
                        yield frame
                return
            except UpstreamRefusal as refusal:
                if not task.has_answered and await task.exchange.waits_out(refusal):
                    continue
                if task.has_answered or not _may_be_for_an_id(refusal):
                    raise
                if task.state == "auth_required":  # it got its credential elsewhere, and has gone on
                    task.has_answered, task.state = True, "working"
                    await task.remember_as_live()
                    return
                if task.id or not task.context_id:
                    raise
                task.start_afresh()  # the context has expired

    async def _follow(self, task: RemoteTask, task_id: str) -> AsyncGenerator[Json, None]:
        """Follows a task for as long as it works. It fails if the task is out of reach or silent."""
        failures, pause, heard, previous = 0, 0.0, time.monotonic(), None
        while task.state in LIVE_STATES:
            if time.monotonic() - heard > self._http.timeout:
                raise silence(self._http.timeout)
            await asyncio.sleep(pause)
            try:
                async with aclosing(self._look_again(task, task_id)) as frames:
                    async for frame in frames:
                        failures = 0
                        if not ("task" in frame and frame == previous):
                            heard, previous = time.monotonic(), frame
                            yield frame
                pause = _POLL_SECONDS
            except (aiohttp.ClientError, UpstreamRefusal) as error:
                pause, failures = backoff(failures), failures + 1
                may_pass = not isinstance(error, UpstreamRefusal) or is_retryable(error.status_code)
                if failures > _RETRIES or not may_pass:
                    logger.warning("Could not follow the remote agent's task again: %r", error)
                    code = "worker_lost" if task.is_taken_over else "truncated"
                    raise StreamFault(code, _LOST, retryable=True) from error

    async def _look_again(self, task: RemoteTask, task_id: str) -> AsyncGenerator[Json, None]:
        """Subscribes to the task. One that has ended refuses that, so then it is fetched."""
        endpoint = await self._found_endpoint()
        if endpoint.streams:
            with suppress(UpstreamRefusal):
                async with aclosing(_read(task, endpoint.subscribe(task_id), is_again=True)) as frames:
                    async for frame in frames:
                        yield frame
        if task.state in LIVE_STATES:
            async with aclosing(_read(task, endpoint.get(task_id), is_again=True)) as frames:
                async for frame in frames:
                    yield frame


async def _read(
    task: RemoteTask, request: Awaitable[Body], *, is_again: bool = False
) -> AsyncGenerator[Json, None]:
    """Yields what is new in one response, up to where the task ends or waits. An error in it is raised."""
    async with aclosing(frames_of(await request, task.exchange.run.limits)) as frames:
        is_waiting_for_auth = False
        while (frame := await _next(frames, is_waiting_for_auth)) is not None:
            if (found := payload_of(frame)) is None:
                if frame.get("error"):
                    raise UpstreamRefusal(200, frame)
                yield frame
                continue
            (kind, body), is_first = found, not task.has_answered
            task.note(kind, body)
            if is_first:
                await task.remember_as_live()
            for each in task.progress.news_in(body) if is_again and kind == "task" else [frame]:
                task.progress.note(*(payload_of(each) or found))
                yield each
            # A stream that answers a reply may open with the task's old state, which is no ending.
            is_news = kind == "statusUpdate" or (kind == "task" and is_again)
            is_waiting_for_auth = is_news and task.state == "auth_required" and not task.exchange.is_subagent
            if is_news and not (task.state in LIVE_STATES or is_waiting_for_auth):
                return


async def _next(frames: AsyncGenerator[Json, None], is_waiting_for_auth: bool) -> Json | None:
    """Returns the next frame. At `auth-required`, any end of the stream only means that the user is asked."""
    if not is_waiting_for_auth:
        return await anext(frames, None)
    with suppress(TimeoutError, StreamFault, aiohttp.ClientError):
        async with asyncio.timeout(_AUTH_SECONDS):
            return await anext(frames, None)
    return None


def _may_be_for_an_id(refusal: UpstreamRefusal) -> bool:
    error = refusal.body.get("error")
    code = error.get("code") if isinstance(error, dict) else None
    return refusal.status_code in _UNKNOWN_ID_STATUSES or code in _UNKNOWN_ID_CODES
