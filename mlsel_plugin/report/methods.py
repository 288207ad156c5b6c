"""A methods paragraph for a paper, true to one study."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from mlsel_plugin.data.question import finding
from mlsel_plugin.data.splitting.sharing import SHARED
from mlsel_plugin.data.splitting.splits import Split
from mlsel_plugin.data.suspects import quoted
from mlsel_plugin.data.text import MOST_LISTED, count, listed, metric_name, number, shorten
from mlsel_plugin.features import sections
from mlsel_plugin.record.storage import Record
from mlsel_plugin.record.summary import PROCEDURE, CandidateNote, Setup, Summary
from mlsel_plugin.report import wording
from mlsel_plugin.stats.folds import over_resamples

SAMPLERS = {"grid": "grid search", "random": "random search", "tpe": "the tree-structured Parzen estimator"}
RULES = {
    "best": "the setting with the best {score}",
    "one_se": "the simplest setting whose {score} was within one standard error of the best",
}
FINAL_MODELS = {
    "refit": "We refitted {model} on the training and validation rows together.",
    "best_fold": "Of the fits of {model}, we kept the one with the best validation score.",
    "average": "We averaged the fits of {model} over the validation splits.",
}
LIBRARIES = {"python": "Python", "mlflow": "MLflow", "optuna": "Optuna", "numpy": "NumPy", "scipy": "SciPy"}


def methods(record: Record) -> list[str]:
    """Return the paragraph's sentences. Sizes and counts are the real ones, not those asked for."""
    summary = record.summary
    of_features = [sentence for section in sections(summary).values() for sentence in section.methods]
    return [
        *_data(summary), *_protocol(record), *_candidates(summary), *_trials(record), *_choice(summary),
        *_estimate(summary), *_checks(summary), *of_features, *_software(summary),
    ]  # fmt: skip


def _data(summary: Summary) -> Iterator[str]:
    data = summary.setup.data
    sizes = {"row": data.rows, "feature": data.features, "group": data.groups}
    parts = [count(size, noun) for noun, size in sizes.items() if size]
    if data.classes:
        parts.append(f"{len(data.classes):,} classes")
    yield f"The data for this {summary.conclusions.task} task had {listed(parts)}."
    if data.dropped:
        yield f"Another {count(len(data.dropped), 'row')} had no target and went unused."
    if "sample_weight" in data.roles:
        yield "Sample weights were used in fitting and in every score."


def _protocol(record: Record) -> Iterator[str]:
    setup = record.setup
    protocol = record.setup.protocol
    folding = record.folding
    data = record.setup.data
    repeats = f", repeated {protocol['repeats']} times" if protocol.get("repeats", 1) > 1 else ""
    if protocol["kind"] == "nested":
        outer = _scheme(setup, protocol["outer"])
        sizes = _sizes(folding.outer, "test")
        yield f"We used nested cross-validation. The outer loop used {outer}{repeats}, with {sizes}."
        yield _inner_loop(record)
    else:
        splits = folding.inner[folding.delivering]
        rest = data.rows
        for test in folding.outer:
            yield f"We set aside {_share(setup, test, data.rows)} as a test set."
            rest -= len(test.held)
        if protocol["kind"] == "holdout":
            opening = f"Of the {rest:,} rows that remained, we" if folding.outer else "We"
            share = _share(setup, splits[0], rest)
            yield f"{opening} held out {share} for validation, and trained on {splits[0].n_train:,}."
        else:
            where = f" on the remaining {rest:,} rows" if folding.outer else ""
            scheme = _scheme(setup, protocol["folds"])
            sizes = _sizes(splits, "validation")
            yield f"Models were cross-validated{where} by {scheme}{repeats}, with {sizes}."
    if data.groups:
        yield f"No group{wording.by_column(data, 'groups')} had rows on both sides of a split."
    if data.copies:
        yield (
            f"Each row stayed on one side of every split with its copies, {data.copies:,} in all, and "
            "counted as one unit with them in the interval."
        )
    for check in setup.shuffle_checks:
        if check.flatters:
            yield f"The splits took no account of {quoted(check.column)}. {finding(check)}"
    if "time" in data.roles:
        gap = f", with a gap of {count(protocol['gap'], 'time')}" if protocol["gap"] else ""
        yield f"Training rows always preceded held-out rows in time{wording.by_column(data, 'time')}{gap}."
    window = protocol.get("window")
    if window:
        yield f"Each fit trained on at most the latest {count(window, 'time')} before them."
    horizon = protocol.get("horizon")
    if horizon:
        yield f"The horizon of each fold was {count(horizon, 'time')}."


def _inner_loop(record: Record) -> str:
    setup = record.setup
    protocol = record.setup.protocol
    if protocol["inner"] != SHARED:
        return f"On each outer training set, the inner loop used {_scheme(setup, protocol['inner'])}."
    if "time" in setup.data.roles:
        first = count(len(record.folding.inner[0][0].held), "training row")
        return (
            "The inner splits of each outer training set were the earlier outer splits. The first has none, "
            f"and was validated on its latest {first}."
        )
    repeat = " of the same repeat" if protocol["repeats"] > 1 else ""
    return f"The inner folds of each outer training set were the other outer folds{repeat}."


