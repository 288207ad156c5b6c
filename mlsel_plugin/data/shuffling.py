"""Measure whether shuffled folds flatter a model, by setting them beside folds that respect a suspect column.

The work is bounded by counts and never by a clock, so the outcome depends on the data and the seed alone.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats
from sklearn.ensemble import ExtraTreesRegressor

from mlsel_plugin.data.dataset import ROW_ORDER, Dataset, Rows
from mlsel_plugin.data.suspects import Kind, Survey, Suspect, explained_share, is_label, ranks_of, runs

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

RMSE, BRIER = "RMSE", "Brier score"
LEAST_RATIOS = {RMSE: 1.25, BRIER: 1.45}  # an RMSE a fifth too low; the Brier score is a square
LEAST_RATIOS_OF_ORDER = {RMSE: 1.5, BRIER: 2.25}  # most tables were gathered in some order, and are no series
LEAST_GAP = 0.02  # as a share of a constant's loss, since the ratio of two losses near 0 means little
LEVELS = {"groups": 0.1, "time": 0.02, "row_number": 0.02}  # a test over a few groups has little power
CLOSE_CALL = 1.1, 2  # a ratio between these is measured again, with more rows or rounds
FOLDS, TIME_FOLDS, BLOCKS = 5, 3, 40
FEWEST_ROWS, FIRST_ROWS, SECOND_CELLS, MOST_ROWS = 30, 1200, 100_000, 10_000
MOST_FEATURES, MOST_OUTPUTS, ROWS_OF_A_GROUP, MOST_SEARCHED_ROWS = 12, 4, 20, 1_000_000
# A tree's cost is counted in cells: its rows times its columns, and a fixed amount for any tree.
TREE_CELLS, ALL_CELLS = 8000, 600_000
FEWEST_TREES, MOST_TREES, MOST_ROUNDS = 3, 8, 6


@dataclass(frozen=True)
class ShuffleCheck:
    """A small model's loss under shuffled folds, and where a suspect column cannot flatter it."""

    kind: Kind
    column: str
    argument: str  # how to give the column to `mlsel.run`
    metric: str
    shuffled: float
    strict: float  # for new groups, for later rows, or without the row number
    flatters: bool

    @property
    def ratio(self) -> float:
        """How many times as large the strict loss is."""
        return self.strict / self.shuffled if self.shuffled else math.inf


def check_shuffling(data: Dataset, unused: pd.DataFrame | None, seed: int) -> list[ShuffleCheck]:
    """Measure the suspects among the features, `unused` columns, ids and index. Keep the worst of each kind.

    With declared groups, only a row number can still flatter. With a declared time, nothing is measured.
    The order of the rows stands in for a time where no column is one, or flatters.
    """
    if data.frame is None or data.time is not None or len(data) < FEWEST_ROWS:
        return []
    survey = Survey(data, unused)
    suspects = survey.suspects()
    checks = _check(survey, suspects, seed)
    if data.groups is not None or any(check.flatters for check in checks):
        return checks
    order = survey.row_order(suspects)
    return checks if order is None else checks + _check(survey, [order], seed)


