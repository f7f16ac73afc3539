"""Decides how a graph's run begins: where it stopped, with the answers that it waited for, or anew."""

from enum import Enum, auto
from typing import Any

from langgraph.channels import LastValue
from langgraph.types import Command, Overwrite

from agent_events.events import LlmResponse, Message, Revision, ToolResult
from agent_events.frameworks.langgraph.carried import Carried
from agent_events.frameworks.langgraph.checkpointers.thread import Thread
from agent_events.frameworks.langgraph.client_tools import client_values
from agent_events.frameworks.langgraph.internals import is_agent
from agent_events.frameworks.langgraph.messages import (
    as_langchain,
    open_calls,
    with_arguments,
    with_instructions,
)
from agent_events.frameworks.langgraph.progress import Progress
from agent_events.frameworks.langgraph.questions import is_about, is_declined, resume_values
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.history import result_for
from agent_events.frameworks.shared.refusals import cut_node


class Idle(Enum):
    """Why a graph is not to run."""

    DONE = auto()
    AT_BREAKPOINT = auto()


class Opening:
    """Brings the graph's checkpoint up to date with the thread, and makes its input."""

    def __init__(
        self, conversation: Conversation, thread: Thread, progress: Progress, carried: Carried
    ) -> None:
        self._conversation = conversation
        self._run = run = conversation.run
        self._thread = thread
        self._progress = progress
        self._carried = carried
        self._marks = marks = carried.marks
        known = run.checkpoint.messages if run.checkpoint and conversation.ids else 0
        self._unseen = run.history[known:]
        self._is_same_run = marks.run_id == run.run_id
        """Whether this run made the checkpoint, and goes on in another worker or with another message."""
        self._answers = [] if self._is_same_run else conversation.answers
        self._wanted = client_values(conversation) | ({} if self._is_same_run else conversation.state)

    async def input(self) -> Any:
        """Returns what the graph is to be given, or an `Idle`."""
        has_news = not all(isinstance(each, ToolResult) or self._is_cut(each) for each in self._unseen)
        if not self._progress.tasks:
            return Idle.DONE if self._is_same_run and not has_news else await self._anew()
        if not has_news:
            return await self._resumed()
        if self._is_same_run and not is_agent(self._progress.graph):
            return await self._steered()
        return await self._anew()

    async def _anew(self, *, only_if_new: bool = False) -> Any:
        """Starts the graph from its start. What an unfinished superstep has done is kept."""
        conversation, progress, thread = self._conversation, self._progress, self._thread
        new = [as_langchain(each) for each in await conversation.catch_up(open_calls(progress.messages))]
        if only_if_new and not new:
            return Idle.DONE  # its question was cancelled, and from its start the graph would only ask again
        self._carried.start_over(keeps_context=self._is_same_run)
        drops_state = not (thread.keeps_state or self._is_same_run)
        if drops_state:
            progress.values = {key: value for key, value in progress.values.items() if key == "messages"}
            thread.heads = {namespace: head for namespace, head in thread.heads.items() if not namespace}
        if progress.tasks or thread.is_superseded or drops_state:
            await thread.branch(progress.values)
        if conversation.instructions and not (self._run.keeps_checkpoints or _has_agent(progress.graph)):
            new.insert(0, with_instructions(None, conversation.instructions))  # no later run inherits it
        writes = {
            key: Overwrite(value) if self._has_reducer(key) and key in progress.values else value
            for key, value in progress.changes(self._wanted).items()
        }
        return writes | {"messages": new if self._has_reducer("messages") else [*progress.messages, *new]}

    async def _steered(self) -> None:
        """Adds messages to a graph in mid-run. An agent starts again, so that all its guardrails see them."""
        progress = self._progress
        while len(progress.subgraphs) == 1 and not is_agent(progress.subgraphs[0].graph):
            progress = progress.subgraphs[0]
        new = await self._conversation.catch_up(open_calls(progress.messages))
        values = progress.values | {"messages": [*progress.messages, *map(as_langchain, new)]}
        await self._thread.amend(progress.namespace, values)
        self._thread.drop_subgraphs(progress.namespace)

    async def _resumed(self) -> Any:
        """Goes on where the graph paused, failed or was stopped."""
        answers, progress, marks = self._answers, self._progress, self._marks
        self._refuse_cut_nodes()
        is_at_breakpoint = self._is_at_breakpoint()
        if is_at_breakpoint and not answers:
            return Idle.AT_BREAKPOINT
        if not self._can_pass_breakpoint() if is_at_breakpoint else is_declined(answers):
            return await self._anew(only_if_new=True)
        if not self._is_same_run:
            self._carried.resume = {} if is_at_breakpoint else resume_values(answers)
        for message in list(filter(self._is_cut, self._unseen)):
            await self._run.publish(Revision(message_id=message.message_id))
        for asked, answer in answers if is_at_breakpoint else ():
            if asked.call_id and not answer.approval.is_given:
                denial = ToolResult(call_id=asked.call_id, output=answer.approval.denial, is_error=True)
                await self._run.publish(denial)
        for made in filter(None, map(self._run.find_call, marks.calls)):
            if not (made.result or made.call.name in self._run.repeatable):
                await self._run.publish(result_for(made.call, None))
        if self._thread.is_superseded:
            await self._thread.branch(progress.values, keeps_tasks=True)
        await self._amend()
        marks.has_passed_breakpoint = True
        return Command(resume=self._carried.resume) if self._carried.resume else None

    def _refuse_cut_nodes(self) -> None:
        """Fails a run whose earlier worker was lost in a node. A retry by the user may begin at that node."""
        unfinished = {task.id for each in self._progress.walk() for task in each.unfinished}
        for task_id, node in self._marks.nodes.items():
            if self._run.attempt > 1 and task_id in unfinished and node not in self._run.repeatable:
                raise cut_node(node)

    def _is_at_breakpoint(self) -> bool:
        """Tells whether the next step needs a yes. LangGraph passes a breakpoint whenever it resumes."""
        if self._progress.interrupts or self._marks.has_passed_breakpoint:
            return False
        if self._marks.is_after_breakpoint or self._answers:
            return True
        return any(
            each.graph.interrupt_before_nodes == "*" or task.name in each.graph.interrupt_before_nodes
            for each in self._progress.walk()
            for task in each.unfinished
            if not each.subgraphs
        )

    def _can_pass_breakpoint(self) -> bool:
        """A denied call is left out of its round, but only a `ToolNode` is sure not to run it."""
        denied = [asked for asked, answer in self._answers if not answer.approval.is_given]
        *_, innermost = self._progress.walk()
        nodes = [innermost.graph.nodes[task.name].bound for task in innermost.unfinished]
        are_tools = all(hasattr(node, "tools_by_name") for node in nodes)
        return not denied or (are_tools and all(asked.call_id for asked in denied))

    def _is_cut(self, message: Message) -> bool:
        """Tells a turn of an unfinished node, for which the model is asked again, or the result of its call.

        No tool of such a turn has begun, since a checkpoint comes first.
        """
        if isinstance(message, ToolResult):
            made = self._run.find_call(message.call_id)
            return made is not None and made.turn in self._unseen and self._is_cut(made.turn)
        is_turn = isinstance(message, LlmResponse)
        return is_turn and (
            self._is_same_run or getattr(message, "finish_reason", "") in ("error", "cancelled")
        )

    async def _amend(self) -> None:
        """Gives the graph and its subgraphs the client's values, and the arguments that the user edited."""
        changes = self._progress.changes(self._wanted)
        edits = {
            call_id: approval.edited_arguments
            for asked, answer in self._answers
            if (approval := answer.approval).is_given and approval.edited_arguments is not None
            if (made := self._run.find_call(asked.call_id or "")) and is_about(asked, made.call)
            for call_id in made.call.ids
        }
        for each in self._progress.walk():
            values = {key: value for key, value in changes.items() if key in each.graph.channels}
            if edits and not each.subgraphs:
                values["messages"] = with_arguments(each.messages, edits)
            await self._thread.amend(each.namespace, values)

    def _has_reducer(self, key: str) -> bool:
        return not isinstance(self._progress.graph.channels.get(key), LastValue | None)


def _has_agent(graph: Any) -> bool:
    """Tells a graph in which an agent takes the client's instructions."""
    subgraphs = (node.bound for node in graph.nodes.values() if hasattr(node.bound, "channels"))
    return (is_agent(graph) and "copilotkit" not in graph.channels) or any(map(_has_agent, subgraphs))
