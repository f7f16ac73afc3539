"""Gives an untyped value the type that its tool's schema asks for."""

import ast
import json
import warnings
from typing import Any

from agent_events.core.json import parse, whole_characters
from agent_events.request import Tool

_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "number",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
# Chat templates print these as Python does, and models learn that.
_CONSTANTS = {"true": "true", "false": "false", "null": "null", "none": "null"}


def may_take(tool: Tool | None, key: str) -> bool:
    """Whether the tool declares the parameter, or leaves its parameters open."""
    root = (tool and tool.parameters) or {}
    declared = _properties(root)
    is_open = not any(declared) or root.get("additionalProperties", False) is not False
    return is_open or any(key in properties for properties in declared)


def types_of(tool: Tool | None, key: str) -> set[str]:
    """Returns the JSON types that a parameter may have. One that is not declared is a string."""
    root = (tool and tool.parameters) or {}
    declared = [properties[key] for properties in _properties(root) if key in properties]
    if not declared:
        return {"string"}
    types: set[str] = set()
    for schema in _alternatives({"anyOf": declared}, root):
        types.update(str(name).lower() for name in _listed(schema.get("type")))
        constants = [schema["const"]] if "const" in schema else _listed(schema.get("enum"))
        types.update(_TYPES.get(type(constant), "string") for constant in constants)
        if schema.get("nullable"):
            types.add("null")
    return {"number" if name == "integer" else name for name in types} or set(_TYPES.values())


def as_json(text: str, types: set[str]) -> str:
    """Converts a value's text to JSON.

    A JSON or Python literal of one of the `types` keeps its type, and anything else becomes a string.
    """
    literal = text.strip()
    if "string" not in types or literal in ("True", "False"):
        literal = _CONSTANTS.get(literal.lower(), literal)
    try:
        found = _TYPES[type(parse(literal, allow_nan=False))]
    except ValueError:
        if not (literal.startswith(("[", "{", "(")) and (literal := python_as_json(literal))):
            return quoted(text)
        found = {"[": "array", "{": "object"}.get(literal[0], "string")
    fits = found in types or (found == "null" and "string" not in types)
    return literal if fits and found != "string" else quoted(text)


def python_as_json(text: str) -> str:
    """Converts a Python literal to JSON without running code. Returns "" if that is not possible."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of unknown escapes, as in a regular expression
            tree = ast.parse(whole_characters(text).strip(), mode="eval")
        value = ast.literal_eval(_JsonConstants().visit(tree))
        return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except (SyntaxError, ValueError, TypeError, OverflowError, RecursionError, MemoryError):
        return ""


class _JsonConstants(ast.NodeTransformer):
    """Reads `true`, `false` and `null`, which models mix into Python."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(json.loads(_CONSTANTS[node.id])) if node.id in _CONSTANTS else node


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _properties(root: Any) -> list[dict[str, Any]]:
    found = (schema.get("properties") for schema in _alternatives(root, root))
    return [properties for properties in found if isinstance(properties, dict)]


def _alternatives(schema: Any, root: Any) -> list[dict[str, Any]]:
    """Returns the schema, and all that its unions and local references lead to."""
    found: dict[int, dict[str, Any]] = {}
    waiting = [schema]
    while waiting:
        schema = waiting.pop()
        if isinstance(schema, dict) and id(schema) not in found:
            found[id(schema)] = schema
            for union in ("anyOf", "oneOf", "allOf"):
                waiting += _listed(schema.get(union))
            if isinstance(reference := schema.get("$ref"), str):
                waiting.append(_resolve(reference, root))
    return list(found.values())


def _resolve(reference: str, schema: Any) -> Any:
    for step in reference.split("/")[1:]:
        schema = schema.get(step) if isinstance(schema, dict) else None
    return schema


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
