"""Frames of Anthropic's Messages API."""

CALL = {"type": "tool_use", "id": "toolu_1", "name": "tide", "input": {}}
CITATION = {"type": "char_location", "cited_text": "at noon", "document_title": "Tides", "document_index": 0}


def start(block, index=0):
    return {"type": "content_block_start", "index": index, "content_block": block}


def delta(kind, index=0, **fields):
    return {"type": "content_block_delta", "index": index, "delta": {"type": f"{kind}_delta", **fields}}


def stop(index=0):
    return {"type": "content_block_stop", "index": index}


def whole(*content, reason=None):
    usage = {"input_tokens": 3, "cache_read_input_tokens": 10, "output_tokens": 7}
    return {"type": "message", "id": "msg_1", "content": list(content), "stop_reason": reason, "usage": usage}


def stream(*events, reason="end_turn"):
    ending = {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"input_tokens": None}}
    return [{"type": "message_start", "message": whole()}, *events, ending, {"type": "message_stop"}]
