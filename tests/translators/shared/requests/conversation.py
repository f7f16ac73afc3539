"""One conversation that goes from provider to provider."""

import base64

from agent_events.parts import File, Native, Reasoning, Signature, Text
from agent_events.request import OutputFormat, Request, Tool, ToolChoice
from tests.support.providers import final, tool_call
from tests.translators.shared.requests.bodies import result, user

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
PICTURE = File(media_type="image/png", data="aGk=")
REPORT = File(media_type="application/pdf", name="report.pdf", data="aGk=")


def signature_of(issuer, number):
    return base64.b64encode(f"{issuer} {number}".encode()).decode()


def turn(issuer, number, *parts):
    """A turn that begins with reasoning, signed where that provider signs."""
    signature = Signature(
        issuer=issuer, value=signature_of(issuer, number), encrypted=issuer == "openai-responses"
    )
    if issuer == "gemini":
        *before, last = parts[:2]
        return final(
            Reasoning(text="Hm."), *before, last.model_copy(update={"signature": signature}), *parts[2:]
        )
    native = Native(issuer=issuer, data={"id": f"rs_{number}", "summary": [1, 2], "content": []})
    native = native if issuer == "openai-responses" else None
    return final(Reasoning(text="Hm.", signature=signature, native=native), *parts)


def conversation(issuer):
    oslo, lima = (
        tool_call(f"functions.weather:{n}", "weather", f'{{"city": "{city}"}}')
        for n, city in enumerate(("Oslo", "Lima"))
    )
    messages = (
        user("Be brief.", role="system"),
        user("Where is it warmer?", PICTURE, REPORT),
        turn(issuer, 1, Text(text="Checking. "), oslo, lima),
        result(lima.call_id, {"degrees": 24}),
        result(oslo.call_id, "timed out", is_error=True),
        turn(issuer, 2, Text(text="Again. "), tool_call("call_3", "weather", '{"city": "Oslo"}')),
        result("call_3", "3 degrees", files=(PICTURE,)),
        turn(issuer, 3, Text(text="Lima.")),
        user("Thanks."),
    )
    return Request(
        messages=messages,
        tools=(Tool(name="weather", description="The weather now.", parameters=SCHEMA),),
        tool_choice=ToolChoice(mode="required", names=("weather",)),
        output_format=OutputFormat(json_schema=SCHEMA),
        max_tokens=500,
        reasoning_effort="low",
    )
