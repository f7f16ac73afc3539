import anthropic
import openai
import pytest

from agent_events.testing import Script, ScriptedModel

HELLO = [{"role": "user", "content": "Hello"}]


def chat(url, stream):
    completions = openai.OpenAI(base_url=url, api_key="none").chat.completions
    if not stream:
        return completions.create(model="m", messages=HELLO).choices[0].message.content
    chunks = completions.create(model="m", messages=HELLO, stream=True)
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


def responses(url, stream):
    answer = openai.OpenAI(base_url=url, api_key="none").responses.create(
        model="m", input=HELLO, stream=stream
    )
    return (list(answer)[-1].response if stream else answer).output_text


def messages(url, stream):
    client = anthropic.Anthropic(base_url=url, api_key="none")
    if not stream:
        return client.messages.create(model="m", messages=HELLO, max_tokens=9).content[0].text
    with client.messages.stream(model="m", messages=HELLO, max_tokens=9) as answer:
        return answer.get_final_text()


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("ask", [chat, responses, messages])
def test_each_sdk_gets_the_turns_in_order_and_then_an_error(ask, stream):
    with ScriptedModel(Script().text("One", "."), Script().text("Two.")) as model:
        assert [ask(model.url, stream), ask(model.url, stream)] == ["One.", "Two."]
        with pytest.raises((openai.APIError, anthropic.APIError), match="no turn left"):
            ask(model.url, stream)
    assert ["Hello" in str(each) for each in model.requests] == [True] * 3
