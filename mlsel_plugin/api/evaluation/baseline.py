"""Test a model against the column of predictions that its study had to beat, if the new rows have it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mlsel_plugin.api.evaluation.answer import ModelScore, OwnBaseline
from mlsel_plugin.api.evaluation.model import Model
from mlsel_plugin.api.evaluation.rows import LabelledRows
from mlsel_plugin.api.evaluation.scoring import CONSTANT, Scores, by_responses
from mlsel_plugin.config.models import copy_of_column
from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.features.gate import not_beaten
from mlsel_plugin.search.fitting.baseline import CopiedProbability
from mlsel_plugin.stats.metrics.responses import Floats, ModelResponses


def against_column(model: Model, columns: Mapping[str, pd.Series], scores: Scores) -> OwnBaseline | None:
    """Return the column's score and the paired test, or None if the column cannot be scored."""
    metric, rows = scores.metric, scores.rows
    found = _copy(model, columns, rows)
    if found is None or metric.scorer or model.name not in scores.scored:
        return None
    copy, values = found
    if isinstance(copy, CopiedProbability) and "prediction" in metric.needs:  # it has no threshold
        return None
    name = f'the baseline "{model.baseline_column}"'
    responses = ModelResponses(copy, lambda: values[:, None], rows.truth)
    needed = {key: scores.held[key] for key in (model.name, CONSTANT)}
    both = Scores(metric, needed | {name: by_responses(metric, responses, rows)}, rows)
    tests = both.compare([model.name, name], model)
    if not tests:
        return None
    return OwnBaseline(name=name, estimate=both.assessor.estimate(name), comparison=tests[0])


def unbeaten(score: ModelScore, metric: str) -> list[str]:
    """Return a sentence if the model is not shown to beat its study's baseline."""
    own = score.own_baseline
    if own is None or own.comparison.winner == score.model:
        return []
    return [not_beaten(own.name, metric, score.value, own.estimate.value)]


def warnings_of(
    model: Model, score: ModelScore, columns: Mapping[str, pd.Series], scores: Scores, is_gate: bool
) -> Iterator[Finding]:
    """Yield a warning if the study's baseline is not beaten, or was not tested."""
    for sentence in unbeaten(score, scores.metric.name):
        yield Finding("no_better_than_baseline", f"{model.name}: {sentence}")
    if not model.baseline_column or score.own_baseline:
        return
    untested = f'{model.name} was not tested against its study\'s baseline "{model.baseline_column}".'
    if _copy(model, columns, scores.rows) is None:
        code = "missing_role" if is_gate else "not_compared"
        yield Finding(code, f"{untested} Give that column, with a prediction in each row.")
    else:
        yield Finding("not_compared", f"{untested} That needs a built-in metric that takes it as it is.")


def _copy(model: Model, columns: Mapping[str, pd.Series], rows: LabelledRows) -> tuple[Any, Floats] | None:
    """Return the model that predicts the column, and its values, if every row has one."""
    name = model.baseline_column
    if model.study is None or name is None or name not in columns:
        return None
    # The column's probabilities are of this class, whichever the metric takes.
    positive = model.study.positive
    if positive is not None and rows.classes is not None:
        positive = rows.classes.spell([positive]).item()
    column = columns[name].iloc[rows.numbers - 1]
    copy, values = copy_of_column(column, rows.truth.classes, positive)
    return (copy, values) if np.isfinite(values).all() else None
