"""Takes out of a thread what one of the agent's hooks has masked or refused.

Pydantic AI has no guardrails of its own kind. A hook masks by changing a message, and refuses by raising.
"""

from dataclasses import replace
from typing import Any

import pydantic_ai as ai
from pydantic_ai import exceptions

from agent_events.core.logs import logger
from agent_events.errors import AgentError
from agent_events.events import ToolResult
from agent_events.frameworks.pydantic_ai import private
from agent_events.frameworks.shared import refusals
from agent_events.frameworks.shared.withdrawals import replace_text, withdraw, withhold
from agent_events.runs.run import Run


def is_from_hook(error: Exception, *, is_at_answer: bool = False) -> bool:
    """Tells whether a hook did not let something pass: it refused, or it failed before it had decided."""
    if is_at_answer and isinstance(error, exceptions.UnexpectedModelBehavior):  # its retries may be used up
        cause = error.__cause__
        return any(isinstance(each, exceptions.ModelRetry) for each in (cause, cause and cause.__cause__))
    return not type(error).__module__.startswith("pydantic_ai.") and private.raised_by_hook(error)


def refusal_for(error: Exception) -> Exception:
    """Returns the error that a refused run fails with."""
    if isinstance(error, AgentError):
        return error
    logger.warning("A guardrail refused with %s.", type(error).__name__)
    return refusals.guardrail()


def prompts_in(request: Any) -> list[Any]:
    return [part for part in request.parts if isinstance(part, ai.UserPromptPart)]


async def show_masked_prompt(run: Run, message_ids: list[str], given: Any, checked: list[Any]) -> None:
    """Revises the user's message if a hook took text out of it. What a hook only adds is for the model."""
    kept = [text for part in checked for text in _texts(part.content)]
    if all(any(text in other for other in kept) for text in _texts(given)):
        return
    *earlier, last = message_ids
    await withdraw(run, earlier)
    await replace_text(run, last, "".join(_texts(checked[0].content)))


def _texts(content: Any) -> list[str]:
    return [each for each in ([content] if isinstance(content, str) else content) if isinstance(each, str)]


def with_text(response: Any, text: str) -> Any:
    """Returns the response with this text in place of its own."""
    others = (part for part in response.parts if not isinstance(part, ai.TextPart))
    return replace(response, parts=[*others, ai.TextPart(text)])


async def withhold_last_results(run: Run) -> None:
    for message in run.history[::-1]:
        if not isinstance(message, ToolResult):
            return
        await withhold(run, message)
