"""Tells what kind of address a host is, without asking DNS."""

from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address

PROVIDERS_BY_HOST = {
    "api.openai.com": "openai",
    "api.anthropic.com": "anthropic",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "api.deepseek.com": "deepseek",
    "api.mistral.ai": "mistral_ai",
    "api.groq.com": "groq",
    "api.x.ai": "x_ai",
    "api.perplexity.ai": "perplexity",
    "api.moonshot.ai": "moonshot_ai",
    "api.cerebras.ai": "cerebras",
    "api.fireworks.ai": "fireworks",
    "api.together.xyz": "together",
    "openrouter.ai": "openrouter",
}
"""Who serves the models at a well-known host, by OpenTelemetry's name where it has one."""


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
