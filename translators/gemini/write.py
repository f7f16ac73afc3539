"""A Gemini `generateContent` body. The model and the choice to stream are in the URL."""

from collections.abc import Sequence

from agent_events.core import media
from agent_events.events import InputMessage, ToolResult
from agent_events.parts import File, Opaque, Part, ProviderResult, Reasoning, Text, ToolCall
from agent_events.request import Tool
from agent_events.translators.shared.metadata import without_nulls
from agent_events.translators.shared.write import files, repair
from agent_events.translators.shared.write.writer import Answered, Json, RequestWriter

UNSIGNED = "skip_thought_signature_validator"
"""Gemini demands a signature on a turn's first call, and takes this for calls that it did not make."""

_MODES = {"auto": "AUTO", "required": "ANY", "none": "NONE"}
_LEVELS = {"max": "HIGH", "xhigh": "HIGH"}


class GeminiWriter(RequestWriter):
    target = "gemini"

    def body(self) -> Json:
        prompts, contents = self.history(needs_message=True)
        contents = repair.joined(contents, "parts", ("model",))  # a call may only follow a user's content
        system = [part for prompt in prompts for part in self._input_parts(prompt)]
        choice = self.request.tool_choice
        is_required = choice is not None and choice.mode == "required"
        functions = [self._function(tool) for tool in self.tools(narrowed=not is_required)]
        calling: Json = {"mode": _MODES[choice.mode]} if choice and functions else {}
        if choice and choice.names and is_required:
            calling["allowedFunctionNames"] = choice.names
        if functions and self.request.parallel_tool_calls is False:
            self.lose("the setting parallel_tool_calls")
        return {
            "systemInstruction": {"parts": system} if system else None,
            "contents": self._with_user_first(contents),
            "tools": [{"functionDeclarations": functions}] if functions else None,
            "toolConfig": {"functionCallingConfig": calling} if calling else None,
            "generationConfig": self._generation_config() or None,
        }

    def _with_user_first(self, contents: list[Json]) -> list[Json]:
        """Puts a user's message before a history that begins with a call, as a trimmed one may."""
        if not (contents and any("functionCall" in part for part in contents[0]["parts"])):
            return contents
        self.lose("a history that begins with a call", "a user's message was put before it")
        return [{"role": "user", "parts": [{"text": "Continue."}]}, *contents]

    def _function(self, tool: Tool) -> Json:
        if tool.strict:
            self.lose("a tool's strict flag")
        fields = {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}
        return without_nulls(fields) | self.extras(tool.native)

    def _generation_config(self) -> Json:
        config = self.settings(
            max_tokens="maxOutputTokens",
            temperature="temperature",
            top_p="topP",
            top_k="topK",
            seed="seed",
            presence_penalty="presencePenalty",
            frequency_penalty="frequencyPenalty",
            stop="stopSequences",
            reasoning_effort=None,
            reasoning_budget=None,
        )
        if wanted := self.request.output_format:
            config["responseMimeType"] = "application/json"
            if wanted.json_schema is not None:
                config["responseJsonSchema"] = (
                    without_nulls({"description": wanted.description}) | wanted.json_schema
                )
        budget, effort = self.request.reasoning_budget, self.request.reasoning_effort
        if budget is not None and effort:
            self.lose("reasoning_effort beside a reasoning budget")
        if budget is not None or effort == "none":
            config["thinkingConfig"] = {"thinkingBudget": budget or 0, "includeThoughts": bool(budget)}
        elif effort:
            config["thinkingConfig"] = {
                "thinkingLevel": _LEVELS.get(effort, effort.upper()),
                "includeThoughts": True,
            }
        return config

    def write_input(self, message: InputMessage) -> list[Json]:
        if message.role != "user":
            self.lose("a system prompt after the first message", "it became a user's message")
        parts = self._input_parts(message)
        return [{"role": "user", "parts": parts}] if parts else []

    def _input_parts(self, message: InputMessage) -> list[Json]:
        parts = []
        for part in message.parts:
            if isinstance(part, Text):
                parts += [{"text": part.text, **self.extras(part.native)}] if part.text else []
            elif isinstance(part, File) and message.role == "user":
                parts.append(self._file(part))
            elif isinstance(part, Opaque) and part.issuer == self.target:
                parts.append(part.block)
            else:
                self.foreign_input(part, message.role)
        if message.author:
            self.lose("an author's name")
        return parts

    def _file(self, file: File) -> Json:
        self.extras(file.native)
        kind = media.media_type(file)
        typed = {"mimeType": kind} if kind and not kind.endswith("/*") else {}
        if file.data is None:
            return {"fileData": {**typed, "fileUri": file.url or self.file_id(file)}}
        if not typed:
            self.refuse(files.described(file))
        return {"inlineData": {**typed, "data": file.data}}

    def write_turn(self, parts: Sequence[Part]) -> list[Json]:
        written = [block for part in parts if (block := self._signed(part))]
        first_call = next((block for block in written if "functionCall" in block), None)
        if first_call is not None:
            first_call.setdefault("thoughtSignature", UNSIGNED)
        return [{"role": "model", "parts": written}] if written else []

    def _signed(self, part: Part) -> Json | None:
        if isinstance(part, Opaque) and part.issuer == self.target:
            return dict(part.block)
        if not isinstance(part, Text | Reasoning | ToolCall | ProviderResult | File):
            self.leave_out(part)
            return None
        signature = self.own_signature(part)
        block = self._part(part, is_signed=signature is not None)
        return block | {"thoughtSignature": signature} if block and signature else block

    def _part(self, part: Part, *, is_signed: bool) -> Json | None:
        match part:
            case Text():
                if part.citations:
                    self.lose("a citation")
                return {"text": part.text} if part.text or is_signed else None
            case Reasoning() if is_signed:
                return {"text": part.text, "thought": True}
            case Reasoning():
                self.lose("reasoning that it did not sign")
                return None
            case ToolCall(executor="client"):
                return {"functionCall": {**self._id(part), "name": part.name, "args": part.parsed_arguments}}
            case ToolCall() | ProviderResult() if native := self.own(part.native):
                return dict(native)
            case File() if part.location and "*" not in (media.media_type(part) or "*"):
                return self._file(part)
        self.leave_out(part)
        return None

    def _id(self, call: ToolCall) -> Json:
        """Returns the call's id if Gemini gave it. Gemini pairs other calls with their results by order."""
        return without_nulls({"id": self.own(call.native).get("id")})

    def write_results(self, answered: Answered) -> list[Json]:
        responses = [
            {"functionResponse": {**self._id(call), "name": call.name, "response": self._response(result)}}
            for call, result in answered
        ]
        attached = [self._file(file) for _, result in answered for file in self.files_after_text(result)]
        return [{"role": "user", "parts": responses + attached}]

    def _response(self, result: ToolResult) -> Json:
        self.extras(result.native)
        return {"error" if result.is_error else "output": result.output}
