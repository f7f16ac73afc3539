"""One run of a served agent: it starts the SDK from the thread's memory, publishes it, and saves each step.

The SDK works in a task of its own, and queues its events. Its hooks run in that task, so they hold the agent
while a step is saved. This run's task only reads the model's turns from the queue.
"""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from agents import (
    InputGuardrailTripwireTriggered,
    ItemHelpers,
    MaxTurnsExceeded,
    OutputGuardrailTripwireTriggered,
    RunConfig,
    Runner,
    ToolInputGuardrailTripwireTriggered,
)

from agent_events.events import InputMessage, LlmResponse, Revision, ToolResult
from agent_events.frameworks.openai_agents import approvals, guardrails, private
from agent_events.frameworks.openai_agents.copies import AgentCopies
from agent_events.frameworks.openai_agents.decoder import SOURCE
from agent_events.frameworks.openai_agents.items import (
    Item,
    caught_up,
    name_of,
    open_calls,
    split_last_turn,
    written,
)
from agent_events.frameworks.openai_agents.memory import Memory, merged, paused_state, restored_state
from agent_events.frameworks.openai_agents.models import StoredTurn
from agent_events.frameworks.openai_agents.observers import Observer, whole_turn
from agent_events.frameworks.openai_agents.tools import has_output_guardrails
from agent_events.frameworks.openai_agents.turns import TurnReader
from agent_events.frameworks.shared.context_changes import ContextChanges, with_changes
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.decoder import as_json
from agent_events.frameworks.shared.history import History
from agent_events.frameworks.shared.shared_state import state_of, with_state
from agent_events.reading.reader import plain


async def answer(conversation: Conversation, agent: Any, context: Any, options: dict[str, Any]) -> None:
    """Answers a run. `options` are more arguments for `Runner.run_streamed`."""
    given = options.get("run_config") or {}
    run_config = RunConfig(**given) if isinstance(given, dict) else given
    try:
        served = _ServedRun(conversation, agent, context, options | {"run_config": run_config})
        with served.intercepting():
            await served.answer()
    finally:
        if isinstance(given, dict) and "model_provider" not in given:
            await run_config.model_provider.aclose()


