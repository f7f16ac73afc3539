import json

import pytest
from aiohttp import web

from agent_events.core import failures
from agent_events.errors import AgentError, RequestError
from agent_events.events import InputMessage, LlmResponse, RunEnd, ToolResult
from agent_events.history.session_state import Branch
from agent_events.parts import File, Text
from agent_events.runs.refused_files import blame_files
from agent_events.server import Upstream
from agent_events.transforms import Hide
from tests.support.files import asking, attachment, b64
from tests.support.model import ANSWERS
from tests.support.threads import reloaded, sent, user
from tests.support.turns import sse

OLD, NEW, SHEET = (File(data="QUJD", name=name) for name in ("old.png", "new.pdf", "sheet.csv"))
ANSWERED = [InputMessage(parts=(OLD,)), LlmResponse(response_id="r", message_id="m", partial=False)]


def said(status, message="No.", **fields):
    return failures.from_provider({"message": message, **fields}, status=status)


def raised(error):
    return failures.from_agent_exception(error)


def ended(error, *history):
    branch = Branch()
    for seq, message in enumerate(history, 1):
        branch.add(seq, message)
    return blame_files(RunEnd(outcome="failed", error=error), branch)


def blamed(error, *history):
    message = ended(error, *history).error.message
    return [file.name for file in (OLD, NEW, SHEET) if repr(file.name) in message]


@pytest.mark.parametrize(
    "error",
    [
        said(400),
        said(413),
        said(500, "image input is not supported"),
        said(404, "No endpoints found that support file input"),
        raised(ValueError("Unsupported block")),
        raised(RuntimeError("Unsupported binary content type: video/mp4")),
    ],
)
def test_a_refusal_is_blamed_on_the_files_that_no_turn_has_taken_yet(error):
    assert blamed(error, *ANSWERED, InputMessage(parts=(NEW, SHEET))) == ["new.pdf"]


@pytest.mark.parametrize(
    "error",
    [
        *(said(status, "Too many images") for status in (401, 403, 408, 429, 503)),
        said(500),
        said(404, "No such model"),
        said(404, "model 'llama3.2-vision' not found, try pulling it first"),
        said(500, "The runner has ended while loading llava-vision"),
        said(400, "gpt-5.3x is not a valid model ID"),
        said(400, param="temperature"),
        said(400, "Your credit balance is too low to access the API."),
        said(400, "API key not valid. Please pass a valid API key."),
        raised(ConnectionError("file server")),
        raised(RuntimeError("A bug")),
        raised(RequestError("A built-in tool cannot be forced.")),
        raised(AgentError("No files today", code="guardrail")),
        failures.WORKER_LOST,
        failures.TRUNCATED,
    ],
)
def test_any_other_fault_drops_no_file(error):
    assert ended(error, InputMessage(parts=(NEW,))) == RunEnd(outcome="failed", error=error)


def test_a_file_that_was_taken_before_is_blamed_only_if_the_error_speaks_of_one():
    for words in ("No.", "The prompt is too long. See the documentation.", "Bad role. Please file an issue."):
        assert blamed(said(400, words), *ANSWERED, InputMessage()) == []
    assert blamed(said(400, "Error while downloading the image"), *ANSWERED, InputMessage()) == ["old.png"]


def test_a_turn_that_began_before_it_failed_has_taken_the_file():
    error = raised(ValueError("Bad JSON"))
    cut = ANSWERED[1].model_copy(update={"parts": (Text(text="Half"),), "error": error})
    assert blamed(error, InputMessage(parts=(NEW,)), cut) == []


@pytest.mark.parametrize("route", ["/vercel-ai", "/a2a/rest/message:send"])
async def test_each_protocol_names_a_file_that_cannot_be_written_for_the_model(serve, model, route):
    http, url = await serve(Upstream(model.url, model="m")), "data:video/mp4;base64,QUJD"
    part = {"url": url, "mediaType": "video/mp4", "filename": "clip.mp4"}
    body = (
        {"id": "t", "messages": [{"id": "m", "role": "user", "parts": [part | {"type": "file"}]}]}
        if route == "/vercel-ai"
        else {"message": {"messageId": "m", "contextId": "t", "role": "ROLE_USER", "parts": [part]}}
    )
    assert (
        "could not take 'clip.mp4'"
        in (await http.post(route, json=body, headers={"a2a-version": "1.0"})).text
    )


async def test_a_bug_in_a_hook_drops_no_file(serve, model):
    http = await serve(Upstream(model.url, model="m"), before_turn=lambda run: int("no number"))
    body = (await sent(http, user(asking(attachment(b"%PDF-1.4", "lease.pdf", "application/pdf")))))["body"]
    assert b'"agent_error"' in body


def test_the_error_does_not_name_a_file_that_is_hidden():
    result, view = ToolResult(call_id="c", files=(NEW,)), Hide("tool-results")
    view.feed(result)
    [end] = view.feed(ended(said(400), result))
    assert (end.error.code, "new.pdf" in end.error.message) == ("file_refused", False)


@pytest.mark.parametrize("history", ["server", "client"])
async def test_a_thread_goes_on_after_its_upstream_refuses_a_file(serve, model, history):
    http = await serve(Upstream(model.url, model="m", dialect="engine"), history=history)
    model.script = [web.json_response({"error": {"message": "No."}}, status=400), [sse(*ANSWERS)]]
    question = user(asking(attachment(b"%PDF-1.4", "lease.pdf", "application/pdf")))
    assert b"could not take 'lease.pdf'" in (await sent(http, question))["body"]
    assert (await sent(http, question, user("Never mind")))["messages"][-1]["content"] == "It is sunny."
    request = json.dumps(model.requests[-1].body)
    assert "'lease.pdf' was refused" in request and b64(b"%PDF-1.4") not in request
    url = (await reloaded(http))["messages"][0]["content"][1]["source"]["value"]
    assert (await http.get(url)).content == b"%PDF-1.4"
