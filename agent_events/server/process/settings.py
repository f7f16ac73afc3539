"""The flags of `serve`: the arguments of `App`, and those that make its agent, its store and its process."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from agent_events.core.registry import MARKUPS
from agent_events.core.settings import (
    Group,
    Settings,
    json_values,
    load,
    load_function,
    numbers_for,
    setting,
)
from agent_events.server.settings import DEFAULT_DB, AppSettings

if TYPE_CHECKING:
    from agent_events.storage import Store


def _load_agents(given: list[str]) -> object:
    """Imports the lone agent, or each named one."""
    if len(given) == 1 and "=" not in given[0]:
        return load(given[0])
    pairs = dict(text.split("=", 1) for text in given if "=" in text)
    if len(pairs) < len(given):
        raise ValueError("Give each of several agents a name of its own: --agent NAME=module:object.")
    return {name: load(path) for name, path in pairs.items()}


class _Calling(Settings):
    """The arguments that `Upstream` and `RemoteAgent` share. One that is not given keeps their default."""

    protocol: str | None = setting(
        None, Group.COMMON, "openai-chat (the default), openai-responses, anthropic, gemini, ag-ui or a2a."
    )
    key: str | None = setting(
        None, Group.UPSTREAM, "Best set by the variable.", flag="upstream-key", repr=False
    )
    key_header: str | None = setting(
        None, Group.UPSTREAM, "The key's header, where the URL does not tell it.", flag="upstream-key-header"
    )
    headers: dict[str, str] | None = setting(
        None, Group.UPSTREAM, "A header for every request.", flag="upstream-header", repr=False
    )
    timeout: PositiveFloat | None = setting(None, Group.UPSTREAM, "Seconds of silence that fail a turn: 300.")


class _Reading(Settings):
    """The arguments that `Upstream` and `Replay` share."""

    markup: str | None = setting(None, Group.MODEL, f"Calls written as text: {', '.join(MARKUPS)}.")
    think: Literal["tags", "open"] | None = setting(
        None, Group.MODEL, "Reasoning written as text. It is open if the prompt opens the tag."
    )


class _Asking(_Reading):
    """The arguments that only a model takes."""

    model: str | None = setting(None, Group.COMMON, "Overrides the model that a client names.")
    provider: str | None = setting(None, Group.MODEL, "Names the provider in spans and prices.")
    dialect: str | None = setting(
        None,
        Group.MODEL,
        "The kind of server: openai, engine, deepseek, kimi, mistral, openrouter or gemini.",
    )
    set_fields: dict[str, Any] | None = setting(
        None, Group.MODEL, "Sets a path in each request to a JSON value.", flag="set-field", read=json_values
    )
    cap_fields: dict[str, Any] | None = setting(
        None, Group.MODEL, "Lowers the number at a path to this one.", flag="cap-field", read=json_values
    )
    drop_fields: list[str] | None = setting(None, Group.MODEL, "A path to leave out.", flag="drop-field")


class _SigningIn(Settings):
    """The arguments of `JwtAuth`, for an `--auth` that is an issuer's URL."""

    audience: str = setting("", Group.ACCESS, "Whom a token must be for.", flag="jwt-audience")
    keys_url: str | None = setting(
        None, Group.ACCESS, "The issuer's JWKS, if it has no OpenID configuration.", flag="jwt-keys"
    )
    owner_claim: str = setting("sub", Group.ACCESS, "The claim that names the owner.", flag="jwt-owner")
    org_claim: str | None = setting(
        None, Group.ACCESS, "The claim that names the organisation.", flag="jwt-org"
    )
    operator_claim: str | None = setting(
        None, Group.ACCESS, "The claim of an operator, such as roles=admin.", flag="jwt-operator"
    )


