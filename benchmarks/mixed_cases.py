"""How we and the peers do on the streams in which text and calls mix, judged by the official clients."""

import asyncio
import base64
import json
import logging
import warnings
from importlib.metadata import version

from agent_events import encode, wrap
from benchmarks import peers
from benchmarks.timing import reads
from tests.support.corpus import samples
from tests.support.node import ask
from tests.support.providers import python_sdk, summary


def judged_by_ag_ui(data):
    """Each assistant message's text and calls."""
    verdict = ask("agui_judge.mjs", {"bodies": [base64.b64encode(data).decode()]})
    if verdict["error"] or verdict["ending"]["type"] == "RUN_ERROR":
        raise ValueError(verdict["error"] or verdict["ending"]["message"])
    return [
        (
            message.get("content") or "",
            [
                (call["function"]["name"], json.loads(call["function"]["arguments"]))
                for call in message.get("toolCalls", [])
            ],
        )
        for message in verdict["messages"]
        if message["role"] == "assistant"
    ]


def judged_by_sdk(target):
    def judge(data):
        body = python_sdk(data, target)
        if target == "openai-responses":  # only text and calls are judged
            body["output"] = [item for item in body["output"] if item["type"] != "reasoning"]
        read = summary(body, target)
        return [(read["text"], [(name, arguments) for _, name, arguments in read["calls"]])]

    return judge


def ours(target):
    return lambda frames, tools: encode(wrap(reads(frames)), target)


PATHS = [
    ("agent-events", "AG-UI", ours("ag-ui"), judged_by_ag_ui),
    ("pydantic-ai-slim", "AG-UI", peers.pydantic_ai, judged_by_ag_ui),
    ("ag-ui-langgraph", "AG-UI", peers.langgraph, judged_by_ag_ui),
    ("ag-ui-adk", "AG-UI", peers.google_adk, judged_by_ag_ui),
    ("agent-events", "Anthropic", ours("anthropic"), judged_by_sdk("anthropic")),
    ("litellm", "Anthropic", peers.litellm_anthropic, judged_by_sdk("anthropic")),
    ("agent-events", "Responses", ours("openai-responses"), judged_by_sdk("openai-responses")),
    ("litellm", "Responses", peers.litellm_responses, judged_by_sdk("openai-responses")),
]


async def outcome(path, judge, sample):
    text = sample.expected["text"]
    calls = [(call["name"], call["arguments"]) for call in sample.expected["tool_calls"]]
    frames = [frame + b"\n\n" for frame in sample.data.split(b"\n\n") if frame]
    try:
        messages = judge(b"".join([frame async for frame in path(frames, {name for name, _ in calls})]))
    except Exception as error:
        return f"error: {error!r:.70}"
    if messages == [(text, calls)]:
        return "right"
    is_whole = ("".join(text for text, _ in messages), [call for _, made in messages for call in made]) == (
        text,
        calls,
    )
    return (
        f"split into {len(messages)} messages" if is_whole else f"content lost or changed: {messages!r:.110}"
    )


async def main():
    logging.disable()
    warnings.simplefilter("ignore")
    cases = [
        sample
        for sample in samples("openai-chat")
        if sample.path.stem.startswith(("mixed-", "call-before", "calls-alternate"))
    ]
    for package, protocol, path, judge in PATHS:
        outcomes = {sample.path.stem: await outcome(path, judge, sample) for sample in cases}
        right = list(outcomes.values()).count("right")
        print(f"{package} {version(package)} to {protocol}: {right} of {len(cases)} as one whole message")
        for name, result in outcomes.items():
            if result != "right":
                print(f"    {name}: {result}")


if __name__ == "__main__":
    asyncio.run(main())
