"""Frames of Ollama's API."""

import json

TIDE = {"function": {"name": "tide", "arguments": {"port": "Brest"}}}


def chat(**message):
    return {"model": "m", "message": {"role": "assistant", "content": "", **message}, "done": False}


def generated(**fields):
    return {"model": "m", "response": "", "done": False, **fields}


def last(frame, reason="stop"):
    return frame | {"done": True, "done_reason": reason, "prompt_eval_count": 5, "eval_count": 9}


def ndjson(frames):
    return "".join(json.dumps(frame) + "\n" for frame in frames).encode()


CHAT = [
    chat(thinking="Hm."),
    chat(content="At "),
    chat(content="six."),
    chat(tool_calls=[TIDE, TIDE]),
    last(chat()),
]
GENERATE = [generated(thinking="Hm."), generated(response="At six."), last(generated(context=[1]), "length")]
