"""The options and the course of a run that all framework adapters share."""

import inspect
from abc import abstractmethod
from collections.abc import Collection
from typing import Any, ClassVar

from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.releases import Releases
from agent_events.runs.agent import Agent
from agent_events.runs.run import Run


class FrameworkAgent(Agent):
    """Answers runs with a framework's agent.

    `context` is what the agent's tools get as their dependencies, and `config` is the framework's settings
    for a run. Each is a value, or a function of the run, which may be async. `state` names the keys that the
    agent shares with the client, in both directions.
    """

    continues = "from_step"
    _source: ClassVar[str]
    releases: ClassVar[tuple[Releases, ...]] = ()
    """The framework's packages, each with the range that is tested. Any other release is refused."""
    _content_keys: ClassVar[tuple[str, ...]]
    """The keys under which the framework's memory holds what a user, a model or a tool made."""

    def __init__(
        self, agent: Any, *, context: Any = None, config: Any = None, state: Collection[str] = ()
    ) -> None:
        if isinstance(state, str):
            raise TypeError(f"state takes a collection of keys, such as [{state!r}].")
        for releases in self.releases:
            releases.check()
        self._agent = agent
        self._context = context
        self._config = config
        self._state_keys = tuple(state)

    async def __call__(self, run: Run) -> None:
        conversation = Conversation(run, self._source, self._content_keys, self._state_keys)
        if not await conversation.waits_for_more():
            context, config = await _for_run(self._context, run), await _for_run(self._config, run)
            try:
                await self._answer(conversation, context, config)
                conversation.keep_parsed()
            finally:
                await conversation.outputs.check_all()

    @abstractmethod
    async def _answer(self, conversation: Conversation, context: Any, config: Any) -> None: ...


async def _for_run(option: Any, run: Run) -> Any:
    value = option(run) if callable(option) else option
    return await value if inspect.isawaitable(value) else value
