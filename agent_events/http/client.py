"""The HTTP client through which an upstream model or a remote agent is called."""

import asyncio
import inspect
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import partial
from time import monotonic
from typing import Any

import aiohttp
from opentelemetry import propagate
from yarl import URL

from agent_events.core.json import parse_object
from agent_events.core.limits import DEFAULT_LIMITS
from agent_events.core.logs import Secret, conceal, logger, without_keys
from agent_events.errors import StreamFault
from agent_events.http.proxies import proxy_for
from agent_events.http.retries import backoff, delay_as_header, wait_after_refusal

Key = str | Callable[[], str | Awaitable[str]] | None
"""An API key, or a function that gives the current one. The function is called for every request."""

Headers = Mapping[str, str]

_ERROR_BODY_BYTES = 64 * 1024
_CONNECT_SECONDS = 10
# How long an idle connection is kept. A server may close it just as we use it, which fails a request that
# cannot be sent again, so such a client lets go before any common server does.
_IDLE_SECONDS, _IDLE_SECONDS_WITH_NO_RETRY = 15, 1
_END_OF_BODY_SECONDS = 0.05
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_SECRET_HEADER = re.compile(r"auth|key|token|secret|cookie|password")

Opener = Callable[[], Awaitable["Body"]]


class UpstreamRefusal(Exception):
    """The upstream answered with an HTTP error, or could not be asked. Its fields are an SDK error's."""

    def __init__(self, status_code: int, body: dict[str, Any], headers: Headers | None = None) -> None:
        super().__init__(f"HTTP {status_code}")
        self.status_code = status_code
        self.body = body
        self.headers = delay_as_header(body) | {
            name.lower(): value for name, value in (headers or {}).items()
        }


class Body(AsyncIterator[bytes]):
    """The bytes of a response as they arrive. A read fails once it has waited `timeout` seconds."""

    def __init__(self, response: aiohttp.ClientResponse, timeout: float, secrets: list[Secret]) -> None:
        self.headers: Headers = response.headers
        self.retry_after_error: Callable[[int], Opener | None] | None = None
        """Given the status that an error in the stream stands for, tells how to ask again, if we may."""
        self._secrets = secrets  # the answer may quote them, so they stay concealed while it is read
        self._response = response
        self._read = response.content.readany
        self._timeout = timeout
        self._unread = b""
        # One timer serves many reads, since a timer for each would cost more than decoding the chunk.
        self._timer: asyncio.TimerHandle | None = None
        self._waiting_since: float | None = None

    async def __anext__(self) -> bytes:
        if self._unread:
            data, self._unread = self._unread, b""
            return data
        self._waiting_since = monotonic()
        if self._timer is None:
            self._check_silence()
        try:
            data = await self._read()
        except BaseException:
            self._response.close()
            await self.aclose()
            raise
        self._waiting_since = None
        if not data:
            await self.aclose()
            raise StopAsyncIteration
        return data

    async def wait_for_first_bytes(self) -> None:
        self._unread = await anext(self, b"")

    async def text(self, limit: int = DEFAULT_LIMITS.frame_bytes) -> str:
        """Reads the rest, or about `limit` bytes of it, and closes the response."""
        data = bytearray()
        async for more in self:
            data += more
            if len(data) >= limit:
                break
        await self.aclose()
        return data.decode(errors="replace")

    async def aclose(self) -> None:
        if self._timer:
            self._timer.cancel()
        # A reader stops at the last frame, just before the body ends. If that end comes soon, aiohttp
        # keeps the connection for the next request, which saves a handshake.
        if not self._response.closed:
            asyncio.get_running_loop().call_later(_END_OF_BODY_SECONDS, self._response.close)

    def _check_silence(self) -> None:
        self._timer = None
        if self._waiting_since is None:
            return
        left = self._waiting_since + self._timeout - monotonic()
        if left > 0:
            self._timer = asyncio.get_running_loop().call_later(left, self._check_silence)
        else:
            self._response.content.set_exception(silence(self._timeout))


