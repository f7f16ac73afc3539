"""Files through the routes: uploads, downloads, and URLs that come back in messages."""

import asyncio
import json
import re
import time
from urllib.parse import unquote

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from agent_events.core.attachments import files_of
from agent_events.core.ids import new_id
from agent_events.core.media import text_in
from agent_events.events import ToolResult
from agent_events.parts import File
from agent_events.server import App, Caller
from agent_events.service import links
from agent_events.testing import Script
from agent_events.transforms import Hide, Redact
from tests.support.files import asking, attachment, b64, picture
from tests.support.serving import serving
from tests.support.threads import reloaded, run_input, sent, user
from tests.support.turns import chunk

DATA = picture()
ANN, BOB = {"x-user": "ann"}, {"x-user": "bob"}


class Viewer:
    """An agent that notes its history."""

    async def __call__(self, run):
        self.history = list(run.history)
        self.files = [file for message in run.history for file in files_of(message)]
        return Script().text("Seen.").events()


@pytest.fixture
def agent():
    return Viewer()


@pytest.fixture
async def start(serve, agent):
    """Serves an agent to named users, and gives Ann's client."""

    async def start(served=agent, **settings):
        http = await serve(served, authenticate=lambda request: request.headers.get("x-user"), **settings)
        http.headers.update(ANN)
        return http

    return start


async def upload(http, data=DATA, name="cat.png", media_type="image/png", headers=ANN):
    response = await http.post(
        "/files", params={"name": name}, content=data, headers=headers | {"content-type": media_type}
    )
    assert response.status_code == 200, response.text
    return response.json()["url"]


async def fetch(http, url, **headers):
    """Gets a URL as an `<img>` does, with no credentials."""
    request = http.build_request(
        "GET", url, headers={name.replace("_", "-"): headers[name] for name in headers}
    )
    del request.headers["x-user"]
    return await http.send(request)


def urls_in(text):
    return list(dict.fromkeys(re.findall(r'http://[^"]+/files/[^"]+', text.replace("\\u0026", "&"))))


def later(monkeypatch, seconds):
    moved = type("Clock", (), {"time": staticmethod(lambda: time.time() + seconds)})
    monkeypatch.setattr(links, "time", moved)


async def test_an_upload_reaches_the_agent_as_bytes_and_a_reload_as_a_url(start, agent, place):
    http = await start(files=place.url)
    await sent(http, user(asking(attachment(await upload(http)))))
    assert agent.files == [File(index=1, data=b64(DATA), name="cat.png", media_type="image/png")]
    await sent(http, user(asking(attachment(DATA))), thread="inline")
    assert await place.blobs(http.store) == [len(DATA)]
    other_worker = await start(files=place.url)
    for thread in ("t", "inline"):
        [message, _] = (await reloaded(http, thread=thread))["messages"]
        url = message["content"][1]["source"]["value"]
        assert (await fetch(other_worker, url.removeprefix(http.url))).content == DATA
        await http.delete(f"/ag-ui/threads/{thread}")
    assert (await fetch(http, url)).status_code == 404
    assert await place.blobs(http.store) == []


async def test_a_download_takes_a_range(start):
    http = await start()
    url, size = await upload(http), len(DATA)
    for asked, (first, stop) in {
        "2-5": (2, 6),
        "3000-": (3000, size),
        "-4": (size - 4, size),
        "0-9999": (0, size),
    }.items():
        response = await fetch(http, url, range=f"bytes={asked}")
        assert (response.status_code, response.content) == (206, DATA[first:stop])
        assert response.headers["content-range"] == f"bytes {first}-{stop - 1}/{size}"
    for ignored in ("bytes=5-2", "bytes=-", "bytes=0-1,4-5", "lines=1-2"):
        assert (await fetch(http, url, range=ignored)).content == DATA
    beyond = await fetch(http, url, range=f"bytes={size}-")
    assert (beyond.status_code, beyond.headers["content-range"]) == (416, f"bytes */{size}")
    head = await http.head(url)
    assert (head.content, head.headers["content-length"]) == (b"", str(size))
    assert (await fetch(http, url, if_none_match=head.headers["etag"])).status_code == 304


