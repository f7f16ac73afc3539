"""Maps the names of formats to their classes. Each is imported on first use, so the core needs none."""

from collections.abc import Iterator
from functools import cached_property
from pkgutil import resolve_name
from typing import Any


class Registry:
    """Looks formats up by name: the built-in ones, and those under the entry point `group`."""

    def __init__(self, sort: str, group: str | None, built_in: dict[str, str]) -> None:
        self._sort = sort
        self._group = group
        self.built_in = built_in
        self._loaded: dict[str, Any] = {}

    @cached_property
    def _added(self) -> dict[str, str]:
        from importlib.metadata import entry_points

        return {point.name: point.value for point in entry_points(group=self._group)} if self._group else {}

    def __iter__(self) -> Iterator[str]:
        """Yields the names, built-in ones first, so that entry points are scanned only when needed."""
        yield from self.built_in
        yield from (name for name in self._added if name not in self.built_in)

    def load(self, name: str) -> Any:
        if name not in self._loaded:
            path = self.built_in.get(name) or self._added.get(name)
            if path is None:
                raise ValueError(f"Unknown {self._sort} {name!r}. Choose from: {', '.join(self)}.")
            self._loaded[name] = resolve_name(path)
        return self._loaded[name]


# `auto` asks the sources in this order.
SOURCES = Registry(
    "source",
    "agent_events.sources",
    {
        "events": "agent_events.translators.canonical.decoder:EventsDecoder",
        "openai-chat": "agent_events.translators.openai_chat.decoder:ChatDecoder",
        "openai-completions": "agent_events.translators.openai_chat.decoder.completions:CompletionsDecoder",
        "openai-responses": "agent_events.translators.openai_responses.decoder:ResponsesDecoder",
        "anthropic": "agent_events.translators.anthropic.decoder:AnthropicDecoder",
        "gemini": "agent_events.translators.gemini.decoder:GeminiDecoder",
        "sglang": "agent_events.translators.sglang:SglangDecoder",
        "bedrock": "agent_events.translators.bedrock.decoder:BedrockDecoder",
        "ollama": "agent_events.translators.ollama:OllamaDecoder",
        "text": "agent_events.translators.text:TextDecoder",
        "ag-ui": "agent_events.translators.ag_ui.decoder.decoder:AgUiDecoder",
        "a2a": "agent_events.translators.a2a.decoder.decoder:A2aDecoder",
        "langchain": "agent_events.frameworks.langgraph.decoder:LangChainDecoder",
        "langgraph": "agent_events.frameworks.langgraph.decoder:LangChainDecoder",
        "pydantic-ai": "agent_events.frameworks.pydantic_ai.decoder:PydanticAiDecoder",
        "openai-agents": "agent_events.frameworks.openai_agents.decoder:OpenAiAgentsDecoder",
        "google-adk": "agent_events.frameworks.google_adk.decoder:GoogleAdkDecoder",
        "litellm": "agent_events.frameworks.litellm:LiteLlmDecoder",
    },
)

TARGETS = Registry(
    "target",
    "agent_events.targets",
    {
        "ag-ui": "agent_events.translators.ag_ui:AgUiEncoder",
        "vercel-ai": "agent_events.translators.vercel_ai:VercelAiEncoder",
        "a2a": "agent_events.translators.a2a:A2aEncoder",
        "anthropic": "agent_events.translators.anthropic.encoder:AnthropicEncoder",
        "openai-responses": "agent_events.translators.openai_responses:ResponsesEncoder",
        "openai-chat": "agent_events.translators.openai_chat.encoder:ChatEncoder",
        "events": "agent_events.translators.canonical.encoder:EventsEncoder",
        "message": "agent_events.translators.canonical.encoder:MessageEncoder",
    },
)

READERS = Registry(
    "protocol",
    None,
    {
        "a2a": "agent_events.translators.a2a.read:read",
        "ag-ui": "agent_events.translators.ag_ui.read:read",
        "anthropic": "agent_events.translators.anthropic.read:read",
        "openai-chat": "agent_events.translators.openai_chat.read:read",
        "openai-responses": "agent_events.translators.openai_responses.read:read",
        "vercel-ai": "agent_events.translators.vercel_ai.read:read",
    },
)

WRITERS = Registry(
    "target",
    None,
    {
        "openai-chat": "agent_events.translators.openai_chat.write:ChatWriter",
        "openai-responses": "agent_events.translators.openai_responses.write:ResponsesWriter",
        "anthropic": "agent_events.translators.anthropic.write:AnthropicWriter",
        "gemini": "agent_events.translators.gemini.write:GeminiWriter",
        "bedrock": "agent_events.translators.bedrock.write:BedrockWriter",
    },
)

# The groups of routes that `--routes` names. Each is a function of the server's `Policy`.
ROUTES = Registry(
    "routes",
    None,
    {
        "ag-ui": "agent_events.translators.ag_ui.routes:routes",
        "copilotkit": "agent_events.translators.ag_ui.copilotkit:routes",
        "vercel-ai": "agent_events.translators.vercel_ai.routes:routes",
        "providers": "agent_events.translators.providers:routes",
        "a2a": "agent_events.translators.a2a.routes.routes:routes",
        "files": "agent_events.translators.files:routes",
    },
)

MARKUPS = (
    "inkling",
    "hermes",
    "qwen3-coder",
    "glm",
    "mistral",
    "llama3",
    "deepseek",
    "kimi",
    "harmony",
    "minimax",
    "gemma",
    "pythonic",
)
