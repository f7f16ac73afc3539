"""Gives a refusal of permission the status 403, as A2A asks. The SDK has no error for it."""

from contextvars import ContextVar

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agent_events.http.errors import Refusal

_denials: ContextVar[list[Refusal]] = ContextVar("denials")


def note(refusal: Refusal) -> None:
    if refusal.status == 403:
        _denials.get().append(refusal)


class Denials:
    """Raises a refusal that was noted, in place of the SDK's response, unless that has begun."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        denials: list[Refusal] = []
        _denials.set(denials)
        has_begun = False

        async def send_unless_denied(message: Message) -> None:
            nonlocal has_begun
            if has_begun := has_begun or not denials:
                await send(message)

        await self._app(scope, receive, send_unless_denied)
        if denials and not has_begun:
            raise denials[0]
