"""A throwaway PostgreSQL cluster on a loopback port, and PgBouncer in front of it."""

import asyncio
import atexit
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

from agent_events.storage import Store

PASSWORD = "throwaway-secret"


def programs():
    """The folder with PostgreSQL's server programs, or None."""
    on_path = shutil.which("initdb")
    found = [Path(on_path).resolve()] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].parent if found else None


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def migrated(database):
    """Makes the store's tables. It uses a thread, since the caller's may have an event loop."""

    async def migrate():
        await (await Store(database).open()).close()

    with ThreadPoolExecutor() as pool:
        pool.submit(asyncio.run, migrate()).result()
    return database


class Cluster:
    """Without `fsync` it is quicker, and loses data only if the whole machine crashes."""

    def __init__(self, fsync=True):
        self._fsync = fsync
        self._template = None
        self._folder = Path(tempfile.mkdtemp(prefix="agent-events-postgres-"))
        self._data = self._folder / "data"
        self._numbers = itertools.count()
        # PostgreSQL refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        password = self._folder / "password"
        password.write_text(PASSWORD)
        if self._user:
            for path in (self._folder, password):
                shutil.chown(path, self._user)
        self.port = free_port()
        options = ["--username=postgres", "--auth=password", "--encoding=UTF8", "--no-locale", "--no-sync"]
        self._run("initdb", self._data, f"--pwfile={password}", *options)
        self.start()

    def _run(self, program, *arguments, check=True):
        done = subprocess.run(
            [programs() / program, *arguments],
            user=self._user,
            cwd=self._folder,
            capture_output=True,
            text=True,
        )
        assert not (check and done.returncode), done.stdout + done.stderr

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        options += f" -c fsync={self._fsync} -c full_page_writes={self._fsync} -c autovacuum={self._fsync}"
        self._run("pg_ctl", "start", "--wait", "-D", self._data, "-l", self._folder / "log", "-o", options)

    def stop(self, mode="fast", check=True):
        """The mode `immediate` is a crash."""
        self._run("pg_ctl", "stop", "--wait", "-D", self._data, "-m", mode, check=check)

    def remove(self):
        self.stop("immediate", check=False)
        shutil.rmtree(self._folder)

    def _url(self, name):
        return f"postgresql://postgres:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def new_database(self, with_tables=False):
        """The URL of an empty database."""
        if with_tables and not self._template:
            self._template = migrated(self.new_database()).rpartition("/")[2]
        name = f"test_{next(self._numbers)}"
        create = f"CREATE DATABASE {name} TEMPLATE {self._template if with_tables else 'template1'}"
        self._run("psql", "--no-psqlrc", "-c", create, self._url("postgres"))
        return self._url(name)

    def add_file(self, name, content):
        """Writes a file of the server's, which it reads at its next start."""
        (path := self._data / name).write_bytes(content)
        path.chmod(0o600)
        if self._user:
            shutil.chown(path, self._user)

    @property
    def pid(self):
        return int((self._data / "postmaster.pid").read_text().split()[0])

    @contextmanager
    def frozen(self):
        """Stops every process of the cluster. Their kernel still answers."""
        main = self.pid
        os.kill(main, signal.SIGSTOP)
        children = list(map(int, Path(f"/proc/{main}/task/{main}/children").read_text().split()))
        try:
            for pid in children:
                os.kill(pid, signal.SIGSTOP)
            yield
        finally:
            for pid in (*children, main):
                os.kill(pid, signal.SIGCONT)

    @contextmanager
    def pgbouncer(self, program):
        """Yields the port of a PgBouncer in transaction mode, which gives out its connections in turn."""
        port, settings, users = free_port(), self._folder / "pgbouncer.ini", self._folder / "users"
        users.write_text(f'"postgres" "{PASSWORD}"')
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = plain\nauth_file = {users}\npool_mode = transaction\nserver_round_robin = 1\n"
            "server_idle_timeout = 2\n"
        )
        with subprocess.Popen([program, "--quiet", settings], user=self._user, cwd=self._folder) as process:
            try:
                while not is_listening(port):
                    assert process.poll() is None, "PgBouncer did not start."
                    time.sleep(0.02)
                yield port
            finally:
                process.kill()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def missing(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@cache
def _shared_cluster():
    cluster = Cluster(fsync=False)
    atexit.register(cluster.remove)
    return cluster


@pytest.fixture
def postgres():
    """This process's cluster. A test that stops it must start it again."""
    if programs() is None:
        missing("PostgreSQL is not installed: there is no initdb on PATH or in /usr/lib/postgresql.")
    return _shared_cluster()


@pytest.fixture(scope="session")
def pgbouncer_port():
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    if not (program and programs()):
        missing("PgBouncer or PostgreSQL is not installed.")
    with _shared_cluster().pgbouncer(program) as port:
        yield port


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    return migrated(tmp_path_factory.mktemp("template") / "sessions.db")


def _needs_tables(request):
    return not {"store", "worker"}.isdisjoint(request.fixturenames)


@pytest.fixture
def postgres_url(postgres, request):
    return postgres.new_database(with_tables=_needs_tables(request))


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    """An empty database of each kind, as `Store` and `--db` take it.

    For a test that uses `store` or `worker`, it is a copy with the tables, which is quicker than migrating.
    """
    if request.param == "sqlite":
        if _needs_tables(request):
            shutil.copy(request.getfixturevalue("sqlite_template"), tmp_path / "sessions.db")
        return str(tmp_path / "sessions.db")
    url = request.getfixturevalue("postgres_url")
    if request.param == "pgbouncer":
        return url.replace(f":{_shared_cluster().port}/", f":{request.getfixturevalue('pgbouncer_port')}/")
    return url


also_through_pgbouncer = pytest.mark.parametrize(
    "database",
    ["sqlite", "postgresql", pytest.param("pgbouncer", marks=pytest.mark.exhaustive)],
    indirect=True,
)
"""For a test that takes `database`."""
