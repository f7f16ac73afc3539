"""Tells when an agent's middleware has refused something, and what.

LangChain has no exception for that. A guardrail is a middleware that raises, or that ends the run before the
model has seen the user's message.
"""

from collections.abc import Sequence
from traceback import walk_tb
from typing import Any, NamedTuple

from agent_events.errors import AgentError
from agent_events.frameworks.langgraph.decoder.frames import Origin, fields_of, hook_of, unwrapped
from agent_events.frameworks.langgraph.decoder.revisions import newest
from agent_events.frameworks.langgraph.internals import MODEL_CALLS, TOOL_CALLS
from agent_events.frameworks.shared.decoder import is_from, raised_in
from agent_events.frameworks.shared.refusals import guardrail, is_fault, turn_limit
from agent_events.frameworks.shared.withdrawals import WITHHELD

_LIMITS = ("GraphRecursionError", "ModelCallLimitExceededError", "ToolCallLimitExceededError")
_NO_GUARDRAILS = ("HumanInTheLoopMiddleware.", "ModelCallLimitMiddleware.")


class Refusal(NamedTuple):
    """What a guardrail refused: messages to remove, and results to replace, since each call needs one."""

    removed: list[Any]
    withheld: list[Any]

    def applied(self, messages: Sequence[Any]) -> list[Any]:
        removed, withheld = ({each.id or id(each) for each in some} for some in self)
        kept = ((getattr(each, "id", None) or id(each), each) for each in messages)
        return [as_withheld(each) if key in withheld else each for key, each in kept if key not in removed]


class NodeError(NamedTuple):
    """An exception, with the innermost node that it left."""

    error: BaseException
    origin: Origin
    given: list[Any]
    """The messages that the node was given."""
    answers: list[Any]
    """What its models had answered."""

    def refusal(self) -> Refusal | None:
        """Returns what was refused, if a guardrail raised the exception."""
        error, node = self.error, self.origin.node
        if not (hook_of(node) or (self.origin.is_in_agent and node in ("model", "tools"))):
            return None
        if node.startswith(_NO_GUARDRAILS) or not is_refusal(error):
            return None
        tail = newest(self.given)
        if node == "tools" or (node == "model" and self.answers):
            return Refusal(self.answers if node == "model" else [], [])
        if node.endswith(("after_model", "after_agent")):
            return Refusal([each for each in tail if each.type != "human"], [])
        return Refusal(*([each for each in tail if each.type == kind] for kind in ("human", "tool")))


def is_refusal(error: BaseException) -> bool:
    """Tells whether an exception from an agent's node is a middleware's verdict, and not a failure."""
    if is_fault(error) or type(error).__name__ in _LIMITS or not isinstance(error, Exception):
        return False
    if is_from("langgraph", error):
        return False
    inner = {*MODEL_CALLS.values(), *TOOL_CALLS}
    is_inner = any(frame.f_code.co_name in inner for frame, _ in walk_tb(error.__traceback__))
    return not (is_inner or raised_in(error, "langchain_core.language_models"))


def told_as(error: BaseException, *, is_refused: bool) -> BaseException:
    """Returns the error with which the run fails. An `AgentError` already has words for the user."""
    if own := next((each for each in (error, error.__cause__) if isinstance(each, AgentError)), None):
        return own
    if type(error).__name__ in _LIMITS:
        return turn_limit()
    return guardrail() if is_refused else error


def turned_away(node: str, given: list[Any], update: Any) -> list[Any]:
    """Lists the user's messages that a middleware has kept from the model by ending the run."""
    is_early = hook_of(node) in ("before_agent", "before_model") and not node.startswith(_NO_GUARDRAILS)
    ends = is_early and fields_of(unwrapped(update)).get("jump_to") == "end"
    return [each for each in newest(given) if each.type == "human"] if ends else []


def as_withheld(message: Any) -> Any:
    return message.model_copy(
        update={"content": WITHHELD} | ({"artifact": None} if message.type == "tool" else {})
    )
