"""TLS against a real server. Each URL must connect, or be refused, as it is for `psql`."""

import subprocess

import pytest

from agent_events import StorageError
from agent_events.storage import Store
from tests.support.postgres import PASSWORD, Cluster, programs

pytestmark = pytest.mark.skipif(programs() is None, reason="PostgreSQL is not installed.")

RULES = b"hostssl all postgres 127.0.0.1/32 scram-sha-256 clientcert=verify-full\n"
BY_ADDRESS = "hostaddr=127.0.0.1&sslmode=verify-full"


def make_certificate(folder, file, name):
    """Makes one that signs itself, so it is its own authority."""
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", f"{file}.key"]
    subject = ["-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}"]
    command = ["openssl", "req", "-x509", *key, *subject, "-out", f"{file}.crt"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A server named localhost, which takes only TLS, and asks for the client's certificate."""
    folder, cluster = tmp_path_factory.mktemp("certificates"), Cluster(fsync=False)
    try:
        for file, name in [("server", "localhost"), ("stranger", "localhost"), ("client", "postgres")]:
            make_certificate(folder, file, name)
        for name in ("server.key", "server.crt", "client.crt"):
            cluster.add_file(name, (folder / name).read_bytes())
        cluster.add_file("postgresql.auto.conf", b"ssl = on\nssl_ca_file = 'client.crt'\n")
        cluster.add_file("pg_hba.conf", RULES)
        cluster.stop()
        cluster.start()
        yield cluster.port, folder
    finally:
        cluster.remove()


@pytest.mark.parametrize(
    ("host", "query", "variables", "connects"),
    [
        ("localhost", "", {}, True),
        ("localhost", "sslmode=disable", {}, False),
        ("localhost", "sslmode=require", {}, True),
        ("localhost", "sslmode=require&sslrootcert=stranger.crt", {}, False),
        ("localhost", "sslmode=verify-full", {}, False),
        ("localhost", "sslmode=verify-full&sslrootcert=server.crt", {}, True),
        ("localhost", "sslmode=verify-full&sslrootcert=stranger.crt", {}, False),
        ("localhost", "sslmode=verify-full&sslrootcert=system", {}, False),
        ("127.0.0.1", "sslmode=verify-full&sslrootcert=server.crt", {}, False),
        ("127.0.0.1", "sslmode=verify-ca&sslrootcert=server.crt", {}, True),
        ("localhost", f"{BY_ADDRESS}&sslrootcert=server.crt", {}, True),
        ("other.invalid", f"{BY_ADDRESS}&sslrootcert=server.crt", {}, False),
        ("other.invalid", "sslmode=require", {"PGHOSTADDR": "127.0.0.1"}, True),
        ("localhost", "", {"PGSSLMODE": "verify-full", "PGSSLROOTCERT": "server.crt"}, True),
        ("localhost", "", {"PGSSLMODE": "verify-full", "PGSSLROOTCERT": "stranger.crt"}, False),
        ("localhost", "sslcert=stranger.crt&sslkey=stranger.key", {}, False),
    ],
)
async def test_a_url_connects_just_if_it_does_for_psql(server, monkeypatch, host, query, variables, connects):
    port, folder = server
    monkeypatch.chdir(folder)
    for name, value in {"PGSSLCERT": "client.crt", "PGSSLKEY": "client.key", **variables}.items():
        monkeypatch.setenv(name, value)
    url = f"postgresql://postgres:{PASSWORD}@{host}:{port}/postgres?{query}"
    psql = subprocess.run([programs() / "psql", "--no-psqlrc", "-wc", "", url], capture_output=True)
    assert (psql.returncode == 0) is connects, psql.stderr
    with pytest.raises(StorageError) as raised:
        await Store(url, create=False).open()
    assert ("has no table" in str(raised.value)) is connects, raised.value  # which only the server can tell
    assert PASSWORD not in str(raised.value)
