"""The console's routes. They show all that is stored, so only an operator may use them."""

import base64
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from agent_events.core.logs import logger
from agent_events.errors import NotFoundError, StorageError
from agent_events.http.streaming import EventStream
from agent_events.parts import File
from agent_events.server.access import caller_of
from agent_events.server.console import content, lists, live
from agent_events.server.console.paging import Pager, Place
from agent_events.server.console.query_string import InRun, InSession
from agent_events.server.console.rendering import HEADERS, Visit
from agent_events.server.console.transcript import ENTRIES_A_PAGE, RunEntries, annotate, find_run
from agent_events.storage import Store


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
        *(route(path, lists.sessions) for path in ("/", "/console", "/console/")),
        route("/console/session", _session),
        route("/console/run", _run),
        route("/console/live", _live),
        route("/console/raw", _raw),
        route("/console/runs", lists.runs),
        route("/console/turns", lists.turns),
        route("/console/charts", lists.statistics),
        route("/console/jobs", lists.jobs),
        route("/console/find", lists.find),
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


async def _session(visit: Visit) -> Response:
    """Shows the page of a session that the address names, and by default the last."""
    store, asked = visit.store, visit.read(InSession)
    session = await visit.session(asked.id)
    pager, found = Pager(store, session.id), None
    if asked.start:
        sections = await pager.starting_at(Place(asked.start, asked.entry))
    elif asked.at:
        position = asked.message and (await find_run(store, session.id, asked.at)).position_of(asked.message)
        sections = await pager.around(found := Place(asked.at, position or asked.entry))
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
    branches = await store.branches(session.id)
    await annotate(store, transcript, has_branches=len(branches) > 1)
    found = transcript.position_of(asked.turn)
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
