"""Tells what kind of address a host is, without asking DNS."""

from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address


@lru_cache(maxsize=256)  # every request to the server has two, and parsing them takes 1% of a short turn
def address_of(host: str) -> IPv4Address | IPv6Address | None:
    """Returns the host as an IP address, or None if it is a name."""
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_this_machine(host: str) -> bool:
    """Tells whether a connection to this host stays on this machine, as one to `0.0.0.0` does too."""
    if address := address_of(host):
        return address.is_loopback or address.is_unspecified
    return f".{host.lower().rstrip('.')}".endswith(".localhost")
