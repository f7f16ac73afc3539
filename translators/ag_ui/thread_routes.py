"""The routes that list and manage threads. None of them runs the agent."""

from typing import Any, Literal

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute

from agent_events.errors import RequestError
from agent_events.http.responses import json_response
from agent_events.service.client import Client
from agent_events.service.records import Rating, Thread
from agent_events.service.routing import ClientRoute
from agent_events.translators.ag_ui.transcript import SearchedMessages
from agent_events.translators.shared.read.models import Body, Query

THREAD = "/ag-ui/threads/{thread_id:path}"


class Paging(Query):
    limit: int = Field(50, ge=1, le=1000)
    after: str | None = None


class ThreadList(Paging, extra="forbid"):
    owner: str | None = None
    """It is read with the caller, as on every route."""
    agent: str | None = None
    archived: Literal["true", "false", "any"] = "false"
    q: str = ""


class ThreadChanges(Body):
    title: str | None = None
    archived: bool | None = None
    metadata: dict[str, Any] | None = None


class BranchChoice(Body):
    branch_id: str = Field(alias="branchId")


class Feedback(Body):
    score: int
    comment: str | None = None


def routes() -> list[BaseRoute]:
    feedback = f"{THREAD}/messages/{{message_id:path}}/feedback"
    return [
        ClientRoute("GET", "/ag-ui/threads", _list),
        ClientRoute("PUT", feedback, _give_feedback),
        ClientRoute("DELETE", feedback, _withdraw_feedback),
        ClientRoute("GET", f"{THREAD}/feedback", _list_feedback),
        ClientRoute("GET", f"{THREAD}/branches", _list_branches),
        ClientRoute("PUT", f"{THREAD}/branch", _switch_branch),
        # These come last, since a thread's id may hold slashes.
        ClientRoute("GET", THREAD, _get),
        ClientRoute("PATCH", THREAD, _update),
        ClientRoute("DELETE", THREAD, _delete),
    ]


async def _list(client: Client, http: Request) -> Response:
    query = ThreadList.read(http.query_params)
    archived = None if query.archived == "any" else query.archived == "true"
    wanted: dict[str, Any] = query.model_dump(include={"limit", "after", "agent"}) | {"archived": archived}
    if query.q.strip():
        found = await client.search.threads(query.q, SearchedMessages, **wanted)
        threads = [
            _thread(thread) | {"match": {"messageId": message_id, "excerpt": excerpt}}
            for thread, message_id, excerpt in found
        ]
        return json_response({"threads": threads, "next": found.next})
    page = await client.threads.newest(**wanted)
    return json_response({"threads": list(map(_thread, page)), "next": page.next})


async def _get(client: Client, http: Request) -> Response:
    return json_response(_thread(await client.threads.get(http.path_params["thread_id"])))


async def _update(client: Client, http: Request) -> Response:
    given = ThreadChanges.read(await client.body(http))
    if not (changes := {name: value for name, value in given if value is not None}):
        raise RequestError("Give a title, archived or metadata.")
    return json_response(_thread(await client.threads.update(http.path_params["thread_id"], **changes)))


async def _delete(client: Client, http: Request) -> Response:
    await client.threads.delete(http.path_params["thread_id"], stop=http.query_params.get("stop") == "true")
    return Response(status_code=204)


async def _list_branches(client: Client, http: Request) -> Response:
    branches = [
        {
            "branchId": branch.id,
            "current": branch.is_current,
            "title": branch.title,
            "status": branch.outcome or "running",
            "messages": branch.messages,
            "lastMessageId": branch.last_message_id,
            "updatedAt": branch.updated_at,
        }
        for branch in await client.threads.branches(http.path_params["thread_id"])
    ]
    return json_response({"branches": branches})


async def _switch_branch(client: Client, http: Request) -> Response:
    choice = BranchChoice.read(await client.body(http))
    await client.threads.switch_branch(http.path_params["thread_id"], choice.branch_id)
    return await _list_branches(client, http)


async def _give_feedback(client: Client, http: Request) -> Response:
    given = Feedback.read(await client.body(http))
    if given.score not in (1, -1):
        raise RequestError("score must be 1 or -1.")
    rating = await client.threads.rate(**http.path_params, score=given.score, comment=given.comment)
    return json_response(rating and _feedback(rating))


async def _withdraw_feedback(client: Client, http: Request) -> Response:
    await client.threads.rate(**http.path_params, score=None)
    return Response(status_code=204)


async def _list_feedback(client: Client, http: Request) -> Response:
    query = Paging.read(http.query_params)
    page = await client.threads.ratings(http.path_params["thread_id"], limit=query.limit, after=query.after)
    return json_response({"feedback": list(map(_feedback, page)), "next": page.next})


def _thread(thread: Thread) -> dict[str, Any]:
    return {
        "threadId": thread.id,
        "owner": thread.owner,
        "agent": thread.agent,
        "title": thread.title,
        "status": thread.status,
        "archived": thread.archived,
        "metadata": thread.metadata,
        "createdAt": thread.created_at,
        "updatedAt": thread.updated_at,
    }


def _feedback(rating: Rating) -> dict[str, Any]:
    return {
        "messageId": rating.message_id,
        "score": rating.score,
        "comment": rating.comment,
        "updatedAt": rating.updated_at,
    }
