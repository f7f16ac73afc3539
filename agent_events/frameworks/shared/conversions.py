"""What the adapters ask of a client's tools and files."""

from typing import Any

from agent_events.core import media
from agent_events.core.logs import logger
from agent_events.parts import File, Text
from agent_events.request import Tool
from agent_events.translators.shared.write import files


def schema_of(tool: Tool) -> dict[str, Any]:
    return tool.parameters or {"type": "object", "properties": {}}


def family_of(file: File) -> str:
    """Returns the first half of the file's media type, such as `image`."""
    return media.media_type(file).partition("/")[0]


def media_type_of(file: File) -> str | None:
    """Returns the file's media type, unless only its family is known."""
    media_type = media.media_type(file)
    return media_type if media_type and "*" not in media_type else None


def left_out(file: File) -> Text:
    """Makes the note that a model gets in place of a file. To fail would also fail each later run."""
    logger.warning("The agent cannot take %s, so it was left out.", files.described(file))
    return Text(text=files.LEFT_OUT)
