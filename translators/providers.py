"""The provider routes: those of each provider's protocol, and the list of models that they share."""

import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute

from agent_events.core import failures
from agent_events.errors import NotFoundError
from agent_events.http.responses import json_response
from agent_events.service.client import Client
from agent_events.service.policy import Policy
from agent_events.service.routing import ClientRoute
from agent_events.translators.anthropic.routes import ANTHROPIC
from agent_events.translators.openai_chat.routes import CHAT
from agent_events.translators.openai_responses.routes import RESPONSES, stored_response
from agent_events.translators.shared.provider.routes import UPSTREAM_ERRORS, ProviderProtocol

PROTOCOLS = (ANTHROPIC, RESPONSES, CHAT)


def routes(policy: Policy) -> list[BaseRoute]:
    models = partial(_models, policy.name, int(time.time()))
    return [
        *(route for protocol in PROTOCOLS for route in protocol.routes()),
        ClientRoute("GET", "/v1/responses/{id}", stored_response),
        ClientRoute("GET", "/v1/models", models),
        ClientRoute("GET", "/v1/models/{id:path}", models),
    ]


def protocol_of(route: str, headers: Mapping[str, str]) -> ProviderProtocol | None:
    """Returns the protocol that a request speaks, or None if it is for no provider route."""
    for protocol in PROTOCOLS:
        if route.startswith(f"/v1/{protocol.route}") or (protocol.client_header or "") in headers:
            return protocol
    return CHAT if route.startswith("/v1/") else None


async def _models(owned_by: str, created: int, client: Client, http: Request) -> Response:
    """Lists the models, or gives one. Each entry has the fields of both OpenAI's and Anthropic's."""

    def entry(name: str) -> dict[str, Any]:
        return {
            "id": name,
            "object": "model",
            "type": "model",
            "display_name": name,
            "owned_by": owned_by,
            "created": created,
            "created_at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(created)),
        }

    try:
        names = await client.models()
    except UPSTREAM_ERRORS as error:
        protocol = protocol_of("/v1/models", http.headers) or CHAT
        return protocol.failure_response(failures.from_stream_exception(error), {})
    if (wanted := http.path_params.get("id")) is None:
        edges = {"first_id": names[0], "last_id": names[-1]} if names else {}
        return json_response({"object": "list", "data": list(map(entry, names)), "has_more": False, **edges})
    if wanted not in names:
        raise NotFoundError(f"There is no model {wanted!r}.")
    return json_response(entry(wanted))
