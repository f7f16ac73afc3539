"""One run of a served agent: it starts the SDK from the thread's memory, publishes it, and saves each step.

The SDK works in a task of its own, and queues its events. Its hooks run in that task, so they hold the agent
while a step is saved. This run's task only reads the model's turns from the queue.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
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

from agent_events.events import Approval, InputMessage, LlmResponse, ToolResult
from agent_events.frameworks.openai_agents import guardrails, private
from agent_events.frameworks.openai_agents.copies import AgentCopies
from agent_events.frameworks.openai_agents.decoder import SOURCE
from agent_events.frameworks.openai_agents.items import (
    Item,
    arguments_of,
    caught_up,
    name_of,
    open_calls,
    split_last_turn,
    written,
)
from agent_events.frameworks.openai_agents.memory import Memory, merged, paused_state, restored_state
from agent_events.frameworks.openai_agents.models import StoredTurn
from agent_events.frameworks.openai_agents.observers import Observer, whole_turn
from agent_events.frameworks.shared.context_changes import ContextChanges, with_changes
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.decoder import approval_request, as_json
from agent_events.frameworks.shared.history import History
from agent_events.frameworks.shared.shared_state import state_of, with_state
from agent_events.reading.reader import plain
from agent_events.reading.wrapping import raising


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
        self._is_turn_published = asyncio.Event()

    async def answer(self) -> None:
        given = await self._resumed() or await self._input()
        if given is None:
            return
        await self.conversation.set_steps([self._agent.name])
        options = self._options | ({"context": self._context} if isinstance(given, list) else {})
        self._result = Runner.run_streamed(self._agent, given, **options)
        try:
            if await self._publish_turns():
                await self._finish()
        except Exception as error:
            await self._withdraw(error)
            if (cause := guardrails.explained(error)) is not error:
                raise cause from None
            raise
        finally:
            await self.tools.close()
            await self.conversation.set_steps(())

    # How the SDK starts

    async def _resumed(self) -> Any:
        """Returns the paused `RunState` with its answers, or None if the agent is to start from its items."""
        conversation, memory = self.conversation, self._memory
        calls = open_calls(memory.items)
        approvals = {
            conversation.ids.get(asked.interrupt_id): each.approval for asked, each in conversation.answers
        }
        approved_before = conversation.ids.get("approved", ())
        if not (memory.paused and conversation.is_resuming):
            return None
        if not (approvals or approved_before or conversation.client_results(calls)):
            return None
        state = await restored_state(conversation, memory, self._copies.first, self._context)
        if state is None:
            self._memory = Memory()
            return None
        approved = []
        for item in state.get_interruptions():
            is_given = item.call_id in approved_before or self._copies.is_clients(item.agent, item.name)
            if (approval := approvals.get(item.call_id, Approval(is_given))).is_given:
                state.approve(item)
                approved.append(item)
            else:
                has_words = self._config.tool_error_formatter and not approval.reason
                state.reject(item, rejection_message=None if has_words else approval.denial)
                await conversation.publish_result(item.call_id, approval.denial, is_error=True)
        if approved_before:
            self.tools.cut_calls.update(calls)
        elif any(item.name in self._run.repeatable for item in approved):  # a later worker has no answers
            await self._save({"approved": [item.call_id for item in approved]})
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

    # The steps

    async def before_turn(self, agent: Any) -> None:
        await self.tools.end_round(self._result.new_items)
        self._agent, self._memory = agent, Memory(self._result.to_input_list(mode="normalized"))
        await self.conversation.set_steps([agent.name])
        if isinstance(self._config.model, StoredTurn):
            return
        if private.is_input_allowed(self._result):
            await self._save(may_stop=True)
        self._is_turn_published.clear()
        await super().before_turn(agent)

    async def after_turn(self, agent: Any, response: Any) -> None:
        was_asked = not isinstance(self._config.model, StoredTurn)
        self._first_turn.close()
        await private.input_guardrails_done(self._result)
        if not private.is_input_allowed(self._result):
            return  # the SDK raises the refusal before it starts a tool
        turn = response.to_input_items()
        self._memory = Memory([*self._memory.items, *turn])
        if was_asked:
            await self._is_turn_published.wait()
            if open_calls(turn):  # an answer is saved once its guardrails have let it through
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

    # The model's turns

    async def _publish_turns(self) -> bool:
        """Reads the SDK's stream to its end. Returns whether no turn failed, and raises any other failure."""
        events = self._result.stream_events()
        try:
            async for event in events:
                is_turn = self.turn and event.type == "raw_response_event"
                if is_turn and not await self._publish_turn(event, events):
                    return False
        except Exception as error:
            if self.turn is None or isinstance(error, InputGuardrailTripwireTriggered):
                raise
            await self._run.read(raising(error), **self.turn)  # the request failed before its first event
            return False
        finally:
            if not self._result.is_complete:  # to close the stream would wait for the agent, and not stop it
                self._result.cancel()
            await events.aclose()
        if self._result.run_loop_task.cancelled():  # the SDK's stream then ends as if all were well
            raise asyncio.CancelledError
        return True

    async def _publish_turn(self, first: Any, events: AsyncIterator[Any]) -> bool:
        """Publishes a turn. Its end waits for the input guardrails, so a whole turn has their consent."""
        refusal: Exception | None = None

        async def turn() -> AsyncIterator[Any]:
            nonlocal refusal
            event = first
            try:
                while event and not _ends_turn(event):
                    if event.type == "raw_response_event":
                        yield event
                    event = await anext(events, None)
            except InputGuardrailTripwireTriggered as error:
                refusal = error
                raise guardrails.explained(error) from None
            if event:
                await private.input_guardrails_done(self._result)
                yield event

        options, self.turn = self.turn or {}, None
        final = await self._run.read(turn(), **options)
        if refusal:
            raise refusal
        if final.error is None:
            self._is_turn_published.set()
        return final.error is None

    # The end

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
        self._memory.paused = paused_state(self._result)
        pending, questions, ids = [], [], {}
        for item in self._result.interruptions:
            if self._copies.is_clients(item.agent, item.name):
                pending.append(item.call_id)
            else:
                questions.append(
                    approval_request(item.call_id, item.name, arguments_of(plain(item.raw_item)))
                )
                ids[questions[-1].interrupt_id] = item.call_id
        await self._save(ids)
        await self._run.pause(*questions, pending=pending)

    async def _withdraw(self, error: Exception) -> None:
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
            return
        self._memory = Memory(items)
        await self._save()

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


def _ends_turn(event: Any) -> bool:
    return bool(event.type == "raw_response_event" and event.data.type == "response.completed")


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
