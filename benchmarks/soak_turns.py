"""The soak's turns: how the model and the client misbehave, and the rules that hold whatever they do."""

import asyncio
import itertools
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from agent_events import LlmResponse
from benchmarks.loopback import Answer, Reply
from benchmarks.routes import ROUTES


def _then_finish(data: bytes) -> Callable[[Answer], None]:
    def end(answer: Answer) -> None:
        answer.write(data)
        answer.finish()

    return end


ENDINGS: dict[str, Callable[[Answer], None]] = {
    "finishes": Answer.finish,
    "stalls": lambda answer: None,
    "resets": Answer.reset,
    "hangs up": lambda answer: answer.transport.close(),
    "stops short": Answer.end,
    "reports an error": _then_finish(b'data: {"error":{"message":"Overloaded."}}\n\n'),
    "sends broken JSON": _then_finish(b'data: {"choices":[{"delta":{"content":"\xff\x00\n\n'),
    "sends a wrong type": _then_finish(b'data: {"choices":[{"delta":{"tool_calls":7}}]}\n\n'),
    "breaks HTTP": lambda answer: answer.transport.write(b"\x00\xffgarbage\r\n"),
}
CLIENTS = ("reads", "stops reading", "vanishes")
_CHAT_ROUTES = ("ag-ui", "a2a")
_numbers = itertools.count()


@dataclass
class PlannedTurn:
    route: str
    ending: str = "finishes"
    client: str = "reads"
    words: int = 8
    padding: int = 0
    pause: float = 0.02
    gate: asyncio.Event | None = None
    """The model waits for it before the ending."""
    is_in_outage: bool = False
    """The database or the worker is taken away, so the turn may fail for no fault of its own."""
    loses_worker: bool = False
    prompt: str = field(default_factory=lambda: f"turn-{next(_numbers)}")
    sent: str = ""
    has_spoken: asyncio.Event = field(default_factory=asyncio.Event)
    is_over: asyncio.Event = field(default_factory=asyncio.Event)
    was_finished: bool = False
    plays: int = 0
    reply: Reply | None = None

    async def play(self, answer: Answer) -> None:
        self.plays += 1
        sent = ""
        try:
            for number in range(self.words):
                word = f"{self.prompt}/{number}é{'.' * self.padding} "
                sent += word
                self.sent = max(self.sent, sent, key=len)  # it may be played for two workers at once
                answer.say(word)
                if self.pause:
                    await asyncio.sleep(random.uniform(0, 2 * self.pause))
        finally:
            self.has_spoken.set()
        if self.gate:
            await self.gate.wait()
        self.was_finished = self.ending == "finishes"
        ENDINGS[self.ending](answer)

    async def ask(self, port: int) -> None:
        reply = self.reply = await ROUTES[self.route].ask(port, self.prompt)
        if self.client == "stops reading":
            reply.transport.pause_reading()
            await self.has_spoken.wait()
            await asyncio.sleep(1)
            reply.transport.resume_reading()
        elif self.client == "vanishes":
            await reply.has_begun.wait()
            await asyncio.sleep(random.uniform(0, self.words * self.pause))
            reply.reset()
        await reply.whole()
        self.is_over.set()

    @property
    def succeeded(self) -> bool:
        return self.reply is not None and ROUTES[self.route].read(self.reply)[1]

    @property
    def is_taken_over(self) -> bool:
        """Whether another worker asks the model again. A provider's client does that itself."""
        return self.loses_worker and self.route in _CHAT_ROUTES

    def broken_rules(self, stored: list[LlmResponse]) -> Iterator[str]:
        assert self.reply is not None
        if self.is_taken_over:
            stored = [turn for turn in stored if not (turn.error and turn.error.code == "worker_lost")]
        route = ROUTES[self.route]
        shown, succeeded = route.read(self.reply)
        failed = self.reply.status >= 400 or any(route.is_failure(frame) for _, frame in self.reply.frames())
        kept = stored[0].text if stored else ""
        is_kept_whole = bool(stored) and stored[0].finish_reason == "stop"
        stayed = self.client != "vanishes"
        # On the provider routes, a client that leaves cancels its turn.
        ran_its_course = not self.is_in_outage and (stayed or self.route in _CHAT_ROUTES)
        # A reset throws away what is still in the kernel's buffers, and a broken read is refused whole.
        all_arrived = ran_its_course and self.ending not in ("resets", "breaks HTTP")
        faults = {
            "stored twice": len(stored) > 1,
            "asked of the model twice": self.plays > 1 + self.is_taken_over
            and self.ending not in ("resets", "breaks HTTP"),
            "not finished by another worker": self.is_taken_over and self.plays > 0 and not is_kept_whole,
            "shown text that was not sent": not self.sent.startswith(shown),
            "stored text that was not sent": not self.sent.startswith(kept),
            "a failure shown as success": succeeded and (failed or not self.was_finished),
            "a failure stored as success": is_kept_whole and not self.was_finished,
            "a success shown with text missing": succeeded and shown != self.sent,
            "a success stored with text missing": is_kept_whole and kept != self.sent,
            "a success shown and not stored": succeeded and not is_kept_whole,
            "shown text that was not stored": not (self.loses_worker or kept.startswith(shown)),
            "not stored": not (stored or self.is_in_outage),
            "text from before its end not stored": all_arrived and kept != self.sent,
            "finished, and not stored as such": ran_its_course and self.was_finished and not is_kept_whole,
            "finished, and not shown as such": ran_its_course
            and stayed
            and self.was_finished
            and not succeeded,
            "shown no ending": stayed and not (succeeded or failed or self.loses_worker),
        }
        about = f"{self.prompt} on {self.route}, where the model {self.ending} and the client {self.client}"
        return (f"{about}: {fault}" for fault, is_found in faults.items() if is_found)