def _check(survey: Survey, suspects: list[Suspect], seed: int) -> list[ShuffleCheck]:
    if not suspects:
        return []
    data = survey.data
    features = _best_features(survey)
    measure = partial(_measure, survey, features, np.random.RandomState(seed))
    share = ALL_CELLS // max(len(suspects), 3)
    measured = {suspect: measure(suspect, FIRST_ROWS, share) for suspect in suspects}
    checks = {suspect: check for suspect, check in measured.items() if check is not None}
    ranked = sorted(checks, key=lambda each: (checks[each].flatters, checks[each].ratio), reverse=True)
    if ranked and CLOSE_CALL[0] < checks[ranked[0]].ratio < CLOSE_CALL[1]:
        width = len(features) + _outputs(data, survey.rows).shape[1]
        more_rows = min(MOST_ROWS, SECOND_CELLS // width)
        budget = ALL_CELLS if len(data) <= FIRST_ROWS else ALL_CELLS // 2
        checks[ranked[0]] = measure(ranked[0], more_rows, budget) or checks[ranked[0]]
    # An amount that flatters often only stands in for a group or a time, which is the one to name.
    telling = [each for each in ranked if not each.is_amount]
    if not any(checks[each].flatters for each in telling):
        telling = [each for each in ranked if checks[each].flatters or not each.is_amount]
    worst: dict[Kind, ShuffleCheck] = {}
    for suspect in telling:
        worst.setdefault(suspect.kind, checks[suspect])
    return list(worst.values())


def _measure(
    survey: Survey,
    features: list[int],
    random: np.random.RandomState,
    suspect: Suspect,
    most_rows: int,
    budget: int,
) -> ShuffleCheck | None:
    """Return None if the suspect has too few values to tell."""
    data = survey.data
    rows, ranks = _sample(suspect, survey, most_rows, random)
    if len(rows) < FEWEST_ROWS or ranks.max() < TIME_FOLDS:
        return None
    affordable = budget // (TREE_CELLS + len(rows) * (len(features) + MOST_OUTPUTS))
    trees = int(np.clip(affordable, FEWEST_TREES, MOST_TREES))
    rounds = int(np.clip(affordable // trees, 1, MOST_ROUNDS))
    others = [survey.columns[k].iloc[rows] for k in features if k != suspect.position]
    model = SmallModel.of(others, _outputs(data, rows), trees, random)
    units = np.arange(len(rows)) if data.groups is None else pd.factorize(data.groups[rows])[0]
    is_feature = suspect.position in survey.features
    errors = [_errors(suspect, is_feature, model, ranks, units) for _ in range(rounds)]
    shuffled, strict = np.square(errors).sum(axis=-1).mean(axis=0)
    return _judge(suspect, data.task, model, ranks, shuffled, strict)


@dataclass(frozen=True)
class SmallModel:
    """Extra trees on the ranks of numbers, and on the mean target of each label."""

    numbers: list[Rows]
    labels: list[Rows]
    outputs: Floats
    trees: int
    random: np.random.RandomState

    @classmethod
    def of(cls, columns: list[pd.Series], outputs: Floats, trees: int, random: np.random.RandomState) -> Self:
        """Return the model on these features."""
        numbers = [ranks_of(column) for column in columns if not is_label(column)]
        labels = [ranks_of(column) + 1 for column in columns if is_label(column)]
        return cls(numbers, labels, outputs, trees, random)

    def with_number(self, ranks: Rows) -> Self:
        """Return the model with one more number."""
        return replace(self, numbers=[*self.numbers, ranks])

    def with_label(self, codes: Rows) -> Self:
        """Return the model with one more label."""
        return replace(self, labels=[*self.labels, codes])

    def shuffled_errors(self, units: Rows, folds: int = FOLDS) -> Floats:
        """Return each row's errors under shuffled folds of whole units."""
        fold_of_row = _deal(units, folds, self.random)
        return self._errors([(fold_of_row != k, fold_of_row == k) for k in np.unique(fold_of_row)], units)

    def forward_errors(self, times: Rows) -> Floats:
        """Return each row's errors after training on its past, or NaN for the earlier half.

        On average these folds train on no fewer rows than the same number of shuffled folds.
        """
        ends = np.quantile(times, 0.5 + np.arange(TIME_FOLDS) / (2 * TIME_FOLDS), method="higher")
        periods = np.searchsorted(ends.clip(max=times.max() - 1), times)
        splits = [(periods < period, periods == period) for period in np.unique(periods)[1:]]
        return self._errors(splits, np.arange(len(times)))

    def _errors(self, splits: list[tuple[Mask, Mask]], units: Rows) -> Floats:
        errors = np.full(self.outputs.shape, np.nan)
        y = self.outputs if self.outputs.shape[1] > 1 else self.outputs[:, 0]
        forest = ExtraTreesRegressor(self.trees, min_samples_leaf=2, n_jobs=1, random_state=self.random)
        for train, held in splits:
            X = np.column_stack([*self.numbers, *self._means(train, units)] or [np.zeros(len(units))])
            predicted = forest.fit(X[train], y[train]).predict(X[held])
            errors[held] = predicted.reshape(len(predicted), -1) - self.outputs[held]
        return errors

    def _means(self, train: Mask, units: Rows) -> list[Floats]:
        """Return each label's mean target, row by row. A training row gets it from other units."""
        level = self.outputs @ np.arange(1, self.outputs.shape[1] + 1)
        level = (level - level[train].mean()) / (level.std() or 1)
        parts = np.where(train, _deal(units, FOLDS, self.random), FOLDS)
        return [_mean_of_other_parts(level, codes, parts) for codes in self.labels]


def _deal(units: Rows, folds: int, random: np.random.RandomState) -> Rows:
    """Return a fold for each row, the same for all rows of a unit."""
    dealt: Rows = random.permutation(units.max() + 1)[units] % folds
    return dealt


def _mean_of_other_parts(values: Floats, codes: Rows, parts: Rows) -> Floats:
    """Average over a code's rows in other parts, drawn towards 0. The part numbered FOLDS adds nothing."""
    cells = codes * (FOLDS + 1) + parts

    def total(addends: Floats) -> Floats:
        known = np.where(parts < FOLDS, addends, 0)
        return np.asarray(np.bincount(codes, known)[codes] - np.bincount(cells, known)[cells], dtype=float)

    means: Floats = total(values) / (total(np.ones(len(codes))) + 0.5)
    return means


def _errors(
    suspect: Suspect, is_feature: bool, without: SmallModel, ranks: Rows, units: Rows
) -> tuple[Floats, Floats]:
    """Return each row's errors under shuffled folds, and where the suspect cannot flatter."""
    model = without.with_number(ranks) if is_feature else without
    if suspect.kind == "row_number":
        return model.shuffled_errors(units), without.shuffled_errors(units)
    if suspect.kind == "time":
        return model.shuffled_errors(units, TIME_FOLDS), model.forward_errors(ranks)
    strict = (model if suspect.is_amount else without).shuffled_errors(ranks)
    if not is_feature:
        return model.shuffled_errors(units), strict
    # A learner finds each group's level as trees do, or adds it to its prediction as a linear model does.
    by_trees = model.with_label(ranks).shuffled_errors(units)
    parts = _deal(units, FOLDS, model.random)
    by_adding = strict - np.column_stack([_mean_of_other_parts(each, ranks, parts) for each in strict.T])
    return min(by_trees, by_adding, key=lambda errors: np.square(errors).sum()), strict


def _judge(
    suspect: Suspect, task: str, model: SmallModel, ranks: Rows, shuffled: Floats, strict: Floats
) -> ShuffleCheck:
    """Shuffling flatters if the gap is large, and holds across the groups or across runs of rows."""
    metric, power = (RMSE, 0.5) if task == "regression" else (BRIER, 1)
    shuffled_loss, strict_loss = float(shuffled.mean() ** power), float(np.nanmean(strict) ** power)
    constant_loss = model.outputs.var(axis=0).sum() ** power
    if suspect.kind == "groups":
        blocks = ranks
    else:
        blocks = (stats.rankdata(ranks, "ordinal") - 1) * BLOCKS // len(ranks)
    gaps = pd.Series(strict - shuffled).groupby(blocks).mean().dropna()
    least_ratio = (LEAST_RATIOS_OF_ORDER if suspect.name == ROW_ORDER else LEAST_RATIOS)[metric]
    flatters = (
        strict_loss >= least_ratio * shuffled_loss
        and strict_loss - shuffled_loss > LEAST_GAP * constant_loss
        and _p_value(gaps) < LEVELS[suspect.kind]
    )
    return ShuffleCheck(
        suspect.kind, suspect.name, suspect.argument, metric, shuffled_loss, strict_loss, bool(flatters)
    )


def _p_value(gaps: pd.Series) -> float:
    """A test of the mean sees a gap that lies in some of the groups, and one of ranks a gap with outliers."""
    if gaps.nunique() < 2:
        return 1
    by_mean = stats.t.sf(gaps.mean() / gaps.sem(), len(gaps) - 1)
    by_rank = stats.wilcoxon(gaps, alternative="greater", method="approx").pvalue
    return float(min(by_mean, by_rank))


def _best_features(survey: Survey) -> list[int]:
    """Return the positions of the features that each tell most about the target."""

    def strength(position: int) -> float:
        ranks = survey.ranks[position]
        if not is_label(survey.sample[position]):
            ranks = (ranks + 1) * 10 // (ranks.max() + 2)  # tenths
        return explained_share(ranks, survey.target)

    return sorted(survey.features, key=strength, reverse=True)[:MOST_FEATURES]


def _sample(suspect: Suspect, survey: Survey, most: int, random: np.random.RandomState) -> tuple[Rows, Rows]:
    """Return few enough rows, which keep their neighbours, and their ranks by the suspect."""
    rows, ranks = survey.rows[suspect.ranks >= 0], suspect.ranks[suspect.ranks >= 0]
    if len(rows) > most and suspect.kind == "groups":
        column = survey.columns[suspect.position].head(MOST_SEARCHED_ROWS)
        rows = _whole_groups(column, survey.sample[suspect.position], most, random)
        ranks = ranks_of(column.iloc[rows])
    elif len(rows) > most:
        kept = np.argsort(ranks, kind="stable")[runs(len(rows), most)]
        rows, ranks = rows[kept], ranks[kept]
    if survey.data.copies is not None:  # the study keeps those together anyway
        kept = np.unique(survey.data.copies[rows], return_index=True)[1]
        rows, ranks = rows[kept], ranks[kept]
    return rows, np.unique(ranks, return_inverse=True)[1]


def _whole_groups(column: pd.Series, sample: pd.Series, most: int, random: np.random.RandomState) -> Rows:
    """Return the rows of some groups, with only a part of each large one."""
    chosen = sample.dropna().drop_duplicates().sample(frac=1, random_state=random).head(most)
    rows = random.permutation(np.flatnonzero(column.isin(chosen)))[: ROWS_OF_A_GROUP * most]
    groups = pd.Series(random.permutation(len(chosen))[pd.factorize(column.iloc[rows])[0]], index=rows)
    kept = groups.groupby(groups).head(max(ROWS_OF_A_GROUP, most // len(chosen)))
    return np.asarray(kept.sort_values(kind="stable").index[:most])


def _outputs(data: Dataset, rows: Rows) -> Floats:
    """Return what the model predicts: the target's values, or whether a row is of each class."""
    if data.codes is None:
        return data.y[rows].reshape(len(rows), -1)[:, :MOST_OUTPUTS].astype(float)
    if data.is_binary:
        return data.codes[rows, None].astype(float)
    classes = pd.factorize(data.codes[rows])[0] % MOST_OUTPUTS  # many classes are merged
    return np.asarray(np.eye(classes.max() + 1)[classes])
