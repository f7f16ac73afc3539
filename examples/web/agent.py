"""The agent of the example pages. Its model is scripted, so no key is needed.

For a real one, give `run.turn` the model's stream.
"""

import asyncio
from uuid import uuid4

from agent_events.events import Interrupt, ToolResult
from agent_events.testing import Script

STORY = "Once there was a stream of tokens, and however it was cut, it always came out as one message. " * 3


def words(text):
    return [f"{word} " for word in text.split()]


def script_for(last_message):
    if last_message.role == "tool":
        return Script().text(*words(str(last_message.output)))
    question, call_id = last_message.text.lower(), f"call_{uuid4().hex}"
    colour = "".join(filter(str.isalpha, question.rpartition(" ")[2]))
    if "send" in question:
        script = Script().text(*words("I can send that."))
        script = script.call("send_report", '{"to": "the team"}', call_id=call_id)
        if "board" in question:
            script = script.call("send_report", '{"to": "the board"}', call_id=f"{call_id}_2")
        if "paint" in question:
            script = script.call("set_accent", f'{{"colour": "{colour}"}}', call_id=f"{call_id}_3")
        return script
    if "paint" in question:
        # Text and the call's arguments interleave, and the page still shows one bubble.
        return (
            Script()
            .text(*words("Painting the page"))
            .call("set_accent", '{"colour": ', call_id=call_id, text="for you. ")
            .text(*words("Text and this call arrive mixed, as one message."))
            .arguments(f'"{colour}"}}')
        )
    return Script().text(*words(STORY))


async def scripted_model(history):
    for chunk in script_for(history[-1]).chunks():
        await asyncio.sleep(0.12)
        yield chunk


def has_open_call(history):
    last = next(message for message in reversed(history) if message.role != "tool")
    answered = {message.call_id for message in history if message.role == "tool"}
    return any(call.call_id not in answered for call in last.calls)


async def agent(run, model=scripted_model):
    for interrupt, answer in run.answers:
        if not answer.cancelled:  # as it is when the user wrote a new message instead
            approved = answer.payload == {"approved": True}
            output = "The report was sent." if approved else "The report was not sent."
            await run.publish(ToolResult(call_id=interrupt.call_id, output=output))
    if has_open_call(run.history):  # each question is answered on its own
        return
    turn = await run.turn(model(run.history))
    # A call that the agent leaves unanswered, such as set_accent, is the page's to run.
    for call in turn.runnable_calls:
        if call.name == "send_report":
            await run.publish(Interrupt(reason="approval", message="Send the report?", call_id=call.call_id))
