"""Runs a compiled graph for one run, from its opening to its end."""

import asyncio
from contextlib import aclosing
from typing import Any

from langchain_core.runnables.config import merge_configs
from langgraph.constants import START

from agent_events.errors import AgentError
from agent_events.frameworks.langgraph.callbacks import Callbacks
from agent_events.frameworks.langgraph.carried import Carried
from agent_events.frameworks.langgraph.checkpointers import open_thread
from agent_events.frameworks.langgraph.checkpointers.thread import Thread
from agent_events.frameworks.langgraph.decoder import LangChainDecoder
from agent_events.frameworks.langgraph.decoder.frames import conversation_in, fields_of, nodes_in
from agent_events.frameworks.langgraph.decoder.revisions import newest
from agent_events.frameworks.langgraph.graph_run import GraphRun, current_run
from agent_events.frameworks.langgraph.guardrails import Refusal, as_withheld, told_as
from agent_events.frameworks.langgraph.messages import with_arguments
from agent_events.frameworks.langgraph.opening import Idle, Opening
from agent_events.frameworks.langgraph.progress import Progress
from agent_events.frameworks.langgraph.questions import ask
from agent_events.frameworks.langgraph.work import (
    current_call,
    current_task,
    despite_cancellation,
    is_in_thread,
)
from agent_events.frameworks.shared import withdrawals
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.decoder import as_json
from agent_events.frameworks.shared.ui_events import is_ui_event, publish_ui_event


async def answer(graph: Any, conversation: Conversation, context: Any, config: dict[str, Any]) -> None:
    """Answers a run with a graph that `served` has made."""
    thread, progress = await _opened(graph, conversation)
    graph = progress.graph
    carried = Carried(conversation, context, graph.context_schema)
    given = await Opening(conversation, thread, progress, carried).input()
    if given is Idle.AT_BREAKPOINT:
        await ask(conversation, progress, {})
    elif given is not Idle.DONE:
        carried.marks.run_id = conversation.run.run_id
        resumes, is_entrypoint = not isinstance(given, dict), START not in graph.nodes
        run = GraphRun(conversation, thread, carried, resumes=resumes, is_entrypoint=is_entrypoint)
        await _Driver(graph, thread, run).drive(given, carried.context, config)
    elif carried.marks.run_id == conversation.run.run_id:  # an earlier worker left after the last step
        conversation.run.result = as_json(progress.values.get("structured_response"))


async def _opened(graph: Any, conversation: Conversation) -> tuple[Thread, Progress]:
    """Opens the graph's thread. Where a refused file has set it back, that holds for the messages alone."""

    async def read(thread: Thread) -> tuple[Thread, Progress]:
        return thread, await Progress.read(graph.copy({"checkpointer": thread}), thread)

    thread, progress = await read(await open_thread(graph, conversation))
    if thread.keeps_state and (memory := conversation.before_refusal()):
        later_thread, later = await read(await open_thread(graph, memory))
        if later.values and later.values | {"messages": []} != progress.values | {"messages": []}:
            await later_thread.branch(later.values | {"messages": progress.messages})
            return await read(later_thread)
    return thread, progress


