"""The difference between two JSON values, so that a checkpoint stores only what a step changed.

Unlike JSON Patch, it has no paths in strings, which a redacting filter could damage. A change is one of:

- `{"set": value}`, which replaces the value.
- `{"keys": {key: change}, "drop": [key]}`, for an object. If its keys have moved, `"order"` lists them.
- `{"keep": count, "add": [item]}`, for a list that was cut or extended at its end.
- `{"pieces": [piece]}`, for any other list. A piece is `{"start", "stop"}`, a slice of the old list;
  `{"at", "change"}`, an old item changed; or `{"set": item}`, a new one.
"""

from typing import Any

from agent_events.core.json import dump

Change = dict[str, Any]

# Each search that fails reads the rest of the old list, so a list that is all new would take quadratic time.
_FAILED_SEARCHES = 32


def is_same(old: Any, new: Any) -> bool:
    """Is `==`, but tells 1 from True and 1.0, and heeds the order of keys."""
    if old is new:
        return True
    if old != new:
        return False
    if type(old) is list:
        return all(one is other or dump(one) == dump(other) for one, other in zip(old, new, strict=True))
    if type(old) is dict:
        return list(old) == list(new) and all(map(is_same, old.values(), new.values()))
    return type(old) is type(new) or dump(old) == dump(new)


def difference(old: Any, new: Any) -> Change:
    if isinstance(old, dict) and isinstance(new, dict):
        changed = (key for key in new if key not in old or not is_same(old[key], new[key]))
        has_moved = [key for key in old | new if key in new] != list(new)
        return {
            "keys": {key: difference(old.get(key), new[key]) for key in changed},
            "drop": [key for key in old if key not in new],
        } | ({"order": list(new)} if has_moved else {})
    if isinstance(old, list) and isinstance(new, list):
        shared = min(len(old), len(new))
        if is_same(old[:shared], new[:shared]):
            return {"keep": shared, "add": new[shared:]}
        return {"pieces": _pieces(old, new)}
    return {"set": new}


def _pieces(old: list[Any], new: list[Any]) -> list[Change]:
    """Walks both lists. An item that is nowhere ahead in the old one is a change of the item in its place."""
    pieces: list[Change] = []
    at = failures = 0
    ahead = (
        0  # How many old items after `at` were taken as changed. They may yet turn up, after an insertion.
    )
    for item in new:
        try:
            found = old.index(item, at, len(old) if failures < _FAILED_SEARCHES else at + ahead + 1)
        except ValueError:
            source = at + ahead
            is_edit = source < len(old) and isinstance(item, dict | list)
            pieces.append(
                {"at": source, "change": difference(old[source], item)} if is_edit else {"set": item}
            )
            failures += 1
            at, ahead = (at, ahead + 1) if failures < _FAILED_SEARCHES else (source + 1, 0)
            continue
        if not is_same([old[found]], [item]):
            pieces.append({"at": found, "change": difference(old[found], item)})
        elif pieces and pieces[-1].get("stop") == found:
            pieces[-1]["stop"] += 1
        else:
            pieces.append({"start": found, "stop": found + 1})
        at, ahead, failures = found + 1, 0, 0
    return pieces


def applied(old: Any, change: Change) -> Any:
    """Returns the value that `change` was made from, given the same `old`, which is left as it is."""
    if "set" in change:
        return change["set"]
    if "keep" in change:
        return old[: change["keep"]] + change["add"]
    if "pieces" in change:
        return [item for piece in change["pieces"] for item in _items(old, piece)]
    kept = {key: value for key, value in old.items() if key not in change["drop"]}
    new = kept | {key: applied(old.get(key), inner) for key, inner in change["keys"].items()}
    return {key: new[key] for key in change.get("order", ()) if key in new} | new


def _items(old: list[Any], piece: Change) -> list[Any]:
    if "start" in piece:
        return old[piece["start"] : piece["stop"]]
    return [applied(old[piece["at"]], piece["change"]) if "at" in piece else piece["set"]]
