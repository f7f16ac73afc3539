"""Converse and ConverseStream, through boto3's own client, which is handed each HTTP answer."""

import base64
import io
import json
import struct
import zlib

import pytest
from botocore.awsrequest import AWSResponse
from botocore.config import Config
from botocore.session import Session
from urllib3 import HTTPResponse

from agent_events import EventBus, wrap
from agent_events.core.failure_codes import status_of
from agent_events.core.failures import from_agent_exception
from tests.support.bedrock_samples import CONTENT, EVENTS, USAGE, call, delta, stream, whole
from tests.support.turns import comparable, final_of

REQUEST = {"modelId": "m", "messages": []}


def binary(event):
    """One message of AWS's event stream encoding."""
    [(name, payload)] = event.items()
    kind = "exception" if name.endswith("Exception") else "event"
    fields = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for key, value in fields.items()
    )
    body = json.dumps(payload).encode()
    message = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message += struct.pack(">I", zlib.crc32(message)) + headers + body
    return message + struct.pack(">I", zlib.crc32(message))


@pytest.fixture(scope="module")
def answering():
    """Gives boto3's client, after setting the answer to its next request."""
    config = Config(retries={"total_max_attempts": 1})
    client = Session().create_client(
        "bedrock-runtime",
        "us-east-1",
        endpoint_url="http://127.0.0.1",
        aws_access_key_id="k",
        aws_secret_access_key="s",
        config=config,
    )
    answers = []
    client.meta.events.register("before-send", lambda **_: answers.pop())

    def answer(body, status=200, **headers):
        data = b"".join(map(binary, body)) if isinstance(body, list) else json.dumps(body).encode()
        raw = HTTPResponse(io.BytesIO(data), preload_content=False)
        answers.append(AWSResponse("", status, {"x-amzn-requestid": "req-1", **headers}, raw))
        return client

    return answer


def test_a_stream_and_a_whole_response_give_the_same_final(answering):
    final = final_of(answering(EVENTS).converse_stream(**REQUEST))
    assert comparable(final) == comparable(final_of(answering(whole(*CONTENT)).converse(**REQUEST)))
    thought, redacted, search, found, text, image, tide = final.parts
    assert (thought.text, thought.signature.issuer, thought.signature.value) == ("Hm.", "bedrock", "sig")
    assert (redacted.signature.encrypted, base64.b64decode(redacted.signature.value)) == (True, b"\xfb\xff")
    assert (search.executor, found.call_id, found.output) == ("provider", "s1", [{"text": "Six"}])
    assert (text.text, text.citations[0].url, image.location) == (
        "At six.",
        "u",
        "data:image/png;base64,aGk=",
    )
    assert (final.runnable_calls, tide.call_id, tide.parsed_arguments) == ((tide,), "t1", {"port": "Brest"})
    assert (final.response_id, final.provider, final.finish_reason) == ("req-1", "aws.bedrock", "tool_calls")
    assert (final.usage.input_tokens, final.usage.cache_read_tokens, final.usage.output_tokens) == (13, 10, 7)


async def test_every_way_to_hand_over_a_stream_gives_the_same_content(answering):
    def opened():
        return answering(EVENTS).converse_stream(**REQUEST)

    async with EventBus().run() as run:
        finals = [await run.turn(opened)]
    finals += [final_of(opened()["stream"]), final_of(opened, source="bedrock"), final_of(EVENTS)]
    finals.append(final_of(["".join(json.dumps(event) + "\n" for event in EVENTS).encode()]))
    expected = final_of(opened())
    assert [(final.parts, final.usage) for final in finals] == [(expected.parts, expected.usage)] * 5


def test_leaving_early_closes_the_connection(answering):
    response = answering(EVENTS).converse_stream(**REQUEST)
    closed = []
    response["stream"].close = lambda: closed.append(True)
    with wrap(response) as events:
        next(events)
    assert (closed, events.final.finish_reason) == ([True], "cancelled")


@pytest.mark.parametrize(
    ("name", "status"),
    [
        ("throttling", 429),
        ("validation", 400),
        ("internalServer", 500),
        ("modelStreamError", 502),
        ("serviceUnavailable", 503),
    ],
)
def test_an_exception_in_the_stream_fails_the_turn_and_keeps_its_text(answering, name, status):
    events = [delta(0, text="At"), {f"{name}Exception": {"message": "No."}}]
    for final in (final_of(answering(events).converse_stream(**REQUEST)), final_of(events)):
        assert (final.text, final.error.code, status_of(final.error)) == ("At", f"{name}Exception", status)
        assert (final.error.retryable, final.error.message.endswith("No.")) == (status != 400, True)


def test_a_refused_request_keeps_its_status_and_hides_the_account(answering):
    body = {"message": "User: arn:aws:iam::123456789012:user/a is not authorized."}
    client = answering(body, 403, **{"x-amzn-errortype": "AccessDeniedException"})
    error = final_of(lambda: client.converse_stream(**REQUEST)).error
    assert (error.code, error.status) == ("AccessDeniedException", 403)
    assert error.message == "HTTP 403: User: [redacted] is not authorized."
    assert from_agent_exception(error.exception) == error


@pytest.mark.parametrize(
    ("reason", "ending", "status"),
    [("max_tokens", "length", "incomplete"), ("malformed_tool_use", "error", "invalid")],
)
def test_a_call_that_was_cut_or_is_malformed_does_not_run(reason, ending, status):
    for body in (stream(*call(0, '{"port":'), reason=reason), whole(CONTENT[-1], reason=reason)):
        final = final_of(body)
        assert (final.finish_reason, final.calls[0].status, final.usage.output_tokens) == (ending, status, 7)


def test_a_guardrail_is_a_content_filter():
    assert (
        final_of(stream(delta(0, text="No."), reason="guardrail_intervened")).finish_reason
        == "content_filter"
    )


def test_a_stream_with_no_stop_is_truncated():
    assert final_of([*EVENTS[:-2], {"metadata": {"usage": USAGE}}]).error.code == "truncated"


def test_a_call_with_no_input_has_empty_arguments():
    assert final_of(stream(*call(0, ""))).runnable_calls[0].arguments == "{}"


def test_an_unknown_block_is_kept_whole():
    [kept] = final_of(whole({"video": {"format": "mp4", "source": {"bytes": b"\xfb\xff"}}})).parts
    assert (kept.issuer, kept.block["video"]["source"]) == ("bedrock", {"bytes": "+/8="})
