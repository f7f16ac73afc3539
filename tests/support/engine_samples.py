"""Frames of the Completions API and of SGLang."""

STOP = {"type": "stop", "matched": 2}
ABORT = {"type": "abort", "message": "Aborted."}


def frame(text, ids, total, reason=None, **fields):
    meta = {"id": "r1", "prompt_tokens": 5, "completion_tokens": total, "finish_reason": reason}
    return {"text": text, "output_ids": ids, "meta_info": meta, **fields}


def completion(text, finish=None, **fields):
    choice = {"index": 0, "text": text, "finish_reason": finish, **fields}
    return {"id": "cmpl-1", "object": "text_completion", "choices": [choice]}
