"""The parameters that the console's pages take in their addresses."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, cast, get_args

from pydantic import AfterValidator, BaseModel, Field

from agent_events.events import FinishReason, Outcome
from agent_events.server.console.charts import Group
from agent_events.storage.query.filters import Missing, TurnFilters

_PERIODS = {"hour": timedelta(hours=1), "day": timedelta(1), "week": timedelta(7), "month": timedelta(30)}
_SCORES = {"up": 1, "down": -1, "any": "any"}
_CAPTIONS = {
    **{period: f"Last {period}" for period in _PERIODS},
    **{missing: f"No {missing}" for missing in get_args(Missing)},
    "up": "Rated up",
    "down": "Rated down",
    "any": "Rated up or down",
    "true": "Archived",
    "false": "Not archived",
}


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
    model: Name | None = None
    tool: Name | None = None
    author: Name | None = None
    owner: Name | None = None
    org: Name | None = None
    agent: Name | None = None
    period: Literal["hour", "day", "week", "month"] | None = None
    feedback: Literal["up", "down", "any"] | None = None
    archived: Literal["true", "false"] | None = None
    since: Time | None = None
    until: Time | None = None

    def for_store(self, org: str | None) -> TurnFilters:
        """Returns the store's filters, which keep an organisation's operator within it."""
        filters: dict[str, Any] = self.model_dump(exclude_none=True, exclude={"period"})
        if org:
            filters["org"] = org
        if self.feedback:
            filters["feedback"] = _SCORES[self.feedback]
        if self.archived:
            filters["archived"] = self.archived == "true"
        if self.period:
            start = datetime.now(UTC) - _PERIODS[self.period]
            filters["since"] = max(start, self.since or start)
        return cast(TurnFilters, filters)

    def choices(self, name: str) -> dict[str, str]:
        """Returns a drop-down's values with their captions, or none if this form lacks that filter."""
        field = type(self).model_fields.get(name)
        values = get_args(get_args(field.annotation)[0]) if field else ()
        return {value: _CAPTIONS.get(value) or value.replace("_", " ").capitalize() for value in values}

    def time_field(self, name: str) -> str:
        """Returns a time filter as a `datetime-local` field takes it. Browsers drop any other form."""
        time: datetime | None = getattr(self, name)
        if time is None:
            return ""
        precision = "milliseconds" if time.second or time.microsecond else "minutes"
        return time.replace(tzinfo=None).isoformat(timespec=precision)


class SessionForm(FilterForm):
    status: Literal["running", Outcome] | None = None


class TurnForm(FilterForm):
    status: FinishReason | None = None
    missing: Missing | None = None


FILTERS = tuple(TurnForm.model_fields)


class Grouping(BaseModel):
    by: Group = "model"


class Wanted(BaseModel):
    id: str


class InSession(Wanted):
    """Names the page that starts `from`, ends `before` or lies `at` an `entry` of a run."""

    start: str | None = Field(None, alias="from")
    before: str | None = None
    at: str | None = None
    entry: Position = 0


class InRun(BaseModel):
    session: str
    run: str
    turn: str = ""
    first: Position | None = None
    entry: Position = 0
    piece: Position | None = None
