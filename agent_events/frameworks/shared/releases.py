"""The checks at start-up that an installed framework is one that its adapter was tested with."""

import re
from importlib import import_module, metadata
from typing import NamedTuple

from agent_events.errors import UnsupportedAgent


class Releases(NamedTuple):
    """The releases of one package that an adapter serves: from `lowest`, and below `below`."""

    package: str
    lowest: str
    below: str

    def __str__(self) -> str:
        return f"{self.package}>={self.lowest},<{self.below}"

    def check(self) -> None:
        """Refuses a release outside the range. A package that is not installed is not in use."""
        try:
            installed = metadata.version(self.package)
        except metadata.PackageNotFoundError:
            return
        if not _numbers(self.lowest) <= _numbers(installed) < _numbers(self.below):
            raise UnsupportedAgent(f"{self.package} {installed} is not supported. Install '{self}'.")


def require_private(owner: object, *names: str) -> None:
    """Refuses a framework that lacks one of the private members which its adapter relies on.

    `owner` is an object, a class or a module's name. A name may have dots, also before a dict's key.
    """
    try:
        for name in names:
            found = import_module(owner) if isinstance(owner, str) else owner
            for member in name.split("."):
                found = found[member] if isinstance(found, dict) else getattr(found, member)
    except (AttributeError, ImportError, KeyError) as error:
        raise UnsupportedAgent(
            f"This release of the agent's framework lacks a member that its adapter needs: {error}."
        ) from error


def _numbers(version: str) -> tuple[int, ...]:
    """Gives the first three numbers, so that a release candidate counts as its release."""
    numbers = re.match(r"(\d+)(?:\.(\d+))?(?:\.(\d+))?", version)
    return tuple(map(int, numbers.groups("0"))) if numbers else ()
