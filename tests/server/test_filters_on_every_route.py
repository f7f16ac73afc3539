"""Plants a secret in each text field of each request model, and sends it to every route that takes the model.

The routes come from the app's own table. The models are the protocols' official ones, and our routes' own.
So a new route or field is covered with no change here.
"""

import json
import logging
import re
import sqlite3
from contextlib import closing
from itertools import count
from typing import Literal

import pytest
from a2a.compat.v0_3.types import SendMessageRequest
from ag_ui.core import RunAgentInput
from aiohttp import web
from anthropic.types import MessageCreateParams
from openai.types.chat import CompletionCreateParams
from openai.types.responses import ResponseCreateParams
from pydantic import BaseModel, TypeAdapter

from agent_events import encode
from agent_events.server import Upstream
from agent_events.testing import Script
from agent_events.transforms import Redact
from agent_events.translators.shared.read.models import Body
from tests.support.model import serving_model
from tests.support.routes import table_of
from tests.support.schemas import examples
from tests.support.threads import run_input

SECRET = "4111222233334444"
# A filter leaves these alone, since something is looked up by them, or they are encoded.
NO_TEXT = re.compile(
    r"(.*_)?(ids?|at|provider|type|model|data|signature|namespace)|.*(Ids?|Type)|encrypted.*|bytes|protocolVersion"
)


class UiText(BaseModel):
    type: Literal["text"]
    text: str


class UiFile(BaseModel):
    type: Literal["file"]
    url: str
    filename: str


class UiMessage(BaseModel):
    id: str
    role: Literal["user"]
    parts: list[UiText | UiFile]
    metadata: dict | None = None


class UseChatRequest(BaseModel):
    """The AI SDK has no model in Python. A page may add any field to the body."""

    id: str
    messages: list[UiMessage]
    anything: str | None = None


class A2aRestRequest(BaseModel):
    """The SDK's model of version 1.0 is Protobuf."""

    class Message(BaseModel):
        class Part(BaseModel):
            text: str
            filename: str | None = None
            metadata: dict | None = None

        messageId: str
        role: Literal["ROLE_USER"]
        parts: list[Part]
        metadata: dict | None = None

    message: Message
    metadata: dict | None = None


OFFICIAL = (
    RunAgentInput,
    SendMessageRequest,
    MessageCreateParams,
    CompletionCreateParams,
    ResponseCreateParams,
)


def planted_bodies(model):
    """Lists the examples that have the secret, as JSON. A route is tried with the first."""
    numbers = count()

    def text(key):
        return f"id{next(numbers)}" if NO_TEXT.fullmatch(key) else f"card {SECRET}"

    least = {"input": text("input"), "model": "m"} if model is ResponseCreateParams else {}
    bodies = [
        json.dumps(without_secret_ids(least | each))
        for each in examples(TypeAdapter(model).json_schema(), text)
    ]
    return [body for body in bodies if SECRET in body]


def without_secret_ids(value):
    """Takes the secret out of two fields that are text in some objects, and an id or encoded in others."""
    if not isinstance(value, dict):
        return list(map(without_secret_ids, value)) if isinstance(value, list) else value
    value = {key: without_secret_ids(each) for key, each in value.items()}
    if "name" in value and value.keys().isdisjoint(("role", "bytes", "uri", "schema")):
        value["name"] = "tool"
    if "value" in value and value.get("type") in ("file", "data"):
        value["value"] = "AAAA"
    return value


