"""The time to import the package, beside importing pydantic and defining one model."""

import os
import subprocess
import sys
import tempfile

from benchmarks.timing import against

FLOOR = "from pydantic import BaseModel\nclass One(BaseModel):\n    field: int"


def seconds(code, cache):
    program = f"import time\nstarted = time.perf_counter()\n{code}\nprint(time.perf_counter() - started)"
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
    return float(subprocess.check_output([sys.executable, "-c", program], env=env))


def main():
    with tempfile.TemporaryDirectory() as cache:
        rounds = [(seconds("import agent_events", cache), seconds(FLOOR, cache)) for _ in range(12)]
    ours, floor = map(min, zip(*rounds, strict=True))
    verdict = against(ours / floor, at_most=2)
    print(f"import agent_events {ours * 1000:.0f} ms, pydantic {floor * 1000:.0f} ms {verdict}")


if __name__ == "__main__":
    main()
