"""The console's routes."""

import base64
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import cast, get_args
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from agent_events.core.logs import logger
from agent_events.errors import NotFoundError, StorageError, TransformError
from agent_events.events import is_delta
from agent_events.http.streaming import EventStream
from agent_events.parts import File
from agent_events.server.access import caller_of
from agent_events.server.console import charts, content, lists, live
from agent_events.server.console.audience import Audience
from agent_events.server.console.paging import Pager, Place
from agent_events.server.console.query_string import (
    OF_SESSIONS,
    OF_TURNS,
    choice,
    position,
    read_filters,
    required,
)
from agent_events.server.console.rendering import HEADERS, Visit
from agent_events.server.console.transcript import ENTRIES_A_PAGE, Transcript, annotate, find_run
from agent_events.service.service import Service
from agent_events.storage import Page


def console_routes(service: Service) -> list[BaseRoute]:
    """Returns the routes: the list of sessions at `/` and `/console`, and all else under `/console/`."""

    def route(path: str, answer: Callable[[Visit], Awaitable[Response]]) -> Route:
        async def console_page(request: Request) -> Response:
            visit = Visit(request, Audience(service, caller_of(request)))
            try:
                response = await answer(visit)
            except ValueError as error:
                response = _problem(visit, 400, "That address cannot be read", str(error))
            except NotFoundError as error:
                response = _problem(visit, 404, "Not found", str(error))
            except TransformError as error:
                response = _problem(visit, 500, "This cannot be shown", str(error))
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


async def _unknown(visit: Visit) -> Response:
    raise NotFoundError("The console has no such page.")


async def _sessions(visit: Visit) -> Response:
    filters = read_filters(visit.query, visit.audience.owner, OF_SESSIONS)
    page = await lists.sessions(visit.audience, filters, visit.query.get("after"))
    return visit.page("sessions.html", page=page)


async def _turns(visit: Visit) -> Response:
    audience, after = visit.audience, visit.query.get("after")
    filters = read_filters(visit.query, audience.owner, OF_TURNS)
    response_id = filters["response_id"] = visit.query.get("response_id")
    page = await lists.turns(audience, filters, after)
    if response_id and after is None:
        streaming = [turn for turn in await lists.find(audience, response_id) if is_delta(turn.message)]
        page = Page([*streaming, *page], page.next)
    return visit.page("turns.html", page=page, response_id=response_id)


async def _find(visit: Visit) -> Response:
    """Goes to the turn, session or trace with an id, or to a list if a provider has reused the id."""
    audience, wanted = visit.audience, required(visit.query, "id").strip()
    turns = await lists.find(audience, wanted)
    if len(turns) > 1 and getattr(turns[0].message, "response_id", None) == wanted:
        return RedirectResponse(visit.url("turns", response_id=wanted))
    for turn in turns:
        url = visit.url("run", session=turn.session_id, run=turn.run_id, turn=turn.message.message_id)
        return RedirectResponse(url + "#found")
    if await audience.store.runs(session_id=wanted, owner=audience.owner, limit=1):
        return RedirectResponse(visit.url("session", id=wanted))
    for run in await audience.store.runs(trace_id=wanted, limit=1) if audience.is_operator else ():
        return RedirectResponse(visit.url("run", session=run.session_id, run=run.id))
    raise NotFoundError(f"No turn has the response id or message id {wanted!r}, and no session has that id.")


async def _charts(visit: Visit) -> Response:
    """Shows the statistics. They cannot pass through a view, so only operators get those about content."""
    audience = visit.audience
    filters, groups = read_filters(visit.query, audience.owner, OF_TURNS), get_args(charts.Group)
    if not audience.is_operator:
        filters, groups = lists.without_content(filters), ("model",)
    by = cast(charts.Group, choice(visit.query, "by", groups))
    trend = await charts.read_trend(audience.store, filters)
    rows = await charts.read_groups(audience.store, by, filters)
    is_ignoring = not audience.is_operator and any(map(visit.query.get, lists.ON_CONTENT))
    return visit.page("charts.html", trend=trend, groups=groups, by=by, rows=rows, is_ignoring=is_ignoring)


async def _session(visit: Visit) -> Response:
    """Shows a session's last page, or the one `from`, `before` or `at` an `entry` of a run."""
    audience, query = visit.audience, visit.query
    session, entry = await audience.session(required(query, "id")), position(query, "entry")
    pager, found = Pager(audience, session.id), None
    if "from" in query:
        sections = await pager.starting_at(Place(query["from"], entry))
    elif "at" in query:
        sections = await pager.around(found := Place(query["at"], entry))
    else:
        sections = await pager.ending_at(Place(query["before"], entry) if "before" in query else None)
    branches = await audience.branches(session)
    for section in sections:
        await annotate(audience, section.transcript, has_branches=len(branches) > 1)
    is_last_page = {"from", "at", "before"}.isdisjoint(query)
    return visit.page(
        "session.html",
        session=session,
        branches=branches,
        sections=sections,
        found=found,
        earlier=await pager.earlier(sections[0]) if sections else None,
        later=await pager.later(sections[-1]) if sections and not is_last_page else None,
    )


async def _asked_run(visit: Visit) -> Transcript:
    return await find_run(visit.audience, required(visit.query, "session"), required(visit.query, "run"))


async def _run(visit: Visit) -> Response:
    audience, transcript = visit.audience, await _asked_run(visit)
    session = await audience.session(transcript.run.session_id)
    branches = await audience.branches(session)
    await annotate(audience, transcript, has_branches=len(branches) > 1)
    found = transcript.message_positions().get(visit.query.get("turn", ""))
    first = position(visit.query, "first") if found is None else found - found % ENTRIES_A_PAGE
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
    audience = visit.audience
    session = await audience.session(required(visit.query, "session"))
    latest = await audience.store.runs(session_id=session.id, owner=audience.owner, limit=1)
    if [run.id for run in latest] != [required(visit.query, "run")]:
        return Response(live.REFRESH, media_type="text/event-stream")
    if "first" not in visit.query:
        return Response(live.ASK_AGAIN, media_type="text/event-stream")
    transcript = Transcript(latest.items[0])
    await annotate(audience, transcript, has_branches=False)

    def render(position: int) -> str:
        return visit.render("entry.html", transcript=transcript, position=position, found=None)

    return EventStream(live.follow_run(audience, transcript, position(visit.query, "first"), render))


async def _raw(visit: Visit) -> Response:
    """Gives an entry as JSON, or one piece of it whole."""
    entry = (await _asked_run(visit)).entry(position(visit.query, "entry"))
    if "piece" not in visit.query:
        return Response(entry.model_dump_json(indent=2), media_type="application/json")
    pieces, index = content.pieces_of(entry), position(visit.query, "piece")
    if index >= len(pieces):
        raise NotFoundError(f"The entry has no piece {index}.")
    piece = pieces[index]
    return _file(piece) if isinstance(piece, File) else PlainTextResponse(content.text_of(piece))


def _file(file: File) -> Response:
    if file.data is None:
        raise NotFoundError("Only the address of this file is stored.")
    try:
        data = base64.urlsafe_b64decode(file.data + "==")  # reads either alphabet
    except ValueError:
        raise NotFoundError("What is stored of this file is not base64.") from None
    if file.media_type in content.IMAGE_TYPES:
        return Response(data, media_type=file.media_type)
    disposition = f"attachment; filename*=UTF-8''{quote(content.label(file.name or 'file'), safe='')}"
    return Response(data, headers={"Content-Disposition": disposition}, media_type="application/octet-stream")
