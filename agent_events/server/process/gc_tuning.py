"""When a worker collects its garbage.

`serve` collects all garbage every 5 s when idle, and a second later for each ten live runs, since that pauses
every stream. A mounted `App` leaves the collector to its host.
"""

import asyncio
import ctypes
import gc
import sys
from collections.abc import Callable

_NEVER = 2**30
# More than waiting streams make and drop all the time, and few enough to walk in milliseconds.
_YOUNG_OBJECTS = 10_000
_QUIET_SECONDS = 5
_RUNS_A_SECOND = 10


async def collect_garbage(live_runs: Callable[[], int]) -> None:
    """A full collection stops every stream, for a time that grows with their number.

    Python starts one whenever the heap has grown, which is in a rush and never after it. This does the
    opposite: the more runs are live, the longer it waits.
    """
    gc.freeze()  # or each would walk all that was imported
    gc.set_threshold(_YOUNG_OBJECTS, _NEVER, _NEVER)
    while True:
        waited = 0
        while waited < _QUIET_SECONDS + live_runs() / _RUNS_A_SECOND:
            await asyncio.sleep(1)
            waited += 1
        gc.collect()
        _return_free_memory()


def _return_free_memory() -> None:
    """glibc keeps what is freed in the middle of its heap, so one large turn would stay in the process."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
