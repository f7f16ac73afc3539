"""The operator's commands that print one session or turn."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agent_events.cli import operating as option
from agent_events.cli.lists import SESSION_TABLE, TURN_CSV, session_for_people, turn_row
from agent_events.cli.operating import on_store
from agent_events.cli.tables import Row, one_line, print_json, print_rows, print_table
from agent_events.cli.terminal import escaped, fail, write_data, write_frames
from agent_events.cli.transcript import EventPrinter, message_fields, with_whole_turns
from agent_events.core import registry
from agent_events.core.json import as_text
from agent_events.core.jsonl import write_event
from agent_events.core.scope import Scope
from agent_events.events import Event, Message, RunEnd, RunStart
from agent_events.reading.encoding import encode

if TYPE_CHECKING:
    from agent_events.storage import Store, StoredMessage


@on_store("owner", "limit")
async def find(
    store: "Store",
    turn_id: Annotated[str, typer.Argument(metavar="ID", help="A response_id or a message_id.")],
    as_json: option.AsJson = False,
    as_csv: option.AsCsv = False,
    *,
    owner: Scope,
    limit: int,
) -> None:
    """Find the turns with an id, also while they stream. Providers reuse ids, so there may be several."""
    found = await store.find(turn_id, owner=owner, limit=limit + 1)
    if not found:
        fail(f"There is no turn {turn_id!r}.")
    if len(found) > limit:
        found.pop()
        print("There are more: give a higher --limit.", file=sys.stderr)
    if as_json or as_csv:
        print_rows(list(map(turn_row, found)), TURN_CSV, as_json, as_csv)
        return
    for turn in found:
        place = f"== session {turn.session_id} · run {turn.run_id} · {turn.created_at:%Y-%m-%d %H:%M:%SZ}"
        print(one_line(f"{place} · trace {turn.trace_id}" if turn.trace_id else place))
        transcript = EventPrinter([turn])
        transcript.print(turn.message)
        transcript.close()


@on_store("owner")
async def show(
    store: "Store",
    session_id: option.SessionId,
    all_branches: option.AllBranches = False,
    as_json: option.AsJson = False,
    *,
    owner: Scope,
) -> None:
    """Show a session, with what a live run has written so far."""
    session = (await store.session(session_id, owner=owner)).model_dump()
    replayed = store.replay(session_id, owner=owner, branch=not all_branches)
    events = with_whole_turns([event async for event in replayed])
    stored = [
        *await store.turns(session_id=session["id"], limit=sys.maxsize),
        *await store.feedback(session_id=session["id"], limit=sys.maxsize),
    ]
    if as_json:
        print_json({**session, **_content(events, stored)})
        return
    print_table([session_for_people(session)], SESSION_TABLE)
    if session["metadata"]:
        print(one_line(f"metadata: {as_text(session['metadata'])}"))
    print()
    transcript = EventPrinter(stored)
    for event in events:
        transcript.print(event)
    transcript.close()


def _content(events: list[Event], stored: list["StoredMessage"]) -> Row:
    notes = {each.message.message_id: each.model_dump(include={"cost", "feedback"}) for each in stored}
    runs: list[dict[str, Any]] = []
    messages, others = [], []
    for event in events:
        if isinstance(event, RunStart):
            start = event.model_dump(include={"task_id", "trace_id"})
            runs.append({"id": event.run_id, **start, "outcome": None, "error": None})
        elif isinstance(event, RunEnd):
            runs[-1] |= event.model_dump(mode="json", exclude={"type"})
        elif isinstance(event, Message):
            messages.append(
                message_fields(event) | notes.get(event.message_id, {}) | {"run_id": runs[-1]["id"]}
            )
        else:
            others.append(event.model_dump(mode="json") | {"run_id": runs[-1]["id"]})
    return {"runs": runs, "messages": messages, "events": others}


@on_store("owner")
async def tail(
    store: "Store",
    session_id: option.SessionId,
    run_id: option.RunId = None,
    cursor: Annotated[str | None, typer.Option(help="Resume after this cursor.")] = None,
    wait: Annotated[bool, typer.Option("--follow", "-f", help="Also wait for later runs.")] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print each event and its cursor as a line.")
    ] = False,
    *,
    owner: Scope,
) -> None:
    """Print a session as it is written, until no run is live."""
    transcript = EventPrinter()
    async for place, event in store.follow(session_id, run_id=run_id, cursor=cursor, owner=owner, wait=wait):
        if as_json:
            write_data(escaped(f'{{"cursor":"{place}",{write_event(event).decode()[1:]}'))
        else:
            transcript.print(event)


@on_store("owner")
async def replay(
    store: "Store",
    session_id: option.SessionId,
    to: Annotated[
        str, typer.Option(metavar="TARGET", help=f"One of {', '.join(registry.TARGETS.built_in)}.")
    ] = "events",
    run_id: option.RunId = None,
    all_branches: option.AllBranches = False,
    *,
    owner: Scope,
) -> None:
    """Print a stored session in a protocol, one run after another, as a client would get it."""
    run: list[Event] = []
    async for event in store.replay(session_id, run_id=run_id, owner=owner, branch=not all_branches):
        if isinstance(event, RunStart) and run:
            _write_run(run, to)
            run = []
        run.append(event)
    if run:
        _write_run(run, to)


def _write_run(events: list[Event], target: str) -> None:
    options: dict[str, Any] = {"inputs": True} if target == "ag-ui" else {}
    frames = encode(events, target, **options)
    if target in registry.TARGETS.built_in:  # their JSON keeps its value, and a pipe may end in a terminal
        write_data(escaped(b"".join(frames).decode()))
    else:
        write_frames(frames)
