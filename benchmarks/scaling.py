"""Whether the cost of a chunk stays flat at ten times the text, the arguments, the calls and the session."""

import asyncio
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from agent_events import EventBus, encode, wrap
from agent_events.core import registry
from agent_events.storage import Store
from benchmarks.streams import SOURCES, Shape, chat
from benchmarks.timing import against, best_cpu, drained, reads

FLAT = 1.5
"""Growth that counts as flat. A quadratic cost would show as nearly 10."""

# Each shape, and the field of it that grows.
AXES = {
    "text": (Shape(texts=2000, fragments=3), "texts"),
    "arguments": (Shape(texts=1, fragments=2000), "fragments"),
    "calls": (Shape(texts=1, fragments=5, calls=100), "calls"),
}
MEGABYTE_ARGUMENT = Shape(texts=1, fragments=10_000, fragment_size=100)


async def growth(make, options, target, small, field, rounds):
    def translate(frames):
        return drained(encode(wrap(reads(frames), **options), target))

    shapes = (small, replace(small, **{field: 10 * getattr(small, field)}))
    streams = dict(zip(shapes, map(make, shapes), strict=True))
    small.check(list(wrap(streams[small], **options))[-1])
    best = await best_cpu({shape: partial(translate, frames) for shape, frames in streams.items()}, rounds)
    before, after = (best[shape] / len(streams[shape]) for shape in shapes)
    return after / before


async def session_growth():
    frames = chat(Shape(texts=200, fragments=50))

    async def one_run(session_id):
        async with bus.run(session_id, "And then?") as run:
            await run.turn(reads(frames))

    with tempfile.TemporaryDirectory() as folder:
        async with Store(Path(folder) / "bench.db") as store:
            bus = EventBus(store)
            for length in (50, 500):
                for _ in range(length):
                    await one_run(str(length))
            best = await best_cpu({length: partial(one_run, length) for length in ("50", "500")}, 7)
    return best["500"] / best["50"]


async def main(is_quick):
    """The quick run has one round, and arguments of 0.1 and 1 MB."""
    rounds, large = (1, replace(MEGABYTE_ARGUMENT, fragments=1000)) if is_quick else (3, MEGABYTE_ARGUMENT)
    paths = {f"{name} to ag-ui": (*source, "ag-ui") for name, source in SOURCES.items()}
    paths |= {f"openai-chat to {target}": (chat, {}, target) for target in registry.TARGETS.built_in}
    print(f"{'CPU a chunk at ten times the':<34}{'text':>6}{'args':>6}{'calls':>6}{'large args':>12}   worst")
    for name, path in paths.items():
        text, arguments, calls = [await growth(*path, *axis, rounds) for axis in AXES.values()]
        huge = await growth(*path, large, "fragments", rounds=1)
        worst = against(max(text, arguments, calls, huge), at_most=FLAT)
        print(f"{name:<34}{text:6.2f}{arguments:6.2f}{calls:6.2f}{huge:12.2f} {worst}")
    print(f"A stored run after 500 runs beside one after 50: {against(await session_growth(), at_most=FLAT)}")


if __name__ == "__main__":
    asyncio.run(main("--quick" in sys.argv))
