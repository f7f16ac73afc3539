"""Takes what a guardrail has masked or refused out of a thread. Each adapter mends its own memory."""

from collections.abc import Iterable
from typing import Any

from agent_events.core.json import dump
from agent_events.events import InputMessage, Revision, ToolResult
from agent_events.frameworks.shared.decoder import as_json
from agent_events.parts import Text, ToolCall
from agent_events.runs.run import Run

WITHHELD = "The tool ran, but a guardrail withheld its result."
REFUSED = "Not run: a guardrail refused this call's arguments, so they are left out."


async def withdraw(run: Run, message_ids: Iterable[str]) -> None:
    for message_id in list(message_ids):
        await run.publish(Revision(message_id=message_id))


async def replace_text(run: Run, message_id: str, text: str) -> None:
    """Gives one of the user's messages its masked text. Its files stay."""
    for message in run.history[::-1]:
        if message.message_id == message_id and isinstance(message, InputMessage):
            parts = (Text(text=text), *(part for part in message.parts if not isinstance(part, Text)))
            numbered = tuple(part.model_copy(update={"index": at}) for at, part in enumerate(parts))
            await run.publish(
                Revision(message_id=message_id, message=message.model_copy(update={"parts": numbered}))
            )


async def withhold(run: Run, result: ToolResult, words: str = WITHHELD) -> None:
    """Replaces a result. Its call keeps one, so that the model does not make it again."""
    withheld = result.model_copy(update={"output": words, "files": (), "is_error": True})
    await run.publish(Revision(message_id=result.message_id, message=withheld))
    await run.withdraw_subagents(result.call_id)


async def empty_arguments(run: Run, framework_id: str) -> None:
    """Takes a refused call's arguments out of its turn, whose other calls may have run."""
    if made := run.find_call(framework_id):
        emptied = ToolCall(**made.call.model_dump(exclude={"arguments", "native"}), arguments="{}")
        parts = tuple(emptied if part == made.call else part for part in made.turn.parts)
        turn = made.turn.model_copy(update={"parts": parts})
        await run.publish(Revision(message_id=turn.message_id, message=turn))


class ToolOutputs:
    """What tools returned before any guardrail saw it. If that is masked, their subagents would tell it."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._outputs: dict[str, bytes] = {}

    def note(self, framework_id: str, output: Any) -> None:
        if made := self._run.find_call(framework_id):
            # With no quotes or braces around it, it is still found once a hook has added to it.
            self._outputs[made.call.call_id] = dump(as_json(output))[1:-1]

    async def check(self, framework_id: str, result: Any) -> None:
        """Withdraws the work of a call's subagents, unless the result has all that the tool returned."""
        made = self._run.find_call(framework_id)
        if made and (output := self._outputs.get(made.call.call_id)) and output not in dump(as_json(result)):
            del self._outputs[made.call.call_id]
            await self._run.withdraw_subagents(made.call.call_id)

    async def check_all(self) -> None:
        """Finds the results that were revised later, and those that a guardrail never let through."""
        for call_id in list(self._outputs) if self._run.end is None else ():
            if made := self._run.find_call(call_id):
                await self.check(call_id, made.result and made.result.output)
