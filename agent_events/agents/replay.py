"""An agent that replays captured streams, and so needs no model."""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Unpack

from agent_events.reading.framing import as_utf8
from agent_events.reading.options import Options, check_options
from agent_events.runs.agent import Agent
from agent_events.runs.run import Run

_AFTER_BLANK_LINE = re.compile(rb"(?<=\n\n)|(?<=\n\r\n)")


class Replay(Agent):
    """Answers each turn of a conversation with the next captured stream, starting over after the last."""

    is_model = True

    def __init__(self, files: Sequence[Path], *, delay: float = 0, **options: Unpack[Options]) -> None:
        check_options(options)
        self._captures = [_AFTER_BLANK_LINE.split(b"".join(as_utf8([file.read_bytes()]))) for file in files]
        self._delay = delay
        self._options = options

    async def __call__(self, run: Run) -> None:
        turns = sum(message.role == "assistant" for message in run.history)
        options: Options = {"token_ids": run.request.token_ids, **self._options}
        await run.last_turn(self._paced(self._captures[turns % len(self._captures)]), **options)

    async def _paced(self, frames: list[bytes]) -> AsyncIterator[bytes]:
        for frame in frames:
            await asyncio.sleep(self._delay)
            yield frame
