"""How Anthropic Messages is served."""

from agent_events.translators.anthropic.encoder import AnthropicEncoder, error_body
from agent_events.translators.shared.provider.routes import ProviderProtocol

ANTHROPIC = ProviderProtocol(
    name="anthropic",
    route="messages",
    encoder=AnthropicEncoder,
    error_body=error_body,
    request_id_header="request-id",
    client_header="anthropic-version",
    count_route="messages/count_tokens",
)
