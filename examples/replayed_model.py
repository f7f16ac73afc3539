"""The examples' model: a Chat Completions server on loopback that replays two turns, so no key is needed.

In its first turn, text and a tool call interleave, which is what splits a message in most stacks.
"""

import time

from agent_events.testing import Script, ScriptedModel

QUESTION = "What is the weather in Oslo?"
ASKING = (
    Script("chatcmpl-1")
    .text("Let me ")
    .call("get_weather", '{"city": ', text="check ")
    .text("the weather.")
    .arguments('"Oslo"}')
    .usage(20, 12)
)
ANSWERING = Script("chatcmpl-2").text("It is 4 °C ", "and raining ", "in Oslo.").usage(45, 9)


def get_weather(city: str) -> str:
    """Tells the weather in a city."""
    return f"4 °C and rain in {city}"


def show(final) -> None:
    milliseconds = 1000 * final.timing.time_to_first_text
    print(f"\nThe last turn ended with {final.finish_reason}. Its first text took {milliseconds:.0f} ms.")


def ask_then_answer(request: dict) -> bytes:
    return (ANSWERING if request["messages"][-1]["role"] == "tool" else ASKING).sse()


def serve(reply=ask_then_answer, seconds_a_line=0.002) -> str:
    """Answers each request with the SSE of `reply(request)` until the process ends. Returns the base URL."""

    def paced(body):
        for line in body.splitlines(keepends=True):
            time.sleep(seconds_a_line)
            yield line

    class Model(ScriptedModel):
        def respond(self, path, request):
            return 200, paced(reply(request))

    return Model().url
