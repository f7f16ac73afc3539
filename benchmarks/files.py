"""What files cost in storage and in memory: `python -m benchmarks.files [RUNS [FRAMEWORK...]]`."""

import asyncio
import logging
import sqlite3
import sys
import tempfile
import warnings
from contextlib import closing
from pathlib import Path

import httpx
from aiohttp import web

import benchmarks.framework_scenarios  # noqa: F401 (it switches the frameworks' telemetry off)
from agent_events.core.ids import new_id
from agent_events.testing import Script
from benchmarks.served import serving, verdict
from tests.frameworks.desks import DESKS
from tests.frameworks.thread import served
from tests.support.files import asking, attachment, b64, picture
from tests.support.model import serving_model

MB = 1_000_000
IMAGE = picture(3 * MB)
THREADS = 3


class Model:
    """Gives every request one short answer, and counts those that had the image."""

    def __init__(self):
        self.images = 0
        self._sign = b64(IMAGE)[-100:].encode()

    async def answer(self, http):
        self.images += self._sign in await http.read()
        return web.Response(body=Script(new_id()).text("Seen.").sse(), content_type="text/event-stream")


async def stored_bytes(build, runs, attachments):
    """Returns the size of the database after the runs, and the longest reload of a thread."""
    model, reloads = Model(), []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        async with (
            serving_model(model.answer) as api,
            served(lambda: build(f"{api.url}/v1"), folder) as thread,
        ):
            for _ in range(THREADS):
                thread.id = new_id()
                for content in [asking(*attachments)] + ["And now?"] * (runs // THREADS - 1):
                    if (await thread.say(content)).has_failed:
                        raise RuntimeError(f"A run failed: {thread.reply.events[-1]}")
                reloads.append((await thread.http.get(f"/ag-ui/threads/{thread.id}/events")).text)
        if any(("/files/" in each) != bool(attachments) for each in reloads):
            raise RuntimeError("A reload lacks the image's URL.")
        if model.images != len(attachments) * (runs // THREADS) * THREADS:
            raise RuntimeError(f"The model got the image in only {model.images} requests.")
        with closing(sqlite3.connect(folder / "sessions.db")) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return (folder / "sessions.db").stat().st_size, max(map(len, reloads))


async def storage(runs=300, *names):
    runs = int(runs)
    print(f"A 3 MB image in {THREADS} threads over {runs} runs, beyond the same runs without it:")
    for name in names or DESKS:
        build = DESKS[name]
        without, short = await stored_bytes(build, runs, [])
        size, long = await stored_bytes(build, runs, [attachment(IMAGE)])
        print(
            f"  {name:20} {(size - without) / MB:.2f} MB stored: {verdict(size - without < 4.5 * MB)}.",
            f"{long - short} bytes more in a reload.",
            flush=True,
        )


async def round_trip(http, megabytes):
    async def body():
        for _ in range(megabytes):
            yield IMAGE[:MB]

    url = (await http.post("/files", content=body())).raise_for_status().json()["url"]
    async with http.stream("GET", url) as response:
        if sum([len(data) async for data in response.aiter_bytes()]) != megabytes * MB:
            raise RuntimeError("The download is not whole.")


async def memory():
    print("The rise of a worker's peak memory, from a 100 MB upload and its download:")
    for place in ("the database", "a folder"):
        with tempfile.TemporaryDirectory() as folder:
            flags = ["--files", f"{folder}/files"] if place == "a folder" else []
            async with (
                serving_model() as model,
                serving(int(model.url.rpartition(":")[2]), f"{folder}/sessions.db", *flags) as server,
                httpx.AsyncClient(
                    base_url=f"http://127.0.0.1:{server.port}", trust_env=False, timeout=120
                ) as http,
            ):
                before = server.megabytes()
                await round_trip(http, 100)
                rise = server.megabytes("VmHWM") - before
            print(f"  in {place:17} {rise:.1f} MB: {verdict(rise < 30)}", flush=True)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    asyncio.run(memory())
    asyncio.run(storage(*sys.argv[1:]))
