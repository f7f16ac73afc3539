"""Runs the benchmarks, each in a process of its own, so that none warms another."""

import argparse
import subprocess
import sys
import time

QUICK_ARGUMENTS = {
    "mixed_cases": (),
    "framework_scenarios": (),
    "cpu": (),
    "framework_cpu": ("3",),
    "framework_threads": ("60",),
    "scaling": ("--quick",),
    "imports": (),
    "storage": ("--turns", "10000", "100000"),
    "search": ("10000", "100000"),
    "files": ("30",),
    "a2a_turn": (),
    "long_thread": (),
    "gateway": ("3",),
    "load": ("steady",),
    "workers": ("1",),
    "takeover": ("--quick",),
    "soak": ("streams",),
    "soak_takeover": ("--quick",),
}
"""Every benchmark, with what makes it shorter."""

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(QUICK_ARGUMENTS)}; default: all")
parser.add_argument("--quick", action="store_true", help="use smaller sizes and fewer rounds")
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(QUICK_ARGUMENTS):
    parser.error(f"Unknown benchmark {min(unknown)!r}. Choose from: {', '.join(QUICK_ARGUMENTS)}.")

failed = []
for name in arguments.names or QUICK_ARGUMENTS:
    print(f"\n== {name}", flush=True)
    started, options = time.monotonic(), QUICK_ARGUMENTS[name] if arguments.quick else ()
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *options]).returncode:
        failed.append(name)
    print(f"({time.monotonic() - started:.0f} s)")
sys.exit(f"These did not finish: {', '.join(failed)}" if failed else 0)
