"""Read the study.json of an older format as one of today's. Its numbers stay as they were stored."""

from typing import Any

from mlsel_plugin.stats.comparisons import Comparison, contenders

# Format 1 has enough to give these warnings again. The others are kept as they were.
REPEATABLE = {"optimistic_estimate", "r2_small_folds", "edge_of_range", "unstable_choice", "failed_fits"}


def migrated(content: dict[str, Any]) -> dict[str, Any]:
    """Return the content with the keys that later formats added."""
    if content["format"] > 1:
        return content
    found, assessment = content["conclusions"], content["assessment"]
    pairs = [*found["comparisons"], (found["baseline"] or {}).get("comparison") or {}]
    for pair in filter(None, pairs):
        pair.update(metric=found["metric"], greater_is_better=found["greater_is_better"], method="folds")
    assessed = [name for name, own in found["candidates"].items() if own["estimate"]]
    found["contenders"] = contenders(assessed, [Comparison(**pair) for pair in found["comparisons"]])
    edges = "".join(each["message"] for each in found["warnings"] if each["code"] == "edge_of_range")
    assessment.update(
        assessed=assessed,
        baseline=None,
        permutations=(found["permutation"] or {}).get("scores", []),
        groups=[None] * len(assessment["winners"]),
        at_bound=[name for name in found["selected"]["params"] if f" {name}=" not in edges],
    )
    findings = [each for each in found["warnings"] if each["code"] not in REPEATABLE]
    return content | {"name": found["name"], "task": found["task"], "findings": findings}
