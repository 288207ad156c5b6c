"""A fully tracked study beside the same study tracked by hand, and not tracked at all.

python -m benchmarks.speed [WORKLOAD...] [--rounds N] [--by-hand WORKLOAD...]
"""

import argparse
import statistics
import subprocess
import sys
from functools import cache

from benchmarks.common import header, row
from benchmarks.workloads import WORKLOADS


def timed(way: str, name: str) -> list[float]:
    """In a new process, so that no way warms a cache or leaves a thread for another."""
    script = "import sys; from benchmarks.ways import print_seconds; print_seconds(*sys.argv[1:])"
    return list(map(float, subprocess.check_output([sys.executable, "-c", script, way, name]).split()))


def main(names: list[str], rounds: int, also_by_hand: list[str]) -> None:
    ways = "By hand", "Untracked", "mlsel", "Shared folds"
    header("Workload", *ways, "Times faster than by hand", "Than untracked", "With shared folds")
    by_hand, parts = cache(lambda name: timed("by_hand", name)[0]), {}
    for name in names:
        same = name.removesuffix("-built-in")
        # In turns, so that a slow spell of the machine meets all.
        runs = [
            (timed("untracked", same), timed("with_mlsel", name), timed("shared", name))
            for _ in range(rounds)
        ]
        (untracked, *_), (own, *parts[name]), (shared, *_) = map(
            statistics.median_low, zip(*runs, strict=True)
        )
        slow = by_hand(same) if same in also_by_hand else 0
        times = [f"{each:.1f} s" if each else "" for each in (slow, untracked, own, shared)]
        gains = slow / own, untracked / own, untracked / shared
        row(name, *times, *(f"{gain:.2f}" if gain else "" for gain in gains))
    header("Processor time", "Workers", "Optuna's proposals", "Rest of the driver", "Uploading")
    for name, own in parts.items():
        row(name, *(f"{each:.1f} s" for each in own))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3, help="the table gives their median")
    parser.add_argument("--by-hand", nargs="*", default=list(WORKLOADS), help="it takes minutes for each")
    given = parser.parse_args()
    main(given.workloads, given.rounds, given.by_hand)
