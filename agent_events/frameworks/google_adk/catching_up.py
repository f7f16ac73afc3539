"""Gives ADK's session what it lacks of the thread, and decides where the agent goes on."""

from typing import Any

from google.adk.events import Event
from google.adk.workflow import Workflow
from google.genai import types

from agent_events.core.ids import new_id
from agent_events.events import InputMessage, ToolResult
from agent_events.frameworks.google_adk import questions
from agent_events.frameworks.google_adk.calls import OpenCall, left_to_the_client, open_calls, result_event
from agent_events.frameworks.google_adk.contents import as_content, as_responses
from agent_events.frameworks.google_adk.guardrails import Guardrails
from agent_events.frameworks.google_adk.memory import Memory
from agent_events.frameworks.google_adk.nodes import find_node, unfinished_leaders
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.history import result_for
from agent_events.parts import ToolCall


class CatchUp:
    def __init__(self, conversation: Conversation, memory: Memory, root: Any, guardrails: Guardrails) -> None:
        self._conversation = conversation
        self._memory = memory
        self._root = root
        self._guardrails = guardrails
        # A new invocation would start a sequence or workflow over, so a message that steers one joins it.
        has_stages = isinstance(root, Workflow) or bool(unfinished_leaders(root, memory.invocation))
        self._keeps_invocation = memory.is_of_this_run and has_stages
        self._open = open_calls(memory.events)
        self._clients = left_to_the_client(memory.events)

    async def arguments(self) -> dict[str, Any]:
        """Adds all that is new to the session, except what `run_async` takes, which is returned."""
        given = self._client_results()
        closing = {
            call_id: each.call.name
            for call_id, each in self._open.items()
            if call_id not in given and not self._stays_open(each)
        }
        new = await self._conversation.catch_up(closing)
        await self._add_responses(as_responses(each for each in new[: len(closing)] if each.role == "tool"))
        for result in given.values():
            await self._add_responses(await self._guardrails.screened(as_responses([result]), result))
        messages = new[len(closing) :]
        last = messages[-1] if messages else None
        if isinstance(last, InputMessage) and last.role == "user" and not self._keeps_invocation:
            await self._add_messages(messages[:-1])
            if (events := self._memory.events) and events[-1].get_function_responses():
                await self._mark_as_cut(events[-1])
            self._guardrails.message = last
            return {"new_message": as_content(last)}
        await self._add_messages(messages)
        return await self._go_on()

    async def _go_on(self) -> dict[str, Any]:
        invocation, replies = self._memory.invocation, self._replies()
        leaders = unfinished_leaders(self._root, invocation)
        if replies.parts and not leaders:
            return {"new_message": replies}
        if replies.parts:
            await self._add_responses(await self._guardrails.screened(replies))
        for position in leaders:
            await self._mark_as_cut(position)
        return {"invocation_id": invocation[-1].invocation_id if invocation else new_id()}

    def _client_results(self) -> dict[str, ToolResult]:
        """Finds the results that the client has sent for long-running calls, under ADK's ids of those."""
        results: dict[str, ToolResult] = {}
        calls: dict[str, ToolCall] = {}
        for message in self._conversation.run.history if self._clients else ():
            if isinstance(message, ToolResult):
                results[message.call_id] = message
            else:  # a provider may use an id again, and then its latest call counts
                calls |= {call_id: call for call in message.calls for call_id in call.ids}
        return {
            call_id: result_for(calls[call_id], result).model_copy(update={"call_id": call_id})
            for call_id in self._clients
            if call_id in calls and (result := results.get(calls[call_id].call_id)) and result.is_input
        }

    def _replies(self) -> types.Content:
        answers = {answer.interrupt_id: answer for _, answer in self._conversation.answers}
        replies = [
            questions.as_reply(call, answer)
            for call, event in self._open.values()
            if questions.is_question(call)
            and (answer := answers.get(questions.interrupt_id(event, call)) or answers.get(call.id))
        ]
        return types.Content(role="user", parts=replies)

    def _stays_open(self, each: OpenCall) -> bool:
        """Tells a call that ADK or the client will still answer."""
        conversation, events, call_id = self._conversation, self._memory.events, each.call.id
        is_task = any(event.isolation_scope == call_id for event in events)  # whose agent talks with the user
        if is_task or questions.is_question(each.call):
            return True
        waits_for_an_answer = any(
            questions.call_asked_about(call) == call_id or f"@{call_id}" in (event.branch or "")
            for call, event in self._open.values()
            if questions.is_question(call)
        )
        has_a_subagent_at_work = find_node(self._root, each.call.name) and any(
            f"@{call_id}" in (event.branch or "") for event in events
        )
        # A call that asked the user has a stand-in for its result, so ADK would not run it again.
        has_asked = any(questions.call_asked_about(call) == call_id for call in self._questions())
        repeats = (
            each.call.name in conversation.run.repeatable and not has_asked and not self._has_result(call_id)
        )
        return conversation.is_resuming and bool(
            each.is_long_running or waits_for_an_answer or has_a_subagent_at_work or repeats
        )

    def _questions(self) -> list[Any]:
        calls = (call for event in self._memory.invocation for call in event.get_function_calls())
        return list(filter(questions.is_question, calls))

    def _has_result(self, call_id: str) -> bool:
        made = self._conversation.run.find_call(call_id)
        return made is not None and made.result is not None

    async def _add_responses(self, content: Any) -> None:
        """Adds the responses on their calls' branches, in one event for each turn."""
        by_turn: dict[str, tuple[Event, list[types.Part]]] = {}
        for part in content.parts:
            _, event = (self._clients | self._open)[part.function_response.id]
            by_turn.setdefault(event.id, (event, []))[1].append(part)
        for event, parts in by_turn.values():
            await self._memory.add(result_event(event, parts))

    async def _add_messages(self, messages: list[InputMessage | ToolResult]) -> None:
        """Adds messages that ADK never saw, such as a client's own history."""
        author, earlier = self._root.name, self._memory.invocation
        invocation_id = earlier[-1].invocation_id if earlier else new_id()
        for message in messages:
            if isinstance(message, ToolResult):
                event = Event(author=author, content=as_responses([message]))
            elif message.role != "user":
                author = message.author if find_node(self._root, message.author) else self._root.name
                event = Event(author=author, content=as_content(message))
            elif content := await self._guardrails.passed(message):
                event = Event(author="user", content=content)
                invocation_id = invocation_id if self._keeps_invocation else new_id()
            else:
                continue
            event.invocation_id = invocation_id
            await self._memory.add(event)

    async def _mark_as_cut(self, event: Event) -> None:
        """Ends the session with an error of the event's node, on a branch that no agent reads.

        If the session ended at a result, ADK would run only the agent that called, and not the root. And it
        runs a sequence or loop that is a node again only if that has failed.
        """
        mark = Event(
            author="agent_events", branch="agent_events", error_code="CUT", node_path=event.node_info.path
        )
        mark.invocation_id = event.invocation_id
        await self._memory.add(mark)
