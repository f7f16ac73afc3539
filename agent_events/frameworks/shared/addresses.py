"""Finds where a framework's model sends its requests. A model on loopback has no list price."""

import os
from collections.abc import Mapping
from typing import Any

_SETTINGS = ("base_url", "api_base", "openai_api_base", "anthropic_api_url", "azure_endpoint")
_HOLDERS = ("_client", "client", "_additional_args")
# Where the provider's SDK, or LiteLLM, looks if the model has no address of its own.
_VARIABLES = {
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "anthropic": ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"),
    "gemini": ("GOOGLE_GEMINI_BASE_URL",),
}
_MAKERS = {"gpt": "openai", "claude": "anthropic"}


def model_url(model: Any, provider: str | None = None) -> str | None:
    """Returns the address of a model, given as an object or as its settings, unless that is the default."""
    for holder in (model, *(_field(model, name) for name in _HOLDERS)):
        for name in _SETTINGS:
            if url := _field(holder, name):
                return str(url)
    provider = provider or str(_field(model, "model")).partition("/")[0].partition("-")[0]
    provider = _MAKERS.get(provider, provider)
    return next(filter(None, map(os.environ.get, _VARIABLES.get(provider, ()))), None)


def _field(holder: Any, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
