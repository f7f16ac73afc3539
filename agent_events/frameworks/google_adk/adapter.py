"""The adapter for Google ADK. The modules that need ADK itself are imported when one is made."""

from collections.abc import Collection, Mapping, Sequence
from importlib import import_module
from typing import Any

from agent_events.errors import UnsupportedAgent
from agent_events.frameworks.shared.base import FrameworkAgent
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.releases import Releases


class GoogleAdkAgent(FrameworkAgent):
    """Serves an ADK agent, workflow, app or runner.

    `context` is a dict, which tools find in the state under `temp:` and its keys. `config` is a `RunConfig`,
    or its fields.
    """

    releases = (Releases("google-adk", "2.16", "3"),)
    _source = "google-adk"
    _content_keys = ("args", "response", "state_delta", "output", "custom_metadata", "set_model_response")

    def __init__(
        self, agent: Any, *, context: Any = None, config: Any = None, state: Collection[str] = ()
    ) -> None:
        super().__init__(agent, context=context, config=config, state=state)
        import_module("agent_events.frameworks.google_adk.invocation")  # which checks ADK's private API
        self._runner = _as_runner(agent)

    async def _answer(self, conversation: Conversation, context: Any, config: Any) -> None:
        from agent_events.frameworks.google_adk.invocation import Invocation
        from agent_events.frameworks.google_adk.memory import Memory

        memory = await Memory.restore(conversation, self._runner)
        await Invocation(conversation, memory, self._runner, config).run(context or {})

    async def forget(self, session_id: str, owner: str | None, ids: Sequence[Mapping[str, Any]]) -> None:
        from agent_events.frameworks.google_adk.memory import delete_outside

        await delete_outside(
            self._runner, owner, [each["own"] for each in ids if each.get("source") == self._source]
        )

    async def aclose(self) -> None:
        await self._runner.close()


def _as_runner(agent: Any) -> Any:
    from google.adk.apps import App
    from google.adk.runners import InMemoryRunner, Runner
    from google.adk.workflow import BaseNode

    if isinstance(agent, BaseNode):
        agent = InMemoryRunner(node=agent, app_name=agent.name)
    elif isinstance(agent, App):
        agent = InMemoryRunner(app=agent)
    elif not isinstance(agent, Runner):
        raise UnsupportedAgent(f"A {type(agent).__name__} is no ADK agent, workflow, app or runner.")
    if getattr(agent.agent, "mode", None) == "single_turn":
        raise UnsupportedAgent(
            f"ADK cannot run {agent.agent.name!r} as a root, since its mode is single_turn."
        )
    return agent
