"""How Chat Completions is served."""

from agent_events.translators.openai_chat.encoder import ChatEncoder, error_body
from agent_events.translators.shared.provider.routes import ProviderProtocol

CHAT = ProviderProtocol(
    name="openai-chat",
    route="chat/completions",
    encoder=ChatEncoder,
    error_body=error_body,
    options=lambda client, request, body: {
        "include_usage": request.include_usage,
        "token_ids": request.token_ids,
    },
)
