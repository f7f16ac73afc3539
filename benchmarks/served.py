"""`agent-events serve` as a process: what it uses, read from Linux's /proc, and what it stored."""

import asyncio
import ctypes
import resource
import sys
import time
from asyncio.subprocess import PIPE
from collections import defaultdict
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import uvloop

from agent_events import LlmResponse
from agent_events.storage import Store
from benchmarks.loopback import HOST, send
from tests.support import postgres
from tests.support.serving import free_port

T = TypeVar("T")
_LIBC = ctypes.CDLL(None)


class Server:
    def __init__(self, process: asyncio.subprocess.Process, port: int) -> None:
        self.process = process
        self.port = port
        assert process.stderr
        self.log = asyncio.create_task(process.stderr.read())
        """Done once the process has ended."""
        self._proc = Path(f"/proc/{process.pid}")

    def cpu_seconds(self) -> float:
        return cpu_seconds(self._proc)

    def megabytes(self, kind: str = "VmRSS") -> float:
        """`VmHWM` is the peak, and `VmSize` the address space."""
        return int((self._proc / "status").read_text().partition(f"{kind}:")[2].split()[0]) * 1024 / 1e6

    def sockets(self) -> int:
        return sum(path.is_socket() for path in (self._proc / "fd").iterdir())

    @contextmanager
    def limited(self, kind: int, most: int) -> Iterator[None]:
        """Lowers one of this process's resource limits for a while."""
        before = resource.prlimit(self.process.pid, kind)
        resource.prlimit(self.process.pid, kind, (most, before[1]))
        try:
            yield
        finally:
            resource.prlimit(self.process.pid, kind, before)

    async def is_healthy(self) -> bool:
        with suppress(OSError):
            return (await (await send(self.port, "/healthz")).whole()).status == 200
        return False

    async def until_healthy(self) -> None:
        async with asyncio.timeout(120):
            while not await self.is_healthy():
                if self.process.returncode is not None:
                    raise RuntimeError(f"The server has stopped:\n{(await self.log).decode()[-4000:]}")
                await asyncio.sleep(0.1)


def cpu_seconds(proc: Path) -> float:
    """Counts the process with that folder of /proc, and all its descendants.

    It reads each one's clock, since /proc counts in ticks of 10 ms.
    """
    clock = ctypes.c_int()
    with suppress(OSError):
        if not _LIBC.clock_getcpuclockid(int(proc.name), ctypes.byref(clock)):
            children = (pid for listed in proc.glob("task/*/children") for pid in listed.read_text().split())
            return time.clock_gettime(clock.value) + sum(cpu_seconds(proc.parent / pid) for pid in children)
    return 0  # it has just ended


@asynccontextmanager
async def running(port: int, *command: object, **options: Any) -> AsyncIterator[Server]:
    """Runs a command that listens on `port`, and stops it afterwards."""
    process = await asyncio.create_subprocess_exec(*map(str, command), stdout=PIPE, stderr=PIPE, **options)
    try:
        yield Server(process, port)
    finally:
        if process.returncode is None:
            process.terminate()
        await process.wait()


@asynccontextmanager
async def serving(
    model_port: int,
    db: object,
    *flags: object,
    module: str = "agent_events",
    python: object = sys.executable,
    checkout: Path | None = None,
) -> AsyncIterator[Server]:
    """Starts this checkout's server, or another's."""
    port = free_port()
    arguments = ("serve", "--upstream", f"http://{HOST}:{model_port}", "--db", db, "--port", port, *flags)
    async with running(port, python, "-m", module, *arguments, cwd=checkout) as server:
        await server.until_healthy()
        yield server


def machine_ticks() -> tuple[int, int]:
    """The CPU time that this machine has used, and what a virtual machine's host has stolen from it."""
    user, nice, system, _idle, _waiting, irq, soft_irq, steal = map(
        int, Path("/proc/stat").read_text().split()[1:9]
    )
    return user + nice + system + irq + soft_irq, steal


@contextmanager
def cluster() -> Iterator[postgres.Cluster]:
    made = postgres.Cluster()
    try:
        yield made
    finally:
        made.remove()


async def stored_turns(db: object) -> dict[str, list[LlmResponse]]:
    """Every turn in the database, by the prompt that opened its session."""
    turns = defaultdict(list)
    async with Store(str(db), read_only=True) as store:
        prompts = {session.id: session.title or "" for session in await _all_pages(store.sessions)}
        for stored in await _all_pages(store.turns):
            turns[prompts[stored.session_id]].append(stored.message)
    return turns


async def _all_pages(query: Any) -> list[Any]:
    page = await query(limit=1000)
    items = page.items
    while page.next:
        page = await query(limit=1000, after=page.next)
        items += page.items
    return items


def run(work: Coroutine[Any, Any, T]) -> T:
    """On a fast loop, and with room for two sockets a stream."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return uvloop.run(work)


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"
