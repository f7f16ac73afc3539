"""What a client asks of an upstream of its own protocol comes back, as the official SDKs read it."""

import pytest

from agent_events import wrap
from agent_events.server import Upstream
from tests.support.conversations import anthropic_client, openai_client
from tests.support.providers import assert_well_formed, payloads, streamed
from tests.support.turns import chunk, sse

HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
each_way = pytest.mark.parametrize("stream", [False, True])
CONTAINER = {"id": "container_1", "expires_at": "2030-01-01T00:00:00Z"}


def odds(token):
    return {"token": token, "logprob": -0.25, "bytes": [65], "top_logprobs": []}


async def completion(client, stream, **options):
    if not stream:
        return await client.chat.completions.create(**HELLO, **options)
    async with client.chat.completions.stream(
        **HELLO, **options, stream_options={"include_usage": True}
    ) as live:
        return await live.get_final_completion()


async def response(client, stream, **options):
    if not stream:
        return await client.responses.create(model="m", **options)
    async with client.responses.stream(model="m", **options) as live:
        return await live.get_final_response()


def completed(*items, **fields):
    return {
        "type": "response.completed",
        "response": {"id": "r", "status": "completed", "output": list(items), **fields},
    }


@each_way
async def test_anthropics_container_stop_sequence_and_usage(serve, model, stream):
    usage = {"input_tokens": 1, "output_tokens": 1, "server_tool_use": {"web_search_requests": 2}}
    ending = {"stop_reason": "stop_sequence", "stop_sequence": "END", "container": CONTAINER}
    start = {"id": "msg_1", "model": "m", "content": [{"type": "text", "text": "Hello"}]}
    frames = (
        {"type": "message_start", "message": start},
        {"type": "message_delta", "delta": ending, "usage": usage},
    )
    model.script = [[sse(*frames, {"type": "message_stop"}, done=False)]] * 2
    http = await serve(Upstream(model.url, protocol="anthropic"))
    messages = anthropic_client(http.url).beta.messages
    if stream:
        async with messages.stream(**HELLO, max_tokens=9) as live:
            message = await live.get_final_message()
    else:
        message = await messages.create(**HELLO, max_tokens=9)
    assert (message.stop_reason, message.stop_sequence, message.container.id) == (
        "stop_sequence",
        "END",
        "container_1",
    )
    assert message.usage.server_tool_use.web_search_requests == 2
    assert "container" not in (await http.post("/v1/chat/completions", json=HELLO)).text


@each_way
async def test_chats_log_probabilities_and_details(serve, model, stream):
    frames = [chunk(content="At "), chunk("stop", content="six.")]
    for frame in frames:
        frame |= {"system_fingerprint": "fp_1", "service_tier": "flex"}
        frame["choices"][0]["logprobs"] = {"content": [odds(frame["choices"][0]["delta"]["content"])]}
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 90, "cost": 0.5}
    model.script = [
        [sse(*frames, {"choices": [], "usage": usage | {"prompt_tokens_details": {"audio_tokens": 3}}})]
    ]
    answer = await completion(openai_client((await serve()).url), stream, logprobs=True)
    assert [entry.to_dict() for entry in answer.choices[0].logprobs.content] == [odds("At "), odds("six.")]
    assert (answer.system_fingerprint, answer.usage.total_tokens, answer.usage.cost) == ("fp_1", 90, 0.5)
    assert answer.usage.prompt_tokens_details.audio_tokens == 3


@each_way
async def test_chats_audio(serve, model, stream):
    audio = {"id": "audio_1", "data": "AAAA", "transcript": "Hello", "expires_at": 9}
    model.script = [[sse(chunk("stop", audio=audio))]]
    answer = await completion(openai_client((await serve()).url), stream, modalities=["text", "audio"])
    assert answer.choices[0].message.audio.to_dict() == audio


@each_way
async def test_openrouters_reasoning_details_are_enough_to_send_back(serve, model, stream):
    detail = {"type": "reasoning.text", "text": "Greet.", "signature": "SIG", "index": 0}
    model.script = [[sse(chunk("stop", content="Hello", reasoning="Greet.", reasoning_details=[detail]))]] * 2
    client = openai_client((await serve(Upstream(model.url, dialect="openrouter"))).url)
    said = (await completion(client, stream)).choices[0].message
    turn = {"role": "assistant", "content": said.content, "reasoning_details": said.reasoning_details}
    await client.chat.completions.create(model="m", messages=[*HELLO["messages"], turn, *HELLO["messages"]])
    assert model.requests[1].body["messages"][1]["reasoning_details"] == [detail]


@each_way
async def test_responses_log_probabilities_and_tier(serve, model, stream):
    text = {"type": "output_text", "text": "A", "logprobs": [odds("A")]}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "content": [text]}
    model.script = [[sse(completed(item, service_tier="flex", conversation={"id": "conv_1"}), done=False)]]
    client = openai_client((await serve(Upstream(model.url, protocol="openai-responses"))).url)
    answer = await response(client, stream, input="Hi", include=["message.output_text.logprobs"])
    assert answer.output[0].content[0].logprobs[0].to_dict() == odds("A")
    assert (answer.service_tier, answer.conversation.id) == ("flex", "conv_1")


def test_a_texts_closing_events_have_its_log_probabilities():
    text = {"type": "output_text", "text": "A", "logprobs": [odds("A")]}
    frames = [
        {"type": "response.output_text.delta", "delta": "A"},
        completed({"type": "message", "content": [text]}),
    ]
    data = streamed(wrap(frames), "openai-responses")
    assert_well_formed(data, "openai-responses")
    [done] = (event for event in payloads(data) if event["type"] == "response.output_text.done")
    assert done["logprobs"] == [odds("A")]


@each_way
async def test_a_live_call_keeps_its_item_id_and_namespace(serve, model, stream):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "SEALED"}
    call = {
        "type": "function_call",
        "id": "fc_1",
        "call_id": "c1",
        "name": "f",
        "namespace": "n",
        "arguments": "{}",
    }
    frames = [
        {"type": "response.output_item.done", "output_index": 0, "item": thought},
        {"type": "response.output_item.added", "output_index": 1, "item": call | {"arguments": ""}},
        {
            "type": "response.function_call_arguments.delta",
            "output_index": 1,
            "item_id": "fc_1",
            "delta": "{}",
        },
    ]
    model.script = [[sse(*frames, done=False), 0.02, sse(completed(thought, call), done=False)]]
    client = openai_client((await serve(Upstream(model.url, protocol="openai-responses"))).url)
    function = {"type": "function", "name": "f", "parameters": {}}
    tools = [function, {"type": "namespace", "name": "n", "description": "", "tools": [function]}]
    answer = await response(client, stream, input="Hi", tools=tools)
    done = {"type": "function_call_output", "call_id": "c1", "output": "ok"}
    await client.responses.create(
        model="m", input=[*(item.to_dict() for item in answer.output), done], tools=tools
    )
    assert model.requests[1].body["input"] == [thought, call, done]


async def test_a_history_that_uses_a_call_id_twice_is_answered(serve, model):
    call = {"id": "call_0", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    step = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_0", "content": "1"},
    ]
    answer = await (await serve()).post(
        "/v1/chat/completions", json={"messages": HELLO["messages"] + step * 2}
    )
    _, first, its_result, second, result = model.requests[0].body["messages"]
    assert [turn["tool_calls"][0]["id"] for turn in (first, second)] == ["call_0", result["tool_call_id"]]
    assert (answer.status_code, its_result["tool_call_id"]) == (200, "call_0")
