"""From a record to the study's answer. A run draws it, and `verify` draws it again."""

import json
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from mlsel_plugin.conclusions.diagnostics import CODES, diagnose
from mlsel_plugin.conclusions.estimates import Assessor
from mlsel_plugin.conclusions.measuring import measure, measured
from mlsel_plugin.data.splitting.splits import Fold
from mlsel_plugin.errors import MlselError
from mlsel_plugin.features import FEATURES, asked_for
from mlsel_plugin.features.feature import Feature, HeldRows
from mlsel_plugin.record.conclusions import (
    Baseline,
    BlendFold,
    Blending,
    CandidateResult,
    Conclusions,
    Estimate,
    FoldResult,
    Optimism,
    Oracle,
    OracleFold,
    Permutation,
    Selected,
    Stability,
)
from mlsel_plugin.record.held_out import held_out_models, logged_metric, reported_metric
from mlsel_plugin.record.searches import Row, Searches
from mlsel_plugin.record.storage import RawRecord, Record
from mlsel_plugin.record.summary import BASELINE, PROCEDURE, UNBLENDED, Summary, model_key
from mlsel_plugin.search.plan.jobs import BLEND
from mlsel_plugin.stats.comparisons import Comparison, contenders
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.held_out import HeldOut


def concluded(record: RawRecord, metrics: Sequence[Metric]) -> Record:
    """Return a new record with its sums and its conclusions. `metrics` includes the user's own scorers."""
    metrics = [note.applied_to(metric) for note, metric in zip(record.setup.metrics, metrics, strict=True)]
    models = held_out_models(record, Searches(record))
    record = measured(record, metrics, models)
    results = feature_results(record, asked_for(record.setup.settings), metrics, models)
    summary = dict(record.summary) | {"checks": CODES, "conclusions": conclude(record, results)}
    return Record(Summary.model_validate(summary), record.table, record.index)


def feature_results(
    record: RawRecord, features: list[Feature[Any]], metrics: Sequence[Metric], models: dict[str, HeldOut]
) -> dict[str, Any]:
    """Return the result of each of these features, by name."""
    rows = HeldRows(models[PROCEDURE], models.get(BASELINE), metrics)
    return {feature.name: feature.summarize(record, rows) for feature in features}


def conclude(record: RawRecord, results: Mapping[str, Any]) -> Conclusions:
    """Return all that follows from the record's scores and sums, with these results of its features."""
    concluder = _Concluder(record)
    found = concluder.conclusions(dict.fromkeys(feature.name for feature in FEATURES) | dict(results))
    summary = Summary.model_validate(dict(record.summary) | {"conclusions": found})
    return found.model_copy(update={"warnings": diagnose(concluder.searches, concluder.sums, summary)})


def compare_candidates(record: RawRecord, metric: str) -> list[Comparison]:
    """Return the paired test of each pair of candidates, by any metric that the study reports."""
    metric = reported_metric(record, metric).name
    concluder = _Concluder(record, side_metrics=[metric])
    if math.isnan(concluder.assessors[metric].value(PROCEDURE)):
        raise MlselError(
            f'"{metric}" has no value in some split, so it has no paired test. Use another metric.'
        )
    return concluder.comparisons(metric)


