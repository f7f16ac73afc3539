"""Workers of `agent-events serve` that share a database, and start quickly since they are forked."""

import asyncio
import multiprocessing
import os
import signal
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from agent_events.cli import main
from agent_events.storage.write import recovery
from benchmarks.loopback import send
from tests.support.serving import free_port

PATIENCE = 120


def _serve(arguments: Sequence[str], log: str) -> None:
    recovery.has_died = lambda _: False  # as on another machine, where only the lease tells
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), 2)
    sys.argv = ["agent-events", "serve", *arguments]
    main()


class Worker:
    def __init__(self, process: Any, port: int) -> None:
        self.process = process
        self.port = port

    def signal(self, number: int) -> None:
        os.kill(self.process.pid, number)

    async def is_healthy(self) -> bool:
        with suppress(OSError):
            return (await (await send(self.port, "/healthz")).whole()).status == 200
        return False

    async def until_gone(self) -> None:
        await asyncio.to_thread(self.process.join, PATIENCE)


class Fleet:
    """`module` is imported once, and names the agent `agent`. The workers' errors go to the file `log`."""

    def __init__(self, module: str, flags: Sequence[object], variables: dict[str, str], log: str) -> None:
        self.workers: list[Worker] = []
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload([module, "agent_events.server.process.worker", __name__])
        self._arguments = ["--agent", f"{module}:agent", "--routes", "ag-ui", *map(str, flags)]
        os.environ.update(variables)
        self._log = log

    async def add(self) -> Worker:
        port = free_port()
        arguments = ([*self._arguments, "--port", str(port)], self._log)
        worker = Worker(self._context.Process(target=_serve, args=arguments), port)
        await asyncio.to_thread(worker.process.start)
        self.workers.append(worker)
        async with asyncio.timeout(PATIENCE):
            while not await worker.is_healthy():
                if not worker.process.is_alive():
                    raise RuntimeError(f"A worker has stopped. See {self._log}.")
                await asyncio.sleep(0.05)
        return worker

    async def remove(self, worker: Worker, number: int = signal.SIGTERM) -> None:
        worker.signal(number)
        await worker.until_gone()
        self.workers.remove(worker)

    async def submit(self, thread: str, text: str, worker: Worker | None = None) -> None:
        """Queues a message whose text is also its run's id. It tries until a worker takes it."""
        message = {"id": text, "role": "user", "content": text}
        body = {"threadId": thread, "runId": text, "messages": [message]}
        async with asyncio.timeout(PATIENCE):
            while True:
                for each in [worker] if worker else self.workers:
                    with suppress(OSError):
                        reply = await send(each.port, "/ag-ui", body, prefer="respond-async")
                        if (await reply.whole()).status == 202:
                            return
                await asyncio.sleep(0.1)


@asynccontextmanager
async def fleet(*arguments: Any) -> AsyncIterator[Fleet]:
    made = Fleet(*arguments)
    try:
        yield made
    finally:
        for worker in made.workers[:]:
            await made.remove(worker, signal.SIGKILL)


def note(name: str, *words: object) -> None:
    """Appends a line to one of the files by which a fleet's agents and hooks report what they did."""
    with open(f"{os.environ['SOAK_FOLDER']}/{name}", "a") as file:
        file.write(" ".join(map(str, words)) + "\n")


def notes(folder: str, name: str) -> list[list[str]]:
    with suppress(FileNotFoundError), open(f"{folder}/{name}") as file:
        return [line.split() for line in file if line.endswith("\n")]
    return []
