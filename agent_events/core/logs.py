"""The package's logger, and the keeping of API keys and of what filters remove out of logs and spans."""

import logging
from dataclasses import dataclass, field
from typing import TypeVar
from weakref import WeakValueDictionary

from agent_events.core.transform import Transforms, transformed
from agent_events.errors import TransformError
from agent_events.events import Event, InputMessage
from agent_events.parts import Text

logger = logging.getLogger("agent_events")

# A stand-in such as `none` is too short to tell from words.
_KEY_CHARACTERS = 8
_secrets: "WeakValueDictionary[str, Secret]" = WeakValueDictionary()
# These hold for the whole process, since a run's work is also logged from other tasks and threads.
_filters_by_run: dict[object, Transforms] = {}

E = TypeVar("E", bound=Event)


@dataclass(frozen=True)
class Secret:
    """A key that is concealed for as long as anything holds this object. `conceal` makes one."""

    key: str = field(repr=False)


def conceal(key: str) -> Secret:
    """Keeps a key out of every failure and of our log, since providers quote a wrong key back.

    Hold the result while the key is in use. Once nothing does, the key is forgotten.
    """
    return _secrets.setdefault(key, Secret(key)) if len(key) >= _KEY_CHARACTERS else Secret(key)


def without_keys(text: str) -> str:
    for reference in _secrets.valuerefs():  # a copy, since another thread may add one
        if secret := reference():
            text = text.replace(secret.key, "[redacted]")
    return text


def add_filters(run: object, filters: Transforms) -> None:
    """Applies a run's filters to our log and to the content of spans, until `remove_filters`."""
    if filters:
        _filters_by_run[run] = filters


def remove_filters(run: object) -> None:
    _filters_by_run.pop(run, None)


def filtered(event: E) -> E | None:
    """Returns a whole event as the live runs' filters leave it, or None if they drop it or raise."""
    if not _filters_by_run:
        return event
    try:
        return _through_filters(event)
    except TransformError:
        return None


def quotable(fragment: object) -> object:
    """Returns a piece of a stream for the log, or a note in its place: a filter cannot tell half a match."""
    return "[left out, since filters are set]" if _filters_by_run else fragment


def _through_filters(event: E) -> E | None:
    distinct = {id(filters): filters for filters in list(_filters_by_run.values())}
    left = [each for each in transformed(list(distinct.values()), [event]) if type(each) is type(event)]
    return left[-1] if left else None


def _safe_text(text: str) -> str:
    try:
        message = _through_filters(InputMessage(parts=(Text(text=without_keys(text)),)))
    except TransformError as error:
        return str(error)
    return message.text if message else ""


def _make_safe(record: logging.LogRecord) -> bool:
    if _secrets or _filters_by_run:
        record.msg, record.args = _safe_text(record.getMessage()), None
        if record.exc_info:
            record.exc_text = _safe_text(logging.Formatter().formatException(record.exc_info))
            if _filters_by_run:  # a handler could format the exception anew
                record.exc_info = None
    return True


logger.addFilter(_make_safe)
