"""Finds the events that belong on one page of a thread's history."""

from collections.abc import Sequence
from contextlib import aclosing
from functools import partial

from agent_events.events import Event, Message, RunEnd, is_delta
from agent_events.service.file_viewer import Sight
from agent_events.storage import Cursor, Store, StoredMessage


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
