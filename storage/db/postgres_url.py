"""Reads a PostgreSQL URL as `psql` does.

asyncpg handles most parameters itself, and sends those that it does not know to the server, which names any
that it does not know either. The few that belong to libpq alone are handled here.

- `hostaddr`: the address to connect to. `verify-full` and `~/.pgpass` still go by the host's name.
- `connect_timeout`: seconds for each host. The default is 10.
- `keepalives`, `keepalives_idle`, `keepalives_interval`, `keepalives_count`, `tcp_user_timeout`: as in libpq.
  By default, Linux drops a dead connection after half a `lease`.
- `client_encoding`, `load_balance_hosts`, `sslsni`, `sslcompression`: accepted, with no effect.
"""

import os
import re
import socket
import ssl
from dataclasses import dataclass
from itertools import cycle
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode

from agent_events.errors import StorageError

_HOST = r"(?:\[[^\]]*\]|[^\[\]:/?@,]*)(?::\d*)?"
_URL = re.compile(
    rf"[\w+]+://(?:(?P<user>[^:/?]*)(?::(?P<password>[^@]*))?@)??(?P<hosts>{_HOST}(?:,{_HOST})*)"
    r"(?:/(?P<dbname>[^?]*))?(?:\?(?P<query>.*))?"
)
_SOCKET_OPTIONS = {
    "keepalives_idle": "TCP_KEEPIDLE",
    "keepalives_interval": "TCP_KEEPINTVL",
    "keepalives_count": "TCP_KEEPCNT",
    "tcp_user_timeout": "TCP_USER_TIMEOUT",
}
# Text is always UTF-8, hosts are tried in order, and no statement stays prepared.
_WITHOUT_EFFECT = (
    *("client_encoding", "load_balance_hosts", "sslcompression", "sslsni"),
    *("pgbouncer", "prepared_statement_cache_size", "statement_cache_size"),
)
_ONLY_OPTIONAL = ("channel_binding", "gssencmode")
# The variables that asyncpg does not read, or not with all their values.
_VARIABLES = {
    "hostaddr": "PGHOSTADDR",
    "options": "PGOPTIONS",
    "application_name": "PGAPPNAME",
    "connect_timeout": "PGCONNECT_TIMEOUT",
    "channel_binding": "PGCHANNELBINDING",
    "gssencmode": "PGGSSENCMODE",
    "sslrootcert": "PGSSLROOTCERT",
}
_CONNECT_SECONDS = 10


class Host(NamedTuple):
    dsn: str
    """In the form that asyncpg takes."""
    address: str
    """Where to connect, if `hostaddr` says. The certificate and `~/.pgpass` still go by the host's name."""


@dataclass(frozen=True, slots=True)
class PostgresUrl:
    name: str
    """The URL without its password and parameters."""
    hosts: list[Host]
    connect_timeout: float | None
    keepalives: bool
    tcp_options: dict[int, int]


def parse_url(url: str) -> PostgresUrl:
    """Raises `StorageError` for a URL that cannot work. No message repeats a value, which may be a secret."""
    if not (found := _URL.fullmatch(url)):
        raise StorageError("The database's URL is malformed. Write an @ in a password as %40.")
    parameters = {name: value for name, variable in _VARIABLES.items() if (value := os.environ.get(variable))}
    parameters |= {name: unquote(found[name]) for name in ("user", "password", "dbname") if found[name]}
    # To libpq a plus is itself. SQLAlchemy's URLs write a space so, and repeat `host` where libpq has a list.
    is_sqlalchemys = "+" in url.partition("://")[0]
    query = parse_qsl((found["query"] or "").replace("+", "+" if is_sqlalchemys else "%2B"))
    parameters |= dict(query)
    names = ",".join(value for name, value in query if name == "host") or unquote(found["hosts"])
    parameters.pop("host", None)
    addresses = parameters.pop("hostaddr", "")
    if addresses and not names:
        names = os.environ.get("PGHOST", addresses)
    places = _places(names, parameters.pop("port", ""), found["hosts"])
    if addresses and addresses.count(",") != names.count(","):
        raise StorageError("The database's URL must have one hostaddr for each host.")
    _translate(parameters)
    timeout = _number(parameters, "connect_timeout", _CONNECT_SECONDS)
    keepalives = _number(parameters, "keepalives", 1)
    options = {option: _number(parameters, name, 0) for name, option in _SOCKET_OPTIONS.items()}
    user = f"{found['user']}@" if found["user"] else ""
    return PostgresUrl(
        name=f"postgresql://{user}{found['hosts']}/{found['dbname'] or ''}",
        hosts=[
            Host(f"postgresql://?{urlencode(parameters | place)}", address)
            for place, address in zip(places, cycle(addresses.split(",")))
        ],
        connect_timeout=timeout or None,
        keepalives=bool(keepalives),
        tcp_options={getattr(socket, name): n for name, n in options.items() if n and hasattr(socket, name)},
    )


def _places(hosts: str, ports: str, authority: str) -> list[dict[str, str]]:
    """Pairs each host with its port. What is not given is left to the `PG*` variables and the defaults."""
    listed = ports.split(",") if ports else [_split_port(host)[1] for host in authority.split(",")]
    places = []
    for position, entry in enumerate(hosts.split(",")):
        host, port = _split_port(entry)
        shared = listed[min(position, len(listed) - 1)]
        port = shared if ports else port or shared
        if port and not (port.isdecimal() and int(port) < 2**16):
            raise StorageError("The database's URL is malformed. Its port is out of range.")
        places.append({name: value for name, value in (("host", host), ("port", port)) if value})
    return places


def _split_port(entry: str) -> tuple[str, str]:
    if entry.count(":") > 1 and not entry.startswith(("[", "/")):  # a bare IPv6 address
        return f"[{entry}]", ""
    found = re.fullmatch(r"(.*):(\d*)", entry)
    return (found[1], found[2]) if found else (entry, "")


def _translate(parameters: dict[str, str]) -> None:
    """Rewrites libpq's and SQLAlchemy's parameters as asyncpg's."""
    for name in _WITHOUT_EFFECT:
        parameters.pop(name, None)
    for name in _ONLY_OPTIONAL:
        if parameters.pop(name, "prefer") not in ("prefer", "disable"):
            raise StorageError(
                f"The database's URL requires {name}, which the driver asyncpg lacks. To authenticate the"
                " server, use sslmode=verify-full in its place, with sslrootcert=FILE or sslrootcert=system."
            )
    if mode := parameters.pop("ssl", None):
        parameters.setdefault("sslmode", {"true": "require", "false": "disable"}.get(mode.lower(), mode))
    if parameters.get("sslrootcert") == "system":
        paths = ssl.get_default_verify_paths()
        parameters |= {"sslrootcert": paths.cafile or paths.openssl_cafile, "sslmode": "verify-full"}
    if fallback := parameters.pop("fallback_application_name", None):
        parameters.setdefault("application_name", fallback)


def _number(parameters: dict[str, str], name: str, default: int) -> int:
    """Takes a parameter out, as a number that is at least 0."""
    try:
        return max(int(parameters.pop(name, default)), 0)
    except ValueError:
        raise StorageError(f"In the database's URL, {name} must be a whole number.") from None
