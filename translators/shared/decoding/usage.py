"""What the formats' usage objects share."""

from collections.abc import Mapping
from typing import Any

_TICKS_A_DOLLAR = 1e10
_HIGHEST_COST = 1e9
_USUAL_TIERS = ("", "auto", "default", "standard", "on_demand", "unspecified", "traffic_type_unspecified")


def merge_usage(known: dict[str, Any], later: Mapping[str, Any] | None) -> None:
    """Updates running totals with later ones. A zero never replaces a count: servers send it as a filler."""
    for name, count in (later or {}).items():
        if isinstance(count, dict) and isinstance(known.get(name), dict):
            known[name] = dict(known[name])  # it may be the caller's own
            merge_usage(known[name], count)
        elif count or (count is not None and name not in known):
            known[name] = count


def stated_cost(usage: Mapping[str, Any]) -> float | None:
    """Returns the cost in US dollars that OpenRouter, Perplexity or xAI put in `usage`, or None."""
    match usage:
        case {"cost": int(cost) | float(cost)} | {"cost": {"total_cost": int(cost) | float(cost)}}:
            dollars = cost
        case {"cost_in_usd_ticks": int(ticks)} if ticks < _HIGHEST_COST * _TICKS_A_DOLLAR:
            dollars = max(ticks, -1) / _TICKS_A_DOLLAR
        case _:
            return None
    return dollars if 0 <= dollars < _HIGHEST_COST and not isinstance(dollars, bool) else None


def tier_of(*words: object) -> str | None:
    """Returns the first of a response's words for its tier or speed that is not the usual one."""
    tiers = (word.lower() for word in words if isinstance(word, str))
    # Vertex says `ON_DEMAND_FLEX` for `flex`.
    return next((tier.removeprefix("on_demand_") for tier in tiers if tier not in _USUAL_TIERS), None)
