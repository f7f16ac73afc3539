"""A Chat Completions request."""

from itertools import accumulate, pairwise

from agent_events.core.json import as_text
from agent_events.parts import File, Native, Opaque, Part, Reasoning, Signature, Text, ToolCall
from agent_events.request import Request
from agent_events.translators.shared import markers
from agent_events.translators.shared.read import openai
from agent_events.translators.shared.read.fields import Fields
from agent_events.translators.shared.read.history_builder import HistoryBuilder, tool_call

PROTOCOL = "openai-chat"


def read(body: Fields) -> Request:
    builder = HistoryBuilder()
    for message in body.each("messages", required=True):
        _read_message(message, builder)
    settings = openai.settings(body, PROTOCOL)
    old_limit, limit = body.get("max_tokens", int), body.get("max_completion_tokens", int)
    return Request(
        messages=builder.messages,
        **settings,
        max_tokens=old_limit if limit is None else limit,
        max_tokens_name="max_tokens" if limit is None and old_limit is not None else None,
        output_format=openai.output_format(body, "response_format"),
        reasoning_effort=body.get("reasoning_effort", str),
        include_usage=bool(body.child("stream_options").get("include_usage", bool) and settings["stream"]),
        native=Native(issuer=PROTOCOL, data=body.rest()),
    )


def _read_message(message: Fields, builder: HistoryBuilder) -> None:
    role = message.one_of("role", "system", "developer", "user", "assistant", "tool")
    message_id, name = message.get("id", str), message.get("name", str)
    parts = [_part(block) for block in message.blocks("content", required=role != "assistant")]
    if role == "tool":
        call_id = message.need("tool_call_id", str)
        extras = message.rest()
        for part in parts:  # the texts become one, which takes a cache mark from any of them
            if isinstance(part, Text) and part.native:
                extras["content"] = part.native.data
        native = Native(issuer=PROTOCOL, data=extras) if extras else None
        builder.add_result(call_id, parts, message_id=message_id, name=name, native=native)
        return
    if role == "assistant":
        parts = [*_reasoning(message), *(part for part in parts if part != Text(text=""))]
        if refusal := message.get("refusal", str):
            parts.append(Text(text=refusal, refusal=True))
        parts += map(_call, message.each("tool_calls"))
        message.skip("annotations", "parsed")  # a response has these, and a request may not
        # A client sends a response's audio back whole, and a request takes only its id.
        if audio_id := (message.get("audio", dict) or {}).get("id"):
            parts.append(markers.message_fields_part(PROTOCOL, {"audio": {"id": audio_id}}))
    # A turn's author is never sent to a provider, so a client's `name` for one is also kept as a field.
    if rest := message.rest() | ({"name": name} if name and role == "assistant" else {}):
        parts.append(markers.message_fields_part(PROTOCOL, rest))
    builder.add_message(role, parts, message_id, name)


def _part(block: Fields) -> Part:
    match block.need("type", str):
        case "text":
            return Text(text=block.need("text", str), native=block.native(PROTOCOL))
        case "refusal":
            return Text(text=block.need("refusal", str), refusal=True)
        case "image_url" if block.has("image_url", str):
            return openai.file(block, block, PROTOCOL, url_key="image_url", media_type="image/*")
        case "image_url" | "video_url" | "audio_url" as kind:
            media_type = kind.replace("_url", "/*")
            return openai.file(block.child(kind), block, PROTOCOL, url_key="url", media_type=media_type)
        case "file":
            return openai.file(block.child("file"), block, PROTOCOL, url_key="file_url")
        case "input_audio":
            audio = block.child("input_audio")
            data, subtype = audio.need("data", str), audio.need("format", str)
            media_type = "audio/mpeg" if subtype == "mp3" else f"audio/{subtype}"
            return File(media_type=media_type, data=data, native=block.native(PROTOCOL))
    return Opaque(issuer=PROTOCOL, block=block.given)


def _reasoning(message: Fields) -> list[Reasoning]:
    """Reads a message's reasoning. The same text may come under several names, and counts once."""
    texts = [message.get(key, str) for key in ("reasoning_content", "reasoning")]
    entries = message.each("reasoning_details")
    lengths = [entry.get("text_length", int) or 0 for entry in entries]
    details = list(map(_detail, entries))
    text = next(filter(None, texts), "")
    if text and not (texts[0] or entries):
        return [Reasoning(text=text, native=markers.IN_REASONING_FIELD)]
    # The client has joined all the texts. Our entries say how much of that each signature covers.
    if text and sum(lengths) == len(text):
        spans = zip(details, pairwise(accumulate([0, *lengths])), strict=True)
        return [
            part.model_copy(update={"text": part.text or text[start:end]}) for part, (start, end) in spans
        ]
    if any(entry.has("text_length") for entry in entries):  # some text was not kept, or never signed
        pairs = zip(details, lengths, strict=True)
        details = [part if len(part.text) == length else _orphaned(part) for part, length in pairs]
        return _among(text, details)
    if not text or any(part.text for part in details):
        return details
    signed = [part for part in details if part.signature and not part.signature.encrypted]
    if len(signed) == 1:
        return [part.model_copy(update={"text": text}) if part is signed[0] else part for part in details]
    return [Reasoning(text=text), *map(_orphaned, details)]


def _among(text: str, details: list[Reasoning]) -> list[Reasoning]:
    """Interleaves the details with the stretches of `text` that none of them holds."""
    parts, start = [], 0
    for part in details:
        if (found := text.find(part.text, start)) < 0:
            return details
        parts += [Reasoning(text=text[start:found]), part]
        start = found + len(part.text)
    return [part for part in (*parts, Reasoning(text=text[start:])) if part.text or part.signature]


def _orphaned(part: Reasoning) -> Reasoning:
    """Marks a signature whose text is lost, so that it is never sent on: a provider would refuse it."""
    if part.signature is None or part.signature.encrypted:
        return part
    return Reasoning(text="", signature=Signature(issuer="unknown", value=part.signature.value))


def _detail(detail: Fields) -> Reasoning:
    text = detail.get("text", str) or detail.get("summary", str) or ""
    key = "data" if detail.has("data") else "signature"
    part = detail.signed(key, PROTOCOL, text, encrypted=key == "data")
    if part.signature and part.signature.issuer != PROTOCOL:
        return part
    return part.model_copy(update={"native": detail.native(PROTOCOL)})


def _call(call: Fields) -> ToolCall:
    kind = "custom" if call.has("custom") and call.whole.get("type") != "function" else "function"
    inner = call.child(kind)
    arguments = inner.any("input" if kind == "custom" else "arguments")
    return tool_call(
        call.need("id", str),
        inner.need("name", str),
        "" if arguments is None else as_text(arguments),
        tool_type=kind,
        signature=call.child("extra_content").child("google").signed("thought_signature", "gemini").signature,
    )
