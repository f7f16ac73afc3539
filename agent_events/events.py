"""The canonical events: `LlmResponse` for the model's turns, and the few that a run adds."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar, cast, get_args

from pydantic import AfterValidator, ConfigDict, Field, FiniteFloat, model_validator
from pydantic.json_schema import SkipJsonSchema

from agent_events.core.base_model import Json, JsonObject, Model, Strings, sparse
from agent_events.core.ids import new_id
from agent_events.parts import File, Native, Part, Reasoning, Text, ToolCall

__all__ = [
    "Activity",
    "ActivityPatch",
    "Answer",
    "Approval",
    "Checkpoint",
    "Custom",
    "Data",
    "Event",
    "Failure",
    "InputMessage",
    "Interrupt",
    "LlmResponse",
    "Message",
    "Revision",
    "RunEnd",
    "RunStart",
    "StatePatch",
    "StateSnapshot",
    "Step",
    "SubagentEnd",
    "SubagentStart",
    "Timing",
    "ToolResult",
    "Usage",
]

FinishReason = Literal["stop", "tool_calls", "length", "content_filter", "paused", "cancelled", "error"]
Outcome = Literal["completed", "input_required", "cancelled", "failed"]
# Some servers send -1 for unknown. The upper bound keeps any sum within what JavaScript and SQL can hold.
Count = Annotated[int, AfterValidator(lambda count: min(max(count, 0), 2**40))]


class Usage(Model):
    """Inclusive totals: the cache counts are shares of the input, and reasoning is a share of the output."""

    input_tokens: Count = 0
    output_tokens: Count = 0
    cache_read_tokens: Count | None = None
    cache_write_tokens: Count | None = None
    reasoning_tokens: Count | None = None
    cost: FiniteFloat | None = sparse(None)
    """In US dollars, where the provider states it."""
    # The rest is what may have a price of its own. The counts have the names that genai-prices gives them.
    tier: str | None = sparse(None)
    """How the request was served, such as `priority`, `flex`, `fast` or `batch`, unless in the usual way."""
    cache_write_1h_tokens: Count | None = sparse(None)
    input_audio_tokens: Count | None = sparse(None)
    input_image_tokens: Count | None = sparse(None)
    input_video_tokens: Count | None = sparse(None)
    cache_audio_read_tokens: Count | None = sparse(None)
    cache_image_read_tokens: Count | None = sparse(None)
    cache_video_read_tokens: Count | None = sparse(None)
    output_audio_tokens: Count | None = sparse(None)
    output_image_tokens: Count | None = sparse(None)
    output_video_tokens: Count | None = sparse(None)
    web_searches: Count | None = sparse(None)

    def __add__(self, other: "Usage") -> "Usage":
        ours, more = (each.model_dump(exclude_none=True, exclude={"tier"}) for each in (self, other))
        sums = {name: ours.get(name, 0) + count for name, count in more.items()}
        return Usage(**ours | sums, tier=other.tier or self.tier)


class Timing(Model):
    """Seconds from the start of the request."""

    time_to_first_text: FiniteFloat | None = None
    time_to_first_chunk: FiniteFloat | None = None
    duration: FiniteFloat
    time_to_calls: tuple[FiniteFloat, ...] = ()
    """When each tool call began, in the order of the parts."""
    started_at: FiniteFloat | None = None
    """The start of the request, as Unix time."""


class Failure(Model):
    """Why a turn or a run failed. `code` and `message` are safe to show to a client."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    code: str
    message: str
    retryable: bool = False
    param: str | None = sparse(None)
    """The field of the request that the provider blamed."""
    exception_type: str | None = sparse(None)
    """The name of the exception's class. It is for operators, and no client gets it."""
    status: SkipJsonSchema[int | None] = Field(default=None, exclude=True, repr=False)
    """The HTTP status that the provider answered with, if it did. It is never serialised or compared."""
    exception: SkipJsonSchema[BaseException | None] = Field(default=None, exclude=True, repr=False)
    """The original exception, if there was one. It is never serialised or compared."""

    def for_client(self) -> dict[str, str | bool]:
        """Returns the fields that a client may see."""
        return {"code": self.code, "message": self.message, "retryable": self.retryable}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Failure) and self.for_client() == other.for_client()

    def __hash__(self) -> int:
        return hash((self.code, self.message))


