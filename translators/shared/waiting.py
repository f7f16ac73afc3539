"""The route that withdraws a waiting message, which every chat protocol has."""

from starlette.requests import Request
from starlette.responses import Response

from agent_events.errors import NotFoundError
from agent_events.service.client import Client


async def withdraw(client: Client, http: Request) -> Response:
    thread_id, run_id = http.path_params["thread_id"], http.path_params["run_id"]
    if not await client.inbox.withdraw(thread_id, run_id):
        raise NotFoundError(f"No message waits for the run {run_id!r}. It may have begun.")
    return Response(status_code=204)
