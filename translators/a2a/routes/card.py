"""The agent's card."""

from collections.abc import Mapping
from email.utils import formatdate
from importlib.metadata import version
from typing import Any

from a2a.server.routes import create_agent_card_routes
from a2a.types import AgentCard, AgentInterface
from google.protobuf.json_format import ParseDict, ParseError
from starlette.requests import Request
from starlette.responses import Response

from agent_events.http.responses import base_url_of

BINDINGS = {"JSONRPC": "/a2a", "HTTP+JSON": "/a2a/rest"}

_CACHE_CONTROL = "max-age=300"
_BEARER = {
    "securitySchemes": {"bearer": {"httpAuthSecurityScheme": {"scheme": "bearer"}}},
    "securityRequirements": [{"schemes": {"bearer": {}}}],
}


class Card:
    """The agent card: our defaults, overridden by the developer's fields.

    Raises ValueError if those fields are not valid in a card.
    """

    def __init__(self, name: str, description: str, given: Mapping[str, Any], *, needs_token: bool) -> None:
        name, description = given.get("name", name), given.get("description", description)
        defaults = {
            "name": name,
            "description": description,
            "version": version("agent-events"),
            "capabilities": {"streaming": True},
            "defaultInputModes": ["text/plain", "application/json"],
            "defaultOutputModes": ["text/plain", "application/json"],
            "skills": [{"id": "chat", "name": name, "description": description, "tags": ["chat"]}],
        } | (_BEARER if needs_token else {})
        try:
            # A list that is parsed into a card replaces the one that it had, and an object adds to it.
            self._card = ParseDict(dict(given), ParseDict(defaults, AgentCard()))
        except ParseError as error:
            raise ValueError(f"The A2A card is not valid. {error}") from error
        self._modified = formatdate(usegmt=True)

    async def serve(self, request: Request) -> Response:
        """Answers with the card. It names the address that the client used, which the guard has checked."""
        card = AgentCard()
        card.CopyFrom(self._card)
        if not card.supported_interfaces:
            base = base_url_of(request)
            card.supported_interfaces.extend(
                AgentInterface(url=base + path, protocol_binding=binding, protocol_version=protocol_version)
                for protocol_version in ("1.0", "0.3")
                for binding, path in BINDINGS.items()
            )
        [route] = create_agent_card_routes(card, cache_control=_CACHE_CONTROL)
        response: Response = await route.endpoint(request)
        response.headers["last-modified"] = self._modified
        return response
