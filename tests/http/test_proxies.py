"""Which requests go through the proxy that the environment names. Nothing here connects."""

import pytest
from yarl import URL

from agent_events.http.proxies import proxy_for

PROXY = URL("http://127.0.0.1:1")


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    monkeypatch.setenv("http_proxy", "127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "corp.invalid, 192.0.2.0/25,2001:db8::/64")


@pytest.mark.parametrize(
    "host",
    [
        *("localhost", "LOCALHOST.", "model.localhost", "127.0.0.1", "127.8.8.8", "0.0.0.0"),
        *("[::1]", "[::ffff:127.0.0.1]", "model.corp.invalid", "192.0.2.7", "[2001:db8::7]"),
    ],
)
def test_this_machine_and_what_no_proxy_names_are_reached_directly(host):
    assert proxy_for(URL(f"http://{host}:8080/v1")) is None


@pytest.mark.parametrize("host", ["model.invalid", "notlocalhost", "localhost.invalid", "192.0.2.200"])
def test_any_other_host_is_reached_through_the_proxy(host):
    assert proxy_for(URL(f"http://{host}/v1")) == PROXY


def test_a_socks_proxy_is_refused_unless_the_host_needs_no_proxy(monkeypatch):
    monkeypatch.setenv("http_proxy", "socks5://127.0.0.1:1")
    with pytest.raises(ValueError, match=r"socks5 proxy.*model\.invalid in NO_PROXY"):
        proxy_for(URL("http://model.invalid"))
    monkeypatch.setenv("no_proxy", "model.invalid")
    assert proxy_for(URL("http://model.invalid")) is None