def _span(sizes: list[int], noun: str) -> str:
    least, most = min(sizes), max(sizes)
    return count(most, noun) if least == most else f"{least:,} to {count(most, noun)}"


def _sizes(splits: list[Split], part: str) -> str:
    span = _span([len(split.held) for split in splits], f"{part} row")
    return f"{span} in each" if len(splits) > 1 else span


def _stratified(setup: Setup) -> str:
    if not setup.data.classes:
        return ""
    if setup.data.groups:
        return " (stratified by class as far as the groups allowed)"
    return " (stratified by class)"


def _scheme(setup: Setup, scheme: Any) -> str:
    if scheme == "loo":
        return "leave-one-group-out splits" if setup.data.groups else "leave-one-out splits"
    if not isinstance(scheme, int):
        return scheme if scheme.endswith(" listed splits") else f"the splitter {shorten(scheme, 160)}"
    if "time" in setup.data.roles:
        return f"{scheme} forward-chaining folds"
    folds = "folds of whole groups" if setup.data.groups else "folds"
    return f"{scheme} shuffled {folds}{_stratified(setup)}"


def _share(setup: Setup, split: Split, among: int) -> str:
    share = f"{count(len(split.held), 'row')} ({100 * len(split.held) / among:.3g}%)"
    if "time" in setup.data.roles:
        return f"{share}, the latest of some groups" if setup.data.groups else f"the latest {share}"
    how = "at random in whole groups" if setup.data.groups else "at random"
    return f"{share} {how}{_stratified(setup)}"


def _candidates(summary: Summary) -> Iterator[str]:
    notes = summary.setup.candidates
    trials: dict[str, list[int]] = {name: [] for name in notes}
    for search in summary.searches:
        trials[search.candidate].append(search.trials)
    described = [f"{name} ({_search(note, trials[name])})" for name, note in notes.items()]
    opening = f"We compared {len(notes)} candidates:" if len(notes) > 1 else "The one candidate was"
    yield f"{opening} {listed(described)}."
    own = [name for name, note in notes.items() if note.features is not None]
    if own:
        sets = [f"{name} used {wording.feature_set(summary.setup, name)}" for name in own[:MOST_LISTED]]
        rest = f"; {len(own) - len(sets):,} more had columns of their own" if len(sets) < len(own) else ""
        yield f"Of the candidates, {'; '.join(sets)}{rest}."
    prepared = [name for name, note in notes.items() if note.preprocess != "none"]
    if prepared:
        yield f"Preprocessing for {listed(prepared)} was learned from each fit's training rows alone."
    stopping = [name for name, note in notes.items() if note.early_stopping]
    if stopping:
        yield f"Early stopping for {listed(stopping)} used a part of each fit's training rows."


def _search(note: CandidateNote, trials: list[int]) -> str:
    if not wording.is_tuned(note):
        return "not tuned"
    part = wording.part_of_grid(note, max(trials))
    if part:
        return part
    return f"{_span(trials, 'trial')} by {SAMPLERS.get(note.sampler, note.sampler)}"


def _trials(record: Record) -> Iterator[str]:
    trials = record.trials
    budget = record.setup.settings.get("time_budget")
    if budget:
        yield f"A time budget of {budget:g} s set the numbers of trials, from measured times alone."
    reuse = record.summary.reuse
    if reuse and reuse.fits:
        yield f"We took {count(reuse.fits, 'fit')} from an earlier study of the same data and code."
    pruner = record.setup.settings["pruner"]
    if pruner:
        pruned = f"{(trials['status'] == 'pruned').sum():,} of {len(trials):,}"
        yield f"{pruner} could stop unpromising trials early, and stopped {pruned}."
    failed = Counter(trials.loc[trials["status"] == "failed", "candidate"])
    if failed:
        whose = listed([f"{times:,} of {name}" for name, times in failed.items()])
        yield f"Of all {len(trials):,} trials, {failed.total():,} failed and could not be chosen: {whose}."
    lost = [name for name, own in record.conclusions.candidates.items() if not own.estimate]
    if lost:
        yield f"Because fits failed, there is no estimate for {listed(lost)}."


