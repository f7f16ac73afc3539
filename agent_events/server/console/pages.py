"""The console's routes. They show all that is stored, so only an operator may use them."""

import base64
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import get_args
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from agent_events.core.logs import logger
from agent_events.errors import NotFoundError, StorageError
from agent_events.events import is_delta
from agent_events.http.streaming import EventStream
from agent_events.parts import File
from agent_events.server.access import caller_of
from agent_events.server.console import charts, content, live
from agent_events.server.console.paging import Pager, Place
from agent_events.server.console.query_string import Grouping, InRun, InSession, SessionForm, TurnForm, Wanted
from agent_events.server.console.rendering import HEADERS, Visit
from agent_events.server.console.transcript import ENTRIES_A_PAGE, RunEntries, annotate, find_run
from agent_events.storage import Page, Store
from agent_events.storage.query.filters import Filters

_ROWS_A_PAGE = 50


def console_routes(store: Store) -> list[BaseRoute]:
    """Returns the routes: the list of sessions at `/` and `/console`, and all else under `/console/`."""

    def route(path: str, answer: Callable[[Visit], Awaitable[Response]]) -> Route:
        async def console_page(request: Request) -> Response:
            visit = Visit(request, store, caller_of(request).org)
            try:
                response = await (answer if caller_of(request).is_operator else _forbidden)(visit)
            except ValueError as error:
                response = _problem(visit, 400, "That address cannot be read", str(error))
            except NotFoundError as error:
                response = _problem(visit, 404, "Not found", str(error))
            except StorageError as error:
                logger.error("The console could not read the database: %s", error)
                response = _problem(visit, 503, "The database does not answer", "The server's log says why.")
            response.headers.update(HEADERS)
            return response

        return Route(path, console_page)

    return [
        *(route(path, _sessions) for path in ("/", "/console", "/console/")),
        route("/console/session", _session),
        route("/console/run", _run),
        route("/console/live", _live),
        route("/console/raw", _raw),
        route("/console/turns", _turns),
        route("/console/find", _find),
        route("/console/charts", _charts),
        Mount("/console/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        route("/console/{unknown:path}", _unknown),
    ]


def _problem(visit: Visit, status: int, title: str, cause: str) -> Response:
    return visit.page("problem.html", status=status, title=title, cause=cause)


async def _forbidden(visit: Visit) -> Response:
    return _problem(
        visit, 403, "Operators only", "The console shows every owner's sessions, so it is for operators."
    )


async def _unknown(visit: Visit) -> Response:
    raise NotFoundError("The console has no such page.")


async def _sessions(visit: Visit) -> Response:
    form = visit.read(SessionForm)
    filters: Filters = form.for_store(visit.org)
    page = await visit.store.sessions(limit=_ROWS_A_PAGE, after=visit.query.get("after"), **filters)
    return visit.page("sessions.html", form=form, page=page)


async def _turns(visit: Visit) -> Response:
    store, form, after = visit.store, visit.read(TurnForm), visit.query.get("after")
    filters = form.for_store(visit.org)
    response_id = filters["response_id"] = visit.query.get("response_id")
    page = await store.turns(limit=_ROWS_A_PAGE, after=after, **filters)
    if response_id and after is None:
        found = await visit.find(response_id, limit=_ROWS_A_PAGE)
        page = Page([*(turn for turn in found if is_delta(turn.message)), *page], page.next)
    return visit.page("turns.html", form=form, page=page, response_id=response_id)


async def _find(visit: Visit) -> Response:
    """Goes to the turn, session or trace with an id, or to a list if a provider has reused the id."""
    store, wanted = visit.store, visit.read(Wanted).id.strip()
    turns = await visit.find(wanted, limit=2)
    if len(turns) > 1 and getattr(turns[0].message, "response_id", None) == wanted:
        return RedirectResponse(visit.url("turns", response_id=wanted))
    for turn in turns:
        url = visit.url("run", session=turn.session_id, run=turn.run_id, turn=turn.message.message_id)
        return RedirectResponse(url + "#found")
    if await store.runs(session_id=wanted, org=visit.org, limit=1):
        return RedirectResponse(visit.url("session", id=wanted))
    for run in await store.runs(trace_id=wanted, org=visit.org, limit=1):
        return RedirectResponse(visit.url("run", session=run.session_id, run=run.id))
    raise NotFoundError(f"No turn has the response id or message id {wanted!r}, and no session has that id.")


async def _charts(visit: Visit) -> Response:
    form, by = visit.read(TurnForm), visit.read(Grouping).by
    trend = await charts.read_trend(visit.store, form.for_store(visit.org))
    rows = await charts.read_groups(visit.store, by, form.for_store(visit.org))
    return visit.page("charts.html", form=form, trend=trend, groups=get_args(charts.Group), by=by, rows=rows)


async def _session(visit: Visit) -> Response:
    """Shows the page of a session that the address names, and by default the last."""
    store, asked = visit.store, visit.read(InSession)
    session = await visit.session(asked.id)
    pager, found = Pager(store, session.id), None
    if asked.start:
        sections = await pager.starting_at(Place(asked.start, asked.entry))
    elif asked.at:
        sections = await pager.around(found := Place(asked.at, asked.entry))
    else:
        sections = await pager.ending_at(Place(asked.before, asked.entry) if asked.before else None)
    branches = await store.branches(session.id)
    for section in sections:
        await annotate(store, section.transcript, has_branches=len(branches) > 1)
    is_last_page = not (asked.start or asked.at or asked.before)
    return visit.page(
        "session.html",
        session=session,
        branches=branches,
        sections=sections,
        found=found,
        earlier=await pager.earlier(sections[0]) if sections else None,
        later=await pager.later(sections[-1]) if sections and not is_last_page else None,
    )


async def _run(visit: Visit) -> Response:
    store, asked = visit.store, visit.read(InRun)
    session = await visit.session(asked.session)
    transcript = await find_run(store, session.id, asked.run)
    branches = await store.branches(asked.session)
    await annotate(store, transcript, has_branches=len(branches) > 1)
    found = transcript.message_positions().get(asked.turn)
    first = (asked.first or 0) if found is None else found - found % ENTRIES_A_PAGE
    return visit.page(
        "run.html",
        session=session,
        branches=branches,
        transcript=transcript,
        window=transcript.window(first),
        found=found,
    )


async def _live(visit: Visit) -> Response:
    """Updates a page whose last run is `run`. A page that shows it as live also gives its `first` entry."""
    store, asked = visit.store, visit.read(InRun)
    session = await visit.session(asked.session)
    latest = await store.runs(session_id=session.id, limit=1)
    if [run.id for run in latest] != [asked.run]:
        return Response(live.REFRESH, media_type="text/event-stream")
    if asked.first is None:
        return Response(live.ASK_AGAIN, media_type="text/event-stream")
    transcript = RunEntries(latest.items[0])
    await annotate(store, transcript, has_branches=False)

    def render(position: int) -> str:
        return visit.render("entry.html", transcript=transcript, position=position, found=None)

    return EventStream(live.follow_run(store, transcript, asked.first, render))


async def _raw(visit: Visit) -> Response:
    """Gives an entry as JSON, or one piece of it whole."""
    asked = visit.read(InRun)
    entry = (await find_run(visit.store, (await visit.session(asked.session)).id, asked.run)).entry(
        asked.entry
    )
    if asked.piece is None:
        return Response(entry.model_dump_json(indent=2), media_type="application/json")
    pieces = content.pieces_of(entry)
    if asked.piece >= len(pieces):
        raise NotFoundError(f"The entry has no piece {asked.piece}.")
    piece = pieces[asked.piece]
    return _file(piece) if isinstance(piece, File) else PlainTextResponse(content.text_of(piece))


def _file(file: File) -> Response:
    if file.data is None:
        raise NotFoundError("Only the address of this file is stored.")
    try:
        data = base64.urlsafe_b64decode(file.data + "==")  # reads either alphabet
    except ValueError:
        raise NotFoundError("What is stored of this file is not base64.") from None
    if image_type := content.image_type(file):
        return Response(data, media_type=image_type)
    disposition = f"attachment; filename*=UTF-8''{quote(content.label(file.name or 'file'), safe='')}"
    return Response(data, headers={"Content-Disposition": disposition}, media_type="application/octet-stream")
