"""Streams to start from: the captures, and what they do not show."""

import json
from typing import Any

from agent_events import encode
from tests.support import anthropic_samples as anthropic
from tests.support import bedrock_samples as bedrock
from tests.support import engine_samples as engines
from tests.support import gemini_samples as gemini
from tests.support import ollama_samples as ollama
from tests.support import responses_samples as responses
from tests.support.corpus import samples

SOURCES = (
    "openai-chat",
    "openai-completions",
    "openai-responses",
    "anthropic",
    "gemini",
    "sglang",
    "bedrock",
    "ollama",
)
AGENT_SOURCES = ("ag-ui", "a2a")

_ITEMS = [
    {"type": "reasoning", "id": "rs_1", "summary": [{"text": "Hm"}], "encrypted_content": "x"},
    {
        "type": "message",
        "id": "msg_1",
        "content": [{"text": "Hi", "annotations": [{"url": "u"}]}, {"refusal": "No"}],
    },
    {"type": "custom_tool_call", "id": "ct_1", "call_id": "c1", "name": "sql", "input": "SELECT"},
    {
        "type": "mcp_call",
        "id": "mcp_1",
        "name": "ask",
        "arguments": "{}",
        "output": "ok",
        "status": "completed",
    },
    {"type": "shell_call", "id": "sh_1", "call_id": "c2", "action": {"commands": ["ls"]}},
    {"type": "shell_call_output", "id": "sho_1", "call_id": "c2", "output": []},
    {"type": "image_generation_call", "id": "ig_1", "result": "aGk="},
    {"type": "compaction", "id": "cmp_1"},
]
_BLOCKS = [
    {"type": "redacted_thinking", "data": "x"},
    {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"q": 1}},
    {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []},
    {"type": "text", "text": "Hi", "citations": [anthropic.CITATION]},
    {"type": "compaction", "content": "So far"},
]
_PARTS = [
    {"text": "Hm", "thought": True},
    {"text": "Été", "thoughtSignature": "AAAA"},
    {"executableCode": {"code": "1"}},
    {"codeExecutionResult": {"output": "1"}},
    {"toolCall": {"id": "t1"}},
    {"toolResponse": {"id": "t1"}},
    {"inlineData": {"data": "aGk="}},
]
_GROUNDING = {
    "webSearchQueries": ["q"],
    "groundingChunks": [{"web": {"uri": "u"}}],
    "groundingSupports": [{"segment": {"startIndex": 0, "endIndex": 3}, "groundingChunkIndices": [0]}],
}
_COMPOSED: dict[str, list[list[Any]]] = {
    "openai-completions": [[engines.completion("Hi", token_ids=[1]), engines.completion("!", "stop")]],
    "openai-responses": [
        responses.stream(responses.added(item), responses.done(item), output=[item]) for item in _ITEMS
    ],
    "anthropic": [
        [anthropic.whole(*_BLOCKS, reason="end_turn")],
        *(anthropic.stream(anthropic.start(block), anthropic.stop()) for block in _BLOCKS),
    ],
    "gemini": [
        gemini.stream(*_PARTS, groundingMetadata=_GROUNDING),
        gemini.stream(*gemini.streamed_call(*gemini.partial_args({"a": [1, {"b": "xy"}], "c": None}))),
    ],
    "bedrock": [bedrock.EVENTS, [bedrock.whole(*bedrock.CONTENT)]],
    "ollama": [ollama.CHAT, ollama.GENERATE],
    "sglang": [[engines.frame("a", [9, 1], 1), engines.frame("a", [1], 1, engines.ABORT)]],
}


def sse_frames(chunks: Any) -> list[Any]:
    lines = b"".join(chunks).split(b"\n")
    return [json.loads(line[5:]) for line in lines if line.startswith(b"data: {")]


def seed_streams(source: str) -> list[list[Any]]:
    if source in AGENT_SOURCES:  # our own output, of every fifth capture
        return [
            sse_frames(encode(sample.events(), source))
            for sample in samples()[::5]
            if len(sample.data) < 8000
        ]
    captured = [sample.frames for sample in samples(source) if len(sample.data) < 8000]
    return captured + _COMPOSED.get(source, [])