async def send_everywhere(http, most):
    """Sends about `most` of each model's bodies to each route that takes them, and then reads every route."""
    await http.post("/ag-ui", json=run_input())
    [turn] = await http.store.turns()
    ids = {"agent_id": "default", "message_id": turn.message.message_id, "id": turn.message.message_id}
    table = [
        (method, re.sub(r"\{(\w+).*?\}", lambda name: ids.get(name[1], "t"), path))
        for method, path in table_of(http.app.routes)
        if not path.startswith("/agents/")  # the same routes again
    ]
    answers, reached, numbers = [], set(), count()

    async def send(method, path, body):
        own = (
            re.sub(r'"id\d+"', lambda found: f'{found[0][:-1]}-{number}"', body)
            if (number := next(numbers))
            else body
        )
        headers = {"content-type": "application/json"} | (
            {"a2a-version": "1.0"} if "/rest/message" in path else {}
        )
        answers.append(answer := await http.request(method, path, content=own, headers=headers))
        return answer.is_success and '"error":{"code":-' not in answer.text

    # A route that also takes what is no JSON reads no body. One that takes `{}` skips unknown fields.
    reading = [each for each in table if each[0] not in ("GET", "DELETE") and not await send(*each, "{")]
    demanding = [each for each in reading if not await send(*each, "{}")]
    for model in (*OFFICIAL, UseChatRequest, A2aRestRequest, *Body.__subclasses__()):
        bodies = planted_bodies(model)
        for method, path in (reading if model in Body.__subclasses__() else demanding) if bodies else ():
            if await send(method, path, bodies[0]):
                reached.add(path)
                for body in bodies[1 :: max(1, len(bodies) // most)]:
                    if not await send(
                        method, path, body
                    ):  # some blocks are only for the assistant's messages
                        await send(method, path, body.replace('"user"', '"assistant"'))
    answers += [
        await http.get(path, headers={"a2a-version": "1.0"})
        for method, path in table
        if method == "GET" and "subscribe" not in path
    ]
    return answers, reached


@pytest.fixture
def watch(serve, otel, caplog, tmp_path, monkeypatch):
    """Gives a function that sends all the bodies, and returns all that each party then has."""
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    caplog.set_level(logging.DEBUG, "agent_events")

    async def watch(protocol, most, **settings):
        received = []

        async def answer(request):
            received.append(await request.text())
            if request.path.endswith(("tokens", "compact")):
                return web.json_response({"input_tokens": 1})
            stream = b"".join(encode(Script().text("Fine.").events(), protocol))
            return web.Response(body=stream, content_type="text/event-stream")

        async with serving_model(answer) as model:
            http = await serve(
                Upstream(model.url, protocol=protocol, model="m"), history="client", **settings
            )
            answers, reached = await send_everywhere(http, most)
        with closing(sqlite3.connect(tmp_path / "served.db")) as database:
            stored = list(database.iterdump())
        assert [each.url for each in answers if each.status_code == 500] == []
        return reached, {
            "clients": [each.text for each in answers],
            "store": stored,
            "logs": caplog.messages,
            "spans": [span.to_json() for span in otel.spans()],
            "upstream": received,
        }

    return watch


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("most", [5, pytest.param(1000, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize(
    "protocol",
    [
        "anthropic",
        *(pytest.param(each, marks=pytest.mark.exhaustive) for each in ("openai-responses", "openai-chat")),
    ],
)
async def test_no_one_gets_what_a_filter_removes_from_a_request(watch, protocol, most):
    reached, seen = await watch(protocol, most, filters=Redact(SECRET))
    around = re.compile(f".{{0,70}}{SECRET}.{{0,30}}", re.DOTALL)
    leaks = {
        (party, each)
        for party, texts in seen.items()
        for text in texts
        if SECRET in text
        for each in around.findall(text)
    }
    assert not leaks, "\n".join(map(str, sorted(leaks)))
    assert {"/ag-ui", "/vercel-ai", "/a2a", "/v1/messages/count_tokens", "/copilotkit/threads/t"} < reached


@pytest.mark.exhaustive
async def test_with_no_filter_each_party_is_seen_to_get_the_secret(watch):
    _, seen = await watch("openai-responses", 5)
    assert {party for party, texts in seen.items() if SECRET in "".join(texts)} >= seen.keys() - {"logs"}
