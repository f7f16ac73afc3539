"""Finds which model was asked for, where the caller does not say. A refused request names no other."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from agent_events.core.json import parse

# Gemini and Bedrock name the model in the path.
_IN_PATH = re.compile(r"/models/([^/:?]+):|/model/([^/?]+)/")


def requested_model(source: Any) -> str | None:
    """Reads it from an SDK's call that has not begun, or from the request of a stream or an exception."""
    for find in (_in_arguments, _in_request, _in_exception):
        with suppress(Exception):  # a source may be of any kind, and its attributes anything
            if isinstance(model := find(source), str) and model:
                return model
    return None


def _in_arguments(call: Any) -> object:
    frame = getattr(call, "cr_frame", None) or getattr(call, "gi_frame", None)
    if frame is None:
        return None
    arguments = frame.f_locals
    return arguments.get("model") or arguments.get("kwargs", {}).get("model")


def _in_request(source: Any) -> object:
    # A framework's exception has the SDK's as its cause.
    holders = (source, *(getattr(source, name, None) for name in ("response", "_response", "__cause__")))
    for request in filter(None, (getattr(holder, "request", None) for holder in holders)):
        if found := _IN_PATH.search(str(request.url)):
            return unquote(found[1] or found[2])
        return parse(request.content if hasattr(request, "content") else request.body)["model"]
    return None


def _in_exception(error: Any) -> object:
    """LiteLLM's exceptions name the model, and their request is a made-up one."""
    return vars(error).get("model") if isinstance(error, Exception) else None