async def test_only_harmless_types_are_inline_and_a_name_stays_text(start):
    http, name = await start(), 'ré"sumé\r\nSet-Cookie: a=b; <i>.x'
    for given, served, disposition in (
        ("image/png", "image/png", "inline"),
        ("video/mp4", "video/mp4", "inline"),
        ("text/plain", "text/plain; charset=utf-8", "inline"),
        ("Text/HTML; charset=utf-8", "text/html", "attachment"),
        ("image/svg+xml", "image/svg+xml", "attachment"),
        ("image/png,text/html", "application/octet-stream", "attachment"),
        ("text/javascript", "application/octet-stream", "attachment"),
    ):
        headers = (await fetch(http, await upload(http, name=name, media_type=given))).headers
        kind, plain, exact = headers["content-disposition"].split("; ")
        assert (headers["content-type"], kind, headers["x-content-type-options"]) == (
            served,
            disposition,
            "nosniff",
        )
        assert plain == 'filename="r__sum___Set-Cookie_ a_b_ _i_.x"'
        assert unquote(exact.removeprefix("filename*=UTF-8''")) == name


async def test_a_url_that_was_changed_opens_nothing(start):
    http = await start()
    url = await upload(http)
    for changed in (
        url.partition("?")[0],
        url.replace("png", "html"),
        url.replace("expires=", "expires=9"),
        url + "é",
    ):
        assert (await fetch(http, changed)).status_code == 404


@pytest.mark.parametrize("history", ["server", "client"])
async def test_a_reload_renews_urls_and_an_expired_one_is_still_the_same_file(
    start, agent, monkeypatch, history
):
    http = await start(history=history)
    await sent(http, user(asking(attachment(DATA))))
    held = (await reloaded(http))["messages"]
    [old] = urls_in(json.dumps(held))
    later(monkeypatch, 2 * 3600)
    assert (await fetch(http, old)).status_code == 403
    [new] = urls_in((await reloaded(http))["body"].decode())
    assert (await fetch(http, new)).content == DATA
    await sent(http, *held, user("And now?"))
    assert ([file.data for file in agent.files], len(agent.history)) == ([b64(DATA)], 3)
    assert len(await http.store.branches("t", owner="ann")) == 1


async def test_another_owner_can_neither_read_a_file_nor_name_it_nor_tell_that_it_exists(start):
    http = await start()
    url = await upload(http)
    gone = await upload(http, picture(seed=1), headers={"x-user": "cy"})
    await http.store.files.erase("cy")

    async def bobs_tries(url):
        named = await http.post("/ag-ui", json=run_input(user(asking(attachment(url)))), headers=BOB)
        return [(each.status_code, each.text) for each in (named, await http.get(url, headers=BOB))]

    await sent(http, user(asking(attachment(url))))
    assert await bobs_tries(url) == await bobs_tries(gone)
    assert [status for status, _ in await bobs_tries(url)] == [404, 404]
    assert (await upload(http, headers=BOB)).partition("?")[0] != url.partition("?")[0]
    assert (await http.post("/files", content=DATA, headers={"x-user": ""})).status_code == 401


ORGS = {"ann": "acme", "bob": "acme", "cy": "zeta"}


def by_org(request):
    """Takes `NAME`, `NAME@ORG`, or `@ORG` for that organisation's operator."""
    name, _, org = request.headers.get("x-user", "").partition("@")
    return Caller(name or None, is_operator=bool(org and not name), org=org or ORGS.get(name))


async def name_it(http, url, who, thread="new", **params):
    body = run_input(user(asking(attachment(url)))) | {"threadId": thread}
    response = await http.post("/ag-ui", json=body, headers={"x-user": who}, params=params)
    return response.status_code, "" if response.is_success else response.text


async def test_an_expired_url_opens_nothing_for_another_organisation(serve, agent, monkeypatch):
    http = await serve(agent, authenticate=by_org)
    url = await upload(http)
    unused = await upload(http, picture(seed=1))
    await name_it(http, url, "ann", "t")
    later(monkeypatch, 2 * 3600)
    for who, named in (("@zeta", url), ("@zeta", unused), ("ann@zeta", url)):
        assert (await name_it(http, named, who))[0] == 404, who
    assert (await name_it(http, await upload(http, headers={"x-user": "ann@zeta"}), "ann@zeta"))[0] == 200
    assert (await name_it(http, url, "ann", "other"))[0] == 200


async def test_an_operators_url_works_whoever_else_has_the_same_bytes(serve, agent):
    http = await serve(agent, authenticate=by_org)
    for who in ("ann", "cy"):
        await name_it(http, DATA, who, who)
    for thread, org in (("ann", "@acme"), ("cy", "@zeta")):
        [url] = urls_in((await http.get(f"/ag-ui/threads/{thread}/messages", headers={"x-user": org})).text)
        assert (await http.get(url, headers={"x-user": org})).content == DATA


