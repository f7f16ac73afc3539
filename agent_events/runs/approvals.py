"""Edited arguments in an approval: where they are taken, and how they enter the history."""

from collections.abc import Iterator, Sequence

from agent_events.core.json import as_text
from agent_events.errors import RequestError
from agent_events.events import Answer, Interrupt, LlmResponse, Revision
from agent_events.history.session_state import SessionState
from agent_events.parts import ToolCall

Answers = Sequence[tuple[Interrupt, Answer]]


def check_edits(answers: Answers) -> None:
    """Refuses edits that would not be used, since the call would run with arguments that nobody approved."""
    for asked, answer in answers:
        edited = answer.approval.edited_arguments
        sent = answer.payload.get("editedArgs", edited) if isinstance(answer.payload, dict) else None
        if asked.call_id is None or sent is None or not answer.approval.is_given:
            continue
        if "editedArgs" not in ((asked.response_schema or {}).get("properties") or ()):
            raise RequestError("This call's arguments cannot be edited. Approve it as it is, or deny it.")
        if edited is None:
            raise RequestError("editedArgs must be an object with all of the call's arguments.")


def revisions(answers: Answers, session: SessionState) -> Iterator[Revision]:
    """Gives each turn that has an edited call, with the arguments that will run."""
    edits = {
        asked.call_id: as_text(answer.approval.edited_arguments)
        for asked, answer in answers
        if answer.approval.is_given and answer.approval.edited_arguments is not None
        if not _is_about_a_subagents_call(asked)
    }
    for _, turn in reversed(session.branch()) if edits else ():
        if isinstance(turn, LlmResponse) and any(call.call_id in edits for call in turn.calls):
            parts = tuple(
                part.model_copy(update={"arguments": edits.pop(part.call_id, part.arguments)})
                if isinstance(part, ToolCall)
                else part
                for part in turn.parts
            )
            yield Revision(message_id=turn.message_id, message=turn.model_copy(update={"parts": parts}))


def _is_about_a_subagents_call(asked: Interrupt) -> bool:
    """Tells a question that is shown on the call which started a subagent. That call keeps its arguments."""
    return isinstance(asked.payload, dict) and "subagent" in asked.payload
