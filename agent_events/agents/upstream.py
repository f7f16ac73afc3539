"""A model behind an HTTP API, as an agent."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any, Literal
from urllib.parse import quote

from yarl import URL

from agent_events.agents.field_rules import FieldRules
from agent_events.agents.model_apis import api_at
from agent_events.core import telemetry
from agent_events.core.json import dump
from agent_events.errors import RequestError
from agent_events.http.client import Body, Headers, HttpClient, Key, UpstreamRefusal, http_url
from agent_events.reading.options import Options, check_options
from agent_events.request import Request
from agent_events.runs.agent import Agent
from agent_events.runs.run import Run
from agent_events.translators.history import log_loss, write_body
from agent_events.translators.shared.write.dialects import dialect_at, dialect_named

_KINDS_OF_LOSS = 1024
_MODEL_PAGES = 20


class Upstream(Agent):
    """Answers each run with one turn of a model. `url` is the API's base, such as `http://127.0.0.1:8080/v1`.

    `model` overrides the client's choice. `key` may be a function, for tokens that expire. `headers` go
    with every request. `drop_fields`, `set_fields` and `cap_fields` change the request's body, by paths
    such as `output_config.effort`. `provider` names the provider in spans, where the URL does not tell it.

    A request is tried up to `retries` more times while none of its output has come: after a failed
    connection, and for a chat client also after a 429 or a 5xx. It fails after `timeout` seconds of
    silence, however long it has run.
    """

    is_model = True
    continues = "from_step"

    def __init__(
        self,
        url: str,
        *,
        protocol: str = "openai-chat",
        model: str | None = None,
        key: Key = None,
        key_header: str | None = None,
        headers: Headers | None = None,
        dialect: str | None = None,
        markup: str | None = None,
        think: Literal["tags", "open"] | None = None,
        timeout: float = 300,
        retries: int = 2,
        provider: str | None = None,
        drop_fields: Collection[str] = (),
        set_fields: Mapping[str, Any] | None = None,
        cap_fields: Mapping[str, float] | None = None,
    ) -> None:
        self.protocol = protocol
        self.model = model
        self._api = api = api_at(url, protocol, key)
        self._http = HttpClient(
            api.base(http_url(url)),
            key=key,
            key_header=key_header or api.key_header,
            headers=headers,
            timeout=timeout,
            retries=retries,
        )
        dialect = dialect or ("openai" if api.is_openais else None)
        self._dialect = dialect_named(dialect) if dialect else dialect_at(self._http.url.host or "")
        self._warn_once = lru_cache(_KINDS_OF_LOSS)(log_loss)
        self._rules = FieldRules(drop_fields, {**api.fields, **(set_fields or {})}, cap_fields or {})
        self._options: Options = {
            "source": protocol,
            "markup": markup,
            "think": think,
            "provider": provider or api.provider or self._dialect.provider,
        }
        check_options(self._options)

    async def __call__(self, run: Run) -> None:
        request, url = self._streamed(run.request), self._http.url
        options: Options = {**self._options, "model": request.model, "token_ids": request.token_ids}
        with telemetry.asking(request, url.host, url.port):
            await run.last_turn(self._open_for(run, request), **options)

    async def open(self, request: Request) -> Body:
        """Asks the model, and returns the bytes of its answer. An agent may give this to `Run.turn`."""
        request = self._streamed(request)
        try:
            body = write_body(request, self.protocol, self._dialect, self._warn_once)
        except RequestError as error:
            raise _invalid(str(error)) from error
        route = self._api.route
        if "{model}" in route:
            body.pop("model", None)
            route = route.format(model=quote((request.model or "").removeprefix("models/"), safe="@"))
        self._rules.apply(body)
        url = self._url(route).update_query(self._api.query) if self._api.query else self._url(route)
        # Only a request in a provider's protocol has `native`. Its client retries by itself.
        headers, is_chat = self._headers(request.headers), request.native is None
        return await self._http.stream(url, dump(body), headers, retries_refusals=is_chat)

    def _streamed(self, request: Request) -> Request:
        model = self.model or request.model
        return request.model_copy(update={"model": model, "stream": True, "include_usage": True})

    async def _open_for(self, run: Run, request: Request) -> Body:
        if request.native and request.native.data.get("n", 1) != 1:
            raise _invalid(
                "A response here holds one choice, so n must be 1. Send one request for each.", "n"
            )
        answer = await self.open(request)
        run.response_headers = answer.headers
        return answer

    async def models(self) -> list[str]:
        """Lists the upstream's models. Anthropic and Gemini give theirs in pages."""
        if self.model:
            return [self.model]
        names: list[str] = []
        url = self._url("models")
        for _ in range(_MODEL_PAGES):
            page = await self._http.json("GET", url, headers=self._api.headers)
            entries = page.get("data") or page.get("models") or ()
            try:
                names += [entry.get("id") or entry["name"].removeprefix("models/") for entry in entries]
            except (AttributeError, KeyError, TypeError) as error:
                raise UpstreamRefusal(
                    502, {"message": "The upstream's answer is no list of models."}
                ) from error
            match page:
                case {"has_more": True, "last_id": str(last)}:
                    url = url.update_query(after_id=last)
                case {"nextPageToken": str(token)} if token:
                    url = url.update_query(pageToken=token)
                case _:
                    break
        return list(dict.fromkeys(names))

    async def forward(
        self, protocol: str, route: str, body: dict[str, Any], headers: Headers
    ) -> dict[str, Any] | None:
        """Passes on a request that is no turn, such as a count of tokens. None if the protocol is another."""
        if protocol != self.protocol:
            return None
        body = body | ({"model": self.model} if self.model else {})
        self._rules.apply(body, add=False)
        return await self._http.json("POST", self._url(route), dump(body), self._headers(headers))

    async def aclose(self) -> None:
        await self._http.aclose()

    def _url(self, route: str) -> URL:
        base = self._http.url
        return base.with_path(f"{base.raw_path.rstrip('/')}/{route}", encoded=True, keep_query=True)

    def _headers(self, clients: Headers) -> Headers:
        wanted = self._api.client_headers
        return {**self._api.headers, **{name: clients[name] for name in clients if name.startswith(wanted)}}


def _invalid(message: str, param: str | None = None) -> UpstreamRefusal:
    return UpstreamRefusal(400, {"code": "invalid_request", "message": message, "param": param})
