"""Numbers and times as people read them."""

from datetime import UTC, datetime

_AGES = (("d", 86_400), ("h", 3600), ("min", 60))


def seconds(value: float | None) -> str:
    if value is None:
        return "–"
    if value < 0.9995:
        return f"{value * 1000:.0f} ms"
    return f"{value:.2f} s" if value < 100 else f"{value / 60:,.1f} min"


def number(value: int) -> str:
    return f"{value:,}"


def counted(value: int, noun: str) -> str:
    return f"{value:,} {noun}{'' if value == 1 else 's'}"


def percent(rate: float | None) -> str:
    if rate is None:
        return "–"
    return "<0.1%" if 0 < rate < 0.001 else f"{rate:.1%}"


def share(value: float, whole: float) -> str:
    """A length in an SVG that is as wide as its place."""
    return f"{min(max(value / whole, 0), 1) if whole > 0 else 0:.2%}"


def moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S} UTC"


def age(time: datetime) -> str:
    elapsed = (datetime.now(UTC) - time).total_seconds()
    return next((f"{elapsed // size:.0f} {unit} ago" for unit, size in _AGES if elapsed >= size), "just now")
