"""The official SDKs as judges of the three provider outputs, and tools to build their input."""

import base64
import json
from functools import cache

import anthropic
import httpx2
import openai
import pytest

from agent_events import encode
from agent_events.events import LlmResponse, RunStart
from agent_events.history.outcome import RunOutcome
from agent_events.parts import ToolCall
from tests.support.node import ask

TARGETS = ("anthropic", "openai-responses", "openai-chat")
each_target = pytest.mark.parametrize("target", TARGETS)
API_ERRORS = (anthropic.APIError, openai.APIError)
_MESSAGES = [{"role": "user", "content": "Hi"}]
_served = {}


def streamed(events, target, **options):
    usage = {"include_usage": True} if target == "openai-chat" else {}
    return b"".join(encode(events, target, **usage | options))


def body_of(events, target, **options):
    (body,) = encode(events, target, stream=False, **options)
    return json.loads(body)


def payloads(data):
    """The JSON of each frame. A frame that has a name is named after its type."""
    found = []
    for frame in data.split(b"\n\n")[:-1]:
        name, _, text = frame.partition(b"data: ")
        if text != b"[DONE]":
            found.append(json.loads(text))
            assert name == (b"event: %b\n" % found[-1]["type"].encode() if "type" in found[-1] else b"")
    return found


@cache
def _client(sdk):
    def answer(request):
        return httpx2.Response(200, content=_served["data"], headers={"content-type": "text/event-stream"})

    http = httpx2.Client(transport=httpx2.MockTransport(answer))
    return sdk(api_key="unused", base_url="http://127.0.0.1/never-contacted", http_client=http, max_retries=0)


def python_sdk(data, target):
    """What the stream helper makes of the bytes, as plain data."""
    _served["data"] = data
    if target == "anthropic":
        messages = _client(anthropic.Anthropic).beta.messages
        with messages.stream(model="m", max_tokens=1, messages=_MESSAGES) as stream:
            beta = stream.get_final_message()
        with _client(anthropic.Anthropic).messages.stream(
            model="m", max_tokens=1, messages=_MESSAGES
        ) as stream:
            result = stream.get_final_message()
        assert summary(beta.to_dict(warnings=False), target) == summary(
            result.to_dict(warnings=False), target
        )
    elif target == "openai-responses":
        with _client(openai.OpenAI).responses.stream(model="m", input="Hi") as stream:
            *_, last = stream
            result = last.response if last.type == "response.incomplete" else stream.get_final_response()
    else:
        with _client(openai.OpenAI).chat.completions.stream(model="m", messages=_MESSAGES) as stream:
            result = stream.until_done().current_completion_snapshot
    return result.to_dict(warnings=False)


def typescript_sdk(data, target):
    return ask("provider_judge.mjs", {"target": target, "body": base64.b64encode(data).decode()})


def read(events, target, **options):
    """The summary on which both SDKs and the non-streamed body agree."""
    data = streamed(events, target, **options)
    assert_well_formed(data, target)
    found = summary(python_sdk(data, target), target)
    assert summary(body_of(events, target, **options), target) == found
    verdict = typescript_sdk(data, target)
    assert verdict["error"] is None
    assert verdict["announced"] == [name for _, name, _ in found["calls"]]
    # JavaScript rounds big integers, and its Chat helper keeps only the last piece of reasoning.
    theirs = summary(verdict["result"], target)
    theirs["calls"] = _as_doubles(theirs["calls"])
    lost = {"reasoning": theirs["reasoning"]} if target == "openai-chat" else {}
    assert theirs == found | {"calls": _as_doubles(found["calls"])} | lost
    return found


def _as_doubles(value):
    return json.loads(json.dumps(value), parse_int=float)


def assert_raises_in_both(data, target, message):
    with pytest.raises(API_ERRORS) as raised:
        python_sdk(data, target)
    said = raised.value.body
    assert said.get("error", said)["message"] == message
    verdict = typescript_sdk(data, target)
    assert verdict["error"]["isApiError"], verdict["error"]
    return verdict["announced"]


def assert_well_formed(data, target, *, may_stay_open=False):
    """The rules of order that the SDKs let pass. `may_stay_open` allows for a cut eager block."""
    events = payloads(data)
    if target == "anthropic":
        open_block, started = None, 0
        for event in events:
            if event["type"] == "content_block_start":
                assert open_block is None or (may_stay_open and open_block == "tool_use")
                open_block, started = event["content_block"]["type"], started + 1
            if "index" in event:
                assert open_block and event["index"] == started - 1
                open_block = None if event["type"] == "content_block_stop" else open_block
        assert open_block is None or (may_stay_open and open_block == "tool_use")
    elif target == "openai-responses":
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        output = next(event["response"]["output"] for event in reversed(events) if "response" in event)
        for index, item in enumerate(output):
            added, *inner, done = (event for event in events if event.get("output_index") == index)
            assert (added["type"], done["type"]) == (
                "response.output_item.added",
                "response.output_item.done",
            )
            assert {added["item"]["id"], *(event["item_id"] for event in inner)} == {item["id"]}
            assert done["item"] == item
        assert len({item["id"] for item in output}) == len(output)
    else:
        deltas = (choice["delta"] for event in events for choice in event.get("choices", ()))
        indexes = [call["index"] for delta in deltas for call in delta.get("tool_calls", ())]
        assert indexes == sorted(indexes)


