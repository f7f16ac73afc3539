"""CPU time of pipelines that are compared with each other."""

import gc
import statistics
import time
from contextlib import contextmanager
from functools import partial


async def reads(frames):
    for frame in frames:
        yield frame


async def drained(output):
    async for _ in output:
        pass


@contextmanager
def still_heap():
    """Hides all that exists from the garbage collector, since imports and input are no job's garbage."""
    gc.collect()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


async def cpu_of(job):
    """The CPU seconds that this process takes for an async job."""
    gc.collect()
    started = time.process_time()
    await job()
    return time.process_time() - started


async def best_cpu(jobs, rounds):
    """The least CPU seconds that each async job took."""
    with still_heap():
        seconds = await in_turns({name: partial(cpu_of, job) for name, job in jobs.items()}, rounds)
    return {name: min(each) for name, each in seconds.items()}


async def in_turns(jobs, rounds):
    """Lists the figure that each async job returns in each round.

    A machine's speed drifts by more than most changes gain. So the jobs take short turns, in an order that
    flips each round, and `median_ratio` compares only the figures of one round.
    """
    figures = {name: [] for name in jobs}
    for number in range(rounds):
        for name in reversed(jobs) if number % 2 else jobs:
            figures[name].append(await jobs[name]())
    return figures


def median_ratio(ours, theirs):
    return statistics.median(our / their for our, their in zip(ours, theirs, strict=True))


def against(ratio, *, at_most=None, at_least=None):
    is_met = ratio <= at_most if at_most else ratio >= at_least
    target = f"at most {at_most}" if at_most else f"at least {at_least}"
    return f"{ratio:6.2f}x (target {target}: {'met' if is_met else 'MISSED'})"
