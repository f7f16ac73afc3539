"""Renders the templates for one request."""

from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic import BaseModel, ValidationError
from starlette.requests import Request
from starlette.responses import HTMLResponse

from agent_events.core.validation import explain
from agent_events.errors import NotFoundError
from agent_events.server.console import content, figures, query_string
from agent_events.server.console.transcript import ENTRIES_A_PAGE
from agent_events.storage import Store, StoredMessage, StoredSession

M = TypeVar("M", bound=BaseModel)

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(
    age=figures.age,
    counted=figures.counted,
    dollars=figures.dollars,
    known=figures.known,
    label=content.label,
    left_out=figures.left_out,
    moment=figures.moment,
    number=figures.number,
    percent=figures.percent,
    seconds=figures.seconds,
    share=figures.share,
)
_templates.globals.update(content=content, ENTRIES_A_PAGE=ENTRIES_A_PAGE)


class Visit:
    """One request for a page: its parameters, and the store that it reads. Templates get it as `visit`."""

    def __init__(self, request: Request, store: Store, org: str | None) -> None:
        self.query = request.query_params
        self.store = store
        self.org = org
        """The operator's organisation, beyond which she sees nothing."""
        self._root = quote(request.scope.get("root_path", "").rstrip("/"))

    async def session(self, session_id: str) -> StoredSession:
        session = await self.store.session(session_id)
        if self.org not in (None, session.org):
            raise NotFoundError(f"There is no session {session_id!r}.")
        return session

    async def find(self, turn_id: str, *, limit: int) -> list[StoredMessage]:
        found = await self.store.find(turn_id, limit=limit)
        return [turn for turn in found if self.org in (None, (await self.store.session(turn.session_id)).org)]

    def read(self, parameters: type[M]) -> M:
        """Reads the parameters that are filled in. A bad one raises ValueError with the cause."""
        try:
            return parameters.model_validate({name: value for name, value in self.query.items() if value})
        except ValidationError as error:
            raise ValueError(explain(error, "parameter {}".format)) from None

    @property
    def filters(self) -> dict[str, str]:
        """The filters that were filled in, for links that keep them."""
        return {name: self.query[name] for name in query_string.FILTERS if self.query.get(name)}

    def url(self, page: str = "", /, **parameters: object) -> str:
        """Builds a page's address. Ids go in the query, since one may hold a slash or be `..`."""
        query = urlencode({name: value for name, value in parameters.items() if value is not None})
        return f"{self._root}/{page and 'console/' + page}{query and '?' + query}"

    def render(self, template: str, **values: Any) -> str:
        return _templates.get_template(template).render(visit=self, **values)

    def page(self, template: str, *, status: int = 200, **values: Any) -> HTMLResponse:
        return HTMLResponse(self.render(template, **values), status)
