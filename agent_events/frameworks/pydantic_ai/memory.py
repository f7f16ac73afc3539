"""A Pydantic AI agent's memory: its message history, and what its tools have changed in `deps`."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import pydantic_ai as ai
from pydantic_ai.messages import ModelMessagesTypeAdapter

from agent_events.core.json import dump, parse
from agent_events.events import InputMessage
from agent_events.frameworks.pydantic_ai import private
from agent_events.frameworks.pydantic_ai.messages import as_message
from agent_events.frameworks.shared.context_changes import ContextChanges, with_changes
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.shared_state import with_state


class Memory:
    """Loads the memory from the run's checkpoints, brings it up to date, and saves it at each step."""

    def __init__(self, conversation: Conversation, context: Any) -> None:
        self._conversation = conversation
        self._dumps: dict[int, tuple[Any, Any]] = {}
        """Each message that was serialised, with its JSON, by its `id`."""
        self.history, changes = conversation.recall(self._read, copies=False) or ([], [])
        self.is_rebuilt = False
        """Whether the history begins with messages that the framework did not make."""
        self._changes = ContextChanges(context)
        context = with_changes(context, changes if conversation.is_resuming else [])
        self.deps = with_state(context, conversation.state_keys, conversation.state)

    def _read(self, saved: Any) -> tuple[list[Any], list[Any]]:
        saved = {"messages": saved, "context": []} if isinstance(saved, list) else saved  # as 0.2 stored it
        history = self._conversation.parsed.of(saved["messages"], _from_json)
        self._note(history, saved["messages"])
        return history, deepcopy(saved["context"])

    async def catch_up(self) -> tuple[list[InputMessage], Any]:
        """Adds what is new to the history. Returns the messages for the prompt, and the deferred results."""
        conversation, open_calls = self._conversation, self._open_calls()
        approvals = {key: each for key, each in conversation.approvals.items() if key in open_calls}
        repeated = set() if approvals else set(filter(conversation.repeats, open_calls))
        new = await conversation.catch_up(
            {key: call.tool_name for key, call in open_calls.items() if key not in {*approvals, *repeated}}
        )
        prompt: list[InputMessage] = []
        # A guardrail may read only the prompt. So a message that was stopped before its check is part of it.
        while new and isinstance(last := new[-1], InputMessage) and last.role == "user":
            prompt.insert(0, last)
            new.pop()
            if not conversation.run.keeps_checkpoints:
                break
        self.is_rebuilt = bool(new and not self.history)
        self.history += map(as_message, new)
        if repeated:
            for message in self.history[self._last_response_at() + 1 :]:
                private.mark_as_paused(message)
        edits = {key: each.edited_arguments for key, each in approvals.items() if each.is_given}
        if edits := {key: arguments for key, arguments in edits.items() if arguments is not None}:
            for key, arguments in edits.items():
                # With its item's id, OpenAI would use its own copy of the call.
                open_calls[key].args, open_calls[key].id = arguments, None
            await self.save_whole(self.history, is_waiting=True)
        decisions = {key: each.is_given or ai.ToolDenied(each.denial) for key, each in approvals.items()}
        return prompt, ai.DeferredToolResults(approvals=decisions) if decisions else None

    def _last_response_at(self) -> int:
        return next(
            (at for at in reversed(range(len(self.history))) if self.history[at].kind == "response"), -1
        )

    def _open_calls(self) -> dict[str, Any]:
        if (at := self._last_response_at()) < 0:
            return {}
        later_parts = (part for request in self.history[at + 1 :] for part in request.parts)
        answered = {getattr(part, "tool_call_id", None) for part in later_parts}
        return {
            call.tool_call_id: call
            for call in self.history[at].tool_calls
            if call.tool_call_id not in answered
        }

    async def save(self, history: list[Any]) -> None:
        """Marks a step. Only the last message and those that are new are serialised."""
        new = [each for each in history[:-1] if id(each) not in self._dumps] + history[-1:]
        self._note(new, _as_json(new))
        messages = [self._dumps[id(each)][1] for each in history]
        await self._conversation.save({"messages": messages, "context": self._changes.of(self.deps)})

    async def save_whole(
        self, history: list[Any], *, is_waiting: bool = False, pending: Sequence[str] = ()
    ) -> None:
        """Commits the memory at a point that is no step. It finds a message that was changed in place, too.

        The changes to `deps` are kept only while the agent waits. `pending` has the client's calls.
        """
        self._note(history, _as_json(history))
        messages = [self._dumps[id(each)][1] for each in history]
        memory = {"messages": messages, "context": self._changes.of(self.deps) if is_waiting else []}
        await self._conversation.save(memory, {"pending": list(pending)} if pending else None, may_stop=False)

    def _note(self, messages: list[Any], dumps: list[Any]) -> None:
        for message, dumped in zip(messages, dumps, strict=True):
            # JSON that keeps its identity need not be compared again for the checkpoint.
            if self._dumps.get(id(message), (None, None))[1] != dumped:
                self._dumps[id(message)] = message, dumped


def _from_json(messages: list[Any]) -> list[Any]:
    return list(ModelMessagesTypeAdapter.validate_json(dump(messages)))


def _as_json(messages: list[Any]) -> Any:
    return parse(ModelMessagesTypeAdapter.dump_json(messages, fallback=str))
