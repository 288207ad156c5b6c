"""A methods paragraph for a paper, true to one study."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mlsel_plugin.record.summary import CandidateNote, Setup, Summary
from mlsel_plugin.report import wording
from mlsel_plugin.report.names import abridge, listed
from mlsel_plugin.stats.folds import over_resamples
from mlsel_plugin.text import count, number, shorten

SAMPLERS = {"grid": "grid search", "random": "random search", "tpe": "the tree-structured Parzen estimator"}
RULES = {
    "best": "the setting with the best {score}",
    "one_se": "the simplest setting whose {score} was within one standard error of the best",
}
FINAL_MODELS = {
    "refit": "That setting was refitted on its search's training and validation rows together.",
    "best_fold": "Of that setting's fitted models, the one with the best validation score was kept.",
    "average": "That setting's models from the search's splits were averaged.",
}
LIBRARIES = {"python": "Python", "mlflow": "MLflow", "optuna": "Optuna", "numpy": "NumPy", "scipy": "SciPy"}


def methods(summary: Summary) -> list[str]:
    """The paragraph's sentences."""
    parts = (_data, _protocol, _searches, _choice, _estimate, _checks, _software)
    return [sentence for part in parts for sentence in part(summary)]


def _data(summary: Summary) -> Iterator[str]:
    data = summary.setup.data
    sizes = {"row": data.rows, "feature": data.features, "group": data.groups}
    classes = [f"{len(data.classes):,} classes"] if data.classes else []
    parts = [count(size, noun) for noun, size in sizes.items() if size] + classes
    yield f"The data for this {summary.conclusions.task} task had {listed(parts)}."
    if data.dropped:
        yield f"Another {count(len(data.dropped), 'row')} had no target and went unused."
    if "sample_weight" in data.roles:
        yield "Sample weights were used in fitting and in every score."


def _protocol(summary: Summary) -> Iterator[str]:
    setup, protocol = summary.setup, summary.setup.protocol
    repeats = f", repeated {protocol['repeats']} times" if protocol.get("repeats", 1) > 1 else ""
    if protocol["kind"] == "nested":
        outer, inner = _scheme(setup, protocol["outer"]), _scheme(setup, protocol["inner"])
        yield (
            f"We used nested cross-validation. The outer loop used {outer}{repeats}. "
            f"On each outer training set, the inner loop used {inner}."
        )
    else:
        if protocol["test"]:
            yield f"Of all rows, we set aside {_share(setup, protocol['test'])} as a test set."
        if protocol["kind"] == "holdout":
            others = "Of the other rows, we" if protocol["test"] else "We"
            share = _share(setup, protocol["validation"] / (1 - protocol["test"]))
            yield f"{others} held out {share} for validation, and trained on the rest."
        else:
            rest = " on the remaining rows" if protocol["test"] else ""
            yield f"Models were cross-validated{rest} with {_scheme(setup, protocol['folds'])}{repeats}."
    if setup.data.groups:
        yield f'No group (by "{setup.data.roles["groups"]}") had rows on both sides of a split.'
    if "time" in setup.data.roles:
        schemes = [protocol[key] for key in ("outer", "inner", "folds") if key in protocol]
        has_gap = protocol["gap"] and all(
            isinstance(scheme, int) for scheme in schemes
        )  # splitters ignore it
        gap = f", with a gap of {count(protocol['gap'], 'time')}" if has_gap else ""
        yield f'Training rows always preceded held-out rows (by "{setup.data.roles["time"]}"){gap}.'


def _stratified(setup: Setup) -> str:
    if not setup.data.classes:
        return ""
    return f" (stratified by class{' as far as the groups allowed' if setup.data.groups else ''})"


def _scheme(setup: Setup, scheme: Any) -> str:
    if scheme == "loo":
        return f"leave-one-{'group-' if setup.data.groups else ''}out splits"
    if not isinstance(scheme, int):
        return scheme if scheme.endswith(" listed splits") else f"the splitter {shorten(scheme, 160)}"
    if "time" in setup.data.roles:
        return f"{scheme} forward-chaining folds"
    return f"{scheme} shuffled folds{' of whole groups' if setup.data.groups else ''}{_stratified(setup)}"


def _share(setup: Setup, fraction: float) -> str:
    share = f"{100 * fraction:.3g}%"
    if "time" in setup.data.roles:
        return f"the latest {share}"
    return f"a random {share}{' in whole groups' if setup.data.groups else ''}{_stratified(setup)}"


def _searches(summary: Summary) -> Iterator[str]:
    notes = summary.setup.candidates
    longest: dict[str, int] = {}
    for search in summary.searches:
        longest[search.candidate] = max(search.trials, longest.get(search.candidate, 0))
    described = [f"{abridge(name)} ({_search(note, longest[name])})" for name, note in notes.items()]
    opening = f"We compared {len(notes)} candidates:" if len(notes) > 1 else "The one candidate was"
    yield f"{opening} {listed(described)}."
    if prepared := [name for name, note in notes.items() if note.preprocess == "auto"]:
        yield f"Preprocessing for {listed(prepared)} was learned from each fit's training rows alone."
    if stopping := [name for name, note in notes.items() if note.early_stopping]:
        yield f"Early stopping for {listed(stopping)} used a part of each fit's training rows."
    if pruner := summary.setup.settings["pruner"]:
        yield f"Unpromising trials could be stopped between splits by {pruner}."
    if failed := [name for name, own in summary.conclusions.candidates.items() if not own.estimate]:
        yield f"Because fits failed, there is no estimate for {listed(failed)}."


