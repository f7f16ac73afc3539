"""How each model API is reached: its routes, where its key goes, and which of a client's headers it takes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from yarl import URL

from agent_events.core.addresses import PROVIDERS_BY_HOST
from agent_events.http.client import Key, http_url


@dataclass(frozen=True)
class Api:
    version: str
    """The path that a bare host stands for."""
    route: str
    """The route of a streamed turn below the base, with a place for `{model}` if the path names it."""
    whole_route: str
    """A pattern for the end of a URL that names a turn's route, and not the base."""
    key_header: str = "authorization"
    provider: str | None = None
    """OpenTelemetry's name for the provider, where the API alone tells it."""
    needs_version: bool = False
    """Whether a base that has a path still gets `version`, as it does from the provider's SDK."""
    query: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    client_headers: tuple[str, ...] = ()
    """The beginnings of the names of a client's headers that go on to this API."""
    fields: Mapping[str, str] = field(default_factory=dict)
    """What every turn's body must hold."""

    @property
    def is_openais(self) -> bool:
        return self.provider in ("openai", "azure.ai.openai")

    def base(self, url: URL) -> URL:
        """Returns the base of the routes, from the API's root, its versioned base or a turn's whole route."""
        path, is_route = re.subn(f"/(?:{self.whole_route})$", "", url.path.rstrip("/"))
        if not is_route and (not path or (self.needs_version and not path.endswith(f"/{self.version}"))):
            path += f"/{self.version}"
        return url.with_path(path, keep_query=True)


_OPENAI_HEADERS = ("openai-beta", "x-codex-", "x-openai-")
APIS = {
    "openai-chat": Api("v1", "chat/completions", "chat/completions", client_headers=_OPENAI_HEADERS),
    "openai-responses": Api("v1", "responses", "responses", client_headers=_OPENAI_HEADERS),
    "anthropic": Api(
        "v1",
        "messages",
        "messages",
        "x-api-key",
        needs_version=True,
        headers={"anthropic-version": "2023-06-01"},
        client_headers=("anthropic-beta",),
    ),
    "gemini": Api(
        "v1beta",
        "models/{model}:streamGenerateContent",
        r"models(?:/[^/]+:\w+)?",
        "x-goog-api-key",
        query={"alt": "sse"},
    ),
}
_CLAUDE_ON_VERTEX = replace(
    APIS["anthropic"],
    route="models/{model}:streamRawPredict",
    whole_route=APIS["gemini"].whole_route,
    needs_version=False,
    fields={"anthropic_version": "vertex-2023-10-16"},
)

_AZURE = re.compile(r"\.azure\.(?:com|us|cn)(?::\d+)?/openai\b|/openai/deployments/")
_VERTEX = re.compile(r"/projects/[^/]+/locations/")
_ENTRA_TOKEN = "eyJ"
_GOOGLE_API_KEYS = ("AIza", "AQ.")


def api_at(url: str, protocol: str, key: Key) -> Api:
    """Returns the protocol's API as the host of `url` offers it.

    Azure and Vertex serve the same bodies as the models' makers, but take an API key in one header and an
    OAuth token in another. A key from a function is a token.
    """
    if protocol not in APIS:
        raise ValueError(f"Unknown protocol {protocol!r}. Choose from: {', '.join(APIS)}.")
    api, host = APIS[protocol], http_url(url).host or ""
    fixed_key = key.strip() if isinstance(key, str) else ""
    if _AZURE.search(url):
        is_token = not fixed_key or fixed_key.startswith(_ENTRA_TOKEN)
        return replace(api, key_header="authorization" if is_token else "api-key", provider="azure.ai.openai")
    if _VERTEX.search(url):
        key_header = "x-goog-api-key" if fixed_key.startswith(_GOOGLE_API_KEYS) else "authorization"
        api = _CLAUDE_ON_VERTEX if "/publishers/anthropic" in url else api
        return replace(api, key_header=key_header, provider="gcp.vertex_ai")
    return replace(api, provider=PROVIDERS_BY_HOST.get(host))
