"""`agent-events serve` and `agent-events console`, whose flags are made from the settings model."""

from collections.abc import Callable, Collection, Mapping
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from agent_events.cli.terminal import fail
from agent_events.core.settings import Flag, Group
from agent_events.errors import StorageError
from agent_events.server.process.settings import ServeSettings

F = TypeVar("F", bound=Callable[..., None])

_FLAGS = ServeSettings.flags()
_WHAT_TO_SERVE = ("agent", "upstream", "replay")
_FIRST = ("agent", "upstream", "protocol", "model", "db", "host", "port")
_METAVARS = {
    Callable: "MODULE:FUNCTION",
    Mapping: "NAME=VALUE",
    dict: "NAME=VALUE",
    Path: "FILE",
    int: "NUMBER",
    float: "NUMBER",
}


def _parameter(name: str, flag: Flag, *, is_required: bool) -> Parameter:
    """Declares a flag to typer. It passes on the text, or None, and the settings model does the rest."""
    option = typer.Option(
        flag.name,
        envvar=flag.variable,
        show_envvar=False,
        metavar="|".join(flag.choices) or _METAVARS.get(flag.kind, "TEXT") if flag.kind is not bool else None,
        help=flag.help + " Repeatable." * flag.is_repeatable,
        show_default=str(flag.default) if flag.default and not is_required else False,
        rich_help_panel=flag.group.value,
    )
    text: Any = bool if flag.kind is bool else list[str] if flag.is_repeatable else str
    default = Parameter.empty if is_required else None
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[text | None, option])


def _with_flags(names: Collection[str], *, required: Collection[str] = ()) -> Callable[[F], F]:
    """Gives a command these settings as its flags, by group and with the commonest first."""

    def place(name: str) -> tuple[int, int]:
        return list(Group).index(_FLAGS[name].group), [*_FIRST, name].index(name)

    def declare(command: F) -> F:
        parameters = [
            _parameter(name, _FLAGS[name], is_required=name in required) for name in sorted(names, key=place)
        ]
        command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return declare


@_with_flags(_FLAGS)
def serve(**flags: Any) -> None:
    """Serve an agent or a model to chat UIs, A2A and the providers' clients, with a console.

    Each flag has a variable too: --upstream-key is AGENT_EVENTS_UPSTREAM_KEY.
    """
    if sum(bool(flags[name]) for name in _WHAT_TO_SERVE) != 1:
        fail("Give exactly one of --agent, --upstream and --replay.", 2)
    _run(flags)


_JWT_FLAGS = ("audience", "keys_url", "owner_claim", "org_claim", "operator_claim")


@_with_flags(
    ["db", "table_prefix", "host", "port", "token", "authenticate", "hosts", *_JWT_FLAGS], required=["db"]
)
def console(**flags: Any) -> None:
    """Serve the console alone, read-only."""
    _run(flags)


def _run(flags: dict[str, Any]) -> None:
    given = {name: text for name, text in flags.items() if text not in (None, [])}
    try:
        from agent_events.server.process import worker
    except ModuleNotFoundError as error:
        fail(f"The server needs {error.name}. Install agent-events[server].")
    try:
        settings = ServeSettings.from_flags(given)
        worker.check(settings)
    except OSError as error:
        fail(f"Cannot read {error.filename}: {error.strerror}.", 2)
    except (ValueError, TypeError, StorageError) as error:
        fail(error, 2)
    worker.run(settings, given)
