"""What a request adds to a branch, when its list is not the whole conversation."""

from collections.abc import Container

from agent_events.errors import ConflictError
from agent_events.events import Message, ToolResult
from agent_events.history.comparison import restates
from agent_events.history.session_state import Branch


def from_a_program(branch: Branch, sent: list[Message], known: Container[str]) -> list[Message]:
    """Takes every message whose id is not `known`. Raises `ConflictError` if one contradicts the branch."""
    new: list[Message] = []
    has_results = any(isinstance(message, ToolResult) for message in sent)
    answered = _answered_calls(branch) if has_results else set()
    for message in sent:
        position = branch.positions.get(message.message_id)
        if position is not None and not restates(message, branch.history[position]):
            raise ConflictError(f"The session has another message with the id {message.message_id!r}.")
        if message.message_id in known:
            continue
        if not isinstance(message, ToolResult):
            answered.difference_update(call.call_id for call in message.calls)  # engines use their ids again
        elif message.call_id in answered:
            raise ConflictError(f"The call {message.call_id!r} was already answered.")
        else:
            answered.add(message.call_id)
        new.append(message)
    return new


def _answered_calls(branch: Branch) -> set[str]:
    results = {message.call_id for message in branch.history if isinstance(message, ToolResult)}
    return results - branch.unanswered.keys() - branch.unfinished_calls


def from_a_user(
    branch: Branch, sent: list[Message], known: Container[str], asked_again: Message | None
) -> list[Message]:
    """Takes the results of calls that wait for one, and what the user has just written or `asked_again`."""
    waiting = branch.waiting_calls.keys() | branch.unfinished_calls
    first_new = _start_of_news(sent, known)
    new: dict[str, Message] = {}
    for position, message in enumerate(sent):
        if isinstance(message, ToolResult):
            if message.call_id in waiting:
                new.setdefault(f"result of {message.call_id}", message)
        elif message.role == "user" and (position >= first_new or message is asked_again):
            new.setdefault(f"message {message.message_id}", message)
    return [each for each in new.values() if each.role == "tool" or each.message_id not in branch.positions]


def _start_of_news(sent: list[Message], known: Container[str]) -> int:
    """Tells where the messages begin that a user has just written: behind the last that the session knows.

    If the list shows an answer to one of those, they are of a thread that was deleted, or never was ours.
    Only the very last is new then.
    """
    start = next((at + 1 for at in reversed(range(len(sent))) if sent[at].message_id in known), 0)
    roles = [message.role for message in sent[start:]]
    is_answered = "user" in roles and "assistant" in roles[roles.index("user") :]
    return len(sent) - 1 if is_answered else start
