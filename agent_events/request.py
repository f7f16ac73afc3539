"""A request for a model's turn, in canonical form."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from pydantic import Field

from agent_events.core.base_model import Json, JsonObject, Model, Strings, sparse
from agent_events.events import Answer, Message
from agent_events.parts import Native, qualified_name

__all__ = ["Context", "OutputFormat", "Request", "Tool", "ToolChoice"]


class Declaration(Model):
    """Where a Responses client declared a tool that is not a plain entry of its `tools`."""

    name: str
    """The tool's name as the client knows it."""
    namespace: JsonObject | None = None
    """The entry that holds the tool, without its `tools`."""
    in_history: bool = False
    """Whether an item of the input declares it, such as `additional_tools`."""


class Tool(Model):
    """A tool that the model may call."""

    name: str
    description: str | None = None
    parameters: JsonObject | None = None
    strict: bool | None = None
    eager: bool = False
    """Whether the client wants the arguments as they are written, at the risk of a cut call."""
    tool_type: str = "function"
    """`custom` takes free text. Any other word is a provider's built-in tool, declared whole in `native`."""
    native: Native | None = None
    declared: Declaration | None = sparse(None)

    @property
    def is_tool_search(self) -> bool:
        """Whether this is the tool through which a Responses client finds and loads more of its tools."""
        return self.tool_type == "tool_search" and bool(
            self.native and self.native.data.get("execution") == "client"
        )

    def within(self, namespace: Mapping[str, Any]) -> "Tool":
        """Returns the tool as a member of a namespace. Its name takes in the namespace's."""
        entry = {name: value for name, value in namespace.items() if name != "tools"}
        declared = Declaration(name=self.name, namespace=entry)
        return self.model_copy(
            update={"name": qualified_name(entry["name"], self.name), "declared": declared}
        )

    @classmethod
    def of(cls, tool: "Tool | Mapping[str, Any]") -> "Tool":
        """Makes a tool from its declaration in any provider's shape."""
        if isinstance(tool, Tool):
            return tool
        fields = tool.get("function") or tool.get("custom") or tool
        schemas = (fields.get(key) for key in ("parameters", "input_schema", "parametersJsonSchema"))
        return cls(
            name=fields.get("name") or fields["type"],
            description=fields.get("description"),
            parameters=next(filter(None, schemas), None),
            strict=fields.get("strict"),
            eager=bool(fields.get("eager_input_streaming") or tool.get("eager_input_streaming")),
            # Anthropic calls a function `custom`, but always gives it a schema.
            tool_type="custom" if tool.get("type") == "custom" and "input_schema" not in tool else "function",
        )


def tools_by_name(declared: Iterable[Tool | Mapping[str, Any]] | None) -> dict[str, Tool]:
    """Indexes tool declarations by name. A Gemini entry or a Responses namespace holds several."""
    tools: list[Tool] = []
    for entry in declared or ():
        try:
            fields = {} if isinstance(entry, Tool) else entry
            if fields.get("type") == "namespace":
                tools += (Tool.of(member).within(fields) for member in fields["tools"])
                continue
            tools += map(
                Tool.of, fields.get("functionDeclarations") or fields.get("function_declarations") or [entry]
            )
        except (AttributeError, KeyError) as error:
            raise TypeError(f"tools takes tool declarations, not {entry!r}.") from error
    return {tool.name: tool for tool in tools}


class ToolChoice(Model):
    """Whether the model may, must or must not call a tool. `names` narrows the choice to those tools."""

    mode: Literal["auto", "required", "none"] = "auto"
    names: Strings = ()


class OutputFormat(Model):
    """The answer must be JSON: any object, or one that fits `json_schema`."""

    json_schema: JsonObject | None = None
    name: str | None = None
    description: str | None = None
    strict: bool | None = None


class Context(Model):
    """Something that the client's application wants the model to know."""

    description: str
    value: str


class Request(Model):
    """The history, with any system prompt as its first messages, the tools on offer and the settings.

    A setting that is None is left to the provider.
    """

    messages: tuple[Message, ...] = ()
    tools: tuple[Tool, ...] = ()
    model: str | None = None
    stream: bool = False

    max_tokens: int | None = None
    max_tokens_name: str | None = Field(default=None, exclude=True, repr=False)
    """What a Chat client called it, if it used the older name, which alone some servers read."""
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    stop: Strings = ()
    tool_choice: ToolChoice | None = None
    parallel_tool_calls: bool | None = None
    output_format: OutputFormat | None = None
    reasoning_effort: str | None = None
    reasoning_budget: int | None = None
    """How many tokens the model may spend on reasoning."""

    include_usage: bool = False
    """Whether a Chat stream is to end with its usage. The other protocols always report it."""
    token_ids: bool = False
    previous_response_id: str | None = None
    """The response whose history comes before `messages`. Clear it once that history is filled in."""
    native: Native | None = None
    """The protocol that the request was read from, with those of its fields that we do not model."""
    headers: Mapping[str, str] = Field(default_factory=dict, exclude=True, repr=False)
    """The client's headers that may go on to its provider, such as `anthropic-beta`. Never credentials."""

    context: tuple[Context, ...] = ()
    # These are for the agent, and never go to a model.
    answers: tuple[Answer, ...] = ()
    state: Json = None
    props: Json = None
    """What the client's application passes to the agent: AG-UI's `forwardedProps`, or its like."""
