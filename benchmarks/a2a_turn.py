"""A long turn over A2A, stored in a SQLite file: `python -m benchmarks.a2a_turn`."""

import asyncio
import statistics
import tempfile
import time

from benchmarks import served
from benchmarks.loopback import Answer, model
from benchmarks.routes import ROUTES, Route
from benchmarks.served import serving, stored_turns, verdict

WORDS = [f"w{number} " for number in range(2000)]
TURNS, TARGET_SECONDS = 5, 2


async def play(_prompt: str, answer: Answer) -> None:
    for word in WORDS:
        answer.say(word)
        await asyncio.sleep(0)
    answer.finish()


async def timed(route: Route, port: int) -> list[float]:
    seconds = []
    for number in range(TURNS):
        started = time.monotonic()
        reply = await (await route.ask(port, f"turn-{number}")).whole()
        seconds.append(time.monotonic() - started)
        if route.read(reply) != ("".join(WORDS), True):
            raise RuntimeError("The turn did not arrive whole.")
    return seconds


async def measure(db: str) -> None:
    async with model(play) as port, serving(port, db) as server, asyncio.timeout(120):
        floor, seconds = await timed(ROUTES["chat"], port), await timed(ROUTES["a2a"], server.port)
    if [turn.text for turns in (await stored_turns(db)).values() for turn in turns] != [
        "".join(WORDS)
    ] * TURNS:
        raise RuntimeError("The turns were not stored whole.")
    print(
        f"A {len(WORDS):,}-chunk turn over A2A on a SQLite file: {statistics.median(seconds):.3f} s, "
        f"slowest of {TURNS} {max(seconds):.3f} s; floor {statistics.median(floor):.3f} s; "
        f"target under {TARGET_SECONDS} s: {verdict(max(seconds) < TARGET_SECONDS)}"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        served.run(measure(f"{folder}/turns.db"))


if __name__ == "__main__":
    main()
