"""The arguments of `App`, and the flags that set them."""

import pytest
from typer.testing import CliRunner

from agent_events import Limits
from agent_events.cli.app import app as command
from agent_events.server import App, Caller
from agent_events.server.process import worker
from agent_events.testing import Script
from tests.storage.tools import collect
from tests.support.corpus import case
from tests.support.serving import serving
from tests.support.threads import run_input

MIXED = str(case("openai-chat/mixed-text-and-call").path)
PATHS = {
    "ag-ui": "/ag-ui/threads",
    "copilotkit": "/copilotkit/info",
    "a2a": "/.well-known/agent-card.json",
    "providers": "/v1/models",
    "console": "/",
}


@pytest.mark.parametrize("routes", [["ag-ui"], ["providers", "console"], "a2a, copilotkit"])
async def test_only_the_chosen_routes_are_served(serve, routes):
    http = await serve(lambda run: "Hi", routes=routes)
    statuses = {name: (await http.get(path)).status_code for name, path in PATHS.items()}
    assert statuses == {name: 200 if name in routes else 404 for name in PATHS}
    assert (await http.post("/vercel-ai", json={})).status_code == 404
    assert (await http.get("/healthz")).status_code == 200


async def test_the_agent_gets_the_hooks_context_and_the_clients_props_and_neither_is_stored(serve):
    seen = []

    def authenticate(request):
        return Caller("ann", context={"token": request.headers["authorization"]})

    async def agent(run):
        seen.append((run.owner, run.context, run.props, [message.text for message in run.input]))

    http = await serve(agent, authenticate=authenticate)
    body = run_input() | {
        "forwardedProps": {"key": "props-secret"},
        "messages": [{"role": "user", "content": "Hi"}],
    }
    await http.post("/ag-ui", json=body, headers={"authorization": "hook-secret"})
    assert seen == [("ann", {"token": "hook-secret"}, {"key": "props-secret"}, ["Hi"])]
    export = b"".join(await collect(http.store.export()))
    assert (b"Hi" in export, b"secret" in export) == (True, False)


@pytest.mark.parametrize("named", [Caller(None), Caller(""), True, {"owner": "ann"}])
async def test_a_hook_that_names_no_owner_refuses(serve, named):
    http = await serve(lambda run: "Hi", authenticate=lambda request: named)
    assert (await http.get("/ag-ui/threads")).status_code == 401


async def test_its_limits_hold_for_every_turn(serve):
    http = await serve(lambda run: Script().text("x" * 2000).sse(), limits=Limits(turn_bytes=1000))
    assert "turn_bytes=1000" in (await http.post("/ag-ui", json=run_input())).text


@pytest.mark.parametrize("name", ["history", "on_busy", "on_disconnect", "routes"])
def test_an_unknown_choice_is_named(name):
    with pytest.raises(ValueError, match=f"Unknown {name} 'other'. Choose from"):
        App(lambda run: None, "unopened.db", **{name: "other"})


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "exactly one"),
        (["--replay", MIXED, "--host", "0.0.0.0"], "neither --token nor --auth"),
        (["--replay", "missing.sse"], "missing.sse"),
        (["--agent", "missing:agent"], "module:function"),
        (["--agent", "os:sep"], "A str is neither"),
        (["--upstream", "localhost:8080"], "http://"),
        (["--upstream", "http://localhost", "--dialect", "x"], "mistral"),
        (["--upstream", "http://localhost", "--protocol", "a2a", "--model", "m"], "--model is for a model"),
        (["--upstream", "http://localhost", "--upstream-header", "secret"], "NAME=VALUE"),
        (["--replay", MIXED, "--redact", "("], "not a regular expression"),
        (["--replay", MIXED, "--hide", "thoughts"], "reasoning"),
        (["--replay", MIXED, "--limit", "size=1"], "turn_bytes"),
        (["--replay", MIXED, "--card", MIXED], "is not JSON"),
        (["--replay", MIXED, "--history", "mine"], "Unknown --history 'mine'. Choose from: client, server."),
        (["--replay", MIXED, "--max-runs", "0"], "Bad --max-runs"),
        (["--replay", MIXED, "--port", "http"], "Bad --port"),
        (["--replay", MIXED, "--auth", "os:sep"], "is not a function"),
        (["--replay", MIXED, "--store-setting", "read_only=1"], "commit_timeout"),
        (["--replay", MIXED, "--reload", "--workers", "2"], "one worker"),
    ],
)
def test_a_mistake_in_the_flags_is_named(flags, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = CliRunner().invoke(command, ["serve", *flags])
    assert (done.exit_code, cause in done.stderr) == (2, True), done.output


async def test_the_flags_reach_the_app(model, serve, tmp_path, monkeypatch):
    chosen = []
    monkeypatch.setattr(worker, "check", chosen.append)
    monkeypatch.setattr(worker, "run", lambda settings, flags: None)
    flags = [
        "--upstream",
        model.url,
        "--db",
        str(tmp_path / "x.db"),
        "--routes",
        "ag-ui",
        "--history",
        "server",
    ]
    flags += ["--hide", "reasoning,tool-results", "--redact", r"\d{4}", "--redact", "look"]
    flags += ["--set-field", "temperature=0.5", "--upstream-header", "X-Team: blue"]
    CliRunner().invoke(command, ["serve", *flags], catch_exceptions=False)
    [settings] = chosen
    messages = [{"role": "system", "content": "Obey."}, {"role": "user", "content": "PIN 1234"}]
    app = App(**settings.app_arguments())
    async with app.store, serving(app) as url:
        answer = await (await serve()).post(f"{url}/ag-ui", json=run_input() | {"messages": messages})
    [asked] = model.requests
    assert (asked.body["temperature"], asked.headers["x-team"]) == (0.5, "blue")
    assert asked.body["messages"] == [{"role": "user", "content": "PIN [redacted]"}]
    assert ["Weather." in answer.text, "look" in answer.text, "get_weather" in answer.text] == [
        False,
        False,
        True,
    ]
