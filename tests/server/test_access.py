"""Safe defaults, and owners who never meet."""

import httpx
import pytest
from a2a import types as a2a
from a2a.utils.errors import A2AError, TaskNotFoundError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.routing import Mount

from agent_events.server import App, Caller, Upstream
from tests.support.a2a import a2a_client, message, updates_of
from tests.support.conversations import CONVERSATIONS
from tests.support.model import STALL, says
from tests.support.serving import serving
from tests.support.threads import read_until, run_input, user


async def status(http, path="/ag-ui/threads", **headers):
    return (
        await http.get(path, headers={name.replace("_", "-"): value for name, value in headers.items()})
    ).status_code


async def test_a_token_guards_all_but_health_and_the_card(serve):
    http = await serve(token="s3cret")
    for path in ("/", "/ag-ui/threads", "/a2a/rest/tasks", "/v1/models", "/nothing"):
        assert await status(http, path) == await status(http, path, authorization="Bearer wrong") == 401
    assert await status(http, authorization="Basic %%%") == 401
    assert await status(http, authorization="Bearer s3cret") == await status(http, x_api_key="s3cret") == 200
    assert (await http.get("/", auth=("anyone", "s3cret"))).status_code == 200
    assert await status(http, "/healthz") == await status(http, "/.well-known/agent-card.json") == 200


async def test_host_and_origin_are_checked_and_cors_is_off(serve):
    http = await serve()
    assert await status(http, host="localhost:1") == await status(http, origin=http.url) == 200
    for host in ("example.com", "localhost.example.com", "example.com@localhost", "[::1", "localhost/x"):
        assert await status(http, host=host) == 403
    for origin in ("https://example.com", "null", "http://127.0.0.1:1"):
        assert await status(http, origin=origin) == 403

    http = await serve(hosts=["agents.example.com"], origins=["https://example.com"])
    asking = {"origin": "https://example.com", "access-control-request-method": "POST"}
    assert (await http.options("/ag-ui", headers=asking)).headers["access-control-allow-origin"] == asking[
        "origin"
    ]
    assert await status(http, host="agents.example.com:443", origin="https://example.com") == 200
    assert await status(http, origin="https://example.org") == 403


@pytest.mark.parametrize(("token", "expected"), [("numbered", 500), ("expired", 401), ("unknown", 500)])
async def test_a_page_of_another_origin_can_read_why_the_hook_failed(serve, caplog, token, expected):
    def authenticate(request):
        if request.headers["authorization"] == "expired":
            raise HTTPException(401, "The token has expired.")
        return Caller({"numbered": 42}[request.headers["authorization"]])

    http = await serve(authenticate=authenticate, origins=["https://example.com"])
    answer = await http.get(
        "/ag-ui/threads", headers={"authorization": token, "origin": "https://example.com"}
    )
    assert (answer.status_code, answer.headers["access-control-allow-origin"]) == (
        expected,
        "https://example.com",
    )
    assert ("hook failed" if expected == 500 else "has expired") in answer.json()["error"]["message"]
    assert ("must be a string, not int" in caplog.text) == (token == "numbered")


async def test_an_open_app_serves_this_machine_alone(tmp_path):
    in_memory = httpx.ASGITransport(App(lambda run: "Hi", tmp_path / "x.db"), client=("192.0.2.1", 1))
    async with httpx.AsyncClient(transport=in_memory, base_url="http://localhost") as http:
        assert await status(http) == 403


async def test_no_route_reaches_another_owners_session(serve):
    http = await serve(
        authenticate=lambda request: request.headers.get("x-user"), routes="ag-ui,a2a,providers"
    )
    own, other = {"x-user": "one"}, {"x-user": "two"}
    assert await status(http) == await status(http, x_user="") == 401
    await http.post("/ag-ui", json=run_input(user("Private words")), headers=own)
    response_id = (await http.post("/v1/responses", json={"input": "Hi"}, headers=own)).json()["id"]
    async with a2a_client(http.url, headers=own) as client:
        task_id = (await updates_of(client.send_message(message("Hi"))))[0]["task"]["id"]

    attempts = [
        ("GET", "/ag-ui/threads/t/events", None),
        ("GET", "/ag-ui/threads/t/messages", None),
        ("POST", "/ag-ui/threads/t/cancel", None),
        ("POST", "/v1/responses", {"input": "Hi", "previous_response_id": response_id}),
    ]
    assert (await http.get("/ag-ui/threads", headers=other)).json()["threads"] == []
    for method, path, body in attempts:
        statuses = [
            (await http.request(method, path, json=body, headers=who)).status_code for who in (other, own)
        ]
        assert statuses == [404, 200]
    async with a2a_client(http.url, headers=other) as client:
        assert (await client.list_tasks(a2a.ListTasksRequest())).total_size == 0
        for attempt in (
            client.get_task(a2a.GetTaskRequest(id=task_id)),
            client.cancel_task(a2a.CancelTaskRequest(id=task_id)),
            updates_of(client.subscribe(a2a.SubscribeToTaskRequest(id=task_id))),
            updates_of(client.send_message(message("Hi", taskId=task_id))),
        ):
            with pytest.raises(TaskNotFoundError):
                await attempt
        await updates_of(client.send_message(message("Mine", contextId="t")))
    hers = (await http.get("/ag-ui/threads/t/messages", headers=other)).json()["messages"]
    assert [each["content"] for each in hers if each["role"] == "user"] == ["Mine"]
    assert "Mine" not in (await http.get("/ag-ui/threads/t/messages", headers=own)).text


async def test_a_large_body_is_refused_with_or_without_its_length(serve):
    async def unmeasured():
        yield b" " * 1001

    http = await serve(max_body=1000)
    for route in ("/ag-ui", "/a2a", "/v1/messages"):
        for body in (b" " * 1001, unmeasured()):
            assert (await http.post(route, content=body)).status_code == 413


async def test_too_many_runs_are_refused(serve, model):
    http, model.script = await serve(max_runs=1), [[says("Half"), STALL]]
    async with http.stream("POST", "/ag-ui", json=run_input()) as response:
        await read_until(response.aiter_bytes(), b"Half")
        refused = await http.post("/v1/responses", json={"input": "Hi"})
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        async with a2a_client(http.url) as client:
            with pytest.raises(A2AError, match="max_runs=1"):
                await updates_of(client.send_message(message("Hi")))


@pytest.mark.parametrize("client", ["ag-ui", "a2a rest", "anthropic streamed"])
async def test_the_app_mounts_under_a_prefix(model, tmp_path, client):
    app = App(Upstream(model.url), tmp_path / "x.db")
    async with serving(Starlette(routes=[Mount("/agent", app)], lifespan=app.lifespan)) as url:
        assert (await CONVERSATIONS[client](f"{url}/agent"))[1] == "It is sunny."
