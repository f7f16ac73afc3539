"""Formats numbers and times for people."""

from datetime import UTC, datetime
from typing import Any

UNKNOWN = "unknown"
LEFT_OUT = {"cost": "unknown_cost", "input_tokens": "unknown_usage", "output_tokens": "unknown_usage"}
_AGES = (("d", 86_400), ("h", 3600), ("min", 60))


def seconds(value: float | None) -> str:
    if value is None:
        return "–"
    if value < 0.9995:
        return f"{value * 1000:.0f} ms"
    return f"{value:.2f} s" if value < 100 else f"{value / 60:,.1f} min"


def number(value: int | None) -> str:
    return UNKNOWN if value is None else f"{value:,}"


def dollars(value: float | None) -> str:
    """Formats a cost. One under a dollar has up to six decimals, since a turn may cost less than a cent."""
    if value is None:
        return UNKNOWN
    if 0 < value < 1e-6:
        return "<$0.000001"
    return f"${value:,.2f}" if value >= 1 else "$" + f"{value:.6f}".rstrip("0").ljust(4, "0")


def known(row: Any, field: str) -> Any:
    """Returns a figure of a row of statistics, or None for a sum to which no turn contributed."""
    return None if left_out(row, field) == getattr(row, "turns", None) else getattr(row, field)


def left_out(row: Any, field: str) -> int:
    """Counts the turns that a figure lacks, since their usage or cost is unknown."""
    return getattr(row, LEFT_OUT[field]) if field in LEFT_OUT else 0


def counted(value: int, noun: str) -> str:
    return f"{value:,} {noun}{'' if value == 1 else 's'}"


def percent(rate: float | None) -> str:
    if rate is None:
        return "–"
    return "<0.1%" if 0 < rate < 0.001 else f"{rate:.1%}"


def share(value: float, whole: float) -> str:
    """Returns a value's share of the whole as a percentage, for a length in an SVG."""
    return f"{min(max(value / whole, 0), 1) if whole > 0 else 0:.2%}"


def moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S} UTC"


def age(time: datetime) -> str:
    elapsed = (datetime.now(UTC) - time).total_seconds()
    return next((f"{elapsed // size:.0f} {unit} ago" for unit, size in _AGES if elapsed >= size), "just now")