class _Driver:
    """Runs the graph in a task of its own, and settles what it leaves, however it ends."""

    def __init__(self, graph: Any, thread: Thread, run: GraphRun) -> None:
        self._graph = graph
        self._thread = thread
        self._run = run
        self._conversation = run.conversation
        self._callbacks = Callbacks(run)
        self._last_state: dict[str, Any] = {}
        self._earlier_result: Any = None
        """The structured response that the state had when the graph began."""

    async def drive(self, given: Any, context: Any, config: dict[str, Any]) -> None:
        run = self._run
        address = config.get("configurable", {}) | self._thread.address()["configurable"]
        callbacks = merge_configs(config, {"callbacks": [self._callbacks]})["callbacks"]
        config = config | {"configurable": address, "callbacks": callbacks}
        work = asyncio.create_task(self._stream(given, context, config))
        work.add_done_callback(lambda _: run.halted.set())
        try:
            try:
                await run.halted.wait()
            except asyncio.CancelledError as stop:
                run.halt(stop)
            work.cancel()
            await despite_cancellation(asyncio.wait([work]))
            await self._end(work)
        finally:
            run.stream.publish(run.stream.reader.cancel())
            run.stream.close()

    async def _stream(self, given: Any, context: Any, config: dict[str, Any]) -> None:
        conversation = self._conversation
        current_run.set(self._run)
        # A tool of another served graph may have started this run.
        current_task.set(None)
        current_call.set(None)
        is_in_thread.set(False)
        # The mode `messages` is what makes the models stream. Their chunks come through the callbacks.
        modes = ["values", "custom", "messages"]
        items = self._graph.astream(
            given, config, context=context, stream_mode=modes, subgraphs=True, durability="sync"
        )
        async with aclosing(items):
            async for path, mode, item in items:
                if mode == "custom" and is_ui_event(item):
                    await publish_ui_event(conversation.run, item)
                elif mode == "custom":
                    self._run.feed((mode, item))
                elif mode == "values" and self._is_node(path):
                    await conversation.share(fields_of(item))
                    if not path:
                        self._note_state(fields_of(item))

    def _note_state(self, state: dict[str, Any]) -> None:
        if not self._last_state:
            self._earlier_result = state.get("structured_response")
        self._last_state = state

    def _is_node(self, path: tuple[str, ...]) -> bool:
        """Tells the graph itself, or a subgraph that is a node. Any other has a state of its own."""
        graph = self._graph
        for name in nodes_in("|".join(path)):
            graph = getattr(graph.nodes.get(name), "bound", None)
            if not hasattr(graph, "channels"):
                return False
        return True

    async def _end(self, work: "asyncio.Task[None]") -> None:
        """Stores what the graph has left, and ends the run as the graph did."""
        run, conversation = self._run, self._conversation
        error = None if work.cancelled() else work.exception()
        is_whole = not (work.cancelled() or error or run.cause)
        await self._thread.settle()
        progress, refusal = await Progress.read(self._graph, self._thread), self._refusal(error)
        failures = [each for each in run.failures.values() if each.call_id in run.marks.calls]
        for result in failures:
            await conversation.run.publish(result)
        refused = [each.call_id for each in failures if each.output == withdrawals.REFUSED]
        if refusal and (refused or any(refusal)):
            await self._empty_arguments(refused, progress)
            await self._withdraw(refusal, progress)
        elif is_whole and not progress.tasks:
            await self._keep_guardrails_work(progress)
        if progress.tasks:
            await conversation.share(progress.values)
        run.marks.has_passed_breakpoint &= not is_whole
        await run.save()
        await conversation.set_steps(())

        if run.cause:
            raise run.cause
        if error:
            self._fail(error, is_refused=refusal is not None)
        elif is_whole and progress.tasks:
            await ask(conversation, progress, run.raised_by)
        elif is_whole:
            run.stream.publish(run.stream.reader.close())
            if (output := self._last_state.get("structured_response")) is not self._earlier_result:
                conversation.run.result = as_json(output)

    def _fail(self, error: BaseException, *, is_refused: bool) -> None:
        """Fails the run. A model's error goes through the decoder, which keeps its status."""
        told = told_as(error, is_refused=is_refused)
        if told is not error or isinstance(error, AgentError) or LangChainDecoder.blames_agent(error):
            raise told
        self._run.stream.publish(self._run.stream.reader.fail(error))

    async def _keep_guardrails_work(self, progress: Progress) -> None:
        """Keeps from the next turn what a guardrail has turned away, or has changed in place.

        Most durable checkpointers do not see a change in place.
        """
        said, turned_away = conversation_in(self._last_state), self._callbacks.turned_away
        texts = [[each.text for each in newest(messages)] for messages in (said, progress.messages)]
        if said and (turned_away or texts[0] != texts[1]):
            await self._thread.amend("", {"messages": Refusal([], turned_away).applied(said)})

    def _refusal(self, error: BaseException | None) -> Refusal | None:
        """Returns what was refused, if the graph failed because a guardrail did."""
        return next((each.refusal() for each in self._callbacks.errors if each.error is error), None)

    async def _empty_arguments(self, call_ids: list[str], progress: Progress) -> None:
        for made in list(filter(None, map(self._conversation.run.find_call, call_ids))):
            progress.values["messages"] = with_arguments(
                progress.messages, {key: {} for key in made.call.ids}
            )
            await withdrawals.empty_arguments(self._conversation.run, made.call.call_id)

    async def _withdraw(self, refusal: Refusal, progress: Progress) -> None:
        """Takes what was refused out of the thread and the graph's memory. Nothing is left to resume."""
        revisions = self._run.revisions
        withheld = revisions.changed(map(as_withheld, refusal.withheld))
        for revision in (*revisions.withdrawn(refusal.removed), *withheld):
            await self._conversation.run.publish(revision)
        if "messages" in progress.values:
            progress.values["messages"] = refusal.applied(progress.messages)
        await self._thread.branch(progress.values)
