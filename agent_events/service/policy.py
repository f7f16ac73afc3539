"""The settings that say how requests and runs are served. `docs/server.md` explains them."""

import inspect
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import NonNegativeFloat, PositiveInt, field_validator

from agent_events.core.limits import MIB
from agent_events.core.settings import Group, Settings, Words, setting, words
from agent_events.core.transform import Chain

if TYPE_CHECKING:
    from agent_events.core.transform import Transforms
    from agent_events.storage import EndedRun, StoredSession
else:  # pydantic cannot read the first, and the others are slow to import
    Transforms = EndedRun = StoredSession = Any


OnBusy = Literal["reject", "interrupt", "queue", "steer"]


def _hiding(kinds: list[str]) -> Transforms:
    from agent_events.privacy.hiding import Hide

    return Hide(*words(kinds))


def _read_card(path: str) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except ValueError as error:
        raise ValueError(f"The card {path} is not JSON: {error}") from error


class Policy(Settings):
    """The service's share of the settings of `App`. `core/settings.py` says how to add one."""

    token: str | None = setting(None, Group.COMMON, "The secret that every client must send.", repr=False)

    file_url_seconds: PositiveInt = setting(3600, Group.ACCESS, "How long the URL of a file works.")

    authorize: Callable[[Any], Any] | None = setting(
        None, Group.ACCESS, "Says whether an Access is allowed. Without it, only a thread's owner is."
    )
    before_turn: Callable[[Any], Any] | None = setting(
        None, Group.LIMITS, "Gets the run before each model's turn, and may raise AgentError."
    )

    view: Transforms = setting(
        None,
        Group.PRIVACY,
        "Keeps these from clients: reasoning,tool-args,tool-results.",
        flag="hide",
        takes=Words,
        read=_hiding,
    )
    view_for: Callable[[str | None], Transforms] | None = setting(
        None, Group.PRIVACY, "Gives the view for an owner."
    )

    history: Literal["client", "server"] = setting("server", Group.THREADS, "Who owns a thread's history.")
    on_busy: OnBusy | None = setting(
        None, Group.THREADS, "A message on a busy thread. It interrupts, unless the history is the client's."
    )
    on_disconnect: Literal["continue", "cancel"] = setting(
        "continue", Group.THREADS, "A run whose client has left."
    )

    repeatable: Words = setting(
        (), Group.THREADS, "Tools, nodes and agents that may run again after a crash."
    )
    restore: Callable[[StoredSession], Any] | None = setting(
        None, Group.THREADS, "Gives a thread's Caller, for a run that has no request."
    )
    keep_props: Words = setting((), Group.THREADS, "Props to store until their run ends.")
    on_run_end: Callable[[EndedRun], object] | None = setting(
        None, Group.THREADS, "Is told of every run's end, at least once."
    )

    max_runs: PositiveInt = setting(2000, Group.LIMITS, "Live runs for each worker.")
    max_owner_runs: PositiveInt = setting(100, Group.LIMITS, "Live runs of one owner, for each worker.")
    max_waiting: PositiveInt = setting(100, Group.LIMITS, "Waiting messages of one thread.")
    max_owner_waiting: PositiveInt = setting(10_000, Group.LIMITS, "Waiting messages of one owner.")
    max_messages: PositiveInt = setting(20_000, Group.LIMITS, "Messages in one request.")
    max_parts: PositiveInt = setting(10_000, Group.LIMITS, "Parts in one message.")
    max_file: PositiveInt = setting(128 * MIB, Group.LIMITS, "Bytes in one uploaded file.")
    max_thread_files: PositiveInt = setting(256 * MIB, Group.LIMITS, "Bytes in all of one thread's files.")
    max_owner_files: PositiveInt = setting(2048 * MIB, Group.LIMITS, "Bytes in all of one owner's files.")
    max_values: PositiveInt = setting(500_000, Group.LIMITS, "JSON values in one request.")

    name: str = setting("agent-events", Group.PROCESS, "On the A2A card and in /v1/models.")
    description: str = setting("An agent served by agent-events.", Group.PROCESS, "What the agent does.")
    card: Mapping[str, Any] | None = setting(
        None, Group.PROCESS, "A JSON file with fields of the A2A card.", takes=Path, read=_read_card
    )
    drain_seconds: NonNegativeFloat = setting(
        20, Group.PROCESS, "Seconds that runs get to finish or move at shutdown.", flag="drain"
    )

    @field_validator("view")
    @classmethod
    def _is_a_transform(cls, view: Transforms) -> Transforms:
        if inspect.isfunction(view) and inspect.signature(view).parameters:
            raise TypeError("Give a function of the owner as view_for, and not as view.")
        Chain(view)
        return view
