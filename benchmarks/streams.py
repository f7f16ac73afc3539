"""The standard turn in every source's format: text deltas, then a call in fragments, one frame a read."""

import json


def sse(frame, event=None):
    head = f"event: {event}\n" if event else ""
    return f"{head}data: {json.dumps(frame, separators=(',', ':'))}\n\n".encode()


def words(count):
    return [f"w{number % 1000:03} " for number in range(count)]


def fragments(count, size=5):
    return ['{"note":"', *["x" * size] * (count - 2), '"}']


def chat_chunk(delta, finish=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    envelope = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1700000000, "model": "bench"}
    return sse({**envelope, "choices": [choice]})


def chat(texts=2000, pieces=500, calls=1, size=5):
    frames = [chat_chunk({"role": "assistant", "content": ""})]
    frames += [chat_chunk({"content": word}) for word in words(texts)]
    for index in range(calls):
        header = {"index": index, "id": f"call_{index}", "type": "function"}
        frames.append(chat_chunk({"tool_calls": [{**header, "function": {"name": "note", "arguments": ""}}]}))
        for piece in fragments(pieces, size):
            frames.append(chat_chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]}))
    return [*frames, chat_chunk({}, "tool_calls"), b"data: [DONE]\n\n"]
