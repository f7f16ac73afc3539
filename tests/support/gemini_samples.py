"""Frames of Gemini's API."""


def chunk(*parts, finish=None, **fields):
    candidate = {"content": {"role": "model", "parts": list(parts)}, **fields}
    return {"responseId": "r1", "candidates": [candidate | ({"finishReason": finish} if finish else {})]}


def stream(*parts, finish="STOP", **fields):
    return [*map(chunk, parts), chunk(finish=finish, **fields)]


def streamed_call(*args):
    pieces = [{"functionCall": {"partialArgs": [arg], "willContinue": True}} for arg in args]
    return [{"functionCall": {"name": "tide", "willContinue": True}}, *pieces, {"functionCall": {}}]


def partial_args(value, path="$"):
    if isinstance(value, dict):
        for name, item in value.items():
            yield from partial_args(item, f"{path}.{name}" if name.isalpha() else f"{path}['{name}']")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from partial_args(item, f"{path}[{index}]")
    elif isinstance(value, str):
        yield from ({"jsonPath": path, "stringValue": piece, "willContinue": True} for piece in value)
        yield {"jsonPath": path, "stringValue": ""}
    else:
        kind = "nullValue" if value is None else "boolValue" if isinstance(value, bool) else "numberValue"
        yield {"jsonPath": path, kind: value}
