"""The routes on which someone answers a question from outside its chat, as a second approver does."""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute

from agent_events.http.responses import json_response
from agent_events.service.client import Client
from agent_events.service.records import Question
from agent_events.service.routing import ClientRoute
from agent_events.translators.ag_ui.content import as_interrupt
from agent_events.translators.ag_ui.thread_routes import THREAD, Paging
from agent_events.translators.shared.read.models import Body


class _QuestionList(Paging, extra="forbid"):
    owner: str | None = None


class _Reply(Body):
    payload: Any


def routes() -> list[BaseRoute]:
    return [
        ClientRoute("GET", "/ag-ui/interrupts", _list),
        ClientRoute("POST", f"{THREAD}/interrupts/{{interrupt_id:path}}/answer", _answer),
    ]


async def _list(client: Client, http: Request) -> Response:
    query = _QuestionList.read(http.query_params)
    page = await client.questions.open(limit=query.limit, after=query.after)
    return json_response({"interrupts": list(map(_listed, page)), "next": page.next})


def _listed(question: Question) -> dict[str, Any]:
    thread, asked = question.thread, as_interrupt(question.interrupt)
    about = {"threadId": thread.id, "owner": thread.owner, "agent": thread.agent, "title": thread.title}
    return asked.model_dump(mode="json", by_alias=True, exclude_none=True) | about


async def _answer(client: Client, http: Request) -> Response:
    reply = _Reply.read(await client.body(http))
    run_id = await client.questions.answer(**http.path_params, payload=reply.payload)
    return json_response({"threadId": http.path_params["thread_id"], "runId": run_id}, 202)
