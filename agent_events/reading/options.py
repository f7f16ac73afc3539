"""The options of `wrap`, which `Run.turn` and `tap` share."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, TypedDict

from agent_events.core import registry
from agent_events.core.limits import Limits
from agent_events.request import Tool, tools_by_name


class Options(TypedDict, total=False):
    source: str
    """The stream's format. The default, `auto`, tells it from the first frames."""
    markup: str | None
    """The family of tool calls that the model writes as text."""
    think: Literal["tags", "open"] | None
    """Reasoning is in the text between think tags; `open` if the prompt already opened one."""
    token_ids: bool
    text_mode: Literal["cumulative", "incremental"] | None
    """Whether each SGLang frame holds all the text so far, which is the default, or only the new."""
    tools: Sequence[Tool | Mapping[str, Any]] | None
    """The request's tools, which give untyped markup values their types."""
    stream_tools: Collection[str] | None
    """The names of the tools whose arguments stream as deltas. All, by default."""
    choice: int | None
    """The choice or candidate to read from a stream that has several."""
    used_call_ids: Collection[str] | None
    """The call ids that the session already has."""
    author: str | None
    model: str | None
    """The model that was asked for. It stands in where the stream names none."""
    provider: str | None
    url: str | None
    """Where the model was asked, if the stream does not tell. A model on loopback has no list price."""
    instrumented: Collection[Literal["spans", "metrics"]] | None
    """Where the stream's own instrumentation reports its tokens, so that we do not count them there too."""
    started_at: float | None
    """When the request was sent, by `clock` or as Unix time, for a stream that is already open."""
    clock: Callable[[], float]
    limits: Limits


def check_options(options: Options) -> None:
    """Raises for a caller's mistake, before the stream is touched."""
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(
            f"Unknown option {min(unknown)!r}. The options: {', '.join(Options.__annotations__)}."
        )
    if (source := options.get("source", "auto")) != "auto":
        registry.SOURCES.load(source)
    _check_among("markup", options.get("markup"), registry.MARKUPS)
    _check_among("think", options.get("think"), ("tags", "open"))
    _check_among("text_mode", options.get("text_mode"), ("cumulative", "incremental"))
    for name in ("stream_tools", "used_call_ids", "instrumented"):
        if not isinstance(value := options.get(name), Collection | None) or isinstance(value, str):
            raise TypeError(f"{name} takes a collection of strings, not {value!r}.")
    if (choice := options.get("choice")) is not None and choice < 0:
        raise ValueError(f"choice counts from 0, and cannot be {choice}.")
    tools_by_name(options.get("tools"))


def _check_among(name: str, value: object, allowed: Collection[str]) -> None:
    if value is not None and value not in allowed:
        raise ValueError(f"Unknown {name} {value!r}. Choose from: {', '.join(allowed)}.")
