"""Who may use the server, and as which owner."""

import base64
import binascii
import hmac
import inspect
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection, Request

from agent_events.core.addresses import address_of
from agent_events.core.logs import logger
from agent_events.errors import RequestError, StorageError
from agent_events.http.errors import Refusal, as_refusal
from agent_events.service.caller import Caller

CALLER = "agent_events.caller"
"""The key of a request's `Caller` in its ASGI scope."""

Authenticate = Callable[[Request], Awaitable[Caller | str | None] | Caller | str | None]
"""Names the owner of a request, or returns None to refuse it. It must not read the body."""


def caller_of(request: HTTPConnection) -> Caller:
    caller: Caller = request.scope[CALLER]
    return caller


def is_loopback(host: str) -> bool:
    address = address_of(host)
    return address.is_loopback if address else host == "localhost"


class Gate:
    def __init__(
        self,
        token: str | None,
        authenticate: Authenticate | None,
        hosts: Collection[str],
        origins: Collection[str],
    ) -> None:
        if token is not None and not token.strip():
            raise ValueError("The token is empty.")
        if token and authenticate:
            raise ValueError("Give a token or an authentication hook, not both.")
        self.is_open = not (token or authenticate)
        self._token = token
        self._authenticate = authenticate
        self._hosts = {host.lower() for host in hosts}
        self._origins = origins

    def check_place(self, request: Request) -> None:
        """Keeps other sites' pages out, whether they ask across origins or rebind a name to our address."""
        peer = address_of(request.client.host) if request.client else None
        if self.is_open and peer and not peer.is_loopback:
            raise Refusal(
                403, "forbidden", "With no token or authentication hook, only this machine may connect."
            )
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        if not self._is_our_host(host):
            raise Refusal(403, "forbidden_host", "This Host is not allowed. Name it with --allow-host.")
        if origin is None or origin.lower() in (f"http://{host}", f"https://{host}"):
            return
        if origin not in self._origins and "*" not in self._origins:
            raise Refusal(403, "forbidden_origin", "This Origin is not allowed. Name it with --allow-origin.")

    def _is_our_host(self, host: str) -> bool:
        try:
            parts = urlsplit(f"//{host}")
        except ValueError:
            return False
        name = parts.hostname or ""
        if parts.netloc != host or "@" in host:
            return False
        # An address cannot be rebound, but an open server is meant for this machine alone.
        is_safe = is_loopback(name) or (not self.is_open and address_of(name) is not None)
        return is_safe or not self._hosts.isdisjoint((name, host, "*"))

    async def caller(self, request: Request) -> Caller:
        """Finds who sent the request. A token, like an open server, is the operator's."""
        if self._authenticate:
            found = await _ask_hook(self._authenticate, request)
            caller = Caller(found) if isinstance(found, str) else found
            if isinstance(caller, Caller) and (caller.owner or (caller.owner is None and caller.is_operator)):
                return caller
        elif self._token is None or any(
            hmac.compare_digest(offered, self._token.encode()) for offered in _offered_tokens(request)
        ):
            return Caller(None, is_operator=True)
        # A browser asks for a password only if it is told to use Basic.
        is_page = "text/html" in request.headers.get("accept", "")
        challenge = 'Basic realm="agent-events"' if is_page else "Bearer"
        raise Refusal(
            401, "unauthorized", "The credentials are missing or wrong.", {"www-authenticate": challenge}
        )


async def _ask_hook(authenticate: Authenticate, request: Request) -> Caller | str | None:
    """Calls the hook. Its exception becomes a refusal, since a bare 500 would lack the CORS headers."""
    try:
        named = authenticate(request)
        return await named if inspect.isawaitable(named) else named
    except (HTTPException, RequestError, StorageError) as error:
        raise as_refusal(error) from error
    except Exception as error:
        logger.exception("The authentication hook failed")
        raise Refusal(
            500, "internal_error", "The authentication hook failed. The server's log says why."
        ) from error


def _offered_tokens(request: Request) -> list[bytes]:
    """Lists a request's tokens: OpenAI's bearer, Anthropic's `x-api-key`, and a browser's Basic password."""
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    offered = [request.headers.get("x-api-key", "").encode("latin-1")]
    if scheme.lower() == "bearer":
        offered.append(credentials.strip().encode("latin-1"))
    elif scheme.lower() == "basic":
        with suppress(binascii.Error):
            offered.append(base64.b64decode(credentials.encode("latin-1")).partition(b":")[2])
    return offered