class _PossibleInput(Model):
    """An event that a run can be given, as well as publish."""

    is_input: bool = sparse(False)
    """Set by the run on what it was given, at its start or later, and never on the agent's own work.

    It is not compared, so a message that you give to a run equals the one in the run's history.
    """

    def _compared(self) -> dict[str, object]:
        return vars(self) | {"is_input": False}

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._compared() == other._compared()

    def __hash__(self) -> int:
        return hash(frozenset(self._compared().items()))


class _Content(_PossibleInput):
    parts: tuple[Part, ...] = ()

    @model_validator(mode="after")
    def _number_parts(self) -> Self:
        """The parts of a whole message that was built by hand may all have the default index."""
        if len({part.index for part in self.parts}) < len(self.parts) and not vars(self).get("partial"):
            numbered = (part.model_copy(update={"index": index}) for index, part in enumerate(self.parts))
            vars(self)["parts"] = tuple(numbered)
        return self

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def reasoning(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Reasoning))

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        """Every whole call, whatever its status and whoever runs it."""
        return tuple(part for part in self.parts if isinstance(part, ToolCall))

    @property
    def runnable_calls(self) -> tuple[ToolCall, ...]:
        return tuple(call for call in self.calls if call.runnable)


class LlmResponse(_Content):
    """One event of a turn: a delta with what is new (`partial`), or the one final with everything."""

    type: Literal["llm_response"] = "llm_response"
    response_id: str
    message_id: str
    partial: bool
    author: str | None = None
    model: str | None = None
    token_ids: tuple[int, ...] | None = None
    subagent_id: str | None = sparse(None)
    """Set on a subagent's events. They are stored and counted, but are no part of the run's history."""
    private: Strings = sparse(())
    """What of this event no client may get, in the words of `--hide`, such as `tool-args:search`."""
    requested_model: str | None = sparse(None)
    """The model that was asked for, which may be an alias of `model`."""
    # The rest is set on the final only.
    provider: str | None = None
    is_local: bool = sparse(False)
    """Whether the answer came from this machine, so that no hosted model's price applies."""
    finish_reason: FinishReason | None = None
    provider_finish_reason: str | None = None
    usage: Usage | None = None
    error: Failure | None = None
    timing: Timing | None = None
    lost_token_ids: int = 0
    """How many ids the engine generated and never sent."""
    native: Native | None = sparse(None)
    """Fields of the provider's response that we do not model. Only a client of its protocol gets them."""

    @property
    def role(self) -> Literal["assistant"]:
        return "assistant"


class InputMessage(_Content):
    """A message given to a run. The role `assistant` is for earlier turns that a client sends back."""

    type: Literal["input_message"] = "input_message"
    message_id: str = Field(default_factory=new_id)
    role: Literal["system", "developer", "user", "assistant"] = "user"
    replaces_prompt: bool = sparse(False)
    """Set on a system prompt that changed in mid-conversation. The model got it before all the rest."""
    author: str | None = None
    subagent_id: str | None = sparse(None)
    private: Strings = sparse(())


class ToolResult(_PossibleInput):
    """The answer to a call that the client or the agent ran."""

    type: Literal["tool_result"] = "tool_result"
    message_id: str = Field(default_factory=new_id)
    call_id: str
    name: str | None = None
    output: Json = None
    files: tuple[File, ...] = ()
    is_error: bool = False
    provisional: bool = sparse(False)
    """Set on a result such as "pending". The client may still send the call's real one."""
    duration: FiniteFloat | None = sparse(None)
    """Seconds that the tool ran, if `Run.call_tool` ran it."""
    author: str | None = None
    native: Native | None = None
    subagent_id: str | None = sparse(None)
    private: Strings = sparse(())

    @property
    def role(self) -> Literal["tool"]:
        return "tool"


