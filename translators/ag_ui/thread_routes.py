"""The routes that list and manage threads. None of them runs the agent."""

from collections.abc import Awaitable
from typing import Any, TypeVar

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from agent_events.errors import RequestError
from agent_events.http.errors import json_body, json_response
from agent_events.server.access import owner_of
from agent_events.service.service import Service, check_ids
from agent_events.storage import StoredMessage, StoredSession
from agent_events.translators.shared.metadata import without_nulls
from agent_events.translators.shared.quoting import quoted

THREAD = "/ag-ui/threads/{thread_id:path}"
_LARGEST_PAGE = 1000
_ARCHIVED = {"true": True, "false": False, "any": None}

T = TypeVar("T")


class ThreadManagement:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._store = service.store

    def routes(self) -> list[BaseRoute]:
        feedback = f"{THREAD}/messages/{{message_id:path}}/feedback"
        return [
            Route("/ag-ui/threads", self._list),
            Route(feedback, self._give_feedback, methods=["PUT"]),
            Route(feedback, self._withdraw_feedback, methods=["DELETE"]),
            Route(f"{THREAD}/feedback", self._list_feedback),
            Route(f"{THREAD}/branches", self._list_branches),
            Route(f"{THREAD}/branch", self._switch_branch, methods=["PUT"]),
            # These come last, since a thread's id may hold slashes.
            Route(THREAD, self._get),
            Route(THREAD, self._update, methods=["PATCH"]),
            Route(THREAD, self._delete, methods=["DELETE"]),
        ]

    async def _list(self, http: Request) -> Response:
        owner, after = owner_of(http), http.query_params.get("after")
        if (archived := http.query_params.get("archived", "false")) not in _ARCHIVED:
            raise RequestError("archived must be true, false or any.")
        page = await checked(
            self._store.sessions(owner=owner, limit=limit_of(http), after=after, archived=_ARCHIVED[archived])
        )
        return json_response(
            {"threads": [self._thread(session, owner) for session in page], "next": page.next}
        )

    async def _get(self, http: Request) -> Response:
        owner = owner_of(http)
        return json_response(self._thread(await self._store.session(thread_id_of(http), owner=owner), owner))

    async def _update(self, http: Request) -> Response:
        owner, changes = owner_of(http), await _fields(http, "title", "archived", "metadata")
        if not changes:
            raise RequestError("Give a title, archived or metadata.")
        changes = {name: self._service.filtered(value) for name, value in changes.items()}
        session = await checked(self._store.update_session(thread_id_of(http), owner=owner, **changes))
        return json_response(self._thread(session, owner))

    async def _delete(self, http: Request) -> Response:
        await self._store.delete(thread_id_of(http), owner=owner_of(http))
        return Response(status_code=204)

    async def _list_branches(self, http: Request) -> Response:
        owner, thread_id = owner_of(http), thread_id_of(http)
        session = await self._store.session(thread_id, owner=owner)
        branches = [
            {
                "branchId": branch.id,
                "current": branch.is_current,
                "title": self._service.title_for(session.model_copy(update={"title": branch.title}), owner),
                "status": branch.outcome or "running",
                "messages": branch.messages,
                "lastMessageId": branch.last_message_id,
                "updatedAt": branch.updated_at,
            }
            for branch in await self._store.branches(thread_id, owner=owner)
        ]
        return json_response({"branches": branches})

    async def _switch_branch(self, http: Request) -> Response:
        branch_id = (await _fields(http, "branchId")).get("branchId")
        if not isinstance(branch_id, str):
            raise RequestError("branchId must be the id of one of the thread's branches.")
        await self._store.switch_branch(thread_id_of(http), branch_id, owner=owner_of(http))
        return await self._list_branches(http)

    async def _give_feedback(self, http: Request) -> Response:
        given = await _fields(http, "score", "comment")
        if given.get("score") not in (1, -1) or given["score"] is True:
            raise RequestError("score must be 1 or -1.")
        return json_response(_feedback(await self._set_feedback(http, given["score"], given.get("comment"))))

    async def _withdraw_feedback(self, http: Request) -> Response:
        await self._set_feedback(http, None, None)
        return Response(status_code=204)

    async def _set_feedback(self, http: Request, score: Any, comment: Any) -> StoredMessage:
        thread_id, message_id = thread_id_of(http), http.path_params["message_id"]
        comment = self._service.filtered(comment)
        return await checked(
            self._store.set_feedback(thread_id, message_id, score, comment, owner=owner_of(http))
        )

    async def _list_feedback(self, http: Request) -> Response:
        owner, thread_id, after = owner_of(http), thread_id_of(http), http.query_params.get("after")
        await self._store.session(thread_id, owner=owner)  # an unknown thread is a 404, and no empty list
        page = await checked(
            self._store.feedback(session_id=thread_id, owner=owner, limit=limit_of(http), after=after)
        )
        return json_response({"feedback": list(map(_feedback, page)), "next": page.next})

    def _thread(self, session: StoredSession, owner: str | None) -> dict[str, Any]:
        return {
            "threadId": session.id,
            "title": self._service.title_for(session, owner),
            "status": session.status,
            "archived": session.archived,
            "metadata": session.metadata,
            "createdAt": session.created_at,
            "updatedAt": session.updated_at,
        }


def _feedback(stored: StoredMessage) -> dict[str, Any]:
    assert stored.feedback is not None
    return {
        "messageId": stored.message.message_id,
        "score": stored.feedback.score,
        "comment": stored.feedback.comment,
        "updatedAt": stored.feedback.updated_at,
    }


async def _fields(http: Request, *names: str) -> dict[str, Any]:
    """Reads a JSON body that may have only these fields. A null is the same as an absent field."""
    body = await json_body(http)
    if unknown := body.keys() - names:
        raise RequestError(f"Unknown field {quoted(min(unknown))}. Choose from: {', '.join(names)}.")
    return without_nulls(body)


async def checked(query: Awaitable[T]) -> T:
    """Awaits a call of the store with a client's values, and turns its ValueError into a 400."""
    try:
        return await query
    except ValueError as error:
        raise RequestError(str(error)) from error


def thread_id_of(http: Request) -> str:
    thread_id: str = http.path_params["thread_id"]
    check_ids(thread_id)
    return thread_id


def limit_of(http: Request) -> int:
    given = http.query_params.get("limit", "50")
    if not (given.isdecimal() and len(given) < 9 and 1 <= int(given) <= _LARGEST_PAGE):
        raise RequestError(f"limit must be a number from 1 to {_LARGEST_PAGE}.")
    return int(given)
