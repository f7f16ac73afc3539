"""The pages that look across sessions: the lists, the charts, and the box that finds an id."""

from contextlib import suppress
from typing import Any, get_args

from starlette.responses import RedirectResponse, Response

from agent_events.errors import NotFoundError
from agent_events.events import is_delta
from agent_events.server.console import charts
from agent_events.server.console.query_string import Group, Grouping, Listing, Wanted
from agent_events.server.console.rendering import Visit
from agent_events.storage import Page
from agent_events.storage.records import Status

_ROWS_A_PAGE = 50
_MOST_JOBS = 200
_FIRST_ORDER = {"owner": "-cost", "org": "-cost", "tool": "-calls"}


async def sessions(visit: Visit) -> Response:
    page = await visit.store.sessions(**_paging(visit), **visit.filters)
    return await _page(visit, "sessions.html", page=page)


async def runs(visit: Visit) -> Response:
    page = await visit.store.runs(**_paging(visit), **visit.filters)
    return await _page(visit, "runs.html", page=page)


async def turns(visit: Visit) -> Response:
    paging, response_id = _paging(visit), visit.query.get("response_id")
    page = await visit.store.turns(response_id=response_id, **paging, **visit.filters)
    if response_id and paging["after"] is None:
        found = await visit.store.find(response_id, org=visit.org, limit=_ROWS_A_PAGE)
        page = Page([*(turn for turn in found if is_delta(turn.message)), *page], page.next)
    return await _page(visit, "turns.html", page=page, response_id=response_id)


async def statistics(visit: Visit) -> Response:
    store, filters, asked = visit.store, visit.filters, visit.read(Grouping)
    sort = asked.sort or _FIRST_ORDER.get(asked.by, "-turns")
    groups = charts.in_order(await store.stats(asked.by, **filters), sort)
    return await _page(
        visit,
        "charts.html",
        trend=await charts.read_trend(store, filters),
        # A count links to its runs by their status, which would displace a turn's finish reason.
        run_counts=await store.run_counts(**filters)
        if visit.form.status in (None, *get_args(Status))
        else [],
        groupings=[group for group in get_args(Group) if group != "org" or visit.org is None],
        asked=asked,
        sort=sort,
        groups=groups,
        rows=groups[asked.first :][:_ROWS_A_PAGE],
        rows_a_page=_ROWS_A_PAGE,
    )


async def jobs(visit: Visit) -> Response:
    return await _page(visit, "jobs.html")


async def find(visit: Visit) -> Response:
    """Goes to whatever has an id, or to a list if several things have it."""
    wanted = visit.read(Wanted).id.strip()
    if address := await _address_of(visit, wanted):
        return RedirectResponse(address)
    raise NotFoundError(f"Nothing has the id {wanted!r}.")


async def _address_of(visit: Visit, wanted: str) -> str | None:
    store, org = visit.store, visit.org

    def of_entry(session_id: str, run_id: str) -> str:
        return visit.url("run", session=session_id, run=run_id, turn=wanted) + "#found"

    match await store.find(wanted, org=org, limit=2):
        case [turn]:
            return of_entry(turn.session_id, turn.run_id)
        case [turn, _] if getattr(turn.message, "response_id", None) == wanted:
            return visit.url("turns", response_id=wanted)
    match (await store.sessions(any_id=wanted, org=org, limit=2)).items:
        case [session]:
            is_named = wanted in (session.id, session.thread_id)
            holders = [] if is_named else (await store.runs(any_id=wanted, org=org, limit=2)).items
            if len(holders) > 1:
                return visit.url("runs", any_id=wanted)
            return of_entry(session.id, holders[0].id) if holders else visit.url("session", id=session.id)
        case [_, _]:
            return visit.url(any_id=wanted)
    with suppress(ValueError):  # no owner or organisation can have such a name
        if await store.sessions(owner=wanted, org=org, limit=1):
            return visit.url(owner=wanted)
        if org is None and await store.sessions(org=wanted, limit=1):
            return visit.url(org=wanted)
    return None


def _paging(visit: Visit) -> dict[str, Any]:
    return {"limit": _ROWS_A_PAGE, **visit.read(Listing).model_dump()}


async def _page(visit: Visit, template: str, **values: Any) -> Response:
    """Renders a page that warns of the jobs that keep failing, since nobody would think to look for them."""
    failing = await visit.store.jobs(failing=True, org=visit.org, limit=_MOST_JOBS + 1)
    return visit.page(template, jobs=failing[:_MOST_JOBS], has_more_jobs=len(failing) > _MOST_JOBS, **values)
