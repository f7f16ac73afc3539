"""Ollama's own API, as NDJSON and through its SDK on a mock transport."""

import httpx
import ollama
import pytest

from agent_events import wrap
from tests.support.ollama_samples import CHAT, GENERATE, TIDE, chat, generated, last, ndjson
from tests.support.turns import comparable, cut, final_of


def client(frames, status=200, kind=ollama.Client):
    transport = httpx.MockTransport(lambda _: httpx.Response(status, content=ndjson(frames)))
    return kind("http://127.0.0.1", transport=transport)


async def test_chat_gives_one_final_however_it_is_read():
    final = final_of(client(CHAT).chat("m", stream=True))
    assert (final.reasoning, final.text, final.finish_reason) == ("Hm.", "At six.", "tool_calls")
    assert [call.parsed_arguments for call in final.runnable_calls] == [{"port": "Brest"}] * 2
    assert (final.model, final.provider, final.usage.input_tokens, final.usage.output_tokens) == (
        "m",
        "ollama",
        5,
        9,
    )
    whole = last(chat(thinking="Hm.", content="At six.", tool_calls=[TIDE, TIDE]))
    others = [
        final_of(cut(ndjson(CHAT), 3)),
        final_of(CHAT, source="ollama"),
        final_of(client([whole]).chat("m")),
    ]
    others.append(
        [event async for event in wrap(client(CHAT, kind=ollama.AsyncClient).chat("m", stream=True))][-1]
    )
    assert list(map(comparable, others)) == [comparable(final)] * 4


def test_generate():
    for final in (final_of(client(GENERATE).generate("m", stream=True)), final_of([ndjson(GENERATE)])):
        assert (final.reasoning, final.text, final.finish_reason) == ("Hm.", "At six.", "length")


def test_markup_in_a_raw_answer_is_read():
    frames = [generated(response="<think>Hm.</think>[tide(port='Brest')]"), last(generated())]
    final = final_of(frames, markup="pythonic", think="tags")
    assert (final.reasoning, final.text, final.calls[0].arguments) == ("Hm.", "", '{"port":"Brest"}')


def test_an_error_in_the_stream_keeps_the_text_before_it():
    frames = [chat(content="At"), {"error": "The runner crashed."}]
    for final in (final_of(client(frames).chat("m", stream=True)), final_of([ndjson(frames)])):
        assert (final.text, final.error.message) == ("At", "The runner crashed.")


@pytest.mark.parametrize("stream", [True, False])
def test_a_refused_request_keeps_its_status(stream):
    error = final_of(lambda: client([{"error": "no such model"}], 404).chat("m", stream=stream)).error
    assert (error.code, error.message) == ("http_404", "HTTP 404: no such model")


def test_a_stream_that_is_never_done_is_truncated():
    assert final_of(client(CHAT[:-1]).chat("m", stream=True)).error.code == "truncated"
