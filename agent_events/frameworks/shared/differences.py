"""The difference between two JSON values, so that a checkpoint stores only what a run changed.

Unlike JSON Patch, it takes linear time and has no paths in strings, which a redacting filter could damage.
"""

from typing import Any


def difference(old: Any, new: Any) -> dict[str, Any]:
    if isinstance(old, dict) and isinstance(new, dict):
        changed = (key for key in new if key not in old or old[key] != new[key])
        return {
            "keys": {key: difference(old.get(key), new[key]) for key in changed},
            "drop": [key for key in old if key not in new],
        }
    if isinstance(old, list) and isinstance(new, list):
        unequal = (at for at, (one, other) in enumerate(zip(old, new, strict=False)) if one != other)
        shared = next(unequal, min(len(old), len(new)))
        return {"keep": shared, "add": new[shared:]}
    return {"set": new}


def applied(old: Any, change: dict[str, Any]) -> Any:
    """Returns the value that `change` was made from, given the same `old`, which is left as it is."""
    if "set" in change:
        return change["set"]
    if "keep" in change:
        return old[: change["keep"]] + change["add"]
    kept = {key: value for key, value in old.items() if key not in change["drop"]}
    return kept | {key: applied(old.get(key), inner) for key, inner in change["keys"].items()}
