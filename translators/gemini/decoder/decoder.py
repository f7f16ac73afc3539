"""Decodes the parts of a Gemini candidate. A chunk and a whole response have the same shape."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

from agent_events.core import failures
from agent_events.core.json import as_text
from agent_events.core.limits import DEFAULT_LIMITS
from agent_events.core.logs import logger
from agent_events.events import FinishReason, Usage
from agent_events.parts import File, Native, Opaque, ProviderResult, Signature
from agent_events.reading.turn import OpenCall, Turns
from agent_events.translators.gemini.decoder.grounding import METADATA, Grounding
from agent_events.translators.gemini.decoder.partial_args import PartialArgs
from agent_events.translators.gemini.decoder.spelling import to_wire_format
from agent_events.translators.shared.decoding.choices import ChoicePicker
from agent_events.translators.shared.decoding.endings import failed_ending
from agent_events.translators.shared.decoding.usage import merge_usage, stated_cost, tier_of

ISSUER = "gemini"
_MODALITIES = {"AUDIO": "audio", "IMAGE": "image", "DOCUMENT": "image", "VIDEO": "video"}
_MODALITY_COUNTS = {
    "promptTokensDetails": "input_{}_tokens",
    "toolUsePromptTokensDetails": "input_{}_tokens",
    "cacheTokensDetails": "cache_{}_read_tokens",
    "candidatesTokensDetails": "output_{}_tokens",
}
_OWN_FIELDS = frozenset(("candidates", "promptFeedback", "usageMetadata", "prompt_feedback"))
_FILTERS = (
    "SAFETY",
    "RECITATION",
    "LANGUAGE",
    "BLOCKLIST",
    "PROHIBITED_CONTENT",
    "SPII",
    "MODEL_ARMOR",
    "ESCALATION",
    "IMAGE_SAFETY",
    "IMAGE_PROHIBITED_CONTENT",
    "IMAGE_RECITATION",
)
# Any other reason, such as MALFORMED_FUNCTION_CALL, is a failure.
_REASONS: dict[str, FinishReason] = {"STOP": "stop", "MAX_TOKENS": "length", "CONTINUATION": "paused"}
_REASONS |= dict.fromkeys(_FILTERS, "content_filter")
_PROSE_FIELDS = frozenset(("text", "thought", "thoughtSignature"))


class GeminiDecoder:
    """Decodes one candidate of a Gemini response, streamed or whole, into a turn."""

    ignores_done = True

    def __init__(self, turns: Turns) -> None:
        self._turn = turn = turns.begin()
        turn.provider = "gcp.gemini"
        self._limits = turns.options.get("limits") or DEFAULT_LIMITS
        self._picker = ChoicePicker(turns.options.get("choice"))
        self._grounding = Grounding(turn)
        self._usage: dict[str, Any] = {}
        self._response_id: object = None
        # Pieces of text, or of thought, are one part until something else comes between them.
        self._key = 0
        self._is_thought = False
        self._is_signed = False
        self._texts: dict[Hashable, list[str]] = {}
        self._streaming: tuple[OpenCall, PartialArgs] | None = None
        self._provider_call: OpenCall | None = None
        self._shows_its_searches = False

    @staticmethod
    def recognizes(frame: Any) -> bool:
        return isinstance(frame, dict) and not _OWN_FIELDS.isdisjoint(frame)

    def feed(self, frame: dict[str, Any]) -> None:
        turn = self._turn
        if "responseId" not in frame:
            frame = to_wire_format(frame)
        if frame.get("candidates") and (response_id := frame.get("responseId")):
            if self._response_id not in (None, response_id) and (self._key or self._texts or turn.has_ending):
                self._end_at_second_response()
                return
            self._response_id = response_id
        turn.identify(frame.get("responseId"), frame.get("modelVersion"))
        usage = frame.get("usageMetadata") or {}
        prompt, answer = usage.get("promptTokenCount"), usage.get("candidatesTokenCount")
        if prompt and (answer or prompt != self._usage.get("promptTokenCount")):
            self._usage = dict(usage)  # recounted, so a missing count is really zero
        elif prompt or answer:
            merge_usage(self._usage, usage)
        for candidate in self._picker.pick(frame.get("candidates") or []):
            self._read_candidate(candidate)
        if error := frame.get("error"):
            turn.fail(failures.from_provider(error))
        elif reason := _stated((frame.get("promptFeedback") or {}).get("blockReason")):
            turn.finish_reason("content_filter", reason)

    def close(self) -> None:
        if self._usage:
            self._turn.usage = _read_usage(self._usage)
        self._grounding.cite(self._texts)
        if not self._shows_its_searches:
            self._grounding.report_tools()
        self._picker.close()

    def _end_at_second_response(self) -> None:
        if self._turn.has_ending:
            logger.warning("The input holds a second response, which was not read")
            self._turn.end_marker()
        else:  # a proxy tried again, so the first will never end
            self._turn.fail(failures.TRUNCATED)

    def _read_candidate(self, candidate: dict[str, Any]) -> None:
        for part in (candidate.get("content") or {}).get("parts") or ():
            self._read_part(part if len(part) == 1 and "text" in part else to_wire_format(part))
        if not METADATA.isdisjoint(candidate):
            self._grounding.feed(to_wire_format(candidate))
        word = _stated(candidate.get("finishReason"))
        if word in _REASONS:
            if word == "STOP":
                self._end_streaming_call()
            self._turn.finish_reason(_REASONS[word], word)
        elif word:
            self._turn.fail(failed_ending(word, candidate.get("finishMessage")), word)

    def _read_part(self, part: dict[str, Any]) -> None:
        value = part.get("thoughtSignature")
        signature = Signature(issuer=ISSUER, value=value) if value else None
        if part.get("text") or _PROSE_FIELDS.issuperset(part):
            self._read_prose(part.get("text") or "", bool(part.get("thought")), signature)
            if part.keys().isdisjoint(("functionCall", "inlineData", "fileData")):
                return
            signature = None
        if "functionCall" in part:
            self._read_function_call(part["functionCall"], signature)
            return
        self._begin_part()
        native = Native(issuer=ISSUER, data={name: part[name] for name in part if name != "thoughtSignature"})
        match part:
            case {"executableCode": code}:
                arguments = {"language": code.get("language"), "code": code.get("code")}
                self._provider_runs("code_execution", code.get("id"), arguments, signature, native)
            case {"toolCall": call}:
                self._shows_its_searches = True
                name = call.get("toolName") or call.get("toolType", "tool").lower()
                self._provider_runs(name, call.get("id"), call.get("args", {}), signature, native)
            case {"codeExecutionResult": result}:
                failed = result.get("outcome", "OUTCOME_OK") != "OUTCOME_OK"
                self._add_result(result.get("id"), result.get("output"), failed, signature, native)
            case {"toolResponse": result}:
                self._add_result(result.get("id"), result.get("response"), False, signature, native)
            case {"inlineData": file} | {"fileData": file}:
                self._turn.add(
                    File(
                        media_type=file.get("mimeType"),
                        name=file.get("displayName"),
                        data=file.get("data"),
                        url=file.get("fileUri"),
                        signature=signature,
                    )
                )
            case _:
                self._turn.add(Opaque(issuer=ISSUER, block=part))

    def _begin_part(self) -> None:
        self._key += 1
        self._is_signed = False

    def _read_prose(self, text: str, is_thought: bool, signature: Signature | None) -> None:
        if not (text or signature):
            return
        if is_thought != self._is_thought or (signature and self._is_signed):
            self._is_thought = is_thought
            self._begin_part()
        if is_thought:
            self._turn.reasoning(text, self._key)
        elif text:
            self._turn.text(text, self._key)
            self._texts.setdefault(self._key, []).append(text)
        if signature:
            self._is_signed = True
            self._turn.annotate("reasoning" if is_thought else "text", self._key, signature=signature)

    def _read_function_call(self, fields: dict[str, Any], signature: Signature | None) -> None:
        turn, name, call_id = self._turn, fields.get("name"), fields.get("id")
        goes_on = self._streaming and (not name or (call_id and call_id == self._streaming[0].provider_id))
        if not goes_on and (name or "args" in fields or "partialArgs" in fields):
            self._end_streaming_call()
            self._begin_part()
            call = turn.open_call(name, call_id)
            call.native = Native(issuer=ISSUER, data={"id": call_id}) if call_id else None
            self._streaming = call, PartialArgs(self._limits)
        if self._streaming is None:
            return
        call, partial_args = self._streaming
        call.signature = signature or call.signature
        if arguments := fields.get("args"):
            turn.arguments(call, as_text(arguments))
        for arg in fields.get("partialArgs", ()):
            turn.spend(len(as_text(arg)))
            turn.arguments(call, partial_args.add(arg))
        if not (fields.get("willContinue") or (partial_args.in_mid_string and "partialArgs" in fields)):
            partial_args.in_mid_string = False
            self._end_streaming_call()

    def _end_streaming_call(self) -> None:
        if self._streaming:
            (call, partial_args), self._streaming = self._streaming, None
            if partial_args.in_mid_string:
                self._turn.end_call(call, "incomplete")
            else:
                self._turn.arguments(call, partial_args.end() or ("" if call.arguments.started else "{}"))
                self._turn.end_call(call)

    def _provider_runs(
        self, name: str, call_id: str | None, arguments: object, signature: Signature | None, native: Native
    ) -> None:
        tool_type = "executableCode" if "executableCode" in native.data else "toolCall"
        call = self._turn.open_call(name, call_id, executor="provider", tool_type=tool_type)
        call.signature, call.native = signature, native
        self._turn.arguments(call, as_text(arguments))
        self._turn.end_call(call)
        self._provider_call = call

    def _add_result(
        self, call_id: str | None, output: object, failed: bool, signature: Signature | None, native: Native
    ) -> None:
        """Adds the result of a tool that Gemini ran. One with no id answers the call before it."""
        call_id = call_id or (self._provider_call.call_id if self._provider_call else "")
        self._turn.add(
            ProviderResult(
                call_id=call_id, output=output, is_error=failed, signature=signature, native=native
            )
        )


def _stated(reason: str | None) -> str:
    """Returns a reason in upper case, or "" if it is unset.

    Servers that print default values spell that `..._UNSPECIFIED`.
    """
    return "" if not reason or (word := reason.upper()).endswith("_UNSPECIFIED") else word


def _read_usage(usage: dict[str, Any]) -> Usage:
    thoughts = usage.get("thoughtsTokenCount")
    return Usage(
        input_tokens=(usage.get("promptTokenCount") or 0) + (usage.get("toolUsePromptTokenCount") or 0),
        output_tokens=(usage.get("candidatesTokenCount") or 0) + (thoughts or 0),
        cache_read_tokens=usage.get("cachedContentTokenCount"),
        reasoning_tokens=thoughts,
        cost=stated_cost(usage),
        tier=tier_of(usage.get("serviceTier"), usage.get("trafficType")),
        **_by_modality(usage),
    )


def _by_modality(usage: dict[str, Any]) -> dict[str, Any]:
    """Counts the tokens of audio, images and video. A document's pages count as images."""
    counts: Counter[str] = Counter()
    for field, name in _MODALITY_COUNTS.items():
        for each in usage.get(field) or ():
            if modality := _MODALITIES.get(each.get("modality")):
                counts[name.format(modality)] += each.get("tokenCount") or 0
    return dict(counts)
