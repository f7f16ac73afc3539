"""Checks a body against an SDK's request types.

Pydantic would pass unknown keys of a `TypedDict` and never look inside an `Iterable`, so we walk the types.
"""

import collections.abc
import json
import types
from functools import cache
from itertools import zip_longest
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

from anthropic.types import message_create_params as anthropic
from anthropic.types.beta import message_create_params as anthropic_beta
from google.genai import types as gemini
from openai.types.chat import completion_create_params as chat
from openai.types.responses import response_create_params as responses
from pydantic import BaseModel, ConfigDict, ValidationError
from typing_extensions import get_type_hints, is_typeddict

TARGETS = ("openai-chat", "openai-responses", "anthropic", "gemini")
_BODIES = {
    "openai-chat": chat.CompletionCreateParamsNonStreaming,
    "openai-responses": responses.ResponseCreateParamsNonStreaming,
    "anthropic": anthropic.MessageCreateParamsNonStreaming,
    "anthropic-beta": anthropic_beta.MessageCreateParamsNonStreaming,
}


class GeminiBody(BaseModel):
    """The SDK has no type for the whole REST body. Its models for the pieces forbid unknown keys."""

    model_config = ConfigDict(extra="forbid")

    contents: list[gemini.Content]
    systemInstruction: gemini.Content | None = None
    tools: list[gemini.Tool] | None = None
    toolConfig: gemini.ToolConfig | None = None
    generationConfig: gemini.GenerationConfig | None = None


def faults(body, target):
    """Every place where the body departs from the target's types."""
    if target == "openai-responses":
        body = body | {"input": list(_with_reasoning_ids(body["input"]))}
    if target != "gemini":
        return _faults({"model": "a-model"} | json.loads(json.dumps(body)), _BODIES[target], "body")
    try:
        GeminiBody.model_validate_json(json.dumps(body))
    except ValidationError as error:
        return [f"{entry['loc']}: {entry['msg']}" for entry in error.errors()]
    return []


def _with_reasoning_ids(items):
    """The SDK's type asks for an id on reasoning. The API refuses one unless the next item has its own."""
    for item, following in zip_longest(items, items[1:], fillvalue={}):
        if item.get("type") == "reasoning" and following.get("type") != "reasoning":
            assert "id" not in item or "id" in following
        yield {"id": "rs"} | item if item.get("type") == "reasoning" else item


@cache
def _hints(kind):
    return get_type_hints(kind, include_extras=True)


def _is_required(hint):
    return get_origin(hint) is Required or (get_origin(hint) is Annotated and _is_required(get_args(hint)[0]))


def _faults(value, kind, place):
    origin, args = get_origin(kind), get_args(kind)
    if origin in (Required, NotRequired, Annotated):
        return _faults(value, args[0], place)
    if kind in (object, Any):
        return []
    if origin in (Union, types.UnionType):
        options = [_faults(value, option, place) for option in args]
        wrong_kind = (f"{place} is", f"{place}.type is", f"{place}.role is", f"{place}.type: ")
        return min(options, key=lambda found: (any(f.startswith(wrong_kind) for f in found), len(found)))
    if origin is Literal:
        fits = any(value == option and type(value) is type(option) for option in args)
    elif is_typeddict(kind) and (fits := isinstance(value, dict)):
        hints = _hints(kind)
        found = [f"{place}.{key}: unknown" for key in value if key not in hints]
        found += [f"{place}.{key}: missing" for key in hints if key not in value and _is_required(hints[key])]
        known = (key for key in value if key in hints)
        return found + [fault for key in known for fault in _faults(value[key], hints[key], f"{place}.{key}")]
    elif is_typeddict(kind):
        fits = False
    elif origin in (dict, collections.abc.Mapping):
        if fits := isinstance(value, dict):
            return [fault for key in value for fault in _faults(value[key], args[1], f"{place}.{key}")]
    elif origin is not None and len(args) == 1:  # Iterable, List and the SDKs' SequenceNotStr
        if fits := isinstance(value, list):
            return [f for n, item in enumerate(value) for f in _faults(item, args[0], f"{place}[{n}]")]
    else:
        fits = type(value) is kind or (kind is float and type(value) is int)
    return [] if fits else [f"{place} is {value!r:.60}"]
