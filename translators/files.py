"""The routes that upload and download files."""

import re
from urllib.parse import quote

from starlette.requests import Request as HttpRequest
from starlette.responses import Response, StreamingResponse
from starlette.routing import BaseRoute

from agent_events.core.iterators import chained
from agent_events.http.errors import Refusal
from agent_events.http.responses import json_response
from agent_events.service.client import Client
from agent_events.service.files import Download
from agent_events.service.links import ROUTE
from agent_events.service.policy import Policy
from agent_events.service.routing import ClientRoute

_ANY_BYTES = "application/octet-stream"
_MEDIA_TYPE = re.compile(r"[a-z0-9][a-z0-9!#$&^_.+-]*/[a-z0-9][a-z0-9!#$&^_.+-]*")
# A browser runs nothing that is in one of these.
_HARMLESS = re.compile(r"image/(png|jpeg|gif|webp|avif|bmp)|(audio|video)/[a-z0-9.-]+|text/plain")
# As these types, a page could load a user's file as its own code, even though it is an attachment.
_CODE = re.compile(r"script|css|wasm")
_RANGE = re.compile(r"bytes=([0-9]{0,18})-([0-9]{0,18})")


def routes(policy: Policy) -> list[BaseRoute]:
    return [ClientRoute("POST", ROUTE, _upload), ClientRoute("GET", ROUTE + "/{id}", _download)]


async def _upload(client: Client, http: HttpRequest) -> Response:
    media_type, length = http.headers.get("content-type"), http.headers.get("content-length", "")
    if (media_type or "").lower().startswith("multipart/form-data"):
        raise Refusal(415, "unsupported_media_type", "Send the file's bytes as the body, and not in a form.")
    file_id, url = await client.files.upload(
        http.stream(), http.query_params.get("name"), media_type, int(length) if length.isdecimal() else 0
    )
    return json_response({"id": file_id, "url": url})


async def _download(client: Client, http: HttpRequest) -> Response:
    file = await client.files.open(f"{ROUTE}/{http.path_params['id']}?{http.url.query}")
    headers, (start, stop), status = _headers(file), (0, file.size), 200
    if http.headers.get("if-none-match") == headers["etag"]:
        return Response(status_code=304, headers=headers)
    if http.headers.get("if-range", headers["etag"]) == headers["etag"] and (
        asked := _range(http.headers.get("range", ""), file.size)
    ):
        (start, stop), status = asked, 206
        headers["content-range"] = f"bytes {start}-{stop - 1}/{file.size}"
    headers["content-length"] = str(stop - start)
    if http.method == "HEAD":
        return Response(status_code=status, headers=headers)
    pieces = file.read(start, stop)
    # The first piece is read now, while a failure can still have its status.
    return StreamingResponse(chained(await anext(pieces, b""), pieces), status, headers)


def _range(header: str, size: int) -> tuple[int, int] | None:
    """Returns the start and stop that a client asks for. HTTP lets us ignore all but one valid range."""
    if (asked := _RANGE.fullmatch(header.strip())) is None:
        return None
    first, last = (int(each) if each else None for each in asked.groups())
    if first is not None and (last is None or first <= last):
        start, stop = first, size if last is None else min(last + 1, size)
    elif first is None and last is not None:
        start, stop = max(size - last, 0), size
    else:
        return None
    if start >= stop:
        message = f"The file has {size} bytes."
        raise Refusal(416, "range_not_satisfiable", message, {"content-range": f"bytes */{size}"})
    return start, stop


def _headers(file: Download) -> dict[str, str]:
    is_safe = _MEDIA_TYPE.fullmatch(file.media_type) and not _CODE.search(file.media_type)
    media_type = file.media_type if is_safe else _ANY_BYTES
    disposition = "inline" if _HARMLESS.fullmatch(media_type) else "attachment"
    return {
        "content-type": "text/plain; charset=utf-8" if media_type == "text/plain" else media_type,
        "content-disposition": f"{disposition}; {_file_name(file.name)}",
        "x-content-type-options": "nosniff",
        "content-security-policy": "sandbox",
        "cache-control": f"private, max-age={file.seconds_left}",
        "accept-ranges": "bytes",
        "etag": f'"{file.id}"',
    }


def _file_name(name: str) -> str:
    """Writes a name as RFC 6266 does: in plain letters for old clients, and exactly for all others."""
    plain = re.sub(r"[^A-Za-z0-9 ._()-]", "_", name)
    return f'filename="{plain}"' + ("" if plain == name else f"; filename*=UTF-8''{quote(name, safe='')}")
