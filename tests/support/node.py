"""The real JavaScript clients, each behind one long-lived Node process."""

import atexit
import base64
import json
import subprocess
from functools import cache
from pathlib import Path

JS = Path(__file__).parents[1] / "js"
OLD_AG_UI_CLIENT = "ag-ui-client-0.0.59"


@cache
def _process(script):
    process = subprocess.Popen(["node", script], cwd=JS, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    atexit.register(process.communicate)
    return process


def ask(script, job):
    """Sends a job to a script in tests/js that answers each line of JSON with one."""
    process = _process(script)
    process.stdin.write(json.dumps(job).encode() + b"\n")
    process.stdin.flush()
    answer = process.stdout.readline()
    assert answer, f"{script} ended. Has `npm ci` run in tests/js?"
    return json.loads(answer)


def ag_ui_client(*bodies, **job):
    """What the client holds after these runs: `messages`, `state` and the `ending` event.

    A body is bytes or a list of frames. Any error or warning of the client's fails the test.
    """
    bodies = [body if isinstance(body, bytes) else b"".join(body) for body in bodies]
    verdict = ask("agui_judge.mjs", {"bodies": [base64.b64encode(body).decode() for body in bodies], **job})
    assert verdict["error"] is None, verdict["error"]
    assert verdict["warnings"] == []
    return verdict
