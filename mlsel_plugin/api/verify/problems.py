"""What a check finds, and when two numbers count as equal."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    """A way in which the record is not true. `key` is that of the run that it concerns."""

    key: str
    message: str
    run_id: str | None = None


def agree(a: float | None, b: float | None, tolerance: float = 1e-9) -> bool:
    """Return whether two numbers are equal but for rounding, or are both missing."""
    a, b = (math.nan if value is None else value for value in (a, b))
    return math.isclose(a, b, rel_tol=tolerance, abs_tol=1e-15) or not (math.isfinite(a) or math.isfinite(b))
