"""Applies a rule for text to content that comes whole: results, state, patches, failures and the like."""

from base64 import b64encode
from typing import Any, TypeVar

from agent_events import events
from agent_events.core.base_model import Model
from agent_events.core.json import as_text, parse
from agent_events.core.media import text_in
from agent_events.parts import Citation, File, Native, Opaque, ProviderResult, ToolCall
from agent_events.privacy.labels import with_labels_of
from agent_events.privacy.replacing import JsonStream, Rule, TextStream

M = TypeVar("M", bound=Model)

# The fields that hold content which comes whole. Ids and the names of tools are not content.
_CONTENT: dict[type, tuple[str, ...]] = {
    events.Activity: ("content",),
    events.ActivityPatch: ("patch",),
    events.Answer: ("payload",),
    events.Checkpoint: ("value",),
    events.Custom: ("value",),
    events.Data: ("data",),
    events.Failure: ("message",),
    events.InputMessage: ("author",),
    events.Interrupt: ("reason", "message", "payload", "response_schema"),
    events.LlmResponse: ("error", "native"),
    events.RunEnd: ("result", "error"),
    events.StatePatch: ("patch",),
    events.StateSnapshot: ("state",),
    events.Step: ("name",),
    events.SubagentEnd: ("result", "error"),
    events.ToolResult: ("output", "files", "author", "native"),
    Citation: ("url", "title", "quote", "native"),
    File: ("name", "url", "data", "native"),
    Native: ("data",),
    Opaque: ("block",),
    ProviderResult: ("output", "native"),
    ToolCall: ("native",),
}
# A longer number in a patch's path is taken for a key, and not for a place in a list.
_INDEX_DIGITS = 3


def changed(rule: Rule, model: M) -> M:
    """Returns an event or part with its whole content changed, and then without its signature."""
    changes = {}
    for name in _CONTENT.get(type(model), ()):
        old = getattr(model, name)
        if (new := _changed_field(rule, model, name)) != old:
            changes[name] = new
    if changes and getattr(model, "signature", None):
        changes["signature"] = None
    return model.model_copy(update=changes) if changes else model


def _changed_field(rule: Rule, model: Model, name: str) -> Any:
    old = getattr(model, name)
    if name == "patch":
        return tuple(_operation(rule, each) for each in old)
    if isinstance(model, File) and name == "data":
        text = text_in(model)
        return (
            old
            if text is None or (new := changed_value(rule, text)) == text
            else b64encode(new.encode()).decode()
        )
    if isinstance(model, Native | Opaque):
        return with_labels_of(old, changed_value(rule, old))
    return changed_value(rule, old)


def changed_value(rule: Rule, value: Any) -> Any:
    match value:
        case str():
            return (JsonStream if _is_json(value) else TextStream)(rule).feed(value, end=True)
        case bool():
            return value
        case int() | float():
            text = as_text(value)
            return value if (new := changed_value(rule, text)) == text else new
        case dict():
            return {changed_value(rule, key): changed_value(rule, item) for key, item in value.items()}
        case list() | tuple():
            return type(value)(changed_value(rule, item) for item in value)
        case Model():
            return changed(rule, value)
    return value


def _is_json(text: str) -> bool:
    """Tools often return JSON as a string, whose escapes would hide a match."""
    try:
        return text.lstrip()[:1] in ("{", "[") and parse(text) is not None
    except ValueError:
        return False


def _operation(rule: Rule, operation: dict[str, Any]) -> dict[str, Any]:
    """Changes a step of a JSON Patch so that it fits a document whose keys and values were changed."""

    def key(token: str) -> str:
        if token == "-" or (token.isdecimal() and len(token) <= _INDEX_DIGITS):
            return token
        new: str = changed_value(rule, token.replace("~1", "/").replace("~0", "~"))
        return new.replace("~", "~0").replace("/", "~1")

    def field(name: str, value: Any) -> Any:
        if name in ("path", "from") and isinstance(value, str):
            return "/".join(map(key, value.split("/")))
        return value if name == "op" else changed_value(rule, value)

    return {name: field(name, value) for name, value in operation.items()}
