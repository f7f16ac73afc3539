"""The figures of the Charts page. All come from `Store.stats`, so they equal those of the command."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from agent_events.storage import Stats, Store, ToolStats
from agent_events.storage.query.filters import Filters, check_choice

Unit = Literal["day", "hour", "minute"]

_UNITS: dict[Unit, timedelta] = {
    "day": timedelta(days=1),
    "hour": timedelta(hours=1),
    "minute": timedelta(minutes=1),
}
_MOST_PERIODS = 180

# For each figure, by the start of its name, how the list of turns shows what is behind it.
_OF_TURNS = {
    "error": {"has": "error"},
    "calls": {"has": "call"},
    "invalid_call": {"has": "invalid_call"},
    "unknown_cost": {"missing": "cost"},
    "unknown_usage": {"missing": "usage"},
    "ttft": {"sort": "-time_to_first_text"},
    **{name: {"sort": f"-{name}"} for name in ("duration", "input_tokens", "output_tokens", "cost")},
}
_OF_CALLS = _OF_TURNS | {
    "error": {"has": "failed_call"},
    **{name: {"has": "result"} for name in ("results", "duration")},
}


class Totals(NamedTuple):
    """Sums over all the turns, under the names that `Stats` has."""

    turns: int
    errors: int
    input_tokens: int
    output_tokens: int
    unknown_usage: int
    cost: float
    unknown_cost: int


class Trend(NamedTuple):
    """The turns over time. `periods` has those with any turn, by their distance from the first."""

    unit: Unit
    periods: dict[int, Stats]
    totals: Totals
    is_cut: bool
    """Whether the oldest periods are left out. The totals still count them."""


async def read_trend(store: Store, filters: Filters) -> Trend | None:
    """Groups the turns by the shortest unit of time in which they fit a chart. None if there are no turns."""
    unit: Unit = "day"
    rows = await store.stats(unit, **filters)
    for finer in list(_UNITS)[1:]:
        if not rows or _start(rows[-1]) + _UNITS[unit] - _start(rows[0]) > _MOST_PERIODS * _UNITS[finer]:
            break
        unit, rows = finer, await store.stats(finer, **filters)
    if not rows:
        return None
    length = _UNITS[unit]
    shown = [row for row in rows if _start(rows[-1]) - _start(row) < _MOST_PERIODS * length]
    periods = {(_start(row) - _start(shown[0])) // length: row for row in shown}
    totals = Totals._make(sum(getattr(row, name) or 0 for row in rows) for name in Totals._fields)
    return Trend(unit, periods, totals, is_cut=len(shown) < len(rows))


def in_order(rows: Iterable[Stats | ToolStats], sort: str) -> list[Stats | ToolStats]:
    """Sorts by a field, with a minus the largest first. Rows that lack it come last either way."""
    rows, field = list(rows), sort.removeprefix("-")
    for row in rows[:1]:
        check_choice("sort", field, list(type(row).model_fields))
    known = (row for row in rows if getattr(row, field) is not None)
    unknown = (row for row in rows if getattr(row, field) is None)
    return [*sorted(known, key=attrgetter(field), reverse=sort != field), *unknown]


def behind(row: Stats | ToolStats | Totals, by: str | None, field: str = "turns") -> dict[str, Any]:
    """Returns the parameters of the list of those turns from which a figure of a row comes."""
    ways = _OF_CALLS if by == "tool" else _OF_TURNS
    way = next((way for start, way in ways.items() if field.startswith(start)), {})
    if by is None or isinstance(row, Totals):
        return way
    if by in _UNITS:
        return {"since": _start(row), "until": _start(row) + _UNITS[by], **way}
    if row.key is not None:
        return {by: row.key, **way}
    return {**way, "missing": [by, way["missing"]] if "missing" in way else by}


def _start(period: Stats | ToolStats) -> datetime:
    return datetime.fromisoformat(period.key or "").replace(tzinfo=UTC)
