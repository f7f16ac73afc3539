"""Runs a compiled graph for one run, from its opening to its end."""

import asyncio
from contextlib import aclosing
from typing import Any

from langchain_core.runnables.config import merge_configs

from agent_events.frameworks.langgraph.callbacks import Callbacks
from agent_events.frameworks.langgraph.carried import Carried
from agent_events.frameworks.langgraph.checkpointers import open_thread
from agent_events.frameworks.langgraph.checkpointers.thread import Thread
from agent_events.frameworks.langgraph.decoder import LangChainDecoder
from agent_events.frameworks.langgraph.decoder.frames import fields_of, nodes_in
from agent_events.frameworks.langgraph.graph_run import GraphRun, current_run
from agent_events.frameworks.langgraph.guardrails import Refusal, as_withheld, told_as
from agent_events.frameworks.langgraph.opening import Idle, Opening
from agent_events.frameworks.langgraph.progress import Progress
from agent_events.frameworks.langgraph.questions import ask
from agent_events.frameworks.langgraph.work import (
    current_call,
    current_task,
    despite_cancellation,
    is_in_thread,
)
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.decoder import as_json
from agent_events.frameworks.shared.ui_events import is_ui_event, publish_ui_event


async def answer(graph: Any, conversation: Conversation, context: Any, config: dict[str, Any]) -> None:
    """Answers a run with a graph that `served` has made."""
    thread = await open_thread(graph, conversation)
    graph = graph.copy({"checkpointer": thread})
    progress, carried = (
        await Progress.read(graph, thread),
        Carried(conversation, context, graph.context_schema),
    )
    given = await Opening(conversation, thread, progress, carried).input()
    if given is Idle.AT_BREAKPOINT:
        await ask(conversation, progress, {})
    elif given is not Idle.DONE:
        carried.marks.run_id = conversation.run.run_id
        await _Driver(graph, thread, GraphRun(conversation, thread, carried)).drive(
            given, carried.context, config
        )
    elif carried.marks.run_id == conversation.run.run_id:  # an earlier worker left after the last step
        conversation.run.result = as_json(progress.values.get("structured_response"))


class _Driver:
    """Runs the graph in a task of its own, and settles what it leaves, however it ends."""

    def __init__(self, graph: Any, thread: Thread, run: GraphRun) -> None:
        self._graph = graph
        self._thread = thread
        self._run = run
        self._conversation = run.conversation
        self._callbacks = Callbacks(run)
        self._results: list[Any] = []
        """The state's structured response at each step. The first is that of an earlier run."""

    async def drive(self, given: Any, context: Any, config: dict[str, Any]) -> None:
        run = self._run
        config = merge_configs(config, self._thread.address(), {"callbacks": [self._callbacks]})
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
        for variable in (current_task, current_call, is_in_thread):  # this run may be inside another's tool
            variable.set(None)  # type: ignore[arg-type]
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
                        self._results.append(fields_of(item).get("structured_response"))

    def _is_node(self, path: tuple[str, ...]) -> bool:
        """Tells the graph itself, or a subgraph that is a node. Any other has a state of its own."""
        graph = self._graph
        for name in nodes_in("|".join(path)):
            graph = getattr(graph.nodes.get(name), "bound", None)
            if not hasattr(graph, "channels"):
                return False
        return True

    async def _end(self, work: "asyncio.Task[None]") -> None:
        run, conversation, thread = self._run, self._conversation, self._thread
        reader, error = run.stream.reader, None if work.cancelled() else work.exception()
        is_whole = not (work.cancelled() or error or run.cause)
        await thread.settle()
        progress = await Progress.read(self._graph, thread)
        refusal = self._refusal(error)
        for result in run.failures.values():
            if result.call_id in run.marks.calls:
                await conversation.run.publish(result)
        if refusal and any(refusal):
            await self._withdraw(refusal, progress)
        elif is_whole and not progress.tasks and self._callbacks.turned_away:
            await thread.amend(
                "", {"messages": Refusal([], self._callbacks.turned_away).applied(progress.messages)}
            )
        if progress.tasks:
            await conversation.share(progress.values)
        if is_whole:
            run.marks.has_passed_breakpoint = False
        await run.save()
        await conversation.set_steps(())

        if run.cause:
            raise run.cause
        if error and (
            refusal or LangChainDecoder.blames_agent(error) or told_as(error, is_refused=False) is not error
        ):
            raise told_as(error, is_refused=refusal is not None)
        if error:
            run.stream.publish(reader.fail(error))
        elif is_whole and progress.tasks:
            await ask(conversation, progress, run.raised_by)
        elif is_whole:
            run.stream.publish(reader.close())
            if self._results and self._results[-1] is not self._results[0]:
                conversation.run.result = as_json(self._results[-1])

    def _refusal(self, error: BaseException | None) -> Refusal | None:
        """Returns what was refused, if the graph failed because a guardrail did."""
        return next((each.refusal() for each in self._callbacks.errors if each.error is error), None)

    async def _withdraw(self, refusal: Refusal, progress: Progress) -> None:
        """Takes what was refused out of the thread and the graph's memory. Nothing is left to resume."""
        revisions = self._run.revisions
        withheld = revisions.changed(map(as_withheld, refusal.withheld))
        for revision in (*revisions.withdrawn(refusal.removed), *withheld):
            await self._conversation.run.publish(revision)
        if "messages" in progress.values:
            progress.values["messages"] = refusal.applied(progress.messages)
        await self._thread.branch(progress.values)
