"""Turns the flags of `serve` and `console` into an agent, a store and the arguments of `App`.

A flag that was not given is passed on to none of them, so each default stands in one place.
"""

import json
import re
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from agent_events.agents import RemoteAgent, Upstream
from agent_events.agents.remote import PROTOCOLS as REMOTE_PROTOCOLS
from agent_events.agents.replay import Replay
from agent_events.core.json import parse
from agent_events.core.limits import Limits
from agent_events.storage import Store
from agent_events.storage.settings import Settings as StoreSettings
from agent_events.transforms import Hide, Redact

_OF_A_MODEL = ("model", "dialect", "markup", "think", "provider", "drop_field", "set_field", "cap_field")
_AS_IN_APP = (
    "name",
    "description",
    "token",
    "routes",
    "history",
    "on_busy",
    "on_disconnect",
)


class Settings:
    """The flags, by the names of their parameters. They are plain JSON, so that a worker can inherit them."""

    def __init__(self, flags: Mapping[str, Any]) -> None:
        self.flags = {name: value for name, value in flags.items() if value not in (None, [], ())}

    def agent(self) -> Any:
        if "upstream" in self.flags:
            return self._upstream()
        if files := self.flags.get("replay"):
            return Replay(list(map(Path, files)), **self._given("markup", "think", delay="replay_delay"))
        return self._loaded("agent")

    def store(self) -> Store:
        read_only = self.flags.keys().isdisjoint(("agent", "upstream", "replay"))
        settings = self._given("table_prefix", "lease", "prices") | self._numbers(
            "store_setting", StoreSettings
        )
        return Store(self.flags["db"], read_only=read_only, **settings)

    def app_arguments(self) -> dict[str, Any]:
        flags = self.flags
        hidden = [word.strip() for words in flags.get("hide", ()) for word in words.split(",")]
        return {
            **self._given(*_AS_IN_APP, "max_runs", "max_messages", "max_body"),
            **self._given(origins="allow_origin", drain_seconds="drain"),
            "authenticate": self._function("auth"),
            "hosts": [flags["host"], *flags.get("allow_host", ())],
            "filters": Redact(*flags["redact"]) if "redact" in flags else None,
            "view": Hide(*hidden) if hidden else None,
            "card": self._card(),
            "limits": Limits(**self._numbers("limit", Limits)),
        }

    def _upstream(self) -> Any:
        url = self.flags["upstream"]
        http: dict[str, Any] = self._given("protocol", "timeout", key_header="upstream_key_header") | {
            "key": self._function("upstream_key_function") or self.flags.get("upstream_key"),
            "headers": self._pairs("upstream_header"),
        }
        if http.get("protocol") in REMOTE_PROTOCOLS:
            for name in self._given(*_OF_A_MODEL):
                raise ValueError(
                    f"{_flag(name)} is for a model, and {http['protocol']} is an agent's protocol."
                )
            return RemoteAgent(url, **http)
        return Upstream(
            url,
            **http,
            **self._given("model", "dialect", "markup", "think", "provider", drop_fields="drop_field"),
            set_fields=self._values("set_field"),
            cap_fields=self._values("cap_field"),
        )

    def _given(self, *same: str, **renamed: str) -> dict[str, Any]:
        """Returns those of the flags that were given, under the names of the arguments that they set."""
        names = {name: name for name in same} | renamed
        return {argument: self.flags[name] for argument, name in names.items() if name in self.flags}

    def _pairs(self, name: str) -> dict[str, str]:
        pairs = [re.split("[=:]", given, maxsplit=1) for given in self.flags.get(name, ())]
        if any(len(pair) < 2 for pair in pairs):  # it may hold a secret, so it is not quoted
            raise ValueError(f"{_flag(name)} takes NAME=VALUE.")
        return {key.strip(): value.strip() for key, value in pairs}

    def _values(self, name: str) -> dict[str, Any]:
        """Reads NAME=VALUE, where the value is JSON or else a string."""
        values: dict[str, Any] = self._pairs(name)
        for key, text in values.items():
            with suppress(ValueError):
                values[key] = parse(text, allow_nan=False)
        return values

    def _numbers(self, name: str, kind: Any) -> dict[str, Any]:
        """Reads NAME=NUMBER, for the fields of a dataclass."""
        allowed: Collection[str] = [field.name for field in fields(kind)]
        values = self._values(name)
        for key, value in values.items():
            if key not in allowed or not isinstance(value, int | float):
                raise ValueError(f"{_flag(name)} takes NAME=NUMBER, for one of: {', '.join(allowed)}.")
        return values

    def _card(self) -> Any:
        if "card" not in self.flags:
            return None
        try:
            card = json.loads(Path(self.flags["card"]).read_bytes())
        except ValueError as error:
            raise ValueError(f"The card {self.flags['card']} is not JSON: {error}") from error
        if not isinstance(card, dict):
            raise ValueError(f"The card {self.flags['card']} is not a JSON object.")
        return card

    def _function(self, name: str) -> Any:
        if (found := self._loaded(name)) is not None and not callable(found):
            raise ValueError(f"{self.flags[name]!r} is not a function.")
        return found

    def _loaded(self, name: str) -> Any:
        if (path := self.flags.get(name)) is None:
            return None
        if "" not in sys.path:
            sys.path.insert(0, "")
        try:
            found = resolve_name(path)
        except (ImportError, AttributeError, ValueError) as error:
            raise ValueError(
                f"Cannot load {path!r}, which should be module:function or module:object: {error}"
            ) from error
        if found is None:
            raise ValueError(f"{path!r} is None.")
        return found


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
