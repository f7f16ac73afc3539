"""The question that an application's `authorize` hook answers."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal

from agent_events.core.logs import logger
from agent_events.events import Interrupt
from agent_events.service.caller import Caller
from agent_events.service.hooks import call_hook
from agent_events.service.records import Thread

Action = Literal["list", "read", "send", "answer", "cancel", "manage"]


@dataclass(frozen=True, slots=True)
class Access:
    """What a caller wants to do, with her own thread or another of her organisation's."""

    caller: Caller
    action: Action
    is_owner: bool
    thread: Thread | None = None
    """None for `list`. A thread that a first message is about to make has the status `new`."""
    interrupt: Interrupt | None = None
    """For `answer`: the question."""
    payload: Any = None
    """For `answer`: what she answers. It is None where we only ask whether she may answer at all."""


Authorize = Callable[[Access], Awaitable[bool] | bool]


async def is_allowed(authorize: Authorize | None, access: Access) -> bool:
    """Asks the hook, of which an exception is a refusal. With no hook, only the owner is allowed."""
    if authorize is None:
        return access.is_owner
    try:
        return bool(await call_hook(authorize, access))
    except Exception:
        logger.exception("The authorize hook failed, which refuses the request")
        return False
