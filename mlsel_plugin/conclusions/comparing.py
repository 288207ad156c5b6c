"""Compare studies with each other, where they share their rows and outer splits."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations

import numpy as np

from mlsel_plugin.conclusions.estimates import Assessor
from mlsel_plugin.conclusions.measuring import method_for
from mlsel_plugin.errors import at
from mlsel_plugin.record.held_out import held_out_models, logged_metric, reported_metric
from mlsel_plugin.record.searches import Searches
from mlsel_plugin.record.storage import Record
from mlsel_plugin.record.summary import PROCEDURE, MetricNote, MetricSums
from mlsel_plugin.stats.bootstrap import bootstrap_scores, quick_bootstrap_scores
from mlsel_plugin.stats.comparisons import Comparison, with_holm
from mlsel_plugin.stats.folds import FoldMethod, paired_draws
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.held_out import HeldOut
from mlsel_plugin.stats.metrics.responses import Floats
from mlsel_plugin.stats.rows import PooledMethod

DIGESTS = {"target": "target", "weights": "weights", "groups": "groups", "assessed_splits": "outer splits"}


@dataclass(frozen=True)
class Unpaired:
    """Two studies that allow no paired test, and what differs between them."""

    a: str
    b: str
    differs: list[str]


def compare_studies(
    studies: Mapping[str, Record], metric: str | None = None
) -> tuple[list[Comparison], list[Unpaired]]:
    """Test each pair of studies by `metric`, or by the first metric that both report."""
    if metric:
        for name, record in studies.items():
            with at(name):
                metric = reported_metric(record, metric).name
    held = cache(lambda name: held_out_models(studies[name], Searches(studies[name]))[PROCEDURE])
    paired, unpaired = [], []
    for a, b in combinations(studies, 2):
        note = _shared_metric(studies[a], studies[b], metric)
        differs = _differences(studies[a], studies[b])
        if note is None or differs:
            unpaired.append(Unpaired(a, b, differs if note else [*differs, "metric"]))
            continue
        pairs = _compare({a: studies[a], b: studies[b]}, {a: held(a), b: held(b)}, note)
        if pairs:
            paired += pairs
        else:
            unpaired.append(Unpaired(a, b, ["number of usable scores"]))
    return with_holm(paired), unpaired


def _differences(a: Record, b: Record) -> list[str]:
    differs = ["rows"] if a.setup.data.rows != b.setup.data.rows else []
    differs += [word for key, word in DIGESTS.items() if a.setup.digests[key] != b.setup.digests[key]]
    if a.setup.data.positive != b.setup.data.positive and "target" not in differs:
        differs.append("positive class")
    if a.conclusions.tested != b.conclusions.tested:
        differs.append("kind of estimate (test or validation)")
    return differs


def _shared_metric(a: Record, b: Record, wanted: str | None) -> MetricNote | None:
    shared = [note for note in a.setup.metrics if any(map(note.is_same, b.setup.metrics))]
    return next((note for note in shared if wanted in (None, note.name)), None)


def _compare(studies: dict[str, Record], held: dict[str, HeldOut], note: MetricNote) -> list[Comparison]:
    (a, first), (b, second) = studies.items()
    metric, held = logged_metric(first, note), _in_same_units(studies, held)
    is_pooled = any(
        own.summary.sums and own.summary.sums.metrics[note.name].is_pooled for own in (first, second)
    )
    if is_pooled:
        if not (metric.has_row_values and all(own.splits for own in held.values())):
            return []
        held = {name: own.as_one_split(metric) for name, own in held.items()}
    scores = {name: own.scores[note.name] for name, own in held.items()}
    if not np.isfinite(list(scores.values())).all():
        return []
    assessment = first.summary.assessment
    units = assessment.runs or second.summary.assessment.runs or assessment.units
    seed = first.setup.settings["seed"]
    are_both_auto = first.setup.settings["interval"] == second.setup.settings["interval"] == "auto"
    setting = "auto" if are_both_auto else "folds"
    has_time = any("time" in record.setup.data.roles for record in studies.values())
    # Rows are of use only if both studies have them.
    ours = held[a] if held[b].splits else replace(held[a], splits=[])
    method = PooledMethod(metric) if is_pooled else method_for(metric, ours, setting, has_time, seed)
    if isinstance(method, FoldMethod) and len(assessment.winners) == 1:
        draws = _draws(studies, held, metric, seed)
        difference = paired_draws(draws[0], draws[1], units)
        sums = MetricSums(method=method.name, pairs={a: {b: difference}})
    else:
        sums = MetricSums(method=method.name, pairs={a: {b: method.of_pair(ours, held[b])}})
    assessor = Assessor(note, scores, sums, assessment.held_share, units)
    margin = first.setup.settings["margin"] if note.name == first.conclusions.metric else None
    return assessor.compare({a: a, b: b}, assessor.margin(a, margin))


def _in_same_units(studies: dict[str, Record], held: dict[str, HeldOut]) -> dict[str, HeldOut]:
    """Return the rows in runs of time, if either study has them."""
    for name, record in studies.items():
        if record.summary.assessment.runs and held[name].splits:
            return {key: replace(own, groups=held[name].groups, has_runs=True) for key, own in held.items()}
    return held


def _draws(studies: dict[str, Record], held: dict[str, HeldOut], metric: Metric, seed: int) -> list[Floats]:
    """Return each study's scores on the bootstrap samples of this seed, if they can be had.

    A study stores them to first order under `interval: auto`, and else exactly. A mix of the two would show
    differences where there are none, so a study that has its rows follows the one that does not.
    """
    stored: dict[str, Floats] = {}
    exact = []
    for name, record in studies.items():
        settings = record.setup.settings
        draws = record.summary.assessment.draws.get(metric.name, []) if settings["seed"] == seed else []
        stored[name] = np.array(draws, dtype=float)
        if settings["interval"] != "auto" and draws:
            exact.append(name)
    can_score_rows = metric.needs and not metric.scorer and all(own.splits for own in held.values())
    if can_score_rows and not metric.has_row_values:  # a study that knew its row values stored none
        return [bootstrap_scores(metric, own, seed) for own in held.values()]
    if not metric.has_row_values or len(exact) == len(studies):
        return list(stored.values())
    draw = bootstrap_scores if any(not held[name].splits for name in exact) else quick_bootstrap_scores
    return [draw(metric, held[name], seed) if held[name].splits else stored[name] for name in studies]
