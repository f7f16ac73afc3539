"""The server's CPU beside that of smg, a gateway in Rust: `python -m benchmarks.gateway --help`.

Both relay the same loopback Chat model over connections that are kept alive. smg passes the bytes on and
stores nothing. We translate to AG-UI, and store each turn in a SQLite file.
All servers stay up and take turns.
"""

import argparse
import asyncio
import gc
import shutil
import statistics
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from agent_events.core.ids import new_id
from benchmarks import served
from benchmarks.loopback import HOST, Answer, Reply, http_request, model
from benchmarks.routes import ROUTES, Route
from benchmarks.served import Server, running, serving
from benchmarks.timing import against, in_turns, median_ratio
from tests.support.serving import free_port

WORD = "a few more words "


class Load(NamedTuple):
    clients: int
    turns: int
    chunks: int
    gap: float
    """The seconds between chunks."""
    ramp: float = 0
    """The seconds over which the clients connect."""


WARM_UP = Load(clients=10, turns=3, chunks=5, gap=0.001)
LONG = Load(clients=100, turns=1, chunks=60, gap=0.025, ramp=0.2)
SHORT = Load(clients=30, turns=8, chunks=5, gap=0.002)


async def play(prompt: str, answer: Answer) -> None:
    chunks, gap, _ = prompt.split("_")
    for _ in range(int(chunks)):
        answer.say(WORD)
        await asyncio.sleep(float(gap))
    answer.finish()


class Client(Reply):
    """Asks for one turn after another on its connection."""

    def on_message_complete(self) -> None:
        self.is_closed.set()

    async def ask(self, route: Route, load: Load) -> Reply:
        """Returns the whole reply, unparsed, so that the client takes little CPU from the server."""
        reply, body = Reply(), route.body(f"{load.chunks}_{load.gap}_{new_id()}")
        self.pieces = reply.pieces
        self.is_closed.clear()
        self.transport.write(http_request(route.path, body, authorization="Bearer none"))
        await self.whole()
        return reply


async def cpu_seconds(server: Server, route: Route, load: Load) -> float:
    """Puts the load on the server. Raises `RuntimeError` unless every turn arrives whole."""

    async def converse(number: int) -> list[Reply]:
        await asyncio.sleep(load.ramp * number / load.clients)
        transport, client = await asyncio.get_running_loop().create_connection(Client, HOST, server.port)
        try:
            return [await client.ask(route, load) for _ in range(load.turns)]
        finally:
            transport.close()

    before = server.cpu_seconds()
    async with asyncio.timeout(120):
        conversations = await asyncio.gather(*map(converse, range(load.clients)))
    seconds = server.cpu_seconds() - before
    if {route.read(reply) for replies in conversations for reply in replies} != {(WORD * load.chunks, True)}:
        raise RuntimeError("A turn did not arrive whole.")
    return seconds


@asynccontextmanager
async def smg(model_port: int) -> AsyncIterator[Server]:
    """Starts smg on loopback. Unless it is told, it binds both of its ports on every interface."""
    port, upstream = free_port(), f"http://{HOST}:{model_port}"
    route = ("--backend", "openai", "--worker-urls", upstream, "--history-backend", "none")
    place = ("--host", HOST, "--port", port, "--prometheus-host", HOST, "--prometheus-port", free_port())
    quiet = ("--log-level", "error", "--disable-health-check", "--disable-tokenizer-autoload")
    async with running(port, "smg", "launch", *route, *place, *quiet) as server:
        async with asyncio.timeout(60):
            while not await _relays(server):
                await asyncio.sleep(0.2)
        yield server


async def _relays(server: Server) -> bool:
    if server.process.returncode is not None:
        raise RuntimeError(f"smg has stopped:\n{(await server.log).decode()[-4000:]}")
    with suppress(OSError, RuntimeError):
        await cpu_seconds(server, ROUTES["chat"], WARM_UP)
        return True
    return False


async def compare(folder: str, rounds: int, others: dict[str, dict[str, Any]]) -> None:
    """`others` has, for each further server of ours, the options of `serving`."""
    async with AsyncExitStack() as stack:
        port = await stack.enter_async_context(model(play, keeps_alive=True))
        servers = {"smg": (await stack.enter_async_context(smg(port)), ROUTES["chat"])}
        for number, (name, options) in enumerate({"ours": {}, **others}.items()):
            server = await stack.enter_async_context(serving(port, f"{folder}/{number}.db", **options))
            servers[name] = server, ROUTES["ag-ui"]
            await cpu_seconds(*servers[name], SHORT)
        gc.freeze()
        for what, load, count, target in (
            ("a chunk of a long turn", LONG, LONG.clients * LONG.chunks, 3.2),
            ("a short turn", SHORT, SHORT.clients * SHORT.turns, 6.5),
        ):
            jobs = {name: partial(cpu_seconds, *server, load) for name, server in servers.items()}
            seconds = await in_turns(jobs, rounds)
            print(f"CPU for {what}")
            for name, each in seconds.items():
                line = f"  {name:<24}{statistics.median(each) / count * 1e6:6.0f} µs"
                if name != "smg":
                    line += f"  of smg's{against(median_ratio(each, seconds['smg']), at_most=target)}"
                if name in others:
                    line += f"  {median_ratio(each, seconds['ours']):.2f} of ours"
                print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rounds", type=int, nargs="?", default=11)
    parser.add_argument("--checkout", action="append", default=[], help="also measure another checkout")
    parser.add_argument("--python", action="append", default=[], help="also run ours on another Python")
    given = parser.parse_args()
    if shutil.which("smg") is None:
        print("Skipped, since smg is not on PATH. Install it with `uv tool install smg`.")
        return
    others: dict[str, dict[str, Any]] = {"with no store": {"module": "benchmarks.unstored_server"}}
    others |= {each: {"checkout": Path(each)} for each in given.checkout}
    others |= {each: {"python": each} for each in given.python}
    with tempfile.TemporaryDirectory() as folder:
        served.run(compare(folder, given.rounds, others))


if __name__ == "__main__":
    main()
