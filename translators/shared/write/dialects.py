"""How Chat servers differ in what they take back.

Every dialect but `openai` writes `max_tokens`, and `system` for `developer`. `reasoning_content` is sent even
when empty if tools are in play, as DeepSeek demands.
"""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True, slots=True)
class Dialect:
    reasoning: Literal["reasoning_content", "reasoning_details", "extra_content"] | None = None
    call_ids: Literal["openai", "mistral", "kimi", "any"] = "openai"
    max_tokens: str = "max_tokens"
    seed: str = "seed"
    developer_role: str = "system"
    names: bool = True
    """Whether a message may name its author."""
    user_after_tool: bool = True
    """Whether a user's message may come straight after a tool's."""
    top_k: bool = False
    media_urls: bool = False
    """Whether it takes `video_url` and `audio_url` parts."""
    file_urls: bool = False
    """Whether a `file` part's `file_data` may be a URL."""
    custom_tools: bool = False
    """Whether it takes free-text tools."""
    eager_tools: bool = False
    """Whether it takes a tool's `eager_input_streaming`."""
    reasoning_field: bool = False
    """Whether it also reads a message's `reasoning`, so that a client that uses that name may keep it."""
    required: str = "required"
    """Its word for a `tool_choice` that requires some call."""
    stream_options: bool = True
    """Whether it takes `stream_options`. One that does not reports usage unasked."""
    pairs_ids: bool = False
    """Whether it refuses the id of a Responses reasoning item without the id of the next, as OpenAI does."""
    as_sent: bool = False
    """Whether a request in the server's own protocol goes as its client wrote it, with none of the above."""
    provider: str | None = None
    """OpenTelemetry's name for the provider that speaks it."""


BY_NAME = {
    "openai": Dialect(
        max_tokens="max_completion_tokens", developer_role="developer", custom_tools=True, pairs_ids=True
    ),
    "engine": Dialect(
        reasoning="reasoning_content", call_ids="any", top_k=True, media_urls=True, reasoning_field=True
    ),
    "deepseek": Dialect(reasoning="reasoning_content", call_ids="any", provider="deepseek"),
    "kimi": Dialect(reasoning="reasoning_content", call_ids="kimi", provider="moonshot_ai"),
    "mistral": Dialect(
        call_ids="mistral",
        seed="random_seed",
        names=False,
        user_after_tool=False,
        required="any",
        stream_options=False,
        provider="mistral_ai",
    ),
    "openrouter": Dialect(
        reasoning="reasoning_details",
        call_ids="any",
        top_k=True,
        media_urls=True,
        file_urls=True,
        eager_tools=True,
        reasoning_field=True,
        provider="openrouter",
    ),
    "gemini": Dialect(reasoning="extra_content", call_ids="any", provider="gcp.gemini"),
}
DIALECTS = tuple(BY_NAME)

UNKNOWN = replace(BY_NAME["openai"], custom_tools=False, pairs_ids=False, as_sent=True)
"""For a server that we know nothing of. What we write is what OpenAI takes, and a client knows better."""
# These refuse `reasoning_content`, the name under which our own answers give a client the reasoning.
_BY_HOST = dict.fromkeys(("api.cerebras.ai", "api.groq.com"), replace(UNKNOWN, reasoning_field=True))


def dialect_named(name: str) -> Dialect:
    if name not in BY_NAME:
        raise ValueError(f"Unknown dialect {name!r}. Choose from: {', '.join(BY_NAME)}.")
    return BY_NAME[name]


def dialect_at(host: str) -> Dialect:
    """Returns the dialect of a server other than OpenAI's, where the operator has named none."""
    return _BY_HOST.get(host, UNKNOWN)
