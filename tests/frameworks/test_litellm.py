import litellm
import pytest

from agent_events import encode, wrap
from agent_events.testing import Script, check_turns
from examples.replayed_model import ASKING
from tests.frameworks.support import messages, model_url, read
from tests.support.node import ag_ui_client


def request(script):
    return {
        "model": "openai/scripted-model",
        "messages": [{"role": "user", "content": "?"}],
        "api_base": model_url(script),
        "api_key": "none",
        "stream": True,
        "stream_options": {"include_usage": True},
    }


@pytest.mark.parametrize("source", ["auto", "litellm"])
def test_a_sync_stream_gives_the_client_one_message(source):
    frames = list(encode(wrap(litellm.completion(**request(ASKING)), source=source), "ag-ui"))
    (message,) = ag_ui_client(frames)["messages"]
    assert message["content"] == "Let me check the weather."
    assert message["toolCalls"][0]["function"]["arguments"] == '{"city": "Oslo"}'


async def test_an_async_stream():
    script = Script("chatcmpl-1").reasoning("Hm.").text("Wet.").usage(3, 4)
    (final,) = messages(await read(await litellm.acompletion(**request(script))))
    assert (final.response_id, final.reasoning, final.text) == ("chatcmpl-1", "Hm.", "Wet.")
    assert final.usage.output_tokens == 4


@pytest.mark.parametrize("ending", [Script.fail, Script.cut])
def test_a_failure_keeps_the_text(ending):
    (final,) = check_turns(wrap(litellm.completion(**request(ending(Script().text("It "))))))
    assert (final.text, final.finish_reason) == ("It ", "error")
