"""Finds by an A2A agent's card where and how to call it, and writes requests in that version and binding."""

from dataclasses import dataclass
from typing import Self
from urllib.parse import quote

from a2a.client.card_resolver import parse_agent_card
from a2a.compat.v0_3.conversions import to_compat_send_message_request
from a2a.types import SendMessageRequest
from google.protobuf.json_format import ParseDict, ParseError
from yarl import URL

from agent_events.core.ids import new_id
from agent_events.core.json import dump
from agent_events.errors import StreamFault
from agent_events.http.client import Body, HttpClient, UpstreamRefusal
from agent_events.translators.shared.exchange import Json

# What we speak, best first: a major version and a binding.
_SPOKEN = (("1", "JSONRPC"), ("1", "HTTP+JSON"), ("0", "JSONRPC"))
_NOT_SERVED_HERE = (404, 405, 501)
# An operation's name in 1.0, with its name in 0.3.
_OLD_METHODS = {
    "SendStreamingMessage": "message/stream",
    "SendMessage": "message/send",
    "SubscribeToTask": "tasks/resubscribe",
    "GetTask": "tasks/get",
    "CancelTask": "tasks/cancel",
}


@dataclass(slots=True)
class Endpoint:
    http: HttpClient
    url: URL
    is_current: bool
    is_rest: bool
    streams: bool
    tenant: str
    cards_port: int | None = None
    """Another port that the card names on the same host, until we know which of the two serves the agent."""

    @classmethod
    async def discover(cls, http: HttpClient) -> Self:
        """Reads the card. The host in its URL is never taken, so that the key goes to no other."""
        try:
            card = parse_agent_card(await _fetch_card(http))
        except ParseError as error:
            raise StreamFault("unknown_format", f"The agent's card cannot be read: {error}") from error
        offered = {
            ((each.protocol_version or "1").partition(".")[0], each.protocol_binding): each
            for each in reversed(card.supported_interfaces)
        }
        for version, binding in _SPOKEN:
            if interface := offered.get((version, binding)):
                named = URL(interface.url)
                url = http.url.with_path(named.raw_path, encoded=True, keep_query=True).update_query(
                    named.query
                )
                is_rest = binding == "HTTP+JSON"
                is_beside = (named.scheme, named.host) == (url.scheme, url.host) and named.port != url.port
                streams, port = card.capabilities.streaming, named.port if is_beside else None
                return cls(http, url, version == "1", is_rest, streams, interface.tenant, port)
        raise StreamFault(
            "unknown_format", "The agent's card offers neither JSON-RPC nor the REST of A2A 1.0."
        )

    async def send(self, message: Json) -> Body:
        params: Json = {"message": message, "configuration": {}}
        if not self.is_current:
            old = to_compat_send_message_request(ParseDict(params, SendMessageRequest()), 0).params
            params = old.model_dump(mode="json", by_alias=True, exclude_none=True)
        if self.streams:
            return await self._call("SendStreamingMessage", "message:stream", params, "text/event-stream")
        return await self._call("SendMessage", "message:send", params)

    async def subscribe(self, task_id: str) -> Body:
        route = f"{_route_of(task_id)}:subscribe"
        return await self._call("SubscribeToTask", route, {"id": task_id}, "text/event-stream")

    async def get(self, task_id: str) -> Body:
        return await self._call("GetTask", _route_of(task_id), {"id": task_id})

    async def cancel(self, task_id: str) -> None:
        response = await self._call("CancelTask", f"{_route_of(task_id)}:cancel", {"id": task_id})
        await response.text()

    async def _call(self, method: str, route: str, params: Json, accept: str = "application/json") -> Body:
        """Tries the port that we were given first, since a card often names one inside a container."""
        try:
            response = await self._call_at(self.url, method, route, params, accept)
        except UpstreamRefusal as refusal:
            if self.cards_port is None or refusal.status_code not in _NOT_SERVED_HERE:
                raise
            response = await self._call_at(
                url := self.url.with_port(self.cards_port), method, route, params, accept
            )
            self.url = url
        self.cards_port = None
        return response

    async def _call_at(self, url: URL, method: str, route: str, params: Json, accept: str) -> Body:
        headers = {"a2a-version": "1.0" if self.is_current else "0.3", "accept": accept}
        if self.is_rest:
            path = "/".join(filter(None, (url.raw_path.strip("/"), quote(self.tenant), route)))
            url = url.with_path(f"/{path}", encoded=True, keep_query=True)
            if method == "GetTask":
                return await self.http.send("GET", url, None, headers)
            return await self.http.stream(url, dump(params), headers)
        params = params | ({"tenant": self.tenant} if self.tenant else {})
        method = method if self.is_current else _OLD_METHODS[method]
        body = {"jsonrpc": "2.0", "id": new_id(), "method": method, "params": params}
        return await self.http.stream(url, dump(body), headers)


def _route_of(task_id: str) -> str:
    return f"tasks/{quote(task_id, safe='')}"


async def _fetch_card(http: HttpClient) -> Json:
    """Looks at the URL itself if it names a JSON file, and otherwise below it and at its host's root."""
    path = http.url.path.rstrip("/")
    places = [
        f"{base}/.well-known/{name}" for name in ("agent-card.json", "agent.json") for base in (path, "")
    ]
    for place in [path] if path.endswith(".json") else dict.fromkeys(places):
        try:
            return await http.json("GET", http.url.with_path(place, keep_query=True))
        except UpstreamRefusal as refusal:
            if refusal.status_code not in _NOT_SERVED_HERE:
                raise
    raise StreamFault("upstream_error", "The agent has no card at its URL, nor at the root of its host.")
