"""A client's answer to a request for approval."""

from typing import Any, NamedTuple

from agent_events.errors import AgentError
from agent_events.events import Answer


class Approval(NamedTuple):
    is_given: bool
    reason: str | None = None
    edited_arguments: dict[str, Any] | None = None

    @classmethod
    def of(cls, answer: Answer) -> "Approval":
        """Reads `{"approved": true}`, `true` or a plain yes. Whatever is unclear must not run the tool."""
        fields = answer.payload if isinstance(answer.payload, dict) else {"approved": answer.payload}
        said, reason, edited = fields.get("approved"), fields.get("reason"), fields.get("editedArgs")
        is_yes = said is True or (isinstance(said, str) and said.lower() in ("yes", "approve", "approved"))
        return cls(
            is_yes and not answer.cancelled,
            reason if isinstance(reason, str) else None,
            edited if isinstance(edited, dict) else None,
        )

    @property
    def is_given_unedited(self) -> bool:
        """Is `is_given`, for a framework that can only run a call with the model's own arguments."""
        if self.is_given and self.edited_arguments is not None:
            raise AgentError("This agent cannot run a call with edited arguments, so the call was not run.")
        return self.is_given

    @property
    def denial(self) -> str:
        """What the model is told in place of the result."""
        return f"The user denied this call: {self.reason}" if self.reason else "The user denied this call."
