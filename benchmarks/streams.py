"""One turn in every source's format: text deltas, then calls in fragments, one frame a read."""

import json
from dataclasses import dataclass
from itertools import accumulate

from agent_events import encode, wrap

DONE = b"data: [DONE]\n\n"


@dataclass(frozen=True)
class Shape:
    """The default is the standard turn."""

    texts: int = 2000
    fragments: int = 500
    calls: int = 1
    fragment_size: int = 5

    @property
    def words(self):
        return [f"w{number % 1000:03} " for number in range(self.texts)]

    @property
    def value(self):
        return ["x" * self.fragment_size] * (self.fragments - 2)

    @property
    def arguments(self):
        return ['{"note":"', *self.value, '"}']

    def check(self, final):
        """A benchmark counts only if the turn came through whole."""
        assert final.error is None, final.error
        assert final.text.split() == "".join(self.words).split()
        assert [call.parsed_arguments for call in final.runnable_calls] == [
            {"note": "".join(self.value)}
        ] * self.calls


def sse(frame):
    return f"data: {json.dumps(frame, separators=(',', ':'))}\n\n".encode()


def _choice(kind, finish=None, **content):
    choice = {"index": 0, **content, "finish_reason": finish}
    return sse({"id": "cmpl-1", "object": kind, "created": 1700000000, "model": "bench", "choices": [choice]})


def chat_chunk(delta, finish=None):
    return _choice("chat.completion.chunk", finish, delta=delta)


def chat(shape):
    frames = [chat_chunk({"role": "assistant", "content": ""})]
    frames += [chat_chunk({"content": word}) for word in shape.words]
    for index in range(shape.calls):
        header = {"index": index, "id": f"call_{index}", "type": "function"}
        frames.append(chat_chunk({"tool_calls": [{**header, "function": {"name": "note", "arguments": ""}}]}))
        for piece in shape.arguments:
            frames.append(chat_chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]}))
    return [*frames, chat_chunk({}, "tool_calls"), DONE]


def _translated(target, **options):
    return lambda shape: list(encode(wrap(chat(shape)), target, **options))


def gemini(shape):
    def frame(part, **candidate):
        content = {"role": "model", "parts": [part]}
        usage = {"promptTokenCount": 9, "candidatesTokenCount": 9, "totalTokenCount": 18}
        body = {"candidates": [{"content": content, **candidate}], "usageMetadata": usage}
        return sse(body | {"modelVersion": "bench", "responseId": "r1"})[:-2] + b"\r\n\r\n"

    def partial(piece, goes_on):
        argument = {"jsonPath": "$.note", "stringValue": piece, "willContinue": goes_on}
        return frame({"functionCall": {"partialArgs": [argument], "willContinue": True}})

    call = [frame({"functionCall": {"name": "note", "willContinue": True}})]
    call += [
        *(partial(piece, True) for piece in shape.value),
        partial("", False),
        frame({"functionCall": {}}),
    ]
    return [
        *(frame({"text": word}) for word in shape.words),
        *call * shape.calls,
        frame({"text": ""}, finishReason="STOP"),
    ]


# What stands before and after a call's value in each family.
_JSON = '{"name":"note","arguments":{"note":"'
MARKUPS = {
    "hermes": (f"<tool_call>{_JSON}", '"}}</tool_call>'),
    "inkling": (
        '<|message_model|>note<|content_invoke_tool_json|>{"name":"note","args":{"note":"',
        '"}}<|end_message|>',
    ),
    "qwen3-coder": (
        "<tool_call>\n<function=note>\n<parameter=note>\n",
        "\n</parameter>\n</function>\n</tool_call>",
    ),
    "glm": ("<tool_call>note<arg_key>note</arg_key><arg_value>", "</arg_value></tool_call>"),
    "mistral": ('[TOOL_CALLS]note[ARGS]{"note":"', '"}'),
    "llama3": (f"<|python_tag|>{_JSON}", '"}}'),
    "deepseek": (
        '<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>note<｜tool▁sep｜>{"note":"',
        '"}<｜tool▁call▁end｜><｜tool▁calls▁end｜>',
    ),
    "kimi": (
        '<|tool_calls_section_begin|><|tool_call_begin|>functions.note:0<|tool_call_argument_begin|>{"note":"',
        '"}<|tool_call_end|><|tool_calls_section_end|>',
    ),
    "harmony": ('<|end|><|start|>assistant<|channel|>commentary to=functions.note<|message|>{"note":"', '"}'),
}


def written(shape, markup="hermes"):
    """The turn as a model writes it."""
    before, after = MARKUPS[markup]
    opening = ["<|channel|>commentary<|message|>"] if markup == "harmony" else []
    return [*opening, *shape.words, *[before, *shape.value, after] * shape.calls]


def completions(shape):
    frames = [_choice("text_completion", text=piece) for piece in written(shape)]
    return [*frames, _choice("text_completion", "stop", text=""), DONE]


def sglang(shape, *, cumulative=False):
    pieces, frames = written(shape), []
    for count, text in enumerate(accumulate(pieces) if cumulative else pieces, 1):
        reason = {"type": "stop", "matched": 2} if count == len(pieces) else None
        meta = {"id": "r1", "prompt_tokens": 9, "completion_tokens": count, "finish_reason": reason}
        frames.append(
            sse({"text": text, "output_ids": [7] * (count if cumulative else 1), "meta_info": meta})
        )
    return [*frames, DONE]


def _chat_in(markup):
    return lambda shape: [*(chat_chunk({"content": piece}) for piece in written(shape, markup)), DONE]


_EAGER = [{"name": "note", "eager_input_streaming": True}]
_HERMES = {"markup": "hermes"}

# Each source: how to make its frames, and the options that read them.
SOURCES = {
    "openai-chat": (chat, {}),
    "openai-responses": (_translated("openai-responses"), {}),
    "anthropic": (_translated("anthropic", tools=_EAGER), {}),
    "gemini": (gemini, {}),
    "events": (_translated("events"), {}),
    "openai-completions": (completions, _HERMES),
    "sglang": (sglang, _HERMES | {"text_mode": "incremental", "token_ids": True}),
    "text": (written, _HERMES | {"source": "text"}),
    **{f"chat with {markup}": (_chat_in(markup), {"markup": markup}) for markup in MARKUPS},
}
