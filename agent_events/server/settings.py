"""The arguments of `App`. The service's share of them is the base, `Policy`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pydantic import Field, InstanceOf, PositiveInt

from agent_events.core.limits import MIB, Limits
from agent_events.core.registry import ROUTES
from agent_events.core.settings import Group, Words, numbers_for, setting
from agent_events.service.policy import Policy

if TYPE_CHECKING:
    from agent_events.core.transform import Transforms
    from agent_events.server.access import Authenticate
    from agent_events.storage import Store
    from agent_events.storage.db.database import Target
    from agent_events.storage.files.blobs import Place

    Database = Target | Store
else:  # these are slow to import, or beyond pydantic
    Authenticate, Database, Place, Transforms = Callable, Any, Any, Any

DEFAULT_DB = "agent-events.db"


def _redacting(patterns: list[str]) -> Transforms:
    from agent_events.transforms import Redact

    return Redact(*patterns)


class AppSettings(Policy):
    """What an `App` serves, and to whom. `docs/server.md` explains each setting."""

    agent: object = Field(kw_only=False)
    db: Database = Field(default=DEFAULT_DB, kw_only=False)

    authenticate: Authenticate | None = setting(
        None, Group.COMMON, "Names the owner of a request.", flag="auth"
    )
    origins: Words = setting((), Group.COMMON, "Turns CORS on for an origin.", flag="allow-origin")
    hosts: Words = setting((), Group.ACCESS, "A name that clients use for the server.", flag="allow-host")
    routes: Words | None = setting(
        None, Group.ACCESS, f"Of {', '.join(ROUTES.built_in)} and console. All, but with --auth no providers."
    )
    filters: Transforms = setting(
        None,
        Group.PRIVACY,
        "A regular expression whose matches no one gets.",
        flag="redact",
        takes=list[str],
        read=_redacting,
    )
    files: Place | None = setting(
        None, Group.STORE, "A folder or an object store for files, such as s3://bucket/files.", takes=str
    )
    max_body: PositiveInt = setting(64 * MIB, Group.LIMITS, "Bytes in one request.")
    limits: InstanceOf[Limits] | None = setting(
        None,
        Group.LIMITS,
        "A limit on a turn, such as turn_bytes=1000000.",
        flag="limit",
        takes=dict[str, str],
        read=lambda pairs: Limits(**numbers_for(Limits, pairs)),
    )
