"""The provider protocols that the server speaks, one record each. The routes know no protocol by name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from agent_events.events import Failure
from agent_events.request import Request, Tool
from agent_events.translators import anthropic, openai_chat, openai_responses

Json = dict[str, Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class ProviderProtocol:
    name: str
    """Its name for `read_request` and among the targets."""
    route: str
    """The route of a turn, below `/v1/`."""
    error_body: Callable[[Failure, int], Json]
    options: Callable[[Request, Json], Json] = lambda request, body: {}
    """Gives its encoder's own options, from the request and the body that it was read from."""
    marks_cut_calls: bool = False
    """Whether a call that has begun can still be marked as cut, so that a bare model's calls may stream."""
    request_id_header: str = "x-request-id"
    client_header: str | None = None
    """A header by which its SDK is known on the routes that the protocols share."""
    count_route: str | None = None
    """The route that counts a request's tokens."""
    count_fields: Mapping[str, str] | None = None
    """What a count's answer has besides `input_tokens`."""
    upstream_routes: tuple[str, ...] = ()
    """Routes that only an upstream of this protocol can answer."""

    def encoder_options(self, request: Request, body: Json, *, is_model: bool) -> Json:
        """`is_model` says that the agent answers no call itself, so every call is the client's."""
        tools = list(map(_eager, request.tools)) if is_model and self.marks_cut_calls else request.tools
        return {
            "model": request.model,
            "stream": request.stream,
            "tools": tools,
            **self.options(request, body),
        }


def _eager(tool: Tool) -> Tool:
    return tool.model_copy(update={"eager": True})


CHAT = ProviderProtocol(
    name="openai-chat",
    route="chat/completions",
    error_body=openai_chat.error_body,
    options=lambda request, body: {"include_usage": request.include_usage, "token_ids": request.token_ids},
)
RESPONSES = ProviderProtocol(
    name="openai-responses",
    route="responses",
    error_body=openai_responses.error_body,
    options=lambda request, body: {"request": body},
    marks_cut_calls=True,
    count_route="responses/input_tokens",
    count_fields={"object": "response.input_tokens"},
    upstream_routes=("responses/compact",),
)
ANTHROPIC = ProviderProtocol(
    name="anthropic",
    route="messages",
    error_body=anthropic.error_body,
    request_id_header="request-id",
    client_header="anthropic-version",
    count_route="messages/count_tokens",
)
PROTOCOLS = (ANTHROPIC, RESPONSES, CHAT)


def protocol_of(route: str, headers: Mapping[str, str]) -> ProviderProtocol | None:
    """Returns the protocol that a request speaks, or None if it is for no provider route."""
    for protocol in PROTOCOLS:
        if route.startswith(f"/v1/{protocol.route}") or (protocol.client_header or "") in headers:
            return protocol
    return CHAT if route.startswith("/v1/") else None
