"""A rough count of a request's tokens, for upstreams that cannot count them."""

from agent_events.core.json import as_text
from agent_events.events import ToolResult
from agent_events.parts import File
from agent_events.request import Request

_BYTES_A_TOKEN = 4
_TOKENS_A_MESSAGE = 4
_TOKENS_A_FILE = 1500


def estimated_tokens(request: Request) -> int:
    texts = [
        as_text(tool.model_dump(include={"name", "description", "parameters"})) for tool in request.tools
    ]
    files = 0
    for message in request.messages:
        if isinstance(message, ToolResult):
            texts.append(as_text(message.output))
            files += len(message.files)
        else:
            texts += [
                message.text,
                message.reasoning,
                *(call.name + call.arguments for call in message.calls),
            ]
            files += sum(isinstance(part, File) for part in message.parts)
    size = sum(len(text.encode()) for text in texts)
    return size // _BYTES_A_TOKEN + len(request.messages) * _TOKENS_A_MESSAGE + files * _TOKENS_A_FILE