def _choice(summary: Summary) -> Iterator[str]:
    found = summary.conclusions
    setup = summary.setup
    mean = "" if setup.protocol["kind"] == "holdout" else "mean "
    score = f"{mean}validation {metric_name(found.metric)}"
    is_tuned = any(map(wording.is_tuned, setup.candidates.values()))
    if is_tuned:
        yield f"Each search chose {RULES[setup.settings['rule']].format(score=score)}."
    model = "the chosen setting" if is_tuned else "each model"
    yield FINAL_MODELS[setup.settings["final"]].format(model=model)
    if found.blend:
        yield (
            f"The candidates' {'probabilities' if setup.data.classes else 'predictions'} were blended by a "
            "weighted mean. The weights came from greedy forward selection on the pooled validation "
            f"predictions{', within each outer training set' if setup.protocol['kind'] == 'nested' else ''}."
        )
    elif len(setup.candidates) > 1:
        ranking = "mean test score" if setup.protocol.get("select") == "outer" else score
        yield f"Candidates were ranked by their {ranking}."
    selected = found.selected.candidate
    if len(found.selected.weights) > 1:
        selected = f"a blend of {wording.mixture(found.selected.weights, MOST_LISTED)}"
    elif found.selected.params:
        selected += f" ({wording.theta(found.selected.params)})"
    if any(warning.code == "no_model" for warning in found.warnings):
        yield f"The selected model was {selected}, but it could not be fitted on all rows."
    elif found.tested and len(summary.assessment.winners) > 1:
        yield f"This was done once more on all rows, and the delivered model is {selected}."
    else:
        yield f"The selected model was {selected}."


def _estimate(summary: Summary) -> Iterator[str]:
    found = summary.conclusions
    splits = len(summary.assessment.winners)
    part = "test" if found.tested else "validation"
    score = f"{part} {metric_name(found.metric)}"
    span = "" if found.estimate.low is None else f" (95% interval {wording.interval(found.estimate)})"
    value = f"{number(found.estimate.value)}{span}"
    if splits == 1:
        yield f"The {score} was {value}."
    elif summary.sums and summary.sums.metrics[found.metric].is_pooled:
        yield f"The {score} of the rows of all {splits:,} splits together was {value}."
    elif found.tested and summary.setup.protocol["select"] == "inner":
        yield f"Over the {splits:,} outer splits, each split's model had a mean {score} of {value}."
    else:
        yield f"Over the {splits:,} splits, its mean {score} was {value}."
    if found.estimate.optimistic:
        yield "This estimate is optimistic, because the same rows took part in the choice."
    else:
        yield wording.meaning(summary)
    if span:
        caveat = ""
        if found.estimate.approximate:
            caveat = "; it is approximate, as rows in time order are not independent"
        yield f"The interval is {_interval_method(summary)}{caveat}."


def _held_out_units(summary: Summary) -> str:
    if summary.assessment.runs:
        return f"{summary.assessment.runs} held-out runs of time"
    return "held-out groups" if summary.setup.data.groups else "held-out rows"


def _interval_method(summary: Summary) -> str:
    """Describe the method in stats/rows.py or stats/folds.py that gave the interval."""
    metric = summary.setup.metrics[0]
    estimate = summary.conclusions.estimate
    units = f"the {_held_out_units(summary)}"
    sums = summary.sums and summary.sums.metrics[metric.name].models.get(PROCEDURE)
    binomial = "a Clopper-Pearson interval" if sums and sums.is_exact else "a Wilson interval"
    if estimate.method == "rows":
        shape = binomial if metric.scale == "proportion" else "a skewed t interval"
        widened = ", widened for the learner's instability" if len(summary.assessment.winners) > 1 else ""
        return f"{shape} from the variance of the score over {units}{widened}"
    if len(summary.assessment.winners) > 1:
        error = "Nadeau and Bengio's corrected standard error"
        if metric.scale == "proportion":
            return f"{binomial} with a t quantile, whose effective sample size follows from {error}"
        if metric.scale == "loss" and summary.setup.data.classes and metric.source:
            error += ", or the standard error due to the sample's class shares if that is larger"
        shape = "a t interval on the log scale" if metric.scale == "loss" else "a t interval"
        return f"{shape} with {error}"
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
            error = f"{_held_out_units(summary)}'"
        holm = " and Holm's correction over all pairs" if len(found.comparisons) > 1 else ""
        yield f"Candidates were compared by paired t-tests with the {error} standard error{holm}."
    if found.blend and found.blend.comparison:
        pair = found.blend.comparison
        yield (
            f"Taking only the candidate that validated best scored {number(found.blend.single.value)}, and "
            f"the blend differed from that by {number(pair.difference)} (95% interval "
            f"{wording.interval(pair)}, {wording.p_value(pair.p_value)})."
        )
    if found.baseline:
        score = number(found.baseline.estimate.value)
        yield f"A baseline that {wording.baseline_kind(summary)} scored {score}."
    if found.oracle:
        yield "After the choice, each completed trial was also scored on the test rows, as a diagnostic."
    permutation = found.permutation
    if permutation:
        shuffles = count(len(permutation.scores), "permutation")
        p_value = wording.p_value(permutation.p_value)
        yield f"The whole procedure was repeated on {shuffles} of the target ({p_value})."


def _software(summary: Summary) -> Iterator[str]:
    versions = [f"{LIBRARIES.get(name, name)} {version}" for name, version in summary.setup.versions.items()]
    yield f"We used {listed(versions)}, with seed {summary.setup.settings['seed']}."