class _Storing(Settings):
    """The arguments of `Store` that have a flag of their own."""

    table_prefix: str = setting("", Group.STORE, "What the names of our tables begin with.")
    prices: Path | None = setting(None, Group.STORE, "A JSON file with your own prices by model.")
    lease: float | None = setting(None, Group.STORE, "Seconds until a worker counts as dead: 30.", ge=0.5)


class ServeSettings(AppSettings, _Calling, _Asking, _SigningIn, _Storing):
    agent: object = setting(
        None,
        Group.COMMON,
        "Serves a framework's agent or a function, as module:object. Repeat it as NAME=module:object.",
        takes=list[str],
        read=_load_agents,
    )
    authenticate: Any = setting(
        None,
        Group.COMMON,
        "Names the owner of a request: a module:function, or the URL of an issuer of JWTs.",
        flag="auth",
        takes=str,
        read=lambda given: given if "://" in given else load_function(given),
    )
    upstream: str | None = setting(None, Group.COMMON, "Serves the model's API or remote agent at this URL.")
    db: str = setting(DEFAULT_DB, Group.COMMON, "A SQLite file or a PostgreSQL URL.", repr=False)
    host: str = setting("127.0.0.1", Group.COMMON, "Beyond loopback, --token or --auth is required.")
    port: int = setting(8000, Group.COMMON, "0 picks a free one.", ge=0, le=65535)
    reload: bool = setting(False, Group.COMMON, "Restarts when a Python file below this folder changes.")

    key_function: Callable[[], Any] | None = setting(
        None, Group.UPSTREAM, "Gives the current key, for one that expires.", flag="upstream-key-function"
    )
    replay: list[Path] | None = setting(None, Group.UPSTREAM, "Serves a captured stream in a model's place.")
    replay_delay: NonNegativeFloat = setting(0, Group.UPSTREAM, "Seconds between replayed frames.")
    store_setting: dict[str, str] = setting({}, Group.STORE, "Any other, such as commit_timeout=5.")
    workers: PositiveInt = setting(1, Group.PROCESS, "Processes, which share the database.")

    @model_validator(mode="after")
    def _reloads_one_worker(self) -> Self:
        if self.reload and self.workers > 1:
            raise ValueError("--reload works with one worker only.")
        return self

    def app_arguments(self) -> dict[str, Any]:
        made = {"agent": self._made_agent(), "db": self.store(), "hosts": [self.host, *self.hosts]}
        return (
            self.given(AppSettings) | made | {"authenticate": self._made_hook(), "files": None}
        )  # the store has those

    def store(self) -> "Store":
        from agent_events.storage import Store
        from agent_events.storage.settings import Settings as StoreSettings

        settings = self.given(_Storing) | numbers_for(StoreSettings, self.store_setting)
        is_console = self.agent is None and not (self.upstream or self.replay)
        return Store(self.db, read_only=is_console, files=self.files, **settings)

    def _made_hook(self) -> Any:
        from agent_events.server.jwt_auth import JwtAuth

        if isinstance(self.authenticate, str):
            return JwtAuth(self.authenticate, **{"audience": ""} | self.given(_SigningIn))
        for name in self.given(_SigningIn):
            raise ValueError(f"{self.flags()[name].name} needs the issuer's URL as --auth.")
        return self.authenticate

    def _made_agent(self) -> object:
        from agent_events.agents.remote import PROTOCOLS, RemoteAgent
        from agent_events.agents.replay import Replay
        from agent_events.agents.upstream import Upstream

        if self.replay:
            return Replay(self.replay, delay=self.replay_delay, **self.given(_Reading))
        if not self.upstream:
            return self.agent
        calling: dict[str, Any] = self.given(_Calling) | {"key": self.key_function or self.key}
        if self.protocol not in PROTOCOLS:
            return Upstream(self.upstream, **calling, **self.given(_Asking))
        for name in self.given(_Asking):
            raise ValueError(
                f"{self.flags()[name].name} is for a model, and {self.protocol} is for an agent."
            )
        return RemoteAgent(self.upstream, **calling)
