"""Passes what is no event through transforms: a title, metadata, or the settings of a request.

A transform knows only events, so a text goes to it as a user's message, and a JSON value as a state.
"""

from typing import Any

from agent_events.core.base_model import Model
from agent_events.core.transform import Transforms, transformed
from agent_events.events import InputMessage, LlmResponse, Message, StateSnapshot
from agent_events.parts import Native, Text
from agent_events.privacy.labels import with_labels_of
from agent_events.request import Context, Declaration, OutputFormat, Request, Tool

# Every other field is a number, a choice or a name that something is looked up by, or is the run's input.
_TEXT_FIELDS: dict[type, tuple[str, ...]] = {
    Request: ("tools", "stop", "output_format", "reasoning_effort", "native", "context"),
    Tool: ("description", "parameters", "native", "declared"),
    Declaration: ("namespace",),
    OutputFormat: ("json_schema", "name", "description"),
    Context: ("description", "value"),
    Native: ("data",),
}


def transformed_text(transforms: Transforms, text: str, *, is_cut: bool = False) -> str:
    """Returns what is left of a text. One that was cut may end in half a match, which is left out."""
    parts = (Text(text=text),)
    # Transforms hold a possible match back for as long as its turn is open.
    still_open = LlmResponse(response_id="", message_id="", partial=True, parts=parts)
    left = transformed(transforms, [still_open if is_cut else InputMessage(parts=parts)])
    return "".join(event.text for event in left if isinstance(event, InputMessage | LlmResponse))


def transformed_value(transforms: Transforms, value: Any) -> Any:
    """Returns what is left of a user's text or JSON, which may be empty. Anything else stays as it is."""
    if not (transforms and value and isinstance(value, str | dict | list)):
        return value
    if isinstance(value, str):
        return transformed_text(transforms, value)
    left = transformed(transforms, [StateSnapshot(state=value)])
    return next((event.state for event in left if isinstance(event, StateSnapshot)), type(value)())


def transformed_fields(transforms: Transforms, fields: dict[str, Any]) -> Any:
    """Returns a protocol's JSON object with its text changed, and its ids and numbers as they were."""
    if not transforms:
        return fields
    return with_labels_of(fields, transformed_value(transforms, fields), are_settings=True)


def transformed_request(transforms: Transforms, request: Request) -> Request:
    """Returns a request with the text of its messages, tools, context, props and other settings changed."""
    if not transforms:
        return request
    messages = (each for each in transformed(transforms, request.messages) if isinstance(each, Message))
    changes = {"messages": tuple(messages), "props": transformed_value(transforms, request.props)}
    return _setting(transforms, request).model_copy(update=changes)  # type: ignore[no-any-return]


def _setting(transforms: Transforms, value: Any) -> Any:
    match value:
        case tuple():
            return tuple(_setting(transforms, each) for each in value)
        case dict():
            return transformed_fields(transforms, value)
        case Model():
            names = _TEXT_FIELDS[type(value)]
            return value.model_copy(
                update={name: _setting(transforms, getattr(value, name)) for name in names}
            )
    return transformed_value(transforms, value)
