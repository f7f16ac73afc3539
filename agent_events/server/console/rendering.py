"""Renders the templates for one request."""

from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic import BaseModel, ValidationError
from starlette.requests import Request
from starlette.responses import HTMLResponse

from agent_events.core.validation import explain
from agent_events.errors import NotFoundError
from agent_events.server.console import charts, content, figures, query_string
from agent_events.server.console.transcript import ENTRIES_A_PAGE
from agent_events.storage import Store, StoredSession
from agent_events.storage.query.filters import Filters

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
    caption=query_string.caption,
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
_templates.globals.update(
    charts=charts, content=content, ENTRIES_A_PAGE=ENTRIES_A_PAGE, LEFT_OUT=figures.LEFT_OUT
)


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

    def read(self, parameters: type[M]) -> M:
        """Reads the parameters that are filled in. A bad one raises ValueError with the cause."""
        given: dict[str, Any] = {name: value for name, value in self.query.items() if value}
        given |= {name: list(filter(None, self.query.getlist(name))) for name in query_string.LISTS}
        try:
            return parameters.model_validate(given)
        except ValidationError as error:
            raise ValueError(explain(error, "parameter {}".format)) from None

    @cached_property
    def form(self) -> query_string.FilterForm:
        form = self.read(query_string.FilterForm)
        return form if self.org is None else form.model_copy(update={"org": None})

    @property
    def filters(self) -> Filters:
        """The filters for the store, within the operator's organisation."""
        return self.form.for_store(self.org)

    def narrowed(self, page: str, /, **parameters: Any) -> str:
        """Builds the address of a list or of the charts, with this page's filters and some more."""
        return self.url(page, **self.form.parameters(**parameters))

    def url(self, page: str = "", /, **parameters: object) -> str:
        """Builds a page's address. Ids go in the query, since one may hold a slash or be `..`."""
        given = {name: value for name, value in parameters.items() if value is not None}
        query = urlencode(given, doseq=True)
        return f"{self._root}/{page and 'console/' + page}{query and '?' + query}"

    def render(self, template: str, **values: Any) -> str:
        return _templates.get_template(template).render(visit=self, **values)

    def page(self, template: str, *, status: int = 200, **values: Any) -> HTMLResponse:
        return HTMLResponse(self.render(template, **values), status)
