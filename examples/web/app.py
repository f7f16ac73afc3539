"""A chat page and its agent. `make web` builds the page and serves it.

The model is scripted, so no key is needed. For a real one, give `run.turn` the model's stream.
"""

import asyncio
from pathlib import Path

from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from agent_events.events import Interrupt, ToolResult
from agent_events.server import App
from agent_events.testing import Script

STORY = "Once there was a stream of tokens, and however it was cut, it always came out as one message. " * 3


def words(text):
    return [f"{word} " for word in text.split()]


def script_for(last_message):
    if last_message.role == "tool":
        return Script().text(*words(str(last_message.output)))
    question = last_message.text.lower()
    if "paint" in question:
        colour = "".join(filter(str.isalpha, question.split()[-1]))
        # Text and the call's arguments interleave, and the page still shows one bubble.
        script = (
            Script().text(*words("Painting the page")).call("set_accent", '{"colour": ', text="for you. ")
        )
        return script.text(*words("Text and this call arrive mixed, as one message.")).arguments(
            f'"{colour}"}}'
        )
    if "send" in question:
        return Script().text(*words("I can send that.")).call("send_report", '{"to": "the team"}')
    return Script().text(*words(STORY))


async def model(history):
    for chunk in script_for(history[-1]).chunks():
        await asyncio.sleep(0.12)
        yield chunk


async def agent(run):
    for interrupt, answer in run.answers:
        approved = not answer.cancelled and answer.payload == {"approved": True}
        output = "The report was sent." if approved else "The report was not sent."
        await run.publish(ToolResult(call_id=interrupt.call_id, output=output))
    turn = await run.turn(model(run.history))
    # A call that the agent leaves unanswered, such as set_accent, is the page's to run.
    for call in turn.runnable_calls:
        if call.name == "send_report":
            await run.publish(Interrupt(reason="approval", message="Send the report?", call_id=call.call_id))


def create_app(db="web-example.db"):
    served = App(agent, db)
    page = StaticFiles(directory=Path(__file__).with_name("public"), html=True)
    return Starlette(routes=[Mount("/agent", served), Mount("/", page)], lifespan=served.lifespan)
