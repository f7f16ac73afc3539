"""Takes a plain reply for the answer to the open question, for clients that know no other way to answer."""

from dataclasses import replace

from agent_events.core.json import parse_object
from agent_events.events import Answer, InputMessage, Interrupt
from agent_events.history.opening import Opening, Sent
from agent_events.history.reconcile import Reconciler
from agent_events.history.session_state import SessionState
from agent_events.parts import Text

_VERDICTS = {"yes": True, "approve": True, "approved": True, "no": False, "deny": False, "denied": False}


class Replying(Reconciler):
    """Reconciles a reply to a run that waits. What cannot answer its one question stays a new message."""

    def __call__(self, session: SessionState, sent: Sent) -> Opening:
        match sent.messages, sent.answers, list(session.current.open_interrupts.values()):
            case [InputMessage(role="user") as reply], [], [question]:
                is_new = not (reply.message_id in session.versions or reply.message_id in session.reply_ids)
                is_text = all(isinstance(part, Text) for part in reply.parts)
                if is_new and is_text and (payload := _payload(question, reply.text)) is not None:
                    answer = Answer(
                        interrupt_id=question.interrupt_id,
                        payload=payload,
                        read_from=reply.message_id,
                        is_input=True,
                    )
                    sent = replace(sent, messages=[], answers=[answer])
        return super().__call__(session, sent)


def _payload(question: Interrupt, text: str) -> object:
    """Returns the text in the form that the question asks for, or None if it does not have that form."""
    schema = question.response_schema or {}
    verdict = _VERDICTS.get(text.strip().rstrip(".!").lower())
    if question.call_id or "approved" in schema.get("properties", ()):
        return parse_object(text) if verdict is None else {"approved": verdict}
    match schema.get("type", "string"):
        case "string":
            return text
        case "boolean":
            return verdict
        case "object":
            return parse_object(text)
    return None