async def test_a_thread_that_authorize_bars_tells_nothing_of_its_files_or_its_owners_room(serve, agent):
    http = await serve(agent, authenticate=by_org, max_owner_files=len(DATA))
    url = await upload(http)
    await name_it(http, url, "ann", "t")
    had = [await name_it(http, each, "bob", "t", owner="ann") for each in (url, DATA, picture(seed=1))]
    await http.store.erase("ann")
    assert had == [await name_it(http, url, "bob", "t", owner="ann")] * 3


async def test_a_colleague_reads_only_a_shared_threads_files_and_keeps_to_its_owners_quota(serve, agent):
    def authorize(access):
        return access.is_owner or access.thread.id == "shared"

    http = await serve(agent, authenticate=by_org, authorize=authorize, max_owner_files=2 * len(DATA))
    shared, private = await upload(http), await upload(http, picture(seed=1))
    await name_it(http, shared, "ann", "shared")
    await name_it(http, private, "ann", "private")
    assert [(await http.get(url, headers=BOB)).status_code for url in (shared, private)] == [200, 404]
    own = await upload(http, picture(seed=2), headers=BOB)
    named = [await name_it(http, url, "bob", "shared", owner="ann") for url in (shared, private, own)]
    assert [status for status, _ in named] == [200, 404, 413]


async def test_a_url_works_on_another_worker_with_no_setting(start, place):
    url = await upload(first := await start(files=place.url))
    assert (await fetch(await start(), url.removeprefix(str(first.base_url)))).content == DATA


async def test_a_url_of_another_site_is_passed_on_and_never_fetched(start, agent, model):
    await sent(await start(), user(asking(attachment(f"{model.url}/files/cat.png"))))
    assert ([file.url for file in agent.files], model.requests) == ([f"{model.url}/files/cat.png"], [])


async def test_the_url_of_another_server_like_ours_is_passed_on(start, agent, tmp_path):
    url = await upload(await start(db=tmp_path / "other.db"))
    await sent(await start(), user(asking(attachment(url))))
    assert [(file.url, file.data) for file in agent.files] == [(url, None)]


async def test_limits_refuse_a_file_but_do_not_lock_a_client_that_sends_it_again(start, agent):
    http = await start(max_file=4000, max_owner_files=7000, max_body=3000 * 2)

    async def stream():
        for _ in range(9):
            yield DATA

    async def code_of(request):
        response = await request
        return response.status_code, response.json()["error"]["code"]

    for content in (DATA * 2, stream()):
        assert await code_of(http.post("/files", content=content)) == (413, "file_too_large")
    urls = [await upload(http, picture(seed=seed)) for seed in (0, 1, 0)]
    both = run_input(user(asking(*map(attachment, urls))))
    assert await code_of(http.post("/ag-ui", json=both)) == (413, "file_too_large")
    assert await code_of(http.post("/files", content=picture(seed=2))) == (413, "file_quota_exceeded")
    too_much = user(asking(attachment(picture(seed=2))))
    assert await code_of(http.post("/ag-ui", json=run_input(too_much))) == (413, "file_quota_exceeded")
    await sent(http, too_much, user("Never mind"))
    assert "'cat.png' could not be taken" in agent.history[0].text
    await upload(http, picture(seed=2), headers=BOB)


@pytest.mark.parametrize("resends", [False, True])
async def test_a_thread_takes_only_so_many_bytes_of_files(start, agent, resends):
    http = await start(max_thread_files=int(2.5 * len(DATA)))
    messages = [user(asking(attachment(await upload(http, picture(seed=seed))))) for seed in range(3)]

    def up_to(count):
        return messages[:count] if resends else messages[count - 1 : count]

    await sent(http, *up_to(1))
    await sent(http, *up_to(2))
    refused = await http.post("/ag-ui", json=run_input(*up_to(3)))
    assert (refused.status_code, "max_thread_files" in refused.text) == (413, True)
    await sent(http, *up_to(3), user("Never mind"))
    assert len(agent.files) == 2
    assert (await http.post("/ag-ui", json=run_input(messages[2]) | {"threadId": "other"})).is_success


async def test_filters_cover_an_uploaded_text_and_its_name(start, agent, tmp_path):
    http = await start(filters=Redact(r"sk-\w+"))
    url = await upload(http, "key,sk-secret\n".encode("utf-16"), "sk-secret.csv", "application/vnd.ms-excel")
    await sent(http, user(asking(attachment(url, "sk-secret.csv", "text/csv"))))
    response = await fetch(http, url)
    assert response.text.startswith("key,")
    assert "secret" not in url + response.text + str(response.headers) + repr(agent.files)
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("served.db*"))
    assert (
        b"secret," not in stored and b"sk-secret" not in stored and "secret".encode("utf-16-le") not in stored
    )


