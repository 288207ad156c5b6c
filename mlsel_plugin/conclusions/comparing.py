"""Set studies side by side."""

from itertools import combinations
from typing import Any

from mlsel_plugin.conclusions.estimates import DEFAULT_MARGIN
from mlsel_plugin.record.summary import Summary
from mlsel_plugin.stats.comparisons import Comparison, Pairing, holm


def compare_studies(studies: dict[str, Summary]) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The paired comparisons, and the pairs that allow none, each with what differs."""
    paired, unpaired = [], []
    for a, b in combinations(studies, 2):
        metric = _shared_metric(studies[a], studies[b])
        differs = _differences(studies[a], studies[b]) + ["metric"] * (metric is None)
        if not differs and (pair := _pair({a: studies[a], b: studies[b]}, str(metric))):
            paired.append((pair, metric))
        else:
            unpaired.append({"a": a, "b": b, "differs": differs or ["number of usable scores"]})
    adjusted = holm([pair.p_value for pair, _ in paired])
    return [
        pair.model_dump() | {"p_holm": p, "metric": metric}
        for (pair, metric), p in zip(paired, adjusted, strict=True)
    ], unpaired


def _differences(a: Summary, b: Summary) -> list[str]:
    names = {"target": "target", "weights": "weights", "groups": "groups", "assessed_splits": "outer splits"}
    differs = ["rows"] * (a.setup.data.rows != b.setup.data.rows)
    differs += [word for key, word in names.items() if a.setup.digests[key] != b.setup.digests[key]]
    differs += ["positive class"] * (
        a.setup.data.positive != b.setup.data.positive and "target" not in differs
    )
    return differs + ["kind of estimate (test or validation)"] * (
        a.conclusions.tested != b.conclusions.tested
    )


def _shared_metric(a: Summary, b: Summary) -> str | None:
    theirs = {(metric.name, metric.greater_is_better) for metric in b.setup.metrics}
    return next((m.name for m in a.setup.metrics if (m.name, m.greater_is_better) in theirs), None)


def _pair(studies: dict[str, Summary], metric: str) -> Comparison | None:
    a, b = studies.values()
    scores: dict[str, Any] = {name: study.assessment.scores[metric] for name, study in studies.items()}
    value = a.conclusions.estimates[metric].value
    if value is None or b.conclusions.estimates[metric].value is None:
        return None
    # Bootstrap samples pair up only if one seed drew them.
    resampled_alike = a.setup.settings["seed"] == b.setup.settings["seed"]
    draws = {name: s.assessment.draws.get(metric, []) * resampled_alike for name, s in studies.items()}
    greater_is_better = next(each.greater_is_better for each in a.setup.metrics if each.name == metric)
    margin = a.setup.settings["margin"] if metric == a.conclusions.metric else None
    margin = DEFAULT_MARGIN * abs(value) if margin is None else margin
    pairing = Pairing(a.assessment.held_share, greater_is_better, margin, a.assessment.units)
    return next(iter(pairing.compare_all(scores, draws)), None)