class HttpClient:
    """Sends JSON requests to the host of `url`, through the proxy that the environment names for it.

    The key goes in `key_header`, as a bearer token if that is `authorization`. `headers` go with every
    request, and win over any others. An HTTP error raises `UpstreamRefusal`, and `timeout` seconds of
    silence raise a `StreamFault`. Redirects are not followed, since they would take the key elsewhere.
    """

    def __init__(
        self,
        url: str | URL,
        *,
        key: Key = None,
        key_header: str = "authorization",
        headers: Headers | None = None,
        timeout: float = 300,
        retries: int = 2,
    ) -> None:
        self.url = http_url(url)
        self._key = key
        self._key_header = key_header.lower()
        self._fixed_headers = _checked(headers or {})
        self._proxy = proxy_for(self.url)
        self.timeout = timeout
        self._retries = retries
        self._session: aiohttp.ClientSession | None = None
        self._latest_key = conceal(key.strip() if isinstance(key, str) else "")
        credentials = [value for name, value in self._fixed_headers.items() if _SECRET_HEADER.search(name)]
        self._fixed_secrets = [
            *(conceal(value.rpartition(" ")[2]) for value in credentials),
            *(conceal(each.password) for each in (self.url, self._proxy) if each and each.password),
        ]
        if self.url.user is not None and "authorization" in self._headers({}, "key" if key else ""):
            logger.warning("The user in the upstream's URL is not sent, since the key takes the same header.")
            self.url = self.url.with_user(None)

    async def stream(
        self, url: URL, body: bytes, headers: Headers | None = None, *, retries_refusals: bool = False
    ) -> Body:
        """Posts `body`, and returns once the answer's first bytes have come.

        Until then it tries again after a failed connection, and with `retries_refusals` after a passing
        refusal such as a 429. One that comes inside the stream is left to its reader, through the `Body`.
        """
        return await self._ask(partial(self._begin, url, body, headers), retries_refusals, 0, 0)

    async def _ask(self, begin: Opener, retries_refusals: bool, attempt: int, wait: float) -> Body:
        if wait:
            await asyncio.sleep(wait)
        try:
            answer = await begin()
        except aiohttp.ClientError:
            if attempt >= self._retries:
                raise
            return await self._ask(begin, retries_refusals, attempt + 1, backoff(attempt))
        except UpstreamRefusal as refusal:
            again = retries_refusals and self._retry(begin, attempt, refusal.headers, refusal.status_code)
            if not again:
                raise
            return await again()
        if retries_refusals:
            answer.retry_after_error = partial(self._retry, begin, attempt, answer.headers)
        return answer

    def _retry(self, begin: Opener, attempt: int, headers: Headers, status: int) -> Opener | None:
        wait = wait_after_refusal(status, headers, attempt) if attempt < self._retries else None
        return None if wait is None else partial(self._ask, begin, True, attempt + 1, wait)

    async def _begin(self, url: URL, body: bytes, headers: Headers | None) -> Body:
        answer = await self.send("POST", url, body, headers)
        await answer.wait_for_first_bytes()
        return answer

    async def json(
        self, method: str, url: URL, body: bytes | None = None, headers: Headers | None = None
    ) -> dict[str, Any]:
        """Sends one request, and returns the JSON object that answers it."""
        answer = parse_object(await (await self.send(method, url, body, headers)).text())
        if answer is None:
            raise UpstreamRefusal(502, {"message": "The upstream's answer is not a JSON object."})
        return answer

    async def send(self, method: str, url: URL, body: bytes | None, headers: Headers | None = None) -> Body:
        """Sends one request, and returns once the headers of a successful answer have come."""
        try:
            async with asyncio.timeout(self.timeout) as limit:
                key = await self._current_key()
                response = await self._open_session().request(
                    method,
                    url,
                    data=body,
                    headers=self._headers(headers or {}, key.key),
                    proxy=self._proxy,
                    allow_redirects=False,
                )
        except aiohttp.ClientResponseError as error:  # its repr shows our headers
            raise aiohttp.ClientConnectionError(
                f"No HTTP answer from the upstream: {error.message}"
            ) from None
        except TimeoutError as error:
            if limit.expired():
                raise silence(self.timeout) from error
            raise
        answer = Body(response, self.timeout, [key, *self._fixed_secrets])
        if response.status < 300:
            return answer
        if response.status < 400:
            response.close()
            raise StreamFault("redirected", "The upstream answered with a redirect, which is not followed.")
        said = without_keys(await answer.text(_ERROR_BODY_BYTES))
        raise UpstreamRefusal(response.status, _error_body(said), response.headers)

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    def _open_session(self) -> aiohttp.ClientSession:
        if self._session is None:
            idle_seconds = _IDLE_SECONDS if self._retries else _IDLE_SECONDS_WITH_NO_RETRY
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=idle_seconds),
                timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        return self._session

    def _headers(self, given: Headers, key: str) -> dict[str, str]:
        headers = {"content-type": "application/json", **{name.lower(): given[name] for name in given}}
        if key:
            headers[self._key_header] = f"Bearer {key}" if self._key_header == "authorization" else key
        propagate.inject(headers)
        return headers | self._fixed_headers

    async def _current_key(self) -> Secret:
        if callable(get := self._key):
            # A plain function may block while it renews a token.
            key = get() if inspect.iscoroutinefunction(get) else await asyncio.to_thread(get)
            self._latest_key = conceal((await key if inspect.isawaitable(key) else key).strip())
        return self._latest_key


def http_url(url: str | URL) -> URL:
    parsed = URL(url)
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise ValueError("The upstream's URL must begin with http:// or https://.")
    return parsed


def _checked(headers: Headers) -> dict[str, str]:
    """Returns the headers under lower-case names."""
    checked = {name.strip().lower(): value.strip() for name, value in headers.items()}
    if not all(_HEADER_NAME.fullmatch(name) and value.isprintable() for name, value in checked.items()):
        raise ValueError("A header needs a name with no spaces, and a value on one line.")
    return checked


def silence(seconds: float) -> StreamFault:
    return StreamFault("timeout", f"The upstream was silent for {seconds:g} s.", retryable=True)


def _error_body(text: str) -> dict[str, Any]:
    text = text.strip()
    # Gemini puts its error in an array, and a proxy's page says nothing that its status does not.
    said = text if text and not text.startswith("<") else "The upstream refused."
    return parse_object(text.removeprefix("[").removesuffix("]")) or {"message": said}