@pytest.mark.parametrize("is_upload", [True, False])
@pytest.mark.parametrize(
    ("name", "media_type"),
    [
        ("notes.yaml", "application/x-yaml"),
        ("server.log", "application/octet-stream"),
        ("dump.sql", "application/sql"),
        ("notes.txt", "application/x-www-form-urlencoded"),
    ],
)
async def test_a_text_file_of_any_type_is_filtered_as_text(start, agent, name, media_type, is_upload):
    http, data = await start(filters=Redact(r"sk-\w+")), "clé: sk-secret\n".encode()
    given = await upload(http, data, name, media_type) if is_upload else data
    await sent(http, user(asking(attachment(given, name, media_type))))
    assert [text_in(file) for file in agent.files] == ["clé: [redacted]\n"]


async def test_filters_leave_a_binary_file_of_no_known_type_whole(start, agent):
    http, data = await start(filters=Redact(r"sk-\w+")), b"\0sk-1" * 2000
    await sent(http, user(asking(attachment(await upload(http, data, "a.bin", ""), "a.bin", ""))))
    assert [(text_in(file), file.data) for file in agent.files] == [(None, b64(data))]


async def reporting(run):
    """Calls a tool that gives a text file, and then answers with a picture."""
    turn = await run.turn(Script().call("report", "{}").events())
    report = File(data=b64(b"The key is sk-secret."), name="r.txt", media_type="text/plain")
    await run.publish(ToolResult(call_id=turn.calls[0].call_id, output="Done", files=(report,)))
    await run.turn(
        [
            chunk(images=[{"image_url": {"url": f"data:image/png;base64,{b64(DATA)}"}}]),
            chunk("stop", content="Here."),
        ]
    )


REQUESTS = {
    "/ag-ui": lambda: run_input(),
    "/vercel-ai": lambda: {
        "id": "t",
        "messages": [{"id": "m", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}],
    },
    "/a2a/rest/message:stream": lambda: {
        "message": {"messageId": new_id(), "contextId": "t", "role": "ROLE_USER", "parts": [{"text": "Hi"}]}
    },
}


@pytest.mark.parametrize("route", REQUESTS)
async def test_the_files_of_tools_and_models_go_out_as_urls_that_work_at_once(start, route):
    http, fetched = await start(reporting), set()
    async with http.stream("POST", route, json=REQUESTS[route](), headers={"a2a-version": "1.0"}) as response:
        async for line in response.aiter_lines():
            assert b64(DATA) not in line
            fetched.update([(await fetch(http, url)).content for url in urls_in(line)])
    assert fetched == {b"The key is sk-secret.", DATA}


@pytest.mark.parametrize("view", [Redact(r"sk-\w+"), Hide("tool-results")], ids=["redact", "hide"])
async def test_a_url_never_gives_what_the_view_keeps_back(start, view):
    http = await start(reporting, view=view)
    live = await http.post("/ag-ui", json=run_input())
    reloads = [
        await http.get(f"/ag-ui/threads/t/{route}") for route in ("messages", "messages?limit=5", "events")
    ]
    for response in (live, *reloads):
        assert [(await fetch(http, url)).content for url in urls_in(response.text)] == [DATA]
        assert b64(b"The key is sk-secret.") not in response.text


async def test_a_queued_run_gets_the_bytes_of_an_upload(start, agent):
    http, ended = await start(), asyncio.Event()
    http.app.bus.subscribe(lambda _, event: ended.set() if event.type == "run_end" else None)
    body = run_input(user(asking(attachment(await upload(http)))))
    assert (await http.post("/ag-ui", json=body, headers={"prefer": "respond-async"})).status_code == 202
    await asyncio.wait_for(ended.wait(), 30)
    assert [file.data for file in agent.files] == [b64(DATA)]


async def test_a_mounted_app_with_few_routes_still_serves_its_files(serve, agent, tmp_path):
    app = App(agent, tmp_path / "mounted.db", routes=["ag-ui"])
    http = await serve()
    async with serving(Starlette(routes=[Mount("/chat", app)], lifespan=app.lifespan)) as url:
        await http.post(f"{url}/chat/ag-ui", json=run_input(user(asking(attachment(DATA)))))
        [link] = urls_in((await http.get(f"{url}/chat/ag-ui/threads/t/messages")).text)
        assert link.startswith(f"{url}/chat/files/")
        assert (await http.get(link)).content == DATA
