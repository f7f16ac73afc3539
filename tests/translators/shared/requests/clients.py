"""What each official client sends back of a turn."""

from agent_events import encode
from tests.support.node import ag_ui_client
from tests.support.providers import python_sdk, streamed

QUESTION = {"role": "user", "content": "Hi"}


def sent_back(events, client):
    """The next request of a client that received the turn."""
    if client == "ag-ui":
        held = ag_ui_client(list(encode(events, "ag-ui")), messages=[{"id": "u1", **QUESTION}])["messages"]
        return {"threadId": "t", "runId": "r", "messages": held}
    response = python_sdk(streamed(events, client), client)
    if client == "anthropic":
        return {"messages": [QUESTION, {"role": "assistant", "content": response["content"]}]}
    if client == "openai-responses":
        return {"input": [QUESTION, *response["output"]]}
    return {"messages": [QUESTION, response["choices"][0]["message"]]}
