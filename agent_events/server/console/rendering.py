"""A request for a page, and the templates that answer it."""

from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse

from agent_events.server.access import owner_of
from agent_events.server.console import content, figures, search
from agent_events.server.console.transcript import ENTRIES_A_PAGE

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
    label=content.label,
    moment=figures.moment,
    number=figures.number,
    percent=figures.percent,
    seconds=figures.seconds,
    share=figures.share,
)
_templates.globals.update(content=content, search=search, ENTRIES_A_PAGE=ENTRIES_A_PAGE)


class Visit:
    """Templates know it as `visit`."""

    def __init__(self, request: Request) -> None:
        self.query = request.query_params
        self.owner = owner_of(request)
        """Whose sessions may be seen. None is everyone's."""
        self._root = quote(request.scope.get("root_path", "").rstrip("/"))

    @property
    def filters(self) -> dict[str, str]:
        """The filters that were filled in, for links that keep them."""
        return {name: self.query[name] for name in search.FIELDS if self.query.get(name)}

    def url(self, page: str = "", /, **parameters: object) -> str:
        """Ids go in the query, since one may hold a slash or be `..`."""
        query = urlencode({name: value for name, value in parameters.items() if value is not None})
        return f"{self._root}/{page and 'console/' + page}{query and '?' + query}"

    def render(self, template: str, **values: Any) -> str:
        return _templates.get_template(template).render(visit=self, **values)

    def page(self, template: str, *, status: int = 200, **values: Any) -> HTMLResponse:
        return HTMLResponse(self.render(template, **values), status)
