"""CPU time of pipelines that are compared with each other."""

import gc
import time


async def reads(frames):
    for frame in frames:
        yield frame


async def drained(output):
    async for _ in output:
        pass


async def best_cpu(jobs, rounds):
    """The least CPU seconds that each async job took. They take turns, so that noise falls on all alike."""
    best = dict.fromkeys(jobs, float("inf"))
    gc.collect()
    gc.freeze()  # what was imported, and the input, are not the jobs' garbage
    for _ in range(rounds):
        for name, job in jobs.items():
            gc.collect()
            started = time.process_time()
            await job()
            best[name] = min(best[name], time.process_time() - started)
    gc.unfreeze()
    return best


def against(ratio, *, at_most=None, at_least=None):
    is_met = ratio <= at_most if at_most else ratio >= at_least
    target = f"at most {at_most}" if at_most else f"at least {at_least}"
    return f"{ratio:6.2f}x (target {target}: {'met' if is_met else 'MISSED'})"
