"""The HTTP client through which an upstream model or a remote agent is called."""

import asyncio
import inspect
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from time import monotonic
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
from opentelemetry import propagate
from yarl import URL

from agent_events.core.json import parse_object
from agent_events.core.logs import conceal, logger
from agent_events.errors import StreamFault

Key = str | Callable[[], str | Awaitable[str]] | None
"""An API key, or a function that gives the current one. The function is called for every request."""

Headers = Mapping[str, str]

_ERROR_BODY_BYTES = 64 * 1024
_CONNECT_SECONDS = 10
_FIRST_BACKOFF_SECONDS = 0.25
_TRANSIENT_STATUSES = (502, 503, 504)
_END_OF_BODY_SECONDS = 0.05
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_SECRET_HEADER = re.compile(r"auth|key|token|secret|cookie|password")


class UpstreamRefusal(Exception):
    """The upstream answered with an HTTP error, or could not be asked. Its fields are an SDK error's."""

    def __init__(self, status_code: int, body: dict[str, Any], headers: Headers | None = None) -> None:
        super().__init__(f"HTTP {status_code}")
        self.status_code = status_code
        self.body = body
        self.headers = headers or {}


class Body(AsyncIterator[bytes]):
    """The bytes of a response as they arrive. A read fails once it has waited `timeout` seconds."""

    def __init__(self, response: aiohttp.ClientResponse, timeout: float) -> None:
        self.headers: Headers = response.headers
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

    async def text(self, limit: float = float("inf")) -> str:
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
            self._response.content.set_exception(_silence(self._timeout))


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
        self._proxy = _proxy_for(self.url)
        self._timeout = timeout
        self._retries = retries
        self._session: aiohttp.ClientSession | None = None
        if isinstance(key, str):
            conceal(key.strip())

    async def stream(self, url: URL, body: bytes, headers: Headers | None = None) -> Body:
        """Posts `body`, and returns once the answer's first bytes have come. Until then it may try again."""
        attempt = 0
        while True:
            try:
                answer = await self.send("POST", url, body, headers)
                await answer.wait_for_first_bytes()
                return answer
            except (aiohttp.ClientError, UpstreamRefusal) as error:
                if attempt >= self._retries or not _is_transient(error):
                    raise
            await asyncio.sleep(_FIRST_BACKOFF_SECONDS * 2**attempt)
            attempt += 1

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
            async with asyncio.timeout(self._timeout) as limit:
                response = await self._open_session().request(
                    method,
                    url,
                    data=body,
                    headers=await self._headers(headers or {}),
                    proxy=self._proxy,
                    allow_redirects=False,
                )
        except aiohttp.ClientResponseError as error:  # its repr shows our headers
            raise aiohttp.ClientConnectionError(
                f"No HTTP answer from the upstream: {error.message}"
            ) from None
        except TimeoutError as error:
            if limit.expired():
                raise _silence(self._timeout) from error
            raise
        answer = Body(response, self._timeout)
        if response.status < 300:
            return answer
        if response.status < 400:
            response.close()
            raise StreamFault("redirected", "The upstream answered with a redirect, which is not followed.")
        raise UpstreamRefusal(
            response.status, _error_body(await answer.text(_ERROR_BODY_BYTES)), response.headers
        )

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    def _open_session(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        return self._session

    async def _headers(self, given: Headers) -> dict[str, str]:
        headers = {"content-type": "application/json", **{name.lower(): given[name] for name in given}}
        if key := await self._current_key():
            headers[self._key_header] = f"Bearer {key}" if self._key_header == "authorization" else key
        propagate.inject(headers)
        return headers | self._fixed_headers

    async def _current_key(self) -> str:
        if not callable(self._key):
            return (self._key or "").strip()
        # A plain function may block while it renews a token.
        key = self._key() if inspect.iscoroutinefunction(self._key) else await asyncio.to_thread(self._key)
        current = (await key if inspect.isawaitable(key) else key).strip()
        conceal(current)
        return current


def http_url(url: str | URL) -> URL:
    parsed = URL(url)
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise ValueError("The upstream's URL must begin with http:// or https://.")
    return parsed


def _checked(headers: Headers) -> dict[str, str]:
    """Returns the headers under lower-case names, and keeps those that hold a credential out of the log."""
    checked = {name.strip().lower(): value.strip() for name, value in headers.items()}
    for name, value in checked.items():
        if not _HEADER_NAME.fullmatch(name) or not value.isprintable():
            raise ValueError("A header needs a name with no spaces, and a value on one line.")
        if _SECRET_HEADER.search(name):
            conceal(value.rpartition(" ")[2])
    return checked


def _proxy_for(url: URL) -> str | None:
    """Reads the proxy variables. aiohttp's `trust_env` would do so in a thread for each request."""
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(f"{url.host}:{url.port}"):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not proxy.startswith("http"):
        logger.warning("The proxy that the environment names is not an HTTP proxy, so it is not used.")
        return None
    conceal(URL(proxy).password or "")
    return proxy


def _silence(seconds: float) -> StreamFault:
    return StreamFault("timeout", f"The upstream was silent for {seconds:g} s.", retryable=True)


def _error_body(text: str) -> dict[str, Any]:
    text = text.strip()
    # Gemini puts its error in an array, and a proxy's page says nothing that its status does not.
    said = text if text and not text.startswith("<") else "The upstream refused."
    return parse_object(text.removeprefix("[").removesuffix("]")) or {"message": said}


def _is_transient(error: Exception) -> bool:
    """Tells whether to try again. A refusal that says when or whether to retry is left to the client."""
    if not isinstance(error, UpstreamRefusal):
        return True
    has_advice = "retry-after" in error.headers or "retry-after-ms" in error.headers
    return (
        error.status_code in _TRANSIENT_STATUSES
        and not has_advice
        and error.headers.get("x-should-retry") != "false"
    )
