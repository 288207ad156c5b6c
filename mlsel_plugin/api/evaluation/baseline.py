"""Test a model against the column of predictions that its study had to beat, if the new rows have it."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from mlsel_plugin.api.evaluation.answer import ModelScore, OwnBaseline
from mlsel_plugin.api.evaluation.model import Model
from mlsel_plugin.api.evaluation.scoring import Scores, by_responses
from mlsel_plugin.config.models import copy_of_column
from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.data.text import metric_name, number
from mlsel_plugin.search.fitting.baseline import CopiedProbability
from mlsel_plugin.stats.metrics.responses import ModelResponses


def against_column(model: Model, columns: Mapping[str, pd.Series], scores: Scores) -> OwnBaseline | None:
    """Return the column's score and the paired test, or None if the column cannot be scored."""
    metric, rows = scores.metric, scores.rows
    column = columns.get(model.baseline_column) if model.baseline_column else None
    if column is None or metric.scorer or model.name not in scores.scored:
        return None
    copy, values = copy_of_column(column.iloc[rows.numbers - 1], rows.truth.classes, rows.truth.positive)
    lacks_threshold = isinstance(copy, CopiedProbability) and "prediction" in metric.needs
    if lacks_threshold or not np.isfinite(values).all():
        return None
    name = f'the baseline "{model.baseline_column}"'
    responses = ModelResponses(copy, lambda: values[:, None], rows.truth)
    both = Scores(metric, scores.held | {name: by_responses(metric, responses, rows)}, rows)
    tests = both.compare([model.name, name], model)
    if not tests:
        return None
    return OwnBaseline(name=name, estimate=both.assessor.estimate(name), comparison=tests[0])


def unbeaten(score: ModelScore, metric: str) -> list[str]:
    """Return a sentence if the model is not shown to beat its study's baseline."""
    own = score.own_baseline
    if own is None or own.comparison.winner == score.model:
        return []
    scores = f"{number(score.value)} against {number(own.estimate.value)}"
    return [f"It is not shown to beat {own.name}: {metric_name(metric)} {scores}."]


def warnings_of(model: Model, score: ModelScore, metric: str) -> Iterator[Finding]:
    """Yield a warning if the study's baseline is not beaten, or was not tested."""
    for sentence in unbeaten(score, metric):
        yield Finding("no_better_than_baseline", f"{model.name}: {sentence}")
    if model.baseline_column and score.own_baseline is None:
        yield Finding(
            "not_compared",
            f'{model.name} was not tested against its study\'s baseline "{model.baseline_column}". '
            "That needs the column with no gaps, and a built-in metric that takes it without a threshold.",
        )
