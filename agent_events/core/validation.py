"""Turns pydantic's validation errors into one plain sentence."""

from collections.abc import Callable

from pydantic import ValidationError


def explain(error: ValidationError, label: Callable[[str], str] = str) -> str:
    """Says what is wrong with the first bad field. `label` gives a field's name as the user wrote it.

    A value may be a secret, so it is quoted only where it should have been one of a few words.
    """
    first = error.errors()[0]
    name, context = label(str(first["loc"][0])) if first["loc"] else "", first.get("ctx", {})
    match first["type"]:
        case "missing":
            return f"Missing {name}."
        case "extra_forbidden":
            return f"Unknown field {name[:80]!r}."
        case "literal_error":
            choices = context["expected"].replace(" or ", ", ").replace("'", "")
            return f"Unknown {name} {first['input']!r}. Choose from: {choices}."
        case "value_error":
            return str(context["error"])
    return f"Bad {name}: {first['msg']}."
