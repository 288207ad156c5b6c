"""Turn trials, searches and conclusions into the runs of a study's tree."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

from mlsel_plugin.config.planning import Study
from mlsel_plugin.data.splitting.splits import Fold, held_group
from mlsel_plugin.data.text import assignments, metric_name, number
from mlsel_plugin.errors import redact_error
from mlsel_plugin.features import results
from mlsel_plugin.features.gate import has_passed
from mlsel_plugin.record.conclusions import CandidateResult, Conclusions, Estimate
from mlsel_plugin.report import wording
from mlsel_plugin.search.plan.jobs import Outcome, Search, Trial
from mlsel_plugin.tracking.layout import description
from mlsel_plugin.tracking.layout.axes import Axes
from mlsel_plugin.tracking.layout.description import describe_candidate, describe_fold
from mlsel_plugin.tracking.layout.links import Links
from mlsel_plugin.tracking.layout.markdown import DESCRIPTION
from mlsel_plugin.tracking.layout.place import RunLocation
from mlsel_plugin.tracking.layout.runs import (
    RESULT_TAG,
    STUDY_KEY,
    Run,
    candidate_mark,
    clean_key,
    clean_params,
    clean_tags,
    key_of,
    killed,
    make_run,
)

LONGEST_TRACEBACK = 7000


class Tree:
    """Makes a study's runs as its searches go on, and keeps those that are still open.

    Searches take turns on the workers, so a run lasts as long as its own fits took, and not by the clock.
    """

    def __init__(self, study: Study, place: RunLocation) -> None:
        self.plan, self.detail, self.log_rows = study.plan, study.settings.detail, study.settings.log_rows
        self.links = Links(study.plan, place, self.detail)
        self.axes = {name: Axes(recipe.space) for name, recipe in self.plan.recipes.items()}
        self.open: dict[str, Run] = {}
        self.seconds: dict[str, float] = defaultdict(float)  # in fits, for each candidate and fold

    def size(self) -> int:
        """Return the most runs that the study can make."""
        folds, recipes = len(self.plan.folding.folds), self.plan.recipes.values()
        trials = 0 if self.detail == "fold" else sum(recipe.trials for recipe in recipes) * folds
        return 1 + len(recipes) * (1 + folds) + trials + (self.plan.n_tasks if self.detail == "fit" else 0)

    def search_started(self, candidate: str, fold: Fold) -> list[Run]:
        """Return the fold's run, and the candidate's too if this is its first search."""
        fold_name = f"{candidate} fold {fold}" if isinstance(fold, int) else f"{candidate} {fold}"
        group = held_group(self.plan.data, self.plan.folding.at(fold, None)) if self.log_rows else None
        if group is not None:
            fold_name += f" ({group})"
        runs = []
        if key_of(candidate) not in self.open:
            tags = _tags("candidate", candidate, None) | {
                DESCRIPTION: describe_candidate(self.links, candidate)
            }
            runs.append(make_run(key_of(candidate), candidate, "RUNNING", (time.time(), None), tags))
        key = key_of(candidate, fold)
        if key not in self.open:
            tags = _tags("fold", candidate, fold) | {DESCRIPTION: describe_fold(self.links, candidate, fold)}
            runs.append(make_run(key, fold_name, "RUNNING", (time.time(), None), tags))
        self.open |= {run["key"]: run for run in runs}
        return runs

    def trial_ended(self, candidate: str, fold: Fold, trial: Trial) -> Iterator[Run]:
        """Yield the runs of a trial and of its fits."""
        fits = trial.fits if trial.duplicate_of is None else ()
        seconds = self._count(candidate, fold, fits)
        if self.detail == "fold":
            return
        params, start = clean_params(trial.theta.plain), min((f.started for f in fits), default=time.time())
        is_charted = fold == self.plan.folding.delivering
        charted = params | self.axes[candidate].extra_params(trial.theta.plain) if is_charted else params
        trace = next((fit.traceback for fit in fits if fit.traceback), None)
        own = {
            "mlsel.trial": trial.number,
            "mlsel.status": trial.status,
            "mlsel.duplicate_of": trial.duplicate_of,
        }
        tags = _tags("trial", candidate, fold) | clean_tags(own) | self._error_tags(trial.error, trace)
        status = "FAILED" if trial.status == "failed" else "FINISHED"
        scores = prefixed(train=trial.train, val=trial.validation)
        key, span = key_of(candidate, fold, trial.number), (start, start + seconds)
        yield make_run(key, f"trial {trial.number}", status, span, tags, charted, scores)
        if self.detail == "fit":
            tags = _tags("fit", candidate, fold)
            for split, fit in enumerate(fits):
                key, name = (
                    key_of(candidate, fold, trial.number, split),
                    f"trial {trial.number} split {split}",
                )
                yield self._fit(key, name, fit, "val", tags, params)

    def search_ended(self, search: Search) -> Iterator[Run]:
        """Yield the run of the refit, and that of the fold with its end."""
        key, chosen, refit = key_of(search.candidate, search.fold), search.chosen, search.refit or Outcome()
        params = clean_params(chosen.theta.plain if chosen else {})
        if search.refit and self.detail == "fit":
            yield self._fit(
                f"{key}/refit", "refit", refit, "test", _tags("fit", search.candidate, search.fold), params
            )
        scores = prefixed(train=refit.train, val=chosen.validation if chosen else {}, test=refit.held)
        self._count(search.candidate, search.fold, [refit])
        tags = clean_tags({"mlsel.chosen_trial": chosen and chosen.number})
        tags |= _theta_tag(chosen.theta.plain if chosen else None)
        tags[DESCRIPTION] = describe_fold(self.links, search.candidate, search.fold, search)
        run = self._close(
            key, search.error, tags | self._error_tags(search.error, refit.traceback), params, scores
        )
        metric = self.plan.metric
        complete = [trial for trial in search.trials if trial.status == "complete"]
        best = accumulate(
            (trial.validation[metric.name] for trial in complete), max if metric.greater_is_better else min
        )
        name = clean_key(f"best_val_{metric.name}")
        run["metrics"] += [(name, value, trial.number) for trial, value in zip(complete, best, strict=True)]
        yield run

    def concluded(self, found: Conclusions) -> Iterator[Run]:
        """Yield the runs of the candidates, with their ends."""
        for name, own in found.candidates.items():
            tags = clean_tags(
                {"mlsel.selected": str(name in found.selected.weights).lower(), "mlsel.error": own.error}
            )
            tags |= _theta_tag(own.params) | {DESCRIPTION: describe_candidate(self.links, name, own)}
            failure = None if own.estimate else "no estimate"
            yield self._close(
                key_of(name), failure, tags, clean_params(own.params or {}), candidate_metrics(found, own)
            )

    def failed(self) -> list[Run]:
        """Return the open runs, ended as FAILED."""
        return [self._close(key, "the study failed", {}, {}, {}) for key in list(self.open)]

    def killed(self) -> list[Run]:
        """Return the open runs, ended as KILLED."""
        return [killed(run, self.seconds[key]) for key, run in self.open.items()]

    def _count(self, candidate: str, fold: Fold, fits: Sequence[Outcome]) -> float:
        """Add the time of these fits to their fold and candidate, and return it."""
        seconds = sum(fit.seconds for fit in fits)
        self.seconds[key_of(candidate)] += seconds
        self.seconds[key_of(candidate, fold)] += seconds
        return seconds

    def _close(
        self,
        key: str,
        error: str | None,
        tags: dict[str, str],
        params: dict[str, str],
        scores: Mapping[str, float | None],
    ) -> Run:
        run = self.open.pop(key)
        start, status = run["start"] / 1000, "FAILED" if error else "FINISHED"
        span, scores = (start, start + self.seconds[key]), {**scores, "seconds": self.seconds[key]}
        return make_run(key, run["name"], status, span, run["tags"] | tags, params, scores)

    def _fit(
        self, key: str, name: str, fit: Outcome, held: str, tags: dict[str, str], params: dict[str, str]
    ) -> Run:
        span = fit.started, fit.started + fit.seconds
        if fit.failure:
            tags = tags | self._error_tags(fit.failure, fit.traceback)
            return make_run(key, name, "FAILED", span, tags, params, curve=fit.curve)
        if fit.pruned:
            tags = tags | {"mlsel.status": "pruned"}
        sizes = {"n_train": fit.n_train or None, f"n_{held}": fit.n_held or None, "seconds": fit.seconds}
        scores = prefixed(train=fit.train, **{held: fit.held}) | sizes
        return make_run(key, name, "FINISHED", span, tags, params, scores, fit.curve)

    def _error_tags(self, error: str | None, trace: str | None) -> dict[str, str]:
        if not error:
            return {}
        trace = redact_error(trace[-LONGEST_TRACEBACK:], True) if trace and self.log_rows else None
        return clean_tags({"mlsel.error": redact_error(error, self.log_rows), "mlsel.traceback": trace})


def prefixed(**parts: Mapping[str, float]) -> dict[str, Any]:
    """Return scores under keys such as "train_rmse"."""
    return {f"{prefix}_{name}": value for prefix, scores in parts.items() for name, value in scores.items()}


def estimate_metrics(prefix: str, estimates: Mapping[str, Estimate]) -> dict[str, float | None]:
    """Return each estimate and its interval under MLflow's keys, and the pooled value where it stands in."""
    metrics: dict[str, float | None] = {}
    for name, estimate in estimates.items():
        key = f"{prefix}_{name}"
        metrics |= {key: estimate.value, f"{key}_low": estimate.low, f"{key}_high": estimate.high}
        if estimate.value is None:
            metrics[f"{key}_pooled"] = estimate.pooled
    return metrics