class RunStart(Model):
    type: Literal["run_start"] = "run_start"
    session_id: str = Field(default_factory=new_id)
    """It is unique in the store, so an agent may key its own memory on it. Clients are shown `thread`."""
    thread_id: str | None = sparse(None)
    """The id that the client gave, where the session has another, since thread ids are unique by owner."""
    run_id: str = Field(default_factory=new_id)
    task_id: str | None = None
    """Joins the runs that continue one piece of work, as those of an A2A task do."""
    author: str | None = None
    kept_messages: int | None = None
    """Set when the client edited or shortened the history: the run goes on from this many messages."""
    parent_run_id: str | None = sparse(None)
    """Set when the session switches to another branch: the run goes on from the end of that run."""
    forked_from: str | None = sparse(None)
    """Set on a session's first run, if the session branched off another: that session's id."""
    request_hash: str | None = sparse(None)
    """On the provider routes, a hash of the history that the client sent."""
    trace_id: str | None = sparse(None)
    """The run's OpenTelemetry trace. It is for operators, and no client gets it."""
    traceparent: str | None = sparse(None)
    """The run's span in that trace, in W3C's form. A worker that takes the run over goes on beneath it."""

    @property
    def thread(self) -> str:
        """The id by which clients know the session."""
        return self.thread_id or self.session_id

    def in_session(self, session_id: str, thread_id: str) -> Self:
        """Returns this start with a session's ids, or itself if it has them."""
        if (self.session_id, self.thread) == (session_id, thread_id):
            return self
        differing = None if thread_id == session_id else thread_id
        return self.model_copy(update={"session_id": session_id, "thread_id": differing})


class StateSnapshot(_PossibleInput):
    type: Literal["state_snapshot"] = "state_snapshot"
    state: Json
    author: str | None = None


class StatePatch(Model):
    """A change of state, as JSON Patch."""

    type: Literal["state_patch"] = "state_patch"
    patch: tuple[JsonObject, ...]
    author: str | None = None


class Step(Model):
    type: Literal["step"] = "step"
    name: str
    finished: bool = False
    author: str | None = None
    subagent_id: str | None = sparse(None)


class Interrupt(Model):
    """A question that the run leaves open, such as an approval. A later run brings the `Answer`."""

    type: Literal["interrupt"] = "interrupt"
    interrupt_id: str = Field(default_factory=new_id)
    reason: str
    message: str | None = None
    call_id: str | None = None
    response_schema: JsonObject | None = None
    author: str | None = None
    payload: Json = sparse(None)
    """The question as data, for a client that draws its own card."""
    subagent_id: str | None = sparse(None)


class Approval(NamedTuple):
    """What an answer says about running a call."""

    is_given: bool
    reason: str | None = None
    edited_arguments: dict[str, Any] | None = None

    @property
    def denial(self) -> str:
        """What the model is told in place of the result."""
        return f"The user denied this call: {self.reason}" if self.reason else "The user denied this call."


class Answer(_PossibleInput):
    type: Literal["answer"] = "answer"
    interrupt_id: str
    payload: Json = None
    cancelled: bool = False
    by: str | None = sparse(None)
    """The caller who gave it. The server sets it."""
    read_from: str | None = sparse(None)
    """The id of the plain message that it was read from, by which that is known if it comes again."""

    @property
    def approval(self) -> Approval:
        """Reads `{"approved": true}`, `true` or a plain yes. Whatever is unclear must not run the tool."""
        fields = self.payload if isinstance(self.payload, dict) else {"approved": self.payload}
        fields = fields if "approved" in fields else _fields_of_decision(fields)
        said, reason, edited = fields.get("approved"), fields.get("reason"), fields.get("editedArgs")
        is_yes = said is True or (isinstance(said, str) and said.lower() in ("yes", "approve", "approved"))
        return Approval(
            is_yes and not self.cancelled,
            reason if isinstance(reason, str) else None,
            edited if isinstance(edited, dict) else None,
        )


def _fields_of_decision(fields: JsonObject) -> JsonObject:
    """Reads a decision of LangChain's middleware, which pages that were written for LangGraph send."""
    match fields:
        case {"decisions": [dict() as decision]}:
            return _fields_of_decision(decision)
        case {"type": "approve"}:
            return {"approved": True}
        case {"type": "edit", "edited_action": {"args": arguments}}:
            return {"approved": True, "editedArgs": arguments}
        case {"type": "reject", "message": reason}:
            return {"reason": reason}
    return fields


class Custom(Model):
    type: Literal["custom"] = "custom"
    name: str
    value: Json = None
    author: str | None = None
    subagent_id: str | None = sparse(None)


class Activity(Model):
    """Progress to show between messages, such as a plan. A later one with this `message_id` replaces it."""

    type: Literal["activity"] = "activity"
    message_id: str = Field(default_factory=new_id)
    activity_type: str
    content: JsonObject
    author: str | None = None
    subagent_id: str | None = sparse(None)


class ActivityPatch(Model):
    """A change of an activity's content, as JSON Patch."""

    type: Literal["activity_patch"] = "activity_patch"
    message_id: str
    activity_type: str
    patch: tuple[JsonObject, ...]
    author: str | None = None
    subagent_id: str | None = sparse(None)


