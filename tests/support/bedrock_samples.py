"""Events and responses of Bedrock's Converse, as JSON."""

USAGE = {"inputTokens": 3, "cacheReadInputTokens": 10, "outputTokens": 7, "totalTokens": 20}
SEARCH = {"toolUseId": "s1", "name": "nova_grounding", "type": "server_tool_use"}
CITATION = {"title": "Tides", "sourceContent": [{"text": "six"}], "location": {"web": {"url": "u"}}}


def start(index, **block):
    return {"contentBlockStart": {"contentBlockIndex": index, "start": block}}


def delta(index, **fields):
    return {"contentBlockDelta": {"contentBlockIndex": index, "delta": fields}}


def stop(index):
    return {"contentBlockStop": {"contentBlockIndex": index}}


def call(index, *fragments):
    deltas = [delta(index, toolUse={"input": fragment}) for fragment in fragments]
    return [start(index, toolUse={"toolUseId": "t1", "name": "tide"}), *deltas, stop(index)]


def stream(*events, reason="tool_use"):
    ending = [{"messageStop": {"stopReason": reason}}, {"metadata": {"usage": USAGE}}]
    return [{"messageStart": {"role": "assistant"}}, *events, *ending]


def whole(*content, reason="tool_use"):
    message = {"role": "assistant", "content": list(content)}
    return {"output": {"message": message}, "stopReason": reason, "usage": USAGE}


EVENTS = stream(
    *(delta(0, reasoningContent={"text": "Hm."}), delta(0, reasoningContent={"signature": "sig"}), stop(0)),
    *(delta(1, reasoningContent={"redactedContent": "+/8="}), stop(1)),
    *(start(2, toolUse=SEARCH), delta(2, toolUse={"input": '{"q":1}'}), stop(2)),
    *(start(3, toolResult={"toolUseId": "s1"}), delta(3, toolResult=[{"text": "Six"}]), stop(3)),
    *(delta(4, text="At "), delta(4, text="six."), delta(4, citation=CITATION), stop(4)),
    *(start(5, image={"format": "png"}), delta(5, image={"source": {"bytes": "aGk="}}), stop(5)),
    *call(6, '{"port":', '"Brest"}'),
)
CONTENT = [
    {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "sig"}}},
    {"reasoningContent": {"redactedContent": "+/8="}},
    {"toolUse": SEARCH | {"input": {"q": 1}}},
    {"toolResult": {"toolUseId": "s1", "content": [{"text": "Six"}]}},
    {"citationsContent": {"content": [{"text": "At six."}], "citations": [CITATION]}},
    {"image": {"format": "png", "source": {"bytes": "aGk="}}},
    {"toolUse": {"toolUseId": "t1", "name": "tide", "input": {"port": "Brest"}}},
]
