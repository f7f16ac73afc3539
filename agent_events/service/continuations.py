"""What is stored of a request so that any worker can run it, and what is never stored."""

import json
from collections.abc import Collection
from typing import Any

from cachetools import LRUCache

from agent_events.core.ids import new_id
from agent_events.core.json import dump
from agent_events.core.limits import MIB
from agent_events.request import Request
from agent_events.runs.unstored import PartlyStored, Unstored

NO_CONTEXT = Unstored("run.context", "Give --restore, or App(restore=), a function that makes it again.")
_OUR_PROPS = ("onBusy", "parentMessageId")
_BYTES_FOR_A_CONTEXT = 4096


class Continuations:
    """Writes a request's tools and settings as text, with only those props that the operator has named."""

    def __init__(self, keep_props: Collection[str]) -> None:
        self._kept = {*keep_props, *_OUR_PROPS}
        self._in_memory = LRUCache[str, tuple[Any, Any]](
            64 * MIB, lambda unstored: _BYTES_FOR_A_CONTEXT + len(dump(unstored[1]))
        )

    def write(self, request: Request, context: Any, *, remember: bool = False) -> str:
        """With `remember`, this worker keeps the context and all props in memory, in case it gets the run."""
        props = request.props
        settings = request.model_dump(mode="json", exclude={"props", "state", "answers"}, exclude_none=True)
        stored: dict[str, Any] = {"request": settings, "has_context": context is not None}
        if isinstance(props, dict):
            stored["props"] = {name: value for name, value in props.items() if name in self._kept}
            stored["unstored_props"] = [name for name in props if name not in self._kept]
        elif props is not None:
            stored["unstored_props"] = []
        if remember and len(dump(props)) < MIB:
            stored["memory"] = key = new_id()
            self._in_memory[key] = context, props
        return json.dumps(stored)

    def read(self, text: str) -> tuple[Request, Any]:
        """Returns the request and the context. What this worker lacks raises an error when it is read."""
        stored = json.loads(text)
        context, props = self._in_memory.get(stored.get("memory", "")) or (
            NO_CONTEXT if stored["has_context"] else None,
            _props_of(stored),
        )
        return Request.model_validate(stored["request"]).model_copy(update={"props": props}), context


def _props_of(stored: dict[str, Any]) -> Any:
    kept, names = stored.get("props"), stored.get("unstored_props")
    if names is None or (kept is not None and not names):
        return kept
    if kept is None:
        return Unstored("run.props", "Send the props as an object, and name them in --keep-props.")
    remedy = "Name it in --keep-props, or App(keep_props=)."
    return PartlyStored(kept | {name: Unstored(f"The prop {name!r}", remedy) for name in names})
