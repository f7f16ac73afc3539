"""Captures as people save them give the same final as clean ones."""

import codecs
import gzip
import io
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_events.core.limits import Limits
from tests.support.corpus import case
from tests.support.turns import chunk, comparable, cut, final_of, sse

HEADERS = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/2 200 \r\ncontent-type: text/event-stream\r\n\r\n"
SAMPLES = [
    "openai-chat/mixed-text-and-call",
    "openai-responses/args-only-in-done",
    "anthropic/usage-restated",
    "gemini/parallel-calls-without-ids",
    "sglang/cumulative",
]


def lines(frames, **layout):
    return "".join(json.dumps(frame, **layout) + "\n" for frame in frames).encode()


def over_several_lines(frames):
    return b"".join(re.sub(rb"(?m)^(?=.)", b"data: ", lines([frame], indent=1)) + b"\n" for frame in frames)


LAYOUTS = {
    "sse": lambda data, _: data,
    "no-space": lambda data, _: data.replace(b"data: ", b"data:").replace(b"event: ", b"event:"),
    "no-blank-lines": lambda data, _: data.replace(b"\n\n", b"\n"),
    "no-event-lines": lambda data, _: re.sub(rb"event: .*\n", b"", data),
    "comments": lambda data, _: (b"\n\n" + data).replace(b"\n\n", b'\n\n: data: {"a":1}\nid: 7\nretry: 9\n'),
    "keep-alives": lambda data, _: data.replace(b"\n\n", b"\n\nevent: ping\ndata: 10:00\n\ndata:\n\n"),
    "indented": lambda data, _: b"  " + data.replace(b"\n", b" \n  "),
    "log-times": lambda data, _: re.sub(rb"(?m)^(?=.)", b"10:00:01 ", data),
    "curl-verbose": lambda data, _: (
        b"* Connected\n< HTTP/2 200\n" + data.replace(b"\n\n", b"\n\n{ [5 bytes data]\n")
    ),
    "several-lines": lambda _, frames: over_several_lines(frames),
    "several-lines-no-blanks": lambda _, frames: over_several_lines(frames).replace(b"\n\n", b"\n"),
    "json-lines": lambda _, frames: lines(frames),
    "json-lines-done": lambda _, frames: lines(frames) + b"[DONE]\n",
    "pretty-frames": lambda _, frames: lines(frames, indent=2),
    "array": lambda _, frames: lines([frames]),
    "pretty-array": lambda _, frames: lines([frames], indent=2),
    "code-fence": lambda _, frames: b"```json\n" + lines(frames) + b"```\n",
    "prompt-after": lambda _, frames: lines(frames) + b"user@host:~$ ",
}
SAVINGS = {
    "as-is": lambda data: data,
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "cr": lambda data: data.replace(b"\n", b"\r"),
    "no-last-newline": bytes.rstrip,
    "bom": lambda data: codecs.BOM_UTF8 + data,
    "powershell": lambda data: (HEADERS + data.replace(b"\n", b"\r\n")).decode().encode("utf-16"),
    "utf-16-be-no-bom": lambda data: data.decode().encode("utf-16-be"),
    "utf-32": lambda data: data.decode().encode("utf-32"),
    "curl-i": lambda data: HEADERS + data,
    "bom-after-headers": lambda data: HEADERS + codecs.BOM_UTF8 + data,
}


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_saved_in_every_way(name, layout):
    sample = case(name)
    expected = comparable(final_of([sample.data]))
    for way, save in SAVINGS.items():
        data = save(LAYOUTS[layout](sample.data, sample.frames))
        streams = () if b"\0" in data else ([data], cut(data, 1), data.splitlines(keepends=True))
        for pieces in (data, io.BytesIO(data), *streams):  # only a file may be other than UTF-8
            assert comparable(final_of(pieces)) == expected, way


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("layout", ["sse", "comments", "json-lines", "pretty-frames", "pretty-array"])
def test_lines_of_text_with_or_without_their_ends(name, layout):
    sample = case(name)
    text = LAYOUTS[layout](sample.data, sample.frames).decode()
    readings = [text, text.splitlines(keepends=True)]
    if "pretty" not in layout:
        readings += [text.splitlines(), [line.encode() for line in text.splitlines() if line]]
    for items in readings:
        assert comparable(final_of(items)) == comparable(final_of([sample.data]))