class Data(Model):
    """Structured output for the client, which A2A calls a data part."""

    type: Literal["data"] = "data"
    message_id: str = Field(default_factory=new_id)
    name: str | None = None
    data: Json
    author: str | None = None
    subagent_id: str | None = sparse(None)


class SubagentStart(Model):
    """Another agent begins to work for this run. Its events carry its `subagent_id`."""

    type: Literal["subagent_start"] = "subagent_start"
    subagent_id: str = Field(default_factory=new_id)
    name: str
    call_id: str | None = None
    """The tool call that it works for."""
    parent_id: str | None = None
    """The subagent that started it, unless the run's own agent did."""


class SubagentEnd(Model):
    type: Literal["subagent_end"] = "subagent_end"
    subagent_id: str
    result: Json = None
    error: Failure | None = None


class Checkpoint(Model):
    """What an agent needs to go on from this point of the branch, such as its framework's own ids.

    A later run finds the latest one as `run.checkpoint`. No client gets it.
    """

    type: Literal["checkpoint"] = "checkpoint"
    value: Json = None
    ids: JsonObject | None = sparse(None)
    """The agent's own ids. Filters leave them alone, unlike `value`."""
    messages: int = 0
    """How long the history was at this point. The run fills it in."""
    digests: Strings = sparse(())
    """In a stored checkpoint, those of the files that were taken out. Reading it puts them back."""


class RunEnd(Model):
    type: Literal["run_end"] = "run_end"
    outcome: Outcome
    error: Failure | None = None
    pending_call_ids: Strings = ()
    """Runnable calls that wait for the client's result."""
    result: Json = sparse(None)
    """The agent's structured output, if it has any."""
    history_hash: str | None = sparse(None)
    """On the provider routes, a hash of that history with the run's answer, as the next request has it."""
    reason: str | None = sparse(None)
    """Why it was cancelled: `stopped` by a user, `interrupted` by a message, or `disconnected`."""
    refused_files: tuple[tuple[str, int], ...] = sparse(())
    """The files that made the run fail, each as its message's id and its place among that message's files."""


Message = InputMessage | LlmResponse | ToolResult
"""One entry of a history. An `LlmResponse` here is a final."""


class Revision(Model):
    """Replaces or withdraws a finished message, as when a guardrail masks or refuses it.

    It holds on every branch. A withdrawn message stays stored and counted, but no client or model gets it.
    """

    type: Literal["revision"] = "revision"
    message_id: str
    message: Annotated[Message, Field(discriminator="type")] | None = None
    """What takes the message's place, with the same id and role. None withdraws the message."""

    def applied(self, messages: Iterable[Message]) -> list[Message]:
        """Returns the messages with this revision made."""
        revised = (self.message if each.message_id == self.message_id else each for each in messages)
        return [each for each in revised if each is not None]


Event = Annotated[
    Message
    | RunStart
    | StateSnapshot
    | StatePatch
    | Step
    | Interrupt
    | Answer
    | Custom
    | Activity
    | ActivityPatch
    | Data
    | SubagentStart
    | SubagentEnd
    | Checkpoint
    | Revision
    | RunEnd,
    Field(discriminator="type"),
]

_KINDS = {kind.model_fields["type"].default: kind for kind in get_args(get_args(Event)[0])}


def check_event(value: object) -> Event:
    """Returns the value if it is an event, which a store can read back, and otherwise raises `TypeError`."""
    if not isinstance(value, _KINDS.get(str(getattr(value, "type", None)), ())):
        raise TypeError(
            f"Expected an event of agent_events.events, such as Custom, not a {type(value).__name__}."
        )
    return cast(Event, value)


def is_delta(event: Event) -> bool:
    return type(event) is LlmResponse and event.partial


def is_input(event: Event) -> bool:
    """Tells whether a run was given the event."""
    return vars(event).get("is_input") is True  # `getattr` takes 3 µs to miss on a model


_E = TypeVar("_E", bound=Event)


def as_input(events: Iterable[_E]) -> list[_E]:
    """Marks events as a run's input, and leaves out those that cannot be any."""
    possible = (event for event in events if "is_input" in vars(event) and not is_delta(event))
    return [with_input_mark(event, True) for event in possible]


def with_input_mark(event: _E, mark: bool) -> _E:
    """Returns the event with `is_input` set or cleared."""
    return event if is_input(event) == mark else cast(_E, event.model_copy(update={"is_input": mark}))