def candidate_metrics(found: Conclusions, own: CandidateResult) -> dict[str, float | None]:
    """Return the metrics of a candidate's run."""
    return {f"val_{found.metric}": own.validation, "wins": own.wins} | estimate_metrics(
        found.prefix, own.estimates
    )


def study_metrics(found: Conclusions) -> dict[str, float | None]:
    """Return the metrics of the study's run."""
    metric = found.metric
    scores = {f"val_{metric}": found.selected.validation} | estimate_metrics(found.prefix, found.estimates)
    if found.baseline:
        scores |= {f"baseline_{metric}": found.baseline.estimate.value, "skill": found.baseline.skill}
    scores["threshold"] = found.selected.threshold
    if found.blend:
        scores |= {f"weight_{name}": found.selected.weights.get(name, 0) for name in found.candidates}
        scores[f"single_{metric}"] = found.blend.single.value
    for feature, result in results(found):
        scores |= feature.run_metrics(result)
    if found.optimism:
        scores[f"optimism_{metric}"] = found.optimism.gap
    if found.oracle:
        scores |= {f"oracle_{metric}": found.oracle.test, f"regret_{metric}": found.oracle.regret}
    if found.permutation:
        scores["permutation_p_value"] = found.permutation.p_value
    return scores


def study_tags(found: Conclusions) -> dict[str, str | None]:
    """Return the tags that say how far to trust the estimate."""
    passed = has_passed(found)
    return {
        "mlsel.passed": None if passed is None else str(passed).lower(),
        "mlsel.warnings": ", ".join(dict.fromkeys(warning.code for warning in found.warnings)) or None,
        "mlsel.optimistic": str(found.estimate.optimistic).lower(),
    }


