"""A fully tracked study beside the same study tracked by hand, and not tracked at all.

python -m benchmarks.speed [WORKLOAD...]
"""

import statistics
import subprocess
import sys

from benchmarks.common import header, row
from benchmarks.workloads import WORKLOADS

ROUNDS = 3
TARGETS = dict(zip(WORKLOADS, [(15, 2.4), (30, 5), (6.5, 2), (9, 3.5), (2, 1.25)], strict=True))


def timed(way: str, name: str) -> list[float]:
    """In a new process, so that no way warms a cache or leaves a thread for another."""
    script = "import sys; from benchmarks.ways import print_seconds; print_seconds(*sys.argv[1:])"
    return list(map(float, subprocess.check_output([sys.executable, "-c", script, way, name]).split()))


def main(names: list[str]) -> None:
    header("Workload", "By hand", "Untracked", "mlsel", "Times faster than by hand", "Than untracked")
    by_hand, parts = {}, {}
    for name in names:
        same = name.removesuffix("-built-in")
        by_hand[same] = by_hand.get(same) or timed("by_hand", same)[0]
        # In turns, so that a slow spell of the machine meets both.
        rounds = [(timed("untracked", same), timed("with_mlsel", name)) for _ in range(ROUNDS)]
        untracked, (own, *parts[name]) = map(statistics.median_low, zip(*rounds, strict=True))
        rivals = by_hand[same], untracked[0]
        gains = [f"{t / own:.2f} (target {goal})" for t, goal in zip(rivals, TARGETS[name], strict=True)]
        row(name, *(f"{each:.1f} s" for each in (*rivals, own)), *gains)
    header("Processor time", "Workers", "Optuna's proposals", "Rest of the driver", "Uploading")
    for name, own in parts.items():
        row(name, *(f"{each:.1f} s" for each in own))


if __name__ == "__main__":
    main(sys.argv[1:] or list(WORKLOADS))