def summary(body, target):
    """What a client takes from a response, in one form for all three protocols."""
    usage = body["usage"] or {}
    if target == "anthropic":
        blocks = body["content"]
        text = "".join(block["text"] for block in _typed(blocks, "text"))
        reasoning = "".join(block["thinking"] for block in _typed(blocks, "thinking"))
        calls = [(call["id"], call["name"], call["input"]) for call in _typed(blocks, "tool_use")]
        ending = body["stop_reason"]
        inputs = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        counts = sum(usage.get(name) or 0 for name in inputs), usage["output_tokens"]
    elif target == "openai-responses":
        items = body["output"]
        parts = [part for item in _typed(items, "message") for part in item["content"]]
        text = "".join(part.get("text") or part.get("refusal") for part in parts)
        thoughts = (item["summary"] + (item.get("content") or []) for item in _typed(items, "reasoning"))
        reasoning = "".join(part["text"] for parts in thoughts for part in parts)
        done = (call for call in _typed(items, "function_call") if call["status"] == "completed")
        calls = [(call["call_id"], call["name"], json.loads(call["arguments"])) for call in done]
        ending = body["status"]
        counts = usage.get("input_tokens", 0), usage.get("output_tokens", 0)
    else:
        (choice,) = body["choices"]
        message = choice["message"]
        text = (message.get("content") or "") + (message.get("refusal") or "")
        reasoning = message.get("reasoning_content") or ""
        functions = ((call["id"], call["function"]) for call in message.get("tool_calls") or ())
        calls = [(id, function["name"], json.loads(function["arguments"])) for id, function in functions]
        ending = choice["finish_reason"]
        counts = usage["prompt_tokens"], usage["completion_tokens"]
    return {
        "id": body["id"],
        "text": text,
        "reasoning": reasoning,
        "calls": calls,
        "ending": ending,
        "usage": counts,
    }


def _typed(entries, kind):
    return [entry for entry in entries if entry["type"] == kind]


def tool_call(call_id, name="look", arguments="{}", **fields):
    return ToolCall(call_id=call_id, name=name, arguments=arguments, **fields)


def final(*parts, id="turn-1", finish_reason="stop", **fields):
    """A final whose parts are numbered in the order given."""
    parts = [part.model_copy(update={"index": index}) for index, part in enumerate(parts)]
    return LlmResponse(
        response_id="r", message_id=id, partial=False, parts=parts, finish_reason=finish_reason, **fields
    )


def delta(*parts, id="turn-1", **fields):
    return LlmResponse(response_id="r", message_id=id, partial=True, parts=parts, **fields)


def run_of(*events, end=None):
    outcome = RunOutcome()
    for event in events:
        if not getattr(event, "partial", False):
            outcome.add(event)
    return [RunStart(), *events, end or outcome.end()]


def outline(data, target):
    """Each frame in a few words, for tests of the exact order."""
    describe = {"anthropic": _anthropic_line, "openai-responses": _responses_line}.get(target, _chat_line)
    return [" ".join(str(word) for word in describe(event) if word is not None) for event in payloads(data)]


def _anthropic_line(event):
    detail = event.get("content_block") or event.get("delta") or {}
    said = next(
        (detail[name] for name in ("text", "thinking", "partial_json", "id") if detail.get(name)), None
    )
    kind = detail.get("type") or detail.get("stop_reason")
    return event["type"].removeprefix("content_block_"), event.get("index"), kind, said


def _responses_line(event):
    item = event.get("item") or {}
    place = event.get("output_index"), event.get("content_index", event.get("summary_index"))
    name = event["type"].removeprefix("response.")
    return name, *place, item.get("type"), item.get("status"), event.get("delta")


def _chat_line(event):
    if not event.get("choices"):
        return ["error" if "error" in event else "usage"]
    (choice,) = event["choices"]
    calls = choice["delta"].get("tool_calls", ())
    words = [f"{name} {value}" for name, value in choice["delta"].items() if name != "tool_calls"]
    words += [f"call {call['index']} {call.get('id') or call['function'].get('arguments')}" for call in calls]
    return *words, choice["finish_reason"], choice.get("token_ids")
