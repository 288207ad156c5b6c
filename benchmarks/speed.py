"""A fully tracked study beside the same study tracked by hand, and not tracked at all.

python -m benchmarks.speed [WORKLOAD...]
"""

import statistics
import subprocess
import sys

from benchmarks.common import header, row
from benchmarks.workloads import WORKLOADS

ROUNDS, LONG_SECONDS = 3, 25


def timed(way: str, name: str) -> list[float]:
    """In a new process, so that no way warms a cache or leaves a thread for another."""
    script = "import sys; from benchmarks.ways import print_seconds; print_seconds(*sys.argv[1:])"
    return list(map(float, subprocess.check_output([sys.executable, "-c", script, way, name]).split()))


def main(names: list[str]) -> None:
    ways = "By hand", "Untracked", "mlsel", "Shared folds"
    header("Workload", *ways, "Times faster than by hand", "Than untracked", "With shared folds")
    by_hand, parts = {}, {}
    for name in names:
        same = name.removesuffix("-built-in")
        by_hand[same] = by_hand.get(same) or timed("by_hand", same)[0]
        rounds: list[tuple[list[float], ...]] = []
        # In turns, so that a slow spell of the machine meets all.
        while len(rounds) < (1 if rounds and rounds[0][0][0] > LONG_SECONDS else ROUNDS):
            rounds.append((timed("untracked", same), timed("with_mlsel", name), timed("shared", name)))
        (untracked, *_), (own, *parts[name]), (shared, *_) = map(
            statistics.median_low, zip(*rounds, strict=True)
        )
        times = [f"{each:.1f} s" for each in (by_hand[same], untracked, own, shared)]
        gains = by_hand[same] / own, untracked / own, untracked / shared
        row(name, *times, *(f"{gain:.2f}" for gain in gains))
    header("Processor time", "Workers", "Optuna's proposals", "Rest of the driver", "Uploading")
    for name, own in parts.items():
        row(name, *(f"{each:.1f} s" for each in own))


if __name__ == "__main__":
    main(sys.argv[1:] or list(WORKLOADS))