class _ServedRun(Observer):
    _turns: TurnReader

    def __init__(self, conversation: Conversation, agent: Any, context: Any, options: dict[str, Any]) -> None:
        super().__init__(conversation, options)
        self._run = conversation.run
        self._memory = memory = Memory.load(conversation)
        self._copies = AgentCopies(conversation, self.tools, agent, open_calls(memory.items))
        self._agent = self._copies.find(conversation.ids.get("agent"))
        """The agent that has the conversation, which a handoff changes."""
        self._config = self._copies.configured(options["run_config"])
        self._options = options | {"run_config": self._config, "hooks": self}
        self._context_changes = ContextChanges(context)
        if conversation.is_resuming or conversation.ids.get("run") == self._run.run_id:
            context = with_changes(context, memory.context_changes)
        self._context = with_state(context, conversation.state_keys, conversation.state)
        self._result: Any = None
        self._new: list[InputMessage | ToolResult] = []
        """The messages that the SDK was given beyond the memory, until a step has saved them."""
        self._first_turn = ExitStack()
        """Undoes the settings that hold for the SDK's first turn only."""
        self._answer_id: str | None = None
        """The id of the model's answer, while the output guardrails have yet to let it through."""

    async def answer(self) -> None:
        given = await self._resumed() or await self._input()
        if given is None:
            return
        await self.conversation.set_steps([self._agent.name])
        options = self._options | ({"context": self._context} if isinstance(given, list) else {})
        self._result = Runner.run_streamed(self._agent, given, **options)
        self._turns = TurnReader(self._run, self._result)
        try:
            if await self._turns.publish_all():
                await self._finish()
        except asyncio.CancelledError:
            if self._run.is_stopping:
                await self._withdraw_unjudged_answer()
            raise
        except Exception as error:
            await self._save_after(error)
            if (cause := guardrails.explained(error)) is not error:
                raise cause from None
            raise
        finally:
            await self.tools.close()
            await self.conversation.set_steps(())

    async def _resumed(self) -> Any:
        """Returns the paused `RunState` with its answers, or None if the agent is to start from its items."""
        conversation, calls = self.conversation, open_calls(self._memory.items)
        has_replies = approvals.answers_of(conversation) or conversation.client_results(calls)
        if not (self._memory.paused and conversation.is_resuming and has_replies):
            return None
        state = await restored_state(conversation, self._memory, self._copies.first, self._context)
        if state is None:
            self._memory = Memory()
            return None
        approved = await approvals.apply_answers(conversation, state, self._copies, self._config)
        if "approved" in conversation.ids:
            self.tools.cut_calls.update(calls)
        elif not self._run.repeatable.isdisjoint(approved.values()):  # a later worker gets no answers
            await self._save({"approved": list(approved)})
        return state

    async def _input(self) -> list[Item] | None:
        """Returns the items to start from, or None if an earlier worker has left nothing to do."""
        conversation, items = self.conversation, self._memory.items
        calls = open_calls(items)
        are_functions = all(call["type"] == "function_call" for call in calls.values())
        if calls and are_functions and conversation.is_resuming and not self._memory.paused:
            self.tools.cut_calls.update(calls)
            return self._before_last_turn(items)
        new = await conversation.catch_up({call_id: name_of(call) for call_id, call in calls.items()})
        if self._run.attempt > 1 and _is_answer(self._run.history[-1]):
            return self._before_last_turn(caught_up(items, new))
        if not any(each.role == "user" for each in new):
            self._skip_input_guardrails()
            return caught_up(items, new)
        if self._agent is not self._copies.first:  # a handoff must not open a way round its guardrails
            firsts = [
                each
                for each in self._copies.first.input_guardrails
                if each not in self._agent.input_guardrails
            ]
            self._config.input_guardrails = [*firsts, *(self._config.input_guardrails or ())]
        judges = [*self._agent.input_guardrails, *(self._config.input_guardrails or ())]
        self._new = new = await guardrails.screened(self._run, items, new, judges, self._agent, self._context)
        last = max(at for at, each in enumerate(new) if each.role == "user")
        return await merged(caught_up(items, new[:last]), written(new[last:]), self._config)

    def _before_last_turn(self, items: list[Item]) -> list[Item] | None:
        """Has the SDK go on from the model's last turn, without asking the model for it again."""
        earlier, turn, outputs = split_last_turn(items)
        if outputs and not open_calls(items):
            return None
        self._first_turn.enter_context(_setting(self._config, "model", StoredTurn(turn)))
        self._skip_input_guardrails()
        return earlier

    def _skip_input_guardrails(self) -> None:
        """Keeps the guardrails from judging again what they have let through."""
        for holder in (self._agent, self._config):
            self._first_turn.enter_context(_setting(holder, "input_guardrails", []))

    async def before_turn(self, agent: Any) -> None:
        await self.tools.end_round(self._result.new_items)
        self._answer_id = None
        self._agent, self._memory = agent, Memory(self._result.to_input_list(mode="normalized"))
        await self.conversation.set_steps([agent.name])
        if isinstance(self._config.model, StoredTurn):
            return
        if private.is_input_allowed(self._result):
            await self._save(may_stop=True)
        self._turns.expect(await self.start_turn(agent))

    async def after_turn(self, agent: Any, response: Any) -> None:
        was_asked = not isinstance(self._config.model, StoredTurn)
        self._first_turn.close()
        await private.input_guardrails_done(self._result)
        if not private.is_input_allowed(self._result):
            return  # the SDK raises the refusal before it starts a tool
        turn = response.to_input_items()
        self._memory = Memory([*self._memory.items, *turn])
        if was_asked:
            await self._turns.is_published.wait()
        if not open_calls(turn):  # an answer is saved once its guardrails have let it through
            if has_output_guardrails(agent, self._config) and _is_answer(last := self._run.history[-1]):
                self._answer_id = last.message_id
        elif was_asked:
            await self._save()

    async def after_tool(self) -> None:
        await self._share_state()

    async def _share_state(self) -> None:
        await self.conversation.share(state_of(self._context, self.conversation.state_keys))

    async def _save(self, ids: dict[str, Any] | None = None, *, may_stop: bool = False) -> None:
        await self._share_state()
        self._new, self._memory.context_changes = [], self._context_changes.of(self._context)
        ids = {**(ids or {}), "agent": self._copies.key_of(self._agent), "run": self._run.run_id}
        await self.conversation.save(self._memory.as_json(), ids, may_stop=may_stop)

    async def _finish(self) -> None:
        """Publishes the questions or the final output, and saves the memory."""
        result, run = self._result, self._run
        await self.tools.end_round(result.new_items)
        self._agent, self._memory = result.last_agent, Memory(result.to_input_list(mode="normalized"))
        if result.interruptions:
            await self._pause()
            return
        if not isinstance(result.final_output, str):
            run.result = as_json(result.final_output)
        elif result.final_output and not _was_streamed(result):
            text = {"type": "output_text", "text": result.final_output}
            said = whole_turn([{"type": "message", "role": "assistant", "content": [text]}])
            await run.read([said], source=SOURCE, author=self._agent.name)
        self._context_changes = ContextChanges(self._context)  # the next run begins with a context of its own
        await self._save()

    async def _pause(self) -> None:
        pause = approvals.pause_for(self._result.interruptions, self._copies)
        self._memory.paused = paused_state(self._result)
        await self._save(pause.keys)
        await self._run.pause(*pause.questions, pending=pause.pending)

    async def _save_after(self, error: Exception) -> None:
        """Keeps the finished work of a run that failed, and takes out what a guardrail has refused."""
        run, items = self._run, self._memory.items
        if isinstance(error, MaxTurnsExceeded):
            await self.tools.end_round(self._result.new_items)
            self._agent, items = self._result.last_agent, self._result.to_input_list(mode="normalized")
        elif error in self.tools.errors:  # a tool's failed result stands for whatever went wrong inside it
            return
        elif isinstance(error, InputGuardrailTripwireTriggered):
            items = await self._withdraw_input()
        elif isinstance(error, OutputGuardrailTripwireTriggered):
            await self.tools.close()
            items = await guardrails.withdraw_output(run, items, self._agent, self._config)
        elif isinstance(error, ToolInputGuardrailTripwireTriggered):
            await self.tools.close()
            items = await guardrails.withdraw_calls(run, items, self.tools.started)
        else:
            await self._withdraw_unjudged_answer()
            return
        self._memory = Memory(items)
        await self._save()

    async def _withdraw_unjudged_answer(self) -> None:
        """Takes out an answer whose guardrails were stopped or have failed, as they might have refused it."""
        if self._answer_id and self._result.final_output is None:
            await self._run.publish(Revision(message_id=self._answer_id))

    async def _withdraw_input(self) -> list[Item]:
        history = self._run.history
        message = next(each for each in reversed(history) if each.role == "user")
        withdrawn = await guardrails.withdraw_input(self._run, message.message_id)
        if self._new:
            kept = [each for each in self._new if each.message_id not in withdrawn]
            return caught_up(Memory.load(self.conversation).items, kept)
        # An agent that was handed to has refused it. By now a handoff may have worked it into a summary.
        self._agent = self._copies.first
        return written(History(history, 0).new_messages())


def _is_answer(message: Any) -> bool:
    return isinstance(message, LlmResponse) and message.finish_reason in ("stop", "length")


def _was_streamed(result: Any) -> bool:
    """Tells whether the final output is a model's text, and not a tool's or an error handler's."""
    output = result.raw_responses[-1].output if result.raw_responses else []
    texts = [ItemHelpers.extract_text(item) for item in output if item.type == "message"]
    return texts[-1:] == [result.final_output] and not open_calls(map(plain, output))


@contextmanager
def _setting(holder: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(holder, name)
    setattr(holder, name, value)
    yield
    setattr(holder, name, before)
