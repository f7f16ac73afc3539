"""JSON schemas as each provider's constrained decoding takes them.

- Anthropic and Bedrock get each object closed with `additionalProperties: false`. Keywords that they refuse,
  such as `minimum`, move into the description. This is reported.
- Anthropic's output format is `strict` for OpenAI. If it has optional properties, which OpenAI's strict mode
  refuses, it is not enforced, and that is reported.
"""

from collections.abc import Callable
from typing import Any

from agent_events.core.json import as_text

Json = dict[str, Any]

_MAPS_OF_SCHEMAS = ("properties", "$defs", "definitions")
_LISTS_OF_SCHEMAS = ("anyOf", "oneOf", "allOf")
_ANTHROPIC_KEYWORDS = frozenset(
    (
        *_MAPS_OF_SCHEMAS,
        *("anyOf", "allOf", "$ref", "type", "enum", "const", "title", "description"),
        *("items", "required", "additionalProperties"),
    )
)
_ANTHROPIC_FORMATS = (
    "date-time",
    "time",
    "date",
    "duration",
    "email",
    "hostname",
    "uri",
    "ipv4",
    "ipv6",
    "uuid",
)


def closed(schema: Json) -> Json:
    """Returns the schema as Anthropic enforces one: each object is closed to further properties.

    A keyword that it refuses, such as `minimum`, moves into the description, where the model still reads it.
    """
    fields = _with_children(schema, closed)
    fields.pop("$schema", None)
    if "oneOf" in fields and "anyOf" not in fields:
        fields["anyOf"] = fields.pop("oneOf")
    kept = {name: value for name, value in fields.items() if _is_enforced(name, value)}
    moved = {name: value for name, value in fields.items() if name not in kept}
    if _is_object(schema):
        if isinstance(values := kept.get("additionalProperties"), dict):
            moved["additionalProperties"] = values
        kept = {**kept, "properties": kept.get("properties", {}), "additionalProperties": False}
    if moved:
        kept["description"] = f"{kept.get('description', '')}\n\n{as_text(moved)}".lstrip()
    return kept


def fits_openais_strict_mode(schema: Json) -> bool:
    """Tells whether every object is closed and requires all its properties, as OpenAI demands."""
    if _is_object(schema):
        properties, required = schema.get("properties"), schema.get("required")
        names = properties if isinstance(properties, dict) else ()
        has_optional = any(not isinstance(required, list) or name not in required for name in names)
        if has_optional or schema.get("additionalProperties") is not False:
            return False
    return "allOf" not in schema and all(map(fits_openais_strict_mode, _children(schema)))


def _is_object(schema: Json) -> bool:
    kind = schema.get("type")
    return "object" in (kind if isinstance(kind, list) else [kind]) or "properties" in schema


def _is_enforced(keyword: str, value: object) -> bool:
    if keyword == "format":
        return value in _ANTHROPIC_FORMATS
    return keyword in _ANTHROPIC_KEYWORDS or (keyword == "minItems" and value in (0, 1))


def _children(schema: Json) -> list[Json]:
    found: list[Json] = []
    _with_children(schema, found.append)
    return found


def _with_children(schema: Json, change: Callable[[Json], object]) -> Json:
    """Returns a copy of the schema with `change` applied to each schema directly inside it."""

    def changed(value: object) -> object:
        return change(value) if isinstance(value, dict) else value

    copy = dict(schema)
    for name, value in schema.items():
        if name in _MAPS_OF_SCHEMAS and isinstance(value, dict):
            copy[name] = {key: changed(child) for key, child in value.items()}
        elif name in _LISTS_OF_SCHEMAS and isinstance(value, list):
            copy[name] = list(map(changed, value))
        elif name == "items":
            copy[name] = changed(value)
    return copy
