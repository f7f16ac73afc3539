"""Chooses the proxy for a URL from the environment's variables."""

from contextlib import suppress
from ipaddress import ip_network
from urllib.request import getproxies, proxy_bypass

from yarl import URL

from agent_events.core.addresses import address_of, is_this_machine


def proxy_for(url: URL) -> URL | None:
    """Returns the proxy to use, if any. aiohttp's `trust_env` would look in a thread for each request.

    Loopback never has one: the proxy would see the key in clear, and then call its own machine.
    """
    proxies, host = getproxies(), url.host or ""
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or is_this_machine(host):
        return None
    if proxy_bypass(f"{host}:{url.port}") or _is_in_network(host, proxies.get("no", "")):
        return None
    found = URL(proxy if "://" in proxy else f"http://{proxy}")
    if found.scheme not in ("http", "https"):
        # To go round it would send traffic where its owner did not want any.
        raise ValueError(
            f"The environment names a {found.scheme} proxy, and only HTTP proxies are supported. "
            f"Name one in HTTPS_PROXY, or list {host} in NO_PROXY."
        )
    return found


def _is_in_network(host: str, no_proxy: str) -> bool:
    """Tells whether `NO_PROXY` covers the host by a range such as `10.0.0.0/8`, which urllib cannot read."""
    if address := address_of(host):
        for entry in no_proxy.split(","):
            with suppress(ValueError):
                if address in ip_network(entry.strip(), strict=False):
                    return True
    return False
