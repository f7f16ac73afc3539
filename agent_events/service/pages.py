"""Makes a client's pages: of a thread's history, and of a list that has only what she may see."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import TypeVar

from agent_events.errors import RequestError
from agent_events.events import Event, Message, RunEnd, is_delta
from agent_events.service.file_viewer import Sight
from agent_events.storage import Cursor, Page, Store, StoredMessage

T = TypeVar("T")
R = TypeVar("R")


async def events_of_page(store: Store, page: Sequence[StoredMessage], sight: Sight) -> list[Event]:
    """Returns the page's messages as the client sees them, with what their runs showed beside them.

    Activity and subagents' messages go with their run's next entry, or else with its last. The view gets
    whole runs, as it did live, since only a run's end tells which calls were the client's.
    """
    if not page:
        return []
    events = await _read_runs(store, page[0], page[-1].message.message_id, sight.needs_bytes)
    off_page = _off_page({each.message.message_id for each in page}, events)
    viewer = sight.viewer()
    shown = viewer.show(events) + viewer.end_input()
    return [event for event in shown if getattr(event, "message_id", None) not in off_page]


async def _read_runs(store: Store, first: StoredMessage, last_id: str, file_bytes: bool) -> list[Event]:
    """Reads the branch, without deltas, from the run of one message to the end of the run of another."""
    replay, cursor = (
        partial(store.replay, first.thread_id, owner=first.owner, branch=True, file_bytes=file_bytes),
        Cursor(),
    )
    events = [event async for event in replay(run_id=first.run_id) if not is_delta(event)]
    is_reached = any(getattr(event, "message_id", None) == last_id for event in events)
    if is_reached or not events:
        return events
    cursor.advance(events[0])
    async with aclosing(replay(after=cursor.advance(RunEnd(outcome="completed")))) as later:
        async for event in later:
            events += [] if is_delta(event) else [event]
            is_reached |= getattr(event, "message_id", None) == last_id
            if is_reached and isinstance(event, RunEnd):
                break
    return events


def _off_page(wanted: set[str], events: list[Event]) -> set[str]:
    """Returns the ids of the entries of the history that are not wanted, and of what goes with those."""
    entry_of: dict[str, str] = {}
    waiting, latest = list[str](), ""
    for event in [*events, RunEnd(outcome="completed")]:
        if (message_id := getattr(event, "message_id", None)) and message_id not in entry_of:
            waiting.append(message_id)
        if is_entry := isinstance(event, Message) and not event.subagent_id:
            latest = message_id or ""
        if is_entry or isinstance(event, RunEnd):
            entry_of |= dict.fromkeys(waiting, latest)
            waiting = []
    return {message_id for message_id, entry in entry_of.items() if entry not in wanted}


async def filled_page(
    read: Callable[..., Awaitable[Page[T]]],
    pick: Callable[[T], Awaitable[R | None]],
    *,
    limit: int,
    after: str | None,
) -> Page[R]:
    """Reads on until `pick` has made something of `limit` rows.

    A page's key names its last row. No read asks for more than there is room for, so that is a picked one.
    """
    picked: list[R] = []
    while True:
        try:
            page = await read(limit=limit - len(picked), after=after)
        except ValueError as error:
            raise RequestError(str(error)) from error
        picked += [each for row in page if (each := await pick(row))]
        if (after := page.next) is None or len(picked) == limit:
            return Page(picked, after)
