"""How Responses is served."""

from starlette.requests import Request
from starlette.responses import Response

from agent_events.errors import NotFoundError
from agent_events.http.responses import json_response
from agent_events.service.client import Client
from agent_events.translators.openai_responses import ResponsesEncoder, error_body
from agent_events.translators.shared.provider.routes import ProviderProtocol

RESPONSES = ProviderProtocol(
    name="openai-responses",
    route="responses",
    encoder=ResponsesEncoder,
    error_body=error_body,
    options=lambda client, request, body: {"request": client.filtered(body | {"input": None})},
    marks_cut_calls=True,
    count_route="responses/input_tokens",
    count_fields={"object": "response.input_tokens"},
    upstream_routes=("responses/compact",),
)


async def stored_response(client: Client, http: Request) -> Response:
    """Writes a response again from its stored run. The request's settings are not stored."""
    response_id = http.path_params["id"]
    try:
        run, stored_at = await client.threads.run_of_turn(response_id)
    except NotFoundError as error:
        raise NotFoundError(f"There is no response {response_id!r}.") from error
    encoder = ResponsesEncoder(stream=False)
    for event in await client.threads.feed(run, inline_files=True).stored():
        encoder.feed(event)
    body = encoder.body()
    times = {name: int(stored_at.timestamp()) for name in ("created_at", "completed_at") if body[name]}
    return json_response(body | times | {"id": response_id})