def _search(note: CandidateNote, trials: int) -> str:
    if note.space == [{}]:
        return "not tuned"
    return f"{count(trials, 'trial')} by {SAMPLERS.get(note.sampler, note.sampler)}"


def _choice(summary: Summary) -> Iterator[str]:
    found, setup = summary.conclusions, summary.setup
    mean = "" if setup.protocol["kind"] == "holdout" else "mean "
    rule = RULES[setup.settings["rule"]].format(score=f"{mean}validation {wording.metric_name(found.metric)}")
    yield f"Each search chose {rule}. {FINAL_MODELS[setup.settings['final']]}"
    by_test = setup.protocol.get("select") == "outer"
    if len(setup.candidates) > 1:
        score = "their mean test score" if by_test else "the validation score of their chosen setting"
        yield f"Candidates were ranked by {score}."
    selected = shorten(wording.choice(abridge(found.selected.candidate), found.selected.params), 400)
    if found.tested and len(summary.assessment.winners) > 1:
        yield f"The search was run once more on all rows, and the delivered model is {selected}."
    else:
        yield f"The selected model was {selected}."


def _estimate(summary: Summary) -> Iterator[str]:
    found, splits = summary.conclusions, len(summary.assessment.winners)
    score = f"{'test' if found.tested else 'validation'} {wording.metric_name(found.metric)}"
    span = "" if found.estimate.low is None else f" (95% interval {wording.interval(found.estimate)})"
    value = f"{number(found.estimate.value)}{span}"
    if splits == 1:
        yield f"The {score} was {value}."
    elif found.tested and summary.setup.protocol["select"] == "inner":
        yield f"Over the {splits:,} outer splits, each split's chosen model had a mean {score} of {value}."
    else:
        yield f"Over the {splits:,} splits, its mean {score} was {value}."
    if found.estimate.optimistic:
        yield "This estimate is optimistic, because the same rows took part in the choice."
    else:
        yield wording.meaning(summary)
    if span:
        caveat = "; it is approximate, as the rows are ordered in time" if found.estimate.approximate else ""
        yield f"The interval is {_interval_method(summary)}{caveat}."


def _interval_method(summary: Summary) -> str:
    """Describe the method in stats/rows.py or stats/folds.py that gave the interval."""
    metric, estimate = summary.setup.metrics[0], summary.conclusions.estimate
    units = f"the held-out {'groups' if summary.setup.data.groups else 'rows'}"
    if estimate.method == "rows":
        shape = "a Wilson interval" if metric.scale == "proportion" else "a skewed t interval"
        widened = ", widened for the learner's instability" if len(summary.assessment.winners) > 1 else ""
        return f"{shape} from the variance of the score over {units}{widened}"
    if len(summary.assessment.winners) > 1:
        error = "Nadeau and Bengio's corrected standard error"
        if metric.scale == "proportion":
            return f"a Wilson interval with a t quantile, whose effective sample size follows from {error}"
        if metric.scale == "loss" and summary.setup.data.classes and metric.source:
            error += ", or the standard error due to the sample's class shares if that is larger"
        return f"a t interval{' on the log scale' if metric.scale == 'loss' else ''} with {error}"
    # The record does not name a lone split's method, but its resamples show whether they gave the interval.
    draws = np.array(summary.assessment.draws[metric.name], dtype=float)
    if over_resamples(draws) == (estimate.low, estimate.high):
        return f"a percentile bootstrap with {len(draws):,} resamples of {units}"
    if metric.scale == "proportion":
        return f"a Wilson interval over {units}"
    return f"a t interval on the log scale over the losses of {units}"


def _checks(summary: Summary) -> Iterator[str]:
    found = summary.conclusions
    if found.comparisons:
        error = "corrected" if len(summary.assessment.winners) > 1 else "bootstrap"
        if found.comparisons[0].method == "rows":
            error = f"held-out {'groups' if summary.setup.data.groups else 'rows'}'"
        holm = " and Holm's correction over all pairs" if len(found.comparisons) > 1 else ""
        yield f"Candidates were compared by paired t-tests with the {error} standard error{holm}."
    if found.oracle:
        yield "After the choice, each completed trial was also scored on the test rows, as a diagnostic."
    if permutation := found.permutation:
        shuffles, p_value = (
            count(len(permutation.scores), "permutation"),
            wording.p_value(permutation.p_value),
        )
        yield f"The whole procedure was repeated on {shuffles} of the target ({p_value})."


def _software(summary: Summary) -> Iterator[str]:
    versions = [f"{LIBRARIES.get(name, name)} {version}" for name, version in summary.setup.versions.items()]
    yield f"We used {listed(versions)}, with seed {summary.setup.settings['seed']}."
