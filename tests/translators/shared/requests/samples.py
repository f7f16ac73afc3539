"""A request's body in each protocol."""

CACHE = {"cache_control": {"type": "ephemeral"}}
PNG = "data:image/png;base64,aGk="
SCHEMA = {"type": "object", "maxProperties": 3}
LOOK = {"name": "look", "description": "Looks.", "parameters": SCHEMA}
CALL = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": '{"n":1}'}}
# The same conversation in each protocol, with fields that only that protocol knows.
BODIES = {
    "openai-chat": {
        "messages": [
            {"role": "system", "content": "Be brief."},
            {
                "role": "user",
                "name": "buyer",
                "content": [
                    {"type": "text", "text": "Hi"},
                    {"type": "image_url", "image_url": {"url": PNG, "detail": "low"}},
                ],
            },
            {"role": "assistant", "name": "guide", "content": "Looking.", "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "c1", "content": "A cat."},
        ],
        "tools": [{"type": "function", "function": LOOK}],
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "a", "schema": SCHEMA, "strict": True},
        },
        "stream": True,
        "stream_options": {"include_usage": True, "include_obfuscation": False},
        "return_token_ids": True,
        "user": "u",
    },
    "openai-responses": {
        "instructions": "Be brief.",
        "input": [
            {
                "type": "message",
                "role": "user",
                "content": [
                    {"type": "input_text", "text": "Hi"},
                    {"type": "input_image", "image_url": PNG, "detail": "low"},
                ],
            },
            {
                "type": "reasoning",
                "id": "rs_1",
                "summary": [{"type": "summary_text", "text": text} for text in ("H", "m")],
                "encrypted_content": "e",
            },
            {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"type": "search"}},
            {
                "type": "message",
                "role": "assistant",
                "id": "msg_1",
                "phase": "commentary",
                "status": "completed",
                "content": [
                    {"type": "output_text", "text": text, "annotations": []} for text in ("Look", "ing.")
                ],
            },
            {"type": "function_call", "id": "fc_1", "call_id": "c1", **CALL["function"]},
            {"type": "function_call_output", "call_id": "c1", "output": "A cat."},
        ],
        "tools": [{"type": "function", **LOOK, "strict": None}],
        "reasoning": {"effort": "low", "summary": "auto"},
        "text": {"format": {"type": "json_object"}, "verbosity": "low"},
        "store": False,
    },
    "anthropic": {
        "max_tokens": 2000,
        "system": [{"type": "text", "text": "Be brief.", **CACHE}],
        "messages": [
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Hi"},
                    {
                        "type": "image",
                        "source": {"type": "base64", "media_type": "image/png", "data": "aGk="},
                    },
                ],
            },
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "Hm", "signature": "s"},
                    {"type": "redacted_thinking", "data": "e"},
                    {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}},
                    {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []},
                    {"type": "text", "text": "Looking."},
                    {"type": "tool_use", "id": "c1", "name": "look", "input": {"n": 1}, **CACHE},
                ],
            },
            {
                "role": "user",
                "content": [
                    {
                        "type": "tool_result",
                        "tool_use_id": "c1",
                        "content": [{"type": "text", "text": "A cat."}],
                        **CACHE,
                    }
                ],
            },
        ],
        "tools": [
            {
                "name": "look",
                "description": "Looks.",
                "input_schema": SCHEMA,
                "eager_input_streaming": True,
                **CACHE,
            }
        ],
        "thinking": {"type": "enabled", "budget_tokens": 1024, "display": "omitted"},
        "metadata": {"user_id": "u"},
    },
    "ag-ui": {
        "threadId": "t",
        "runId": "r",
        "messages": [
            {"id": "m0", "role": "system", "content": "Be brief."},
            {
                "id": "m1",
                "role": "user",
                "content": [
                    {"type": "text", "text": "Hi"},
                    {"type": "image", "source": {"type": "url", "value": PNG}},
                ],
            },
            {"id": "thought", "role": "reasoning", "content": "Hm", "encryptedValue": "whose"},
            {"id": "shown", "role": "activity", "activityType": "plan", "content": {}},
            {"id": "m2", "role": "assistant", "content": "Looking.", "toolCalls": [CALL]},
            {"id": "m3", "role": "tool", "toolCallId": "c1", "content": "A cat."},
            {"id": "m2-reasoning-2", "role": "reasoning", "content": ", late"},
        ],
        "tools": [LOOK],
        "state": {"count": 1},
        "context": [{"description": "Page", "value": "Cart"}],
        "resume": [
            {"interruptId": "i1", "status": "resolved", "payload": True},
            {"interruptId": "i2", "status": "cancelled"},
        ],
    },
}