class _Concluder:
    def __init__(self, record: RawRecord, side_metrics: list[str] | None = None) -> None:
        """Naming the `side_metrics` saves measuring the others, in a record that has no sums."""
        self.record = record
        self.searches = Searches(record)
        self.folding = record.folding
        self.setup = record.setup
        self.assessment = record.summary.assessment
        self.metric = self.setup.metrics[0]
        self.tested = bool(self.folding.outer)
        first, *others = self.setup.metrics
        notes = [first, *(note for note in others if side_metrics is None or note.name in side_metrics)]
        self.sums = record.summary.sums or measure(record, [logged_metric(record, note) for note in notes])
        self.assessors = {
            note.name: Assessor(
                note,
                {model: scores[note.name] for model, scores in self.searches.scores.items()},
                self.sums.metrics[note.name],
                self.assessment.held_share,
                self.assessment.runs or self.assessment.units,
                approximate="time" in self.setup.data.roles,
            )
            for note in notes
        }
        self.assessor = self.assessors[self.metric.name]
        self.value = self.assessor.value(PROCEDURE)
        self.final = self.searches[self.searches.delivered, self.folding.delivering]

    def conclusions(self, results: Mapping[str, Any]) -> Conclusions:
        estimates = self._estimates(PROCEDURE, self._is_optimistic())
        comparisons = self.comparisons()
        return Conclusions(
            name=self.record.summary.name,
            task=self.record.summary.task,
            metric=self.metric.name,
            greater_is_better=self.metric.greater_is_better,
            tested=self.tested,
            estimate=estimates[self.metric.name],
            estimates=estimates,
            selected=self._selected(),
            candidates={name: self._candidate(name) for name in self.setup.candidates},
            comparisons=comparisons,
            contenders=contenders(self.assessment.assessed, comparisons),
            baseline=self._baseline() if BASELINE in self.assessor.scores else None,
            optimism=self._optimism() if self.tested else None,
            stability=self._stability() if len(self.folding.outer) > 1 else None,
            oracle=self._oracle() if self.setup.settings["oracle"] else None,
            permutation=self._permutation() if self.assessment.permutations else None,
            blend=self._blend() if self.searches.weights else None,
            warnings=[],
            **results,
        )

    def comparisons(self, metric: str | None = None) -> list[Comparison]:
        assessor = self.assessors[metric or self.metric.name]
        names = {model_key(name): name for name in self.assessment.assessed}
        return assessor.compare(names, self._margin(assessor))

    def _selected(self) -> Selected:
        name, fold = self.searches.delivered, self.folding.delivering
        chosen = self.searches[BLEND if self.searches.weights else name, fold].chosen
        return Selected(
            candidate=name,
            params=self.final.params or {},
            validation=chosen["validation"],
            threshold=chosen.get("threshold"),
            weights=self.searches.weights.get(fold, {name: 1.0}),
        )

    def _blend(self) -> Blending:
        pairs = self.assessor.compare({PROCEDURE: BLEND, UNBLENDED: UNBLENDED}, self._margin(self.assessor))
        tests: dict[Fold, float] = dict(enumerate(self.assessor.scores[PROCEDURE])) if self.tested else {}
        return Blending(
            single=self.assessor.estimate(UNBLENDED, self._is_optimistic()),
            # Without test rows, the weights were learned from the rows that would judge them.
            comparison=pairs[0] if pairs and self.tested else None,
            folds=[BlendFold(**dict(note), test=tests.get(note.fold)) for note in self.assessment.blends],
        )

    def _margin(self, assessor: Assessor) -> float:
        given = self.setup.settings["margin"] if assessor is self.assessor else None
        return assessor.margin(PROCEDURE, given)

    def _is_optimistic(self) -> bool:
        """Return whether the rows that give the estimate also made a choice."""
        if self.tested:
            return self.setup.protocol.get("select") == "outer" and len(self.assessment.assessed) > 1
        thetas_tried = sum(search.thetas_tried for search in self.searches.searches.values())
        return thetas_tried > 1 or self._learns_decision

    @property
    def _learns_decision(self) -> bool:
        return any(feature.learns(self.setup.settings) for feature in asked_for(self.setup.settings))

    def _estimates(self, model: str, optimistic: bool) -> dict[str, Estimate]:
        return {name: assessor.estimate(model, optimistic) for name, assessor in self.assessors.items()}

    def _candidate(self, name: str) -> CandidateResult:
        searches = [self.searches[name, fold] for fold in self.folding.folds]
        estimates = {}
        if name in self.assessment.assessed:
            has_chosen = searches[0].thetas_tried > 1 or self._learns_decision
            estimates = self._estimates(model_key(name), not self.tested and has_chosen)
        folds = [self._fold(name, fold) for fold in self.folding.folds]
        return CandidateResult(
            estimate=estimates.get(self.metric.name),
            estimates=estimates,
            params=folds[-1].params,
            validation=folds[-1].validation,
            folds=folds[: len(self.folding.outer)] or folds,
            wins=self.searches.favourites[: len(self.folding.outer) or 1].count(name),
            error=next((search.error for search in searches if search.error), None),
        )

    def _fold(self, name: str, fold: Fold) -> FoldResult:
        search = self.searches[name, fold]
        return FoldResult(
            fold=fold,
            params=search.params,
            trial=search.chosen.get("trial"),
            train=search.refit.get("train"),
            validation=search.chosen.get("validation"),
            test=search.refit.get("test"),
            threshold=search.chosen.get("threshold"),
            group=self.assessment.groups[fold] if isinstance(fold, int) else None,
        )

    def _baseline(self) -> Baseline:
        def error_of(model: str) -> float:
            if model in self.sums.squared_errors:
                return self.sums.squared_errors[model]
            score = self.assessor.value(model)
            return 1 - score if self.metric.greater_is_better else score

        has_skill = self.metric.scale != "other" and error_of(BASELINE) > 0
        pairs = self.assessor.compare({PROCEDURE: PROCEDURE, BASELINE: BASELINE}, self._margin(self.assessor))
        return Baseline(
            estimate=self.assessor.estimate(BASELINE),
            skill=1 - error_of(PROCEDURE) / error_of(BASELINE) if has_skill else None,
            comparison=pairs[0] if pairs else None,
            name=self.setup.baseline.name if self.setup.baseline else None,
        )

    @cached_property
    def _winning_trials(self) -> list[Row]:
        return [self.searches[name, fold].chosen for fold, name in enumerate(self.assessment.winners)]

    @property
    def _mean_of_folds(self) -> float:
        """What other means over folds compare with. The estimate may be pooled instead."""
        return float(np.mean(self.assessor.scores[PROCEDURE]))

    def _optimism(self) -> Optimism:
        validation = float(np.mean([trial["validation"] for trial in self._winning_trials]))
        gap = self.searches.loss(self._mean_of_folds - validation)
        return Optimism(validation=validation, test=self._mean_of_folds, gap=gap)

    def _stability(self) -> Stability:
        folds = range(len(self.folding.outer))
        delivered = self.searches.delivered
        leaders = [next(iter(own)) for own in self.searches.weights.values()] or self.searches.favourites
        same_candidate = np.array([leaders[fold] == delivered for fold in folds])
        keys = [self.searches[delivered, fold].chosen.get("key") for fold in folds]
        same_theta = np.array([key == self.final.chosen["key"] for key in keys])
        return Stability(candidate=same_candidate.mean(), params=(same_candidate & same_theta).mean())

    def _oracle(self) -> Oracle:
        folds = []
        for fold, score in enumerate(self.assessor.scores[PROCEDURE]):
            trials = [trial for name in self.setup.candidates for trial in self.searches[name, fold].trials]
            tested = [trial for trial in trials if trial["oracle_test"] is not None]
            best = min(tested, key=lambda trial: self.searches.loss(trial["oracle_test"]))
            folds.append(
                OracleFold(
                    fold=fold,
                    candidate=best["candidate"],
                    params=json.loads(best["params"]),
                    test=best["oracle_test"],
                    regret=self.searches.loss(score - best["oracle_test"]) + 0,  # a blend may beat them all
                )
            )
        test, regret = np.mean([(fold.test, fold.regret) for fold in folds], axis=0)
        return Oracle(test=test, regret=regret, folds=folds)

    def _permutation(self) -> Permutation:
        """Count a shuffle that failed as one that did as well, which can only raise the p-value."""
        scores = self.assessment.permutations
        value = self._mean_of_folds
        tolerance = 1e-12 * abs(value)
        as_good = sum(score is None or self.searches.loss(score - value) <= tolerance for score in scores)
        return Permutation(p_value=(1 + as_good) / (1 + len(scores)), scores=scores)