AWKWARD = st.lists(st.sampled_from([*'{}[]"\\\n\r\u2028\x85é😀:', "data: ", "event:", "[DONE]"]), min_size=1)


@given(AWKWARD.map("".join), st.sampled_from(["sse", "lines", "array"]), st.integers(1, 40))
def test_text_that_looks_like_framing_is_only_text(text, layout, size):
    frames = [chunk(content=text), chunk("stop")]
    data = lines([frames] if layout == "array" else frames, ensure_ascii=False)
    if layout == "sse":
        data = b"".join(b"data: %b\n\n" % line for line in data.splitlines())
    final = final_of(cut(data, size))
    assert (final.text, final.error) == (text, None)


@pytest.mark.parametrize(
    ("data", "code", "said"),
    [
        (b"", "truncated", "empty"),
        (b": ping\n\n", "truncated", "empty"),
        (b'{"error":{"message":"Bad key.","code":"invalid_api_key"}}', "invalid_api_key", "Bad key."),
        (b'[{\n "error": {"code": 429, "message": "Slow down."}}]', "http_429", "Slow down."),
        (b'{"detail":"Not Found"}', "provider_error", "Not Found"),
        (b'HTTP/1.1 400 Bad Request\r\n\r\n{"message":"No model."}', "http_400", "No model."),
        (b"HTTP/2 503\r\nserver: x\r\n\r\nno healthy upstream", "http_503", "no healthy upstream"),
        (b"HTTP/1.1 502 Bad Gateway\r\n\r\n<html><body>", "http_502", "HTML page"),
        (b"<!DOCTYPE html>\n<html>", "unknown_format", "HTML page"),
        (b"event: error\ndata: Out of memory\n\n", "provider_error", "Out of memory"),
        (gzip.compress(b"data: {}", mtime=0), "unknown_format", "gzip"),
    ],
)
def test_what_is_no_response_gets_an_error_that_says_so(data, code, said):
    for pieces in ([data], cut(data, 1)):
        error = final_of(pieces).error
        assert error.code == code
        assert said in error.message


@pytest.mark.parametrize(
    ("rest", "code", "said"),
    [
        (b'data: {"choices":[{"del', "truncated", "ended"),
        (b"data: {oops}\n\n" + sse(), "malformed_frame", "not valid JSON"),
        (b'data: {"a":"\xe9"}\n\n' + sse(), "malformed_frame", "UTF-8"),
        (b"data: 5\n\n", "malformed_frame", "wrong type"),
        (b'{\n "error": {"message": "Broke off."}\n}', "provider_error", "Broke off."),
        (b"data: " + b"[" * 5000 + b"\n\n", "limit_exceeded", "json_depth"),
    ],
)
def test_a_bad_frame_loses_nothing_before_it(rest, code, said):
    data = sse(chunk(content="Hi"), done=False) + rest
    for pieces in ([data], cut(data, 1)):
        final = final_of(pieces)
        assert (final.text, final.error.code) == ("Hi", code)
        assert said in final.error.message


@pytest.mark.parametrize("start", [b'data: {"a":"', b'{"a":"', b'[{"a":"'])
def test_an_endless_frame_ends_at_the_limit(start):
    def endless():
        yield start
        while True:
            yield b"x" * 100

    assert "frame_bytes=1000" in final_of(endless(), limits=Limits(frame_bytes=1000)).error.message


def test_the_frame_limit_is_for_each_frame_of_an_array():
    data = lines([[chunk(content="a")] * 50 + [chunk("stop")]])
    assert final_of([data], limits=Limits(frame_bytes=300)).text == "a" * 50


def test_a_second_response_in_a_capture_is_reported(caplog):
    assert final_of([sse(chunk(content="One")) + b"data: junk\n\n"]).error is None
    assert caplog.text == ""
    assert final_of([sse(chunk(content="One")) + sse(chunk(content="Two"))]).text == "One"
    assert "not read" in caplog.text


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_a_frame_with_a_comment_inside_reads_alike_however_it_arrives(line_end):
    data = sse(chunk(content="a"), chunk(content="b"), chunk(finish="stop"))
    data = data.replace(b'"content": "b"', b'"content"%b: "b"' % line_end)
    readings = [data], re.split(rb"(?<=\n\n)", data), cut(data, 1)
    assert {final_of(reads).error.code for reads in readings} == {"malformed_frame"}
