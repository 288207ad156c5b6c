"""What a study gives back."""

import html
import json
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import cloudpickle
import optuna
import pandas as pd

from mlsel_plugin.conclusions.conclude import compare_candidates
from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.errors import MlselError
from mlsel_plugin.features import FEATURES, results
from mlsel_plugin.features.calibration import Calibration
from mlsel_plugin.features.constraint import ConstraintResult
from mlsel_plugin.features.gate import has_passed, unmet_by_study
from mlsel_plugin.features.ranges import Ranges
from mlsel_plugin.features.subgroups import breakdown
from mlsel_plugin.features.threshold import ThresholdCurve
from mlsel_plugin.record.conclusions import (
    Baseline,
    Blending,
    CandidateResult,
    Estimate,
    Optimism,
    Oracle,
    Permutation,
    Selected,
    Stability,
)
from mlsel_plugin.record.held_out import reported_metric
from mlsel_plugin.record.searches import optuna_study
from mlsel_plugin.record.storage import Record
from mlsel_plugin.report import paper, wording
from mlsel_plugin.stats.comparisons import Comparison
from mlsel_plugin.stats.metrics.built_in import Metric


@dataclass(eq=False, repr=False)
class Result:
    """The answer of a study, and the evidence for it. `mlsel.run` and `mlsel.load` return one.

    Attributes
    ----------
    run_id
        The study's run in MLflow. `url` opens it, and `model_uri` names its logged model.
    metric
        The metric that made every choice.
    estimate
        How well the whole procedure does on new data: `value`, with the 95% interval from `low` to
        `high`. `estimates` has the same for each reported metric.
    selected
        The delivered candidate, its θ, and its `threshold` if the study has one. `weights` has each
        candidate in the delivered model. Of a blend, `candidate` and `params` are the heaviest member's.
    blend
        With a blend: each fold's weights, and its paired `comparison` with the best `single` candidate.
    candidates
        Each candidate's estimates, final θ and folds, by name.
    comparisons
        A paired test for each pair of candidates.
    contenders
        The names of the candidates that cannot be ruled out as the best.
    baseline
        How the model to beat does. Unless the study gave its own, that one ignores the features.
    optimism
        How much better the validation scores were than the test scores.
    stability
        How often the outer folds made the delivered choice.
    oracle
        With `oracle=True`, what choosing θ by the test rows would have scored.
    permutation
        With `permutations`, the estimates on shuffled targets and their p-value.
    ranges
        With `ranges`: their `level`, their held-out `coverage` with the 95% interval from `low` to `high`,
        and their mean `width`. `model.predict_range` gives them for new rows.
    calibration
        Wherever there are probabilities, their held-out `slope` and `intercept`.
    threshold_curve
        With `costs`, `threshold` or `calibrate`, the held-out cost or score at each threshold.
    constraint
        With a threshold such as `{"precision": 0.9}`, whether the test rows `met` it.
    importance
        With `importance=True`, a DataFrame of each `feature`, the most important first. Shuffling it
        worsens the test score by `value`, with the 95% interval from `low` to `high`.
    effects
        With `effects=True`, a DataFrame of the mean prediction, `value`, with each `feature` set to `at`.
        From `low` to `high` are the folds' own curves. With more than two classes it also has `label`.
    learning_curve
        With `learning_curve=True`, a DataFrame of the `train` score and the test score, `value`, with its
        95% interval from `low` to `high`, after training on so many `rows`.
    passed, unmet
        With `require`: whether the model meets it, and a sentence for each part that it does not.
    warnings
        Reasons to doubt the result, each with a `code` and a `message`.

    Examples
    --------
    >>> result = mlsel.run(X, y)  # doctest: +SKIP
    >>> result.selected.candidate, result.estimate.value, result.contenders  # doctest: +SKIP
    >>> result.model.predict(X_new)  # doctest: +SKIP
    """

    run_id: str
    url: str
    model_uri: str | None
    uploaded: bool
    """Whether MLflow has the whole study. If not, `mlsel sync` sends the rest."""
    _record: Record
    _read_model: Callable[[], Any]
    _params: dict[str, Any] | None = None
    _metrics: Sequence[Metric] = ()  # with the user's own scorers, which a record does not keep
    metric: str = field(init=False)
    estimate: Estimate = field(init=False)
    estimates: dict[str, Estimate] = field(init=False)
    selected: Selected = field(init=False)
    blend: Blending | None = field(init=False)
    candidates: dict[str, CandidateResult] = field(init=False)
    comparisons: list[Comparison] = field(init=False)
    contenders: list[str] = field(init=False)
    baseline: Baseline | None = field(init=False)
    optimism: Optimism | None = field(init=False)
    stability: Stability | None = field(init=False)
    oracle: Oracle | None = field(init=False)
    permutation: Permutation | None = field(init=False)
    calibration: Calibration | None = field(init=False)
    constraint: ConstraintResult | None = field(init=False)
    threshold_curve: ThresholdCurve | None = field(init=False)
    ranges: Ranges | None = field(init=False)
    importance: pd.DataFrame | None = field(init=False)
    effects: pd.DataFrame | None = field(init=False)
    learning_curve: pd.DataFrame | None = field(init=False)
    warnings: list[Finding] = field(init=False)

    def __post_init__(self) -> None:
        found = self._record.conclusions
        vars(self).update(found, **{feature.name: None for feature in FEATURES})
        vars(self).update({feature.name: feature.attribute(result) for feature, result in results(found)})
        if self._params is not None:  # the objects themselves, where the record has only their labels
            self.selected = self.selected.model_copy(update={"params": self._params})

    @property
    def passed(self) -> bool | None:
        """Whether the model meets `require`. None if nothing was required."""
        return has_passed(self._record.conclusions)

    @property
    def unmet(self) -> list[str]:
        """A sentence for each requirement that the model fails."""
        return unmet_by_study(self._record.conclusions)

    @cached_property
    def model(self) -> Any:
        """The delivered model. A loaded result reads it now, which runs the code that was logged with it."""
        return self._read_model()

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row for each trial, with its θ and its mean scores over the inner splits."""
        return self._record.trials.drop(columns=["params", "asked", "complexity", "key"])

    @cached_property
    def fits(self) -> pd.DataFrame:
        """A row for each inner fit and refit, with its scores and seconds."""
        return self._record.fits.drop(columns="params")

    @property
    def predictions(self) -> pd.DataFrame:
        """Out-of-fold predictions of every candidate."""
        if self._record.predictions is None:
            raise MlselError("The study ran with log_rows off, so its predictions were not logged.")
        return self._record.predictions

    @cached_property
    def splits(self) -> pd.DataFrame:
        """The positions of each split's `train` and `test` rows. An outer split has no `split` number."""
        given = self._record.positions
        rows = [
            (fold, number, given[split.train], given[split.held])
            for fold, number, split in self._record.folding
        ]
        frame = pd.DataFrame(rows, columns=["fold", "split", "train", "test"], dtype=object)
        return frame.astype({"split": "Int64"})

    def by(self, column: str, metric: str | None = None) -> pd.DataFrame:
        """Return the held-out score of each `group` of a column, with its `rows` and its 95% interval.

        `baseline` is the baseline's score on those rows, and `skill` the share of its error that is removed.

        The column is one of the study's `subgroups`, its groups, or its time, which is cut into periods.
        The metric is any that the study reports.

        >>> result.by("site")[["group", "rows", "value", "low", "high"]]  # doctest: +SKIP
        """
        name = reported_metric(self._record, metric).name
        scorer = next((each for each in self._metrics if each.name == name and not each.source), None)
        subgroups = breakdown(self._record, column, metric, scorer)
        scores = dict.fromkeys(("value", "low", "high", "baseline", "skill"), float)
        frame = pd.DataFrame(list(map(dict, subgroups)), columns=["group", "rows", *scores], dtype=object)
        return frame.astype(scores).infer_objects()

    def compare(self, metric: str | None = None) -> list[Comparison]:
        """Return the paired test of each pair of candidates, by any metric that the study reports.

        >>> [(pair.a, pair.b, pair.difference) for pair in result.compare("roc_auc")]  # doctest: +SKIP
        """
        if metric in (None, self.metric):
            return self.comparisons
        return compare_candidates(self._record, str(metric))

    def table(self, format: str | None = None, of: str = "candidates") -> pd.DataFrame | str:
        """Return a table for a paper: a DataFrame, or its text in the format "csv", "markdown" or "latex".

        It is `of` the "candidates" with their scores, or of their paired "differences". A study that
        measured them also has a table of "subgroups", "importance", "effects" and "learning_curve".

        >>> print(result.table("latex"))  # doctest: +SKIP
        """
        return paper.table(self._record.summary, format, of)

    def optuna_study(self, candidate: str, fold: int | str | None = None) -> optuna.Study:
        """Return one search, for Optuna's own plots. By default the search that chose the final θ."""
        last = self._record.summary.searches[-1].fold
        return optuna_study(self._record, candidate, last if fold is None else fold)

    def to_dict(self) -> dict[str, Any]:
        """Return the answer as plain values, as `--json` prints it."""
        where = {
            "run_id": self.run_id,
            "url": self.url,
            "model_uri": self.model_uri,
            "uploaded": self.uploaded,
        }
        found: dict[str, Any] = json.loads(self._record.conclusions.model_dump_json())
        rest = {"passed": self.passed, "unmet": self.unmet, "assumptions": self._record.setup.assumptions}
        return where | found | rest

    def __reduce__(self) -> tuple[Callable[..., "Result"], tuple[Any, ...]]:
        """Pickle the tables and the model too, so that the copy needs no store."""
        model = self.model if self.model_uri or "model" in vars(self) else None
        where = self.run_id, self.url, self.model_uri, self.uploaded
        return _unpickled, (where, self._record, cloudpickle.dumps(model), cloudpickle.dumps(self._params))

    def __repr__(self) -> str:
        return f"{wording.as_text(self._record.summary)}\n\nRun {self.run_id}"

    def _repr_html_(self) -> str:
        from mlsel_plugin.report.page import render

        page = html.escape(render(self._record))
        return f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 800px; border: 0"></iframe>'


def _unpickled(
    where: tuple[str, str, str | None, bool], record: Record, model: bytes, params: bytes
) -> Result:
    return Result(*where, record, partial(pickle.loads, model), pickle.loads(params))
