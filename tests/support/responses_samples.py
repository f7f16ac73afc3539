"""Frames of OpenAI's Responses API."""

CALL = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "tide", "arguments": ""}


def event(name, index=0, **fields):
    return {"type": f"response.{name}", "output_index": index, **fields}


def added(item, index=0):
    return event("output_item.added", index, item=item)


def done(item, index=0):
    return event("output_item.done", index, item=item)


def message(*texts, **fields):
    content = [{"type": "output_text", "text": text} for text in texts]
    return {"type": "message", "id": "msg_1", "content": content, **fields}


def whole(*output, status="completed", **fields):
    return {"object": "response", "id": "resp_1", "status": status, "output": list(output), **fields}


def stream(*events, output=(), status="completed", **fields):
    created = {"type": "response.created", "response": whole(status="in_progress")}
    return [
        created,
        *events,
        {"type": f"response.{status}", "response": whole(*output, status=status, **fields)},
    ]
