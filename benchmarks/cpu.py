"""CPU for each chunk of the standard turn, beside the peers and the floor."""

import asyncio
import tempfile
from functools import partial
from pathlib import Path

import orjson
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agent_events import EventBus, encode, wrap
from agent_events.core import registry
from agent_events.storage import Store
from agent_events.transforms import Hide, Redact
from agent_events.translators.ag_ui import AgUiEncoder
from benchmarks import peers
from benchmarks.streams import SOURCES, Shape, chat
from benchmarks.timing import against, best_cpu, drained, reads

SHAPE = Shape()
CHAT = chat(SHAPE)
CARD = r"\b\d(?:[ -]?\d){12,18}\b"


async def floor(frames):
    """Splits the frames, parses each with orjson, and prints one small object for it."""
    buffer = b""
    async for data in reads(frames):
        *complete, buffer = (buffer + data).split(b"\n\n")
        for frame in complete:
            if not frame.startswith(b"data:") or frame.endswith(b"[DONE]"):
                continue
            choices = orjson.loads(frame[5:]).get("choices")
            delta = (choices[0].get("delta") or {}) if choices else {}
            calls = delta.get("tool_calls")
            piece = calls[0].get("function", {}).get("arguments") if calls else delta.get("content")
            event = {"type": "TEXT_MESSAGE_CONTENT", "messageId": "m", "delta": piece}
            yield b"data: " + orjson.dumps(event) + b"\n\n"


def ours(frames, target="ag-ui", **options):
    return drained(encode(wrap(reads(frames), **options), target))


async def against_peers():
    paths = {"Pydantic AI": peers.pydantic_ai, "LiteLLM to Anthropic": peers.litellm_anthropic}
    paths["LiteLLM to Responses"] = peers.litellm_responses
    for path in paths.values():  # also the warm-up
        output = b"".join([frame async for frame in path(CHAT, ["note"])])
        assert output.count(b"w999 ") >= 2
        assert output.count(b"xxxxx") >= len(SHAPE.value)
    jobs = {name: lambda path=path: drained(path(CHAT, ["note"])) for name, path in paths.items()}
    jobs |= {target: partial(ours, CHAT, target) for target in ("ag-ui", "anthropic", "openai-responses")}
    jobs["floor"] = lambda: drained(floor(CHAT))
    cost = {name: seconds / len(CHAT) * 1e6 for name, seconds in (await best_cpu(jobs, 7)).items()}

    def compare(name, other, ratio):
        print(f"Chat to {name:<17}{cost[name]:5.1f} µs   {other:<21}{cost[other]:7.1f} µs  {ratio}")

    compare("ag-ui", "floor", against(cost["ag-ui"] / cost["floor"], at_most=3.1))
    compare("ag-ui", "Pydantic AI", against(cost["Pydantic AI"] / cost["ag-ui"], at_least=25))
    for target, peer in (("anthropic", "LiteLLM to Anthropic"), ("openai-responses", "LiteLLM to Responses")):
        compare(target, peer, against(cost[peer] / cost[target], at_least=30))


async def against_ourselves(name, job, frames=CHAT):
    best = await best_cpu({"base": partial(ours, CHAT), "other": job}, 15)
    base, other = best["base"] / len(CHAT), best["other"] / len(frames)
    print(f"{name:<42}{other * 1e6:5.1f} µs beside {base * 1e6:4.1f}  {against(other / base, at_most=2)}")


async def with_transforms():
    """With no view, `encode` must cost what the bare encoder does."""

    async def bare():
        encoder = AgUiEncoder()
        async for event in wrap(reads(CHAT)):
            for frame in encoder.feed(event):
                yield frame
        for frame in encoder.close():
            yield frame

    def viewed(view):
        return lambda: drained(encode(wrap(reads(CHAT)), "ag-ui", view=view))

    views = {"no view": None, "hidden reasoning": Hide("reasoning"), "one pattern": Redact(CARD)}
    jobs = {"bare": lambda: drained(bare())} | {name: viewed(view) for name, view in views.items()}
    cost = {name: seconds / len(CHAT) * 1e6 for name, seconds in (await best_cpu(jobs, 15)).items()}
    for name, view in views.items():
        ratio = cost[name] / cost["bare"]
        verdict = f"{ratio:6.2f}x" if view else against(ratio, at_most=1.05)
        print(
            f"{'Chat to ag-ui, with ' + name:<42}{cost[name]:5.1f} µs beside {cost['bare']:4.1f}  {verdict}"
        )


async def with_storage_and_telemetry():
    tracers = TracerProvider()
    tracers.add_span_processor(BatchSpanProcessor(InMemorySpanExporter()))
    trace.set_tracer_provider(tracers)
    metrics.set_meter_provider(MeterProvider([InMemoryMetricReader()]))

    async def stored():
        bus, encoder = EventBus(store), AgUiEncoder()
        bus.subscribe(lambda run, event: encoder.feed(event))  # inline, since a queue would merge deltas
        async with bus.run() as run:
            SHAPE.check(await run.turn(reads(CHAT)))

    with tempfile.TemporaryDirectory() as folder:
        async with Store(Path(folder) / "bench.db") as store:
            await against_ourselves("Chat to ag-ui, with SQLite and the OTel SDK", stored)


async def main():
    print(f"{SHAPE.texts} text deltas and a call in {SHAPE.fragments} fragments, one frame a read")
    await against_peers()
    print("\nBeside Chat to ag-ui")
    for target in registry.TARGETS.built_in:
        if target != "ag-ui":
            await against_ourselves(f"Chat to {target}", partial(ours, CHAT, target))
    for name, (make, options) in list(SOURCES.items())[1:]:
        frames = make(SHAPE)
        SHAPE.check(list(wrap(frames, **options))[-1])
        await against_ourselves(f"{name} to ag-ui", partial(ours, frames, **options), frames)
    await with_transforms()
    await with_storage_and_telemetry()


if __name__ == "__main__":
    asyncio.run(main())
