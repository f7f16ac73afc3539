"""Tells a finalizer whether the cycle collector has called it.

The collector can start at any allocation, on any thread and under any lock, so such a finalizer must not
wait. `gc.is_finalized` cannot tell, since it misses an object that a cycle only referred to.
"""

import gc
import threading
from functools import cache

_thread: int | None = None


@cache
def watch() -> None:
    """Starts to follow collections. Only a program that needs it pays for the callback."""
    gc.callbacks.append(_note)


def is_running_here() -> bool:
    return _thread == threading.get_ident()


def _note(phase: str, _info: object) -> None:
    global _thread
    _thread = threading.get_ident() if phase == "start" else None
