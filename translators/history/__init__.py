"""History in both directions: any client's request in canonical form, and that form for any provider."""

from agent_events.translators.history.errors import RequestError
from agent_events.translators.history.read import read_request
from agent_events.translators.history.write import write_request
from agent_events.translators.history.write.dialects import DIALECTS

__all__ = ["DIALECTS", "RequestError", "read_request", "write_request"]
