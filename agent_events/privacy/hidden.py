"""The words of `--hide` and of `private` marks, and what each leaves of a part and of a final."""

import re
from collections.abc import Sequence
from functools import lru_cache
from operator import or_
from typing import Any, NamedTuple

from agent_events.core.pieces import is_readable
from agent_events.events import LlmResponse
from agent_events.parts import (
    Annotation,
    Opaque,
    Part,
    ProviderResult,
    Reasoning,
    Text,
    ToolCall,
    ToolCallDelta,
)

ALL = "all"
WITHDRAWN = (ALL, "withdrawn")
"""The marks that a stored message gains when a `Revision` withdraws it."""
HIDDEN_ARGUMENTS = "{}"
HIDDEN_OUTPUT = "[hidden]"

_WORD = re.compile(r"all|text|reasoning|tool-(calls|args|results)(:.+)?")


def checked_word(word: str) -> str:
    if not _WORD.fullmatch(word):
        raise ValueError(
            f"Cannot hide {word!r}. Choose from: text, reasoning, tool-args, tool-results, tool-calls, all. "
            "A word for tools may name one, as in tool-args:search."
        )
    return word


class OfCall(NamedTuple):
    """What is hidden of one tool call."""

    call: bool = False
    arguments: bool = False
    result: bool = False

    def union(self, other: "OfCall") -> "OfCall":
        return OfCall(*map(or_, self, other))

    def visible_call(self, call: ToolCall | ToolCallDelta, stand_in: str) -> Part | None:
        """Returns the call, with `stand_in` for hidden arguments."""
        if self.call:
            return None
        if isinstance(call, ToolCallDelta):
            return call.model_copy(update={"fragment": stand_in}) if self.arguments else call
        if self.arguments:
            return call.model_copy(update={"arguments": stand_in, "signature": None, "native": None})
        # A provider's own record of a call that it ran may hold the result.
        return (
            call.model_copy(update={"native": None}) if self.result and call.executor == "provider" else call
        )

    def visible_result(self, result: ProviderResult) -> Part | None:
        if self.call:
            return None
        if not (self.arguments or self.result):
            return result
        output = HIDDEN_OUTPUT if self.result else result.output
        return result.model_copy(update={"output": output, "signature": None, "native": None})


@lru_cache(maxsize=256)
def hidden_of_call(words: tuple[str, ...], name: str | None) -> OfCall:
    """Tells what the words hide of a call to this tool. With no name, a word for any one tool counts."""
    kinds = {
        kind
        for kind, _, tool in (word.partition(":") for word in words)
        if name is None or tool in ("", name)
    }
    whole = ALL in kinds or "tool-calls" in kinds
    return OfCall(whole, whole or "tool-args" in kinds, whole or "tool-results" in kinds)


def visible_content(part: Part, words: tuple[str, ...]) -> Part | None:
    """Returns what the words leave of a part that is neither a call nor a result. A file counts as text."""
    if not words:
        return part
    if ALL in words or type(part) is Opaque:  # nobody knows what an opaque block holds
        return None
    is_reasoning = type(part) is Reasoning or (type(part) is Annotation and part.on == "reasoning")
    if ("reasoning" if is_reasoning else "text") in words:
        return None
    if isinstance(part, Text | Annotation) and part.citations and hidden_of_call(words, "").result:
        unquoted = (each.model_copy(update={"quote": None, "native": None}) for each in part.citations)
        return part.model_copy(update={"citations": tuple(unquoted)})
    return part


def with_visible_parts(final: LlmResponse, parts: tuple[Part, ...], words: tuple[str, ...]) -> LlmResponse:
    """Returns a final with only these parts, whose other fields are true of them."""
    shown = without_tokens(final).model_copy(update={"parts": parts})
    changes: dict[str, Any] = {}
    if final.finish_reason == "tool_calls" and not shown.calls:
        changes["finish_reason"] = "stop"
    if timing := final.timing:
        kept = {call.call_id for call in shown.calls}
        times = zip(final.calls, timing.time_to_calls, strict=False)
        changes["timing"] = timing.model_copy(
            update={
                "time_to_first_text": timing.time_to_first_text if is_readable(shown.text) else None,
                "time_to_calls": tuple(time for call, time in times if call.call_id in kept),
            }
        )
    # An answer that was cut short keeps its message, which is all that says so.
    is_emptied = final.parts and not parts and final.finish_reason not in ("length", "content_filter")
    if is_emptied or (ALL in words and not parts):
        changes["private"] = (ALL,)
    return shown.model_copy(update=changes)


def without_tokens(final: LlmResponse) -> LlmResponse:
    """Returns a final without its token ids and log probabilities, which spell out the original."""
    changes: dict[str, Any] = {"token_ids": None}
    if final.native and "logprobs" in final.native.data:
        data = {key: value for key, value in final.native.data.items() if key != "logprobs"}
        changes["native"] = final.native.model_copy(update={"data": data})
    return final.model_copy(update=changes)


def delta_with(delta: LlmResponse, parts: Sequence[Part]) -> LlmResponse:
    """Returns the delta with these parts and no token ids. Most deltas need no copy."""
    if len(parts) == len(delta.parts) == 1 and parts[0] is delta.parts[0] and not delta.token_ids:
        return delta
    return delta.model_copy(update={"parts": tuple(parts), "token_ids": None})
