"""What the server asks of whatever answers its runs."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from agent_events.events import LlmResponse, ToolResult
from agent_events.runs.loose_ends import Continuation
from agent_events.runs.run import Run


@runtime_checkable
class Agent(Protocol):
    """Answers runs. A subclass writes `__call__`, and gets defaults for the rest."""

    is_model: bool = False
    """Whether it is a bare model, so that every call is the client's to run."""
    continues: Continuation | None = None
    """How it goes on with a run that has lost its worker. With None, that run fails."""

    async def __call__(self, run: Run) -> None: ...

    async def models(self) -> list[str] | None:
        """Lists the models that a client may name, or returns None if the agent is the only one."""
        return None

    async def forward(
        self, protocol: str, route: str, body: dict[str, Any], headers: Mapping[str, str]
    ) -> dict[str, Any] | None:
        """Passes on a request that is no turn, such as a count of tokens. Returns None if it cannot."""
        return None

    async def forget(self, session_id: str, owner: str | None, ids: Sequence[Mapping[str, Any]]) -> None:
        """Deletes what the agent keeps of a deleted session outside our store. It may be called twice.

        `ids` are the `Checkpoint.ids` of all the session's branches, or with no `session_id` what an
        erased owner's runs wrote in the space `AT_ERASURE`.
        """
        return

    async def aclose(self) -> None:
        """Closes the agent's connections."""
        return


class FunctionAgent(Agent):
    """Serves `async def agent(run)`. What it returns or yields, as `Run.turn` takes it, is one more turn."""

    def __init__(self, function: Callable[[Run], Any]) -> None:
        self._function = function

    async def __call__(self, run: Run) -> None:
        result = self._function(run)
        result = await result if inspect.isawaitable(result) else result
        # An agent may end with `return await run.turn(...)`, whose result is out already.
        if result is not None and not isinstance(result, LlmResponse | ToolResult):
            await run.last_turn(result)
