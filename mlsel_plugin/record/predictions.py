"""Write the held-out predictions as tables. record/held_out.py reads them back."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from mlsel_plugin.data.dataset import Dataset, Rows
from mlsel_plugin.data.splitting.splits import Fold
from mlsel_plugin.search.plan.jobs import BLEND, DRAWS, PREDICTIONS, SAMPLE, Arrays, Evidence
from mlsel_plugin.search.plan.plan import Plan
from mlsel_plugin.stats.metrics.responses import Array

SINGLE = "single_precision"  # log loss depends on it, and a table of several models widens their numbers
Constants = dict[str, str | int | bool]  # the columns that are the same in all rows of a block
Block = tuple[Constants, Rows, dict[str, Arrays]]  # with the rows, and a job's outputs for them


def given_positions(rows: int, dropped: Sequence[int]) -> Rows:
    """Return, for each row of the study, its position in the table as the user gave it."""
    return np.delete(np.arange(rows + len(dropped), dtype=np.int32), list(dropped))


def prediction_tables(plan: Plan, evidence: Evidence) -> dict[str, pa.Table]:
    """Return the tables of predictions that the study has, by name."""
    blocks = {
        "predictions": [_with_ranges(block, evidence) for block in _candidates(plan, evidence)],
        "baseline": list(_baseline(plan, evidence)),
        "inner_predictions": list(_inner(plan, evidence)),
    }
    tables = {name: _table(plan.data, own) for name, own in blocks.items() if own}
    if plan.data.ids is not None:
        rows = np.concatenate([rows for _, rows, _ in blocks["predictions"]])
        tables["predictions"] = tables["predictions"].add_column(1, "id", _ids(plan.data.ids).take(rows))
    draws = [
        {"candidate": constants.get("candidate"), "metric": metric, "scores": scores}
        for constants, _, outputs in blocks["predictions"] + blocks["baseline"]
        for metric, scores in outputs.get(DRAWS, {}).items()
    ]
    if draws:
        tables["draws"] = pa.Table.from_pylist(draws)
    return tables


def _candidates(plan: Plan, evidence: Evidence) -> Iterator[Block]:
    for index, (fold, split) in enumerate(plan.folding.assessed):
        for name in plan.recipes:
            if name in evidence.assessed or (split is None and not evidence.searches[name, fold].error):
                constants = _place(fold, split, candidate=name, winner=name == evidence.winners[index])
                yield constants, plan.folding.at(fold, split).held, evidence.outcome(name, index).outputs
        if evidence.blends:
            constants = _place(fold, split, candidate=BLEND, winner=True)
            yield constants, plan.folding.at(fold, split).held, evidence.blended[index].outputs


def _with_ranges(block: Block, evidence: Evidence) -> Block:
    constants, rows, outputs = block
    if not (evidence.ranges and constants["winner"]):
        return block
    responses = outputs[PREDICTIONS] | evidence.ranges[int(constants["fold"])]
    return constants, rows, outputs | {PREDICTIONS: responses}


def _baseline(plan: Plan, evidence: Evidence) -> Iterator[Block]:
    if not any(outcome.error for outcome in evidence.baseline):
        for (fold, split), outcome in zip(plan.folding.assessed, evidence.baseline, strict=True):
            yield _place(fold, split), plan.folding.at(fold, split).held, outcome.outputs


def _inner(plan: Plan, evidence: Evidence) -> Iterator[Block]:
    for search in [*evidence.searches.values(), *evidence.blends.values()]:
        for split, fit in enumerate(search.sampled.fits if search.sampled else ()):
            if fit.outputs.get(SAMPLE):
                rows = plan.prediction_sample.rows(search.fold, split)
                yield _place(search.fold, split, candidate=search.candidate), rows, fit.outputs


def _place(fold: Fold, split: int | None, **others: str | bool) -> Constants:
    constants: Constants = {"fold": str(fold), **others}
    if split is not None:
        constants["split"] = split
    return constants


def _table(data: Dataset, blocks: list[Block]) -> pa.Table:
    positions = given_positions(len(data), data.dropped)
    parts = []
    for constants, rows, outputs in blocks:
        responses = outputs.get(PREDICTIONS) or outputs[SAMPLE]
        columns = {"row": positions[rows]} | {key: pa.repeat(v, len(rows)) for key, v in constants.items()}
        weights = {} if data.weights is None else {"weight": data.weights[rows]}
        for kind, values in ({"y": data.y[rows]} | responses | weights).items():
            columns |= _spread(data, kind, values)
        is_single = "proba" in responses and responses["proba"].dtype == np.float32
        parts.append(pa.table(columns | {SINGLE: pa.repeat(bool(is_single), len(rows))}))
    return pa.concat_tables(parts, promote_options="permissive")


def _spread(data: Dataset, kind: str, values: Array) -> dict[str, Array]:
    """Make one column of each column of the values."""
    if kind == "prediction" and data.classes is not None and data.y.dtype.kind != "U":
        values = values.astype(data.y.dtype)
    if values.ndim == 1:
        return {kind: values}
    names = range(values.shape[1]) if data.classes is None else data.classes.tolist()
    return {f"{kind}_{name}": values[:, column] for column, name in enumerate(names)}


def _ids(ids: Array) -> pa.Array:
    try:
        return pa.array(ids, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # such as numbers mixed with text
        return pa.array([None if pd.isna(each) is True else str(each) for each in ids])
