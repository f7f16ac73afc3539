"""The parameters that the console's pages take in their addresses."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, cast, get_args

from pydantic import AfterValidator, BaseModel, Field

from agent_events.events import FinishReason
from agent_events.storage.query.filters import Filters, Missing
from agent_events.storage.query.traits import Trait
from agent_events.storage.records import Status

Group = Literal["model", "owner", "org", "agent", "author", "tool"]

_PERIODS = {"hour": timedelta(hours=1), "day": timedelta(1), "week": timedelta(7), "month": timedelta(30)}
_SCORES = {"up": 1, "down": -1, "any": "any"}
_CHOICES: dict[str, tuple[str, ...]] = {
    "status": tuple(dict.fromkeys(get_args(Status) + get_args(FinishReason))),
    "period": tuple(_PERIODS),
    "has": get_args(Trait),
    "missing": get_args(Missing),
    "feedback": tuple(_SCORES),
    "archived": ("true", "false"),
}
_CAPTIONS = {
    **{period: f"Last {period}" for period in _PERIODS},
    "org": "Organisation",
    "any_id": "Id",
    "since": "From (UTC)",
    "until": "Before (UTC)",
    "up": "Rated up",
    "down": "Rated down",
    "any": "Rated up or down",
    "true": "Archived",
    "false": "Not archived",
}


def caption(word: str) -> str:
    """Returns the name of a filter, or one of its choices, for people."""
    return _CAPTIONS.get(word) or word.replace("_", " ").capitalize()


def _in_utc(time: datetime) -> datetime:
    try:
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    except OverflowError:
        raise ValueError(f"The time {time.isoformat()} is out of range.") from None


Name = Annotated[str, Field(max_length=1000)]
Time = Annotated[datetime, AfterValidator(_in_utc)]
Position = Annotated[int, Field(ge=0, lt=10**9)]


class FilterForm(BaseModel):
    """The filters that the lists and the charts share."""

    text: Name | None = None
    any_id: Name | None = None
    status: Literal[Status, FinishReason] | None = None
    error_code: Name | None = None
    model: Name | None = None
    tool: Name | None = None
    author: Name | None = None
    owner: Name | None = None
    org: Name | None = None
    agent: Name | None = None
    has: list[Trait] = []
    missing: list[Missing] = []
    period: Literal["hour", "day", "week", "month"] | None = None
    feedback: Literal["up", "down", "any"] | None = None
    archived: Literal["true", "false"] | None = None
    since: Time | None = None
    until: Time | None = None

    def for_store(self, org: str | None) -> Filters:
        """Returns the store's filters, which keep an organisation's operator within it."""
        filters: dict[str, Any] = self.model_dump(exclude_defaults=True, exclude={"period"})
        if org is not None:
            filters["org"] = org
        if self.feedback:
            filters["feedback"] = _SCORES[self.feedback]
        if self.archived:
            filters["archived"] = self.archived == "true"
        if self.period:
            start = datetime.now(UTC) - _PERIODS[self.period]
            filters["since"] = max(start, self.since or start)
        return cast(Filters, filters | {"by_activity": True})

    def parameters(self, **narrower: Any) -> dict[str, Any]:
        """Returns the filters as an address has them, with some more for a link to fewer rows."""
        kept = self.model_dump(mode="json", exclude_defaults=True)
        for name, value in narrower.items():
            if name in LISTS:
                more = [value] if isinstance(value, str) else value
                value = list(dict.fromkeys([*kept.get(name, ()), *more]))
            elif isinstance(value, datetime):
                value = (max if name == "since" else min)(value, getattr(self, name) or value).isoformat()
            kept[name] = value
        return kept

    def chosen(self) -> Iterator[tuple[str, str, dict[str, Any]]]:
        """Yields the name and the value of each filter, with the parameters that leave only that one out."""
        kept = self.parameters()
        for name, values in kept.items():
            for value in values if name in LISTS else [values]:
                rest = [other for other in values if other != value] if name in LISTS else None
                yield name, caption(value) if name in _CHOICES else value, kept | {name: rest}

    @staticmethod
    def choices(name: str) -> dict[str, str]:
        """Returns a drop-down's values with their captions."""
        return {value: caption(value) for value in _CHOICES[name]}

    def time_field(self, name: str) -> str:
        """Returns a time filter as a `datetime-local` field takes it. Browsers drop any other form."""
        time: datetime | None = getattr(self, name)
        if time is None:
            return ""
        precision = "milliseconds" if time.second or time.microsecond else "minutes"
        return time.replace(tzinfo=None).isoformat(timespec=precision)


LISTS = ("has", "missing")
"""The parameters that an address may repeat."""


class Listing(BaseModel):
    sort: Name | None = None
    after: str | None = None


class Grouping(BaseModel):
    """The table of groups on the Charts page, and the order of that of periods."""

    by: Group = "model"
    sort: Name | None = None
    first: Position = 0
    sort_periods: Name | None = None


class Wanted(BaseModel):
    id: str


class InSession(Wanted):
    """Names the page that starts `from`, ends `before` or lies `at` an `entry` or a `message` of a run."""

    start: str | None = Field(None, alias="from")
    before: str | None = None
    at: str | None = None
    message: str | None = None
    entry: Position = 0


class InRun(BaseModel):
    session: str
    run: str
    turn: str = ""
    """The id of the entry to show, of whatever kind."""
    first: Position | None = None
    entry: Position = 0
    piece: Position | None = None
