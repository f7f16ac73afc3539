"""What Chat and Responses bodies share. Chat nests under the type's name what Responses keeps flat."""

from abc import abstractmethod

from agent_events.request import Tool
from agent_events.translators.shared.merging import merged
from agent_events.translators.shared.metadata import without_nulls
from agent_events.translators.shared.write import schemas
from agent_events.translators.shared.write.tools import grammar_of
from agent_events.translators.shared.write.writer import Json, RequestWriter


class OpenAiWriter(RequestWriter):
    takes_custom_tools = True

    @abstractmethod
    def typed(self, kind: str, fields: Json) -> Json: ...

    @abstractmethod
    def function_fields(self, tool: Tool) -> Json: ...

    def common_fields(self) -> Json:
        request, tools = self.request, self.write_tools()
        fields: Json = {"model": request.model, "stream": request.stream or None}
        if tools or not self.knows_all_tools:  # the other two are refused without tools
            fields["tools"] = tools or None
            fields["tool_choice"] = self._tool_choice()
            fields["parallel_tool_calls"] = request.parallel_tool_calls
        return fields

    def write_tools(self) -> list[Json]:
        return [self.write_tool(tool) for tool in self.tools()]

    def strict(self, wanted: bool | None, schema: Json | None) -> bool | None:
        """Returns the `strict` flag. Anthropic enforces some schemas that OpenAI would refuse as strict."""
        is_anthropics = self.request.native is not None and self.request.native.issuer == "anthropic"
        if wanted and is_anthropics and not schemas.fits_openais_strict_mode(schema or {}):
            self.lose("a strict schema with optional properties", "it is not enforced")
            return False
        return wanted

    def name_of(self, tool: Tool) -> Json:
        """Returns the fields by which a choice names the tool."""
        return {"name": tool.name}

    def write_tool(self, tool: Tool) -> Json:
        fields = without_nulls({"name": self.name_of(tool)["name"], "description": tool.description})
        if tool.tool_type == "function":
            fields |= self.function_fields(tool)
        elif tool.tool_type != "custom":
            return self.own(tool.native)
        elif tool.native and tool.native.issuer != self.target and (grammar := grammar_of(tool)):
            return self.typed("custom", fields | {"format": self.typed("grammar", grammar)})
        return merged(self.typed(tool.tool_type, fields), self.extras(tool.native))

    def _tool_choice(self) -> Json | str | None:
        choice = self.request.tool_choice
        if choice is None or choice.mode == "none" or not choice.names:
            return choice.mode if choice else None
        tools = {tool.name: tool for tool in self.tools()}
        named = (tools.get(name) or Tool(name=name) for name in choice.names)
        chosen = [self.typed(tool.tool_type, self.name_of(tool)) for tool in named]
        if choice.mode == "required" and len(chosen) == 1:
            return chosen[0]
        return self.typed("allowed_tools", {"mode": choice.mode, "tools": chosen})

    def output_format(self) -> Json | None:
        wanted = self.request.output_format
        if wanted is None or wanted.json_schema is None:
            return {"type": "json_object"} if wanted else None
        fields = {"name": wanted.name or "response", "schema": wanted.json_schema}
        strict = self.strict(wanted.strict, wanted.json_schema)
        fields |= without_nulls({"description": wanted.description, "strict": strict})
        return self.typed("json_schema", fields)
