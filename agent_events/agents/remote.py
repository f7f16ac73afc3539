"""`RemoteAgent`, which serves a remote agent as ours, or asks it as a subagent."""

from typing import Any

from agent_events.errors import AgentError
from agent_events.events import InputMessage
from agent_events.http.client import Headers, HttpClient, Key
from agent_events.parts import Text
from agent_events.request import Request
from agent_events.runs.agent import Agent
from agent_events.runs.run import Run
from agent_events.translators.a2a.remote import A2aRemote
from agent_events.translators.ag_ui.remote import AgUiRemote
from agent_events.translators.shared.exchange import Exchange, Remote

PROTOCOLS: dict[str, type[Remote]] = {"ag-ui": AgUiRemote, "a2a": A2aRemote}


class RemoteAgent(Agent):
    """An agent at `url`: the endpoint of an AG-UI server, or where an A2A agent has its card.

    A run fails after `timeout` seconds of silence. No request is sent twice if the agent may have acted
    on the first. `docs/remote-agents.md` tells how threads, tools and answers are passed on.
    """

    def __init__(
        self,
        url: str,
        *,
        protocol: str = "ag-ui",
        key: Key = None,
        key_header: str | None = None,
        headers: Headers | None = None,
        timeout: float = 300,
    ) -> None:
        if protocol not in PROTOCOLS:
            raise ValueError(f"Unknown protocol {protocol!r}. Choose from: {', '.join(PROTOCOLS)}.")
        self._http = HttpClient(
            url,
            key=key,
            key_header=key_header or "authorization",
            headers=headers,
            timeout=timeout,
            retries=0,
        )
        self.continues = "remote" if protocol == "a2a" else None
        self._remote = PROTOCOLS[protocol](self._http)

    async def __call__(self, run: Run) -> None:
        request = run.request.model_copy(update={"state": run.state})
        await self._remote.answer(Exchange(run, request, self._http.url))

    async def ask(self, run: Run, question: str, *, name: str = "remote") -> Any:
        """Asks the agent one question as a subagent of `run`, in a conversation of its own.

        Returns the text of its last turn, or its structured output if that turn has no text. Raises
        `AgentError` if the agent fails, or stops to ask for input, which nobody is there to give.
        """
        request = Request(messages=(InputMessage(parts=(Text(text=question),)),))
        exchange = Exchange(run, request, self._http.url, is_subagent=True)
        async with run.subagent(name):
            final = await self._remote.answer(exchange)
            if final.error:
                raise AgentError(final.error.message, code=final.error.code, retryable=final.error.retryable)
        return final.text or exchange.output

    async def aclose(self) -> None:
        await self._http.aclose()
