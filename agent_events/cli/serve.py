"""`agent-events serve` and `agent-events console`. Every flag also comes from `AGENT_EVENTS_<FLAG>`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from agent_events.cli.terminal import Db, Prices, TablePrefix, fail
from agent_events.core import registry
from agent_events.errors import StorageError


def _flag(name: str, panel: str, help: str, default: object = False, **settings: Any) -> Any:
    """Declares a flag and its environment variable.

    `default` is only shown in the help. The real default belongs to the class that takes the value.
    """
    variable = f"AGENT_EVENTS_{name.upper().replace('-', '_')}"
    shown = str(default) if default else False
    return typer.Option(
        f"--{name}", envvar=variable, help=help, rich_help_panel=panel, show_default=shown, **settings
    )


_WHAT, _UPSTREAM, _MODEL = "What to serve (one of these)", "The upstream", "The model"
_THREADS, _PRIVACY, _ACCESS, _PROCESS = "Conversations", "Who sees what", "Access", "Process"

Text = str | None
Texts = list[str] | None
Count = int | None
Seconds = float | None
Host = Annotated[str, _flag("host", _ACCESS, "Beyond loopback, --token or --auth is required.", "127.0.0.1")]
Port = Annotated[int, _flag("port", _ACCESS, "0 picks a free one.", 8000, min=0, max=65535)]
Token = Annotated[Text, _flag("token", _ACCESS, "The secret that every client must send.")]
Auth = Annotated[Text, _flag("auth", _ACCESS, "A module:function that names a request's owner.")]
AllowHost = Annotated[Texts, _flag("allow-host", _ACCESS, "A name that clients use. Repeatable.")]
Hidden = Annotated[
    Texts, _flag("hide", _PRIVACY, "Keeps these from clients: reasoning,tool-args,tool-results.")
]


def serve(
    context: typer.Context,
    agent: Annotated[
        Text, _flag("agent", _WHAT, "A module:object: a framework's agent, or a function of a Run.")
    ] = None,
    upstream: Annotated[
        Text, _flag("upstream", _WHAT, "The URL of a model's API or of a remote agent.")
    ] = None,
    replay: Annotated[list[Path] | None, _flag("replay", _WHAT, "A captured stream. Repeatable.")] = None,
    protocol: Annotated[
        Text,
        _flag(
            "protocol",
            _UPSTREAM,
            "openai-chat, openai-responses, anthropic, gemini, ag-ui or a2a.",
            "openai-chat",
        ),
    ] = None,
    upstream_key: Annotated[Text, _flag("upstream-key", _UPSTREAM, "Best set by the variable.")] = None,
    upstream_key_function: Annotated[
        Text, _flag("upstream-key-function", _UPSTREAM, "A module:function that gives the current key.")
    ] = None,
    upstream_key_header: Annotated[
        Text, _flag("upstream-key-header", _UPSTREAM, "The key's header, where the URL does not tell it.")
    ] = None,
    upstream_header: Annotated[Texts, _flag("upstream-header", _UPSTREAM, "NAME=VALUE. Repeatable.")] = None,
    timeout: Annotated[
        Seconds, _flag("timeout", _UPSTREAM, "Seconds of silence that fail a turn.", 300, min=0.01)
    ] = None,
    model: Annotated[Text, _flag("model", _MODEL, "Overrides the model that a client names.")] = None,
    provider: Annotated[Text, _flag("provider", _MODEL, "Names the provider in spans and prices.")] = None,
    dialect: Annotated[
        Text,
        _flag("dialect", _MODEL, "openai, engine, deepseek, kimi, mistral, openrouter or gemini.", "openai"),
    ] = None,
    markup: Annotated[Text, _flag("markup", _MODEL, f"One of {', '.join(registry.MARKUPS)}.")] = None,
    think: Annotated[Text, _flag("think", _MODEL, "tags, or open if the prompt opens the tag.")] = None,
    set_field: Annotated[Texts, _flag("set-field", _MODEL, "PATH=JSON in each request. Repeatable.")] = None,
    cap_field: Annotated[Texts, _flag("cap-field", _MODEL, "PATH=NUMBER at most. Repeatable.")] = None,
    drop_field: Annotated[Texts, _flag("drop-field", _MODEL, "A PATH to leave out. Repeatable.")] = None,
    history: Annotated[
        Text, _flag("history", _THREADS, "Who owns a thread's history: client or server.")
    ] = None,
    on_busy: Annotated[
        Text, _flag("on-busy", _THREADS, "A message on a busy thread: reject or interrupt.")
    ] = None,
    on_disconnect: Annotated[
        Text, _flag("on-disconnect", _THREADS, "A run whose client left: continue or cancel.", "continue")
    ] = None,
    hide: Hidden = None,
    redact: Annotated[
        Texts, _flag("redact", _PRIVACY, "A regular expression whose matches no one gets. Repeatable.")
    ] = None,
    routes: Annotated[
        Texts, _flag("routes", _PRIVACY, "Of ag-ui,copilotkit,vercel-ai,a2a,providers,console.", "all")
    ] = None,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    token: Token = None,
    auth: Auth = None,
    allow_host: AllowHost = None,
    allow_origin: Annotated[
        Texts, _flag("allow-origin", _ACCESS, "Turns CORS on for an origin. Repeatable.")
    ] = None,
    db: Db = "agent-events.db",
    table_prefix: TablePrefix = "",
    prices: Prices = None,
    name: Annotated[
        Text, _flag("name", _PROCESS, "On the A2A card and in /v1/models.", "agent-events")
    ] = None,
    description: Annotated[Text, _flag("description", _PROCESS, "What the agent does, for its card.")] = None,
    card: Annotated[Path | None, _flag("card", _PROCESS, "A JSON file with fields of the A2A card.")] = None,
    workers: Annotated[
        Count, _flag("workers", _PROCESS, "Processes, which share the database.", 1, min=1)
    ] = None,
    max_runs: Annotated[Count, _flag("max-runs", _PROCESS, "Live runs for each worker.", 2000, min=1)] = None,
    max_messages: Annotated[
        Count, _flag("max-messages", _PROCESS, "Messages in one request.", 20000, min=1)
    ] = None,
    max_body: Annotated[Count, _flag("max-body", _PROCESS, "Bytes in one request.", "64 MiB", min=1)] = None,
    limit: Annotated[
        Texts, _flag("limit", _PROCESS, "A limit on a turn, such as turn_bytes=1000000. Repeatable.")
    ] = None,
    store_setting: Annotated[
        Texts, _flag("store-setting", _PROCESS, "Such as commit_timeout=5. Repeatable.")
    ] = None,
    lease: Annotated[
        Seconds, _flag("lease", _PROCESS, "Seconds until a dead worker's runs fail.", 30, min=0.5)
    ] = None,
    drain: Annotated[
        Seconds, _flag("drain", _PROCESS, "Seconds that runs get to finish at shutdown.", 20, min=0)
    ] = None,
    replay_delay: Annotated[
        Seconds, _flag("replay-delay", _PROCESS, "Seconds between replayed frames.", min=0)
    ] = None,
) -> None:
    """Serve an agent or a model to chat UIs, A2A and the providers' clients, with a console."""
    if sum(map(bool, (agent, upstream, replay))) != 1:
        fail("Give exactly one of --agent, --upstream and --replay.", 2)
    _run(context.params)


def console(
    context: typer.Context,
    db: Db,
    table_prefix: TablePrefix = "",
    host: Host = "127.0.0.1",
    port: Port = 8000,
    token: Token = None,
    auth: Auth = None,
    allow_host: AllowHost = None,
) -> None:
    """Serve the console alone, read-only."""
    _run(context.params)


def _run(flags: dict[str, Any]) -> None:
    try:
        from agent_events.server.process import worker
        from agent_events.server.process.settings import Settings
    except ModuleNotFoundError as error:
        fail(f"The server needs {error.name}. Install agent-events[server].")
    try:
        settings = Settings(flags)
        worker.check(settings)
    except OSError as error:
        fail(f"Cannot read {error.filename}: {error.strerror}.", 2)
    except (ValueError, TypeError, StorageError) as error:
        fail(error, 2)
    worker.run(settings)
