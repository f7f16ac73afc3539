"""Decodes the message or the deltas of a Chat choice."""

from typing import Any

from agent_events.parts import Native, Opaque, Signature
from agent_events.reading.turn import Turns
from agent_events.request import tools_by_name
from agent_events.translators.openai_chat.decoder.calls import CallRouter
from agent_events.translators.openai_chat.decoder.envelope import Envelope
from agent_events.translators.openai_chat.decoder.extras import ISSUER, Extras
from agent_events.translators.shared.decoding import response_fields
from agent_events.translators.shared.decoding.content import content_for

_COMMON_FIELDS = frozenset(("role", "content", "tool_calls"))


class ChatDecoder:
    """Decodes one choice of a Chat Completions response, streamed or whole, into a turn."""

    def __init__(self, turns: Turns) -> None:
        self._turn = turn = turns.begin()
        self._envelope = Envelope(turns, turn)
        self._content = content_for(turn, turns.options)
        self._calls = CallRouter(turn, set(tools_by_name(turns.options.get("tools"))))
        self._legacy_calls = CallRouter(turn, layout="function_call")
        self._extras = Extras(turn)
        self._signed: set[object] = set()
        self._reasoning_key = 0
        self._open_entry: object = None
        """The type and index of the entry of `reasoning_details` whose text is arriving."""
        self._had_deltas = False

    @staticmethod
    def recognizes(frame: Any) -> bool:
        if not isinstance(frame, dict) or not isinstance(choices := frame.get("choices"), list):
            return False
        if not choices:
            return frame.get("object") != "text_completion"
        first = choices[0]
        return isinstance(first, dict) and ("delta" in first or "message" in first or "text" not in first)

    def feed(self, frame: dict[str, Any]) -> None:
        self._envelope.feed(frame, self._read_choice)
        if "citations" in frame:
            self._extras.cite_urls(frame["citations"])

    def close(self) -> None:
        try:
            self._envelope.close()
        finally:
            self._content.close()
            self._extras.close()

    def _read_choice(self, choice: dict[str, Any]) -> bool:
        delta = choice.get("delta")
        whole = not delta
        if whole:
            # A Completions stream that opens with a chunk of no choices is taken for Chat.
            delta = choice.get("message") or {"content": choice.get("text")}
            if self._had_deltas:  # a closing message restates them, but may be the first to have the calls
                delta = (
                    {}
                    if self._calls.has_calls or self._legacy_calls.has_calls
                    else {"tool_calls": delta.get("tool_calls")}
                )
        if not delta:
            return False
        is_plain = _COMMON_FIELDS.issuperset(delta)
        had_more = not is_plain and self._read_reasoning(delta)
        if content := delta.get("content"):
            if type(content) is str:
                self._content.feed(content)
            else:
                self._read_blocks(content)
        if not is_plain:
            had_more |= self._read_rare_fields(delta, whole)
        if calls := delta.get("tool_calls"):
            self._calls.feed(calls, whole=whole)
        if content or calls:
            self._had_deltas |= not whole
            return True
        return had_more

    def _read_reasoning(self, delta: dict[str, Any]) -> bool:
        """Reads a delta's reasoning. The same text may come under several names, and counts once."""
        text = delta.get("reasoning_content") or delta.get("reasoning")
        details = delta.get("reasoning_details") or ()
        if text and not any(map(_new_text, details)):
            self._content.reasoning(text, self._reasoning_key)
        for detail in details:
            self._read_reasoning_detail(detail)
        for block in delta.get("thinking_blocks") or ():  # LiteLLM's, which carry Anthropic's signatures
            if value := block.get("signature") or block.get("data"):
                self._sign_reasoning(Signature(issuer="anthropic", value=value, encrypted="data" in block))
        return bool(text or details)

    def _read_reasoning_detail(self, detail: dict[str, Any]) -> None:
        labels = response_fields.only(detail, ("type", "id", "format", "index"))
        if text := _new_text(detail):
            entry = labels.get("type"), labels.get("index")
            self._reasoning_key += self._open_entry not in (None, entry)
            self._content.reasoning(text, self._reasoning_key)
            if entry != self._open_entry:
                self._open_entry = entry
                self._turn.annotate(
                    "reasoning", self._reasoning_key, native=Native(issuer=ISSUER, data=labels)
                )
        if value := detail.get("signature") or detail.get("data"):
            signature = Signature(issuer=ISSUER, value=value, encrypted=not detail.get("signature"))
            self._sign_reasoning(signature, Native(issuer=ISSUER, data=labels))

    def _sign_reasoning(self, signature: Signature, native: Native | None = None) -> None:
        """Signs the open block of reasoning, which ends it. An encrypted value is a block of its own."""
        if signature.value in self._signed:
            return
        self._signed.add(signature.value)
        self._open_entry = None
        self._reasoning_key += signature.encrypted
        self._turn.annotate("reasoning", self._reasoning_key, signature=signature, native=native)
        self._reasoning_key += 1

    def _read_blocks(self, blocks: list[Any]) -> None:
        """Reads content that is a list of typed blocks, as Mistral and FastDeploy send it."""
        if not isinstance(blocks, list):
            raise TypeError("content is neither text nor a list")
        for block in blocks:
            match block:
                case str():
                    self._content.feed(block)
                case {"type": "thinking", "thinking": str(text)}:
                    self._content.reasoning(text, self._reasoning_key)
                case {"type": "thinking", "thinking": pieces}:
                    for piece in pieces or ():
                        self._content.reasoning(piece.get("text") or "", self._reasoning_key)
                case {"type": "refusal", "refusal": text}:
                    self._turn.text(text, "refusal", refusal=True)
                case {"type": "image_url"}:
                    self._extras.add_image(block)
                case {"text": text}:
                    self._content.feed(text or "")
                case {"type": kind} if kind != "text":
                    self._turn.add(Opaque(issuer=ISSUER, block=block))

    def _read_rare_fields(self, delta: dict[str, Any], whole: bool) -> bool:
        turn = self._turn
        if blocks := delta.get("multimodal_content"):
            if not delta.get("content"):
                self._read_blocks(blocks)
            for block in blocks if not delta.get("completion_token_ids") else ():
                turn.token_ids(block.get("completion_token_ids") or ())
        if ids := delta.get("completion_token_ids"):
            turn.token_ids(ids)
        if refusal := delta.get("refusal"):
            turn.text(refusal, "refusal", refusal=True)
        if legacy_call := delta.get("function_call"):
            self._legacy_calls.feed([{"index": 0, "function": legacy_call}], whole=whole)
        return self._extras.feed(delta) or bool(blocks or refusal or legacy_call)


def _new_text(detail: dict[str, Any]) -> str:
    """Returns the new text in an entry of `reasoning_details`.

    Our own entries, which have a `text_length`, have none: they repeat what was sent as `reasoning_content`.
    """
    return "" if "text_length" in detail else detail.get("text") or detail.get("summary") or ""
