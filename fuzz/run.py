"""Fuzzes the readers with atheris: `python fuzz/run.py --seconds N [TARGET ...]`.

Each target runs in a process of its own, from seeds made of `tests/cases`. An input that breaks a rule or
hangs is saved, and `--replay FILE` runs it again.
"""

import argparse
import logging
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import atheris

sys.path.insert(0, str(Path(__file__).parents[1]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="all, by default")
    parser.add_argument("--seconds", type=int, default=300, help="shared among the targets")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run one saved input of one target")
    arguments = parser.parse_args()
    logging.disable()
    with atheris.instrument_imports(include=["agent_events"]):
        from fuzz.targets import TARGETS
    names = arguments.targets or list(TARGETS)
    if not TARGETS.keys() >= set(names):
        parser.error(f"the targets are: {', '.join(TARGETS)}")
    if arguments.replay:
        TARGETS[names[0]].check(arguments.replay.read_bytes())
        return 0
    failed = []
    for name in names:
        # libFuzzer ends the process that it runs in.
        if (child := os.fork()) == 0:
            fuzz(name, TARGETS[name], max(arguments.seconds // len(names), 1))
        if os.waitpid(child, 0)[1]:
            failed.append(name)
    print(f"Failed: {', '.join(failed)}" if failed else f"No fault in {len(names)} targets.")
    return bool(failed)


def fuzz(name: str, target: Any, seconds: int) -> None:
    folder = Path(tempfile.gettempdir(), "agent-events-fuzz", name)
    corpus = folder / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    print(f"Fuzzing {name} for {seconds} s in {folder}", flush=True)
    flags = [f"-max_total_time={seconds}", f"-artifact_prefix={folder}/", "-timeout=10", "-verbosity=0"]
    flags += ["-max_len=16384", "-print_final_stats=1", "-print_funcs=0"]
    atheris.Setup(
        [__file__, *flags, str(corpus)],
        target.check,
        custom_mutator=lambda data, size, seed: target.mutate(data, seed)[:size],
    )
    atheris.Fuzz()


if __name__ == "__main__":
    sys.exit(main())
