"""The URLs that `psql` takes."""

import socket
import subprocess
import sys
from urllib.parse import parse_qsl, urlsplit

import pytest

from agent_events import StorageError
from agent_events.storage import Store
from agent_events.storage.db.postgres_url import parse_url
from agent_events.storage.db.targets import database_for
from agent_events.storage.settings import Settings
from tests.support.postgres import PASSWORD, programs

_LIBPQ = [
    "{user}@{host}/postgres?channel_binding=prefer&gssencmode=disable&sslmode=prefer&sslsni=1",
    "{user}@{host}/postgres?connect_timeout=5&keepalives=1&keepalives_idle=30&tcp_user_timeout=9000",
    "{user}@{host}/postgres?keepalives=0&client_encoding=latin1&fallback_application_name=x",
    "{user}@{host}/postgres?options=-c%20search_path%3Dpublic&application_name=a%20b",
    "{user}@{refusing},{host}/postgres?target_session_attrs=read-write",
    "{user}@127.0.0.1/postgres?port={port}",
    "{user}@nowhere.invalid:{port}/postgres?hostaddr=127.0.0.1",
    "?host=127.0.0.1,127.0.0.1&port={refusing_port},{port}&user=postgres&password={password}&dbname=postgres",
]
_SQLALCHEMY = [
    "postgresql+asyncpg://{user}@{host}/postgres?ssl=prefer&prepared_statement_cache_size=0",
    "postgresql+psycopg://{user}@/postgres?host={refusing}&host={host}",
]


@pytest.fixture
def filled(postgres):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        refusing = unused.getsockname()[1]
        names = {"user": f"postgres:{PASSWORD}", "password": PASSWORD}
        names |= {"port": postgres.port, "host": f"127.0.0.1:{postgres.port}"}
        yield lambda form: form.format(**names, refusing_port=refusing, refusing=f"127.0.0.1:{refusing}")


async def connects(url):
    with pytest.raises(StorageError, match="has no table"):  # which only the server can tell
        await Store(url, create=False).open()
    return True


@pytest.mark.parametrize("form", _LIBPQ)
async def test_what_psql_takes_works(filled, form):
    url = "postgres://" + filled(form)
    subprocess.run([programs() / "psql", "--no-psqlrc", "-c", "", url], check=True)
    assert await connects(url)


@pytest.mark.parametrize("form", _SQLALCHEMY)
async def test_sqlalchemys_urls_work(filled, form):
    assert await connects(filled(form))


async def test_a_host_that_never_answers_gives_way_to_the_next(filled):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hosts = f"127.0.0.1:{silent.getsockname()[1]},{{host}}"
        assert await connects(filled(f"postgresql://{{user}}@{hosts}/postgres?connect_timeout=2"))


@pytest.mark.parametrize(
    ("query", "named"),
    [
        ("colour=red", "colour"),
        ("channel_binding=require", "channel_binding.*sslmode=verify-full"),
        ("hostaddr=127.0.0.1,127.0.0.1", "one hostaddr for each host"),
        ("connect_timeout=soon", "connect_timeout"),
        ("sslmode=always", "sslmode"),
        ("ssl=require", "SSL"),  # the server has none, so the parameter took effect
    ],
)
async def test_a_parameter_that_cannot_work_is_named(filled, query, named):
    with pytest.raises(StorageError, match=named) as raised:
        await Store(filled("postgresql://{user}@{host}/postgres?") + query).open()
    assert PASSWORD not in str(raised.value)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgresql://", {}),
        ("postgresql://[::1]:5433/d", {"host": "[::1]", "port": "5433", "dbname": "d"}),
        ("postgresql://%2Frun%2Fpg/d", {"host": "/run/pg", "dbname": "d"}),
        ("postgresql://:5433?host=/run/pg", {"host": "/run/pg", "port": "5433"}),
        ("postgresql://a@b:p/?#%40@h", {"host": "h", "user": "a@b", "password": "p/?#@"}),
        ("postgresql://?password=a+b%20c", {"password": "a+b c"}),
        ("postgresql+asyncpg://?password=a+b%2Bc", {"password": "a b+c"}),
        ("postgresql://h:1/d?user=a@b", {"host": "h", "port": "1", "dbname": "d", "user": "a@b"}),
    ],
)
def test_the_parts_of_a_url(url, expected):
    [(dsn, _)] = parse_url(url).hosts
    assert dict(parse_qsl(urlsplit(dsn).query)) == expected


def test_libpqs_keywords_are_not_taken_for_a_file():
    with pytest.raises(StorageError, match="as a URL"):
        Store("host=127.0.0.1 password=secret")


@pytest.mark.skipif(sys.platform != "linux", reason="It needs TCP_USER_TIMEOUT.")
@pytest.mark.parametrize(("query", "milliseconds"), [("", 15_000), ("?tcp_user_timeout=7000", 7000)])
async def test_the_kernel_watches_a_connection(postgres_url, query, milliseconds):
    def options(connection):
        watched = connection.connection.driver_connection._transport.get_extra_info("socket")
        is_probed = watched.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        return is_probed, watched.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT)

    database = database_for(postgres_url + query, Settings())
    await database.open()
    assert await database.read(options) == (1, milliseconds)
    await database.close()
