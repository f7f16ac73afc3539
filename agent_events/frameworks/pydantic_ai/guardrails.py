"""Takes out of a thread what one of the agent's hooks has masked or refused.

Pydantic AI has no guardrails of its own kind. A hook masks by changing a message, and refuses by raising.
"""

from dataclasses import replace
from typing import Any

import pydantic_ai as ai
from pydantic_ai import exceptions

from agent_events.core.failures import is_connection_trouble
from agent_events.core.logs import logger
from agent_events.errors import AgentError
from agent_events.events import Revision, ToolResult
from agent_events.frameworks.pydantic_ai import private
from agent_events.frameworks.shared import refusals
from agent_events.parts import File, Text
from agent_events.runs.run import Run

_BUGS = (AttributeError, LookupError, NameError, TypeError)
_WITHHELD = "The tool ran, but a guardrail withheld its result."


def is_refusal(error: Exception, *, is_at_answer: bool) -> bool:
    """Tells whether a hook would not let something pass. One that lost a connection has not decided."""
    if is_at_answer and isinstance(error, exceptions.UnexpectedModelBehavior):  # its retries may be used up
        cause = error.__cause__
        return any(isinstance(each, exceptions.ModelRetry) for each in (cause, cause and cause.__cause__))
    is_frameworks = type(error).__module__.startswith("pydantic_ai.")
    return not (is_frameworks or is_connection_trouble(error)) and private.raised_by_hook(error)


def refusal_for(error: Exception) -> Exception:
    """Returns the error that a refused run fails with."""
    if isinstance(error, (AgentError, *_BUGS)):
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
    texts = _texts(checked[0].content)
    *earlier, last = message_ids
    await withdraw(run, earlier)
    for message in (each for each in run.history[::-1] if each.message_id == last and each.role == "user"):
        files = (part for part in getattr(message, "parts", ()) if isinstance(part, File))
        parts = [
            part.model_copy(update={"index": at})
            for at, part in enumerate([Text(text="".join(texts)), *files])
        ]
        await run.publish(
            Revision(message_id=last, message=message.model_copy(update={"parts": tuple(parts)}))
        )


def _texts(content: Any) -> list[str]:
    return [each for each in ([content] if isinstance(content, str) else content) if isinstance(each, str)]


def with_text(response: Any, text: str) -> Any:
    """Returns the response with this text in place of its own."""
    others = (part for part in response.parts if not isinstance(part, ai.TextPart))
    return replace(response, parts=[*others, ai.TextPart(text)])


async def withdraw(run: Run, message_ids: list[str]) -> None:
    for message_id in message_ids:
        await run.publish(Revision(message_id=message_id))


async def withhold_last_results(run: Run) -> None:
    """Replaces the results that the history ends with. Each call keeps one, so that it is not made again."""
    for message in run.history[::-1]:
        if not isinstance(message, ToolResult):
            return
        withheld = message.model_copy(update={"output": _WITHHELD, "files": (), "is_error": True})
        await run.publish(Revision(message_id=message.message_id, message=withheld))