def result_line(found: Conclusions) -> str:
    """Return the estimate in few enough words for a tag, which is on the first screen of the study's page."""
    estimate, name = found.estimate, metric_name(found.metric)
    value = number(estimate.pooled if estimate.value is None else estimate.value)
    text = f"{name} {value}" if found.tested else f"validation {name} {value}"
    text += "" if estimate.low is None else f" ({wording.interval(estimate)})"
    return f"optimistic {text}" if estimate.optimistic else text


def study_ended(found: Conclusions) -> Run:
    """Return the study's own run, finished."""
    tags = study_tags(found) | {
        RESULT_TAG: result_line(found),
        "mlsel.contenders": ", ".join(found.contenders),
    }
    params = clean_params(found.selected.params | {"candidate": found.selected.candidate}, "selected.")
    run = make_run(
        STUDY_KEY, found.name, "FINISHED", (0, time.time()), clean_tags(tags), params, study_metrics(found)
    )
    if found.blend:
        name = clean_key(f"fold_test_{found.metric}")
        run["metrics"] += [(name, f.test, int(f.fold)) for f in found.blend.folds if f.test is not None]
    if found.permutation:
        name = clean_key(f"null_{found.metric}")
        run["metrics"] += [
            (name, v, step) for step, v in enumerate(found.permutation.scores) if v is not None
        ]
    return run


def study_failed(name: str, error: str, links: Links) -> Run:
    """Return the study's own run, failed."""
    tags = clean_tags({"mlsel.error": error}) | description.failed(links, error)
    return make_run(STUDY_KEY, name, "FAILED", (0, time.time()), tags)


def _theta_tag(theta: Mapping[str, Any] | None) -> dict[str, str]:
    """Return θ as one tag, so that a table of different candidates can show it in one column."""
    return clean_tags({"mlsel.theta": assignments(theta) if theta else None})


@lru_cache(1024)
def _tags(level: str, candidate: str, fold: Fold | None) -> dict[str, str]:
    """Return the tags that place a run. Many runs share the result, so it must not be changed."""
    mark, value = candidate_mark(candidate)
    return clean_tags(
        {"mlsel.level": level, "mlsel.candidate": candidate, "mlsel.fold": fold, f"mlsel.{mark}": value}
    )
