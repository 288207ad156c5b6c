"""Give a logged study of any earlier format today's keys and columns. Its numbers stay as they are."""

from typing import Any

import numpy as np
import pyarrow as pa

from mlsel_plugin.errors import MlselError
from mlsel_plugin.record.predictions import SINGLE
from mlsel_plugin.record.summary import FORMAT
from mlsel_plugin.stats.comparisons import Comparison, contenders
from mlsel_plugin.stats.metrics.scorers import make_metric

Content = dict[str, Any]

# The warnings that today's rules give again, as each format gave them.
CHECKS_OF_FORMAT_1 = ["optimistic_estimate", "edge_of_range", "unstable_choice", "failed_fits"]
CHECKS_OF_FORMAT_2 = [
    *CHECKS_OF_FORMAT_1, "no_model", "no_better_than_baseline", "few_rows", "few_rows_dominate",
    "uneven_folds", "undefined_metric", "unconverged_fits",
]  # fmt: skip
# In formats 1 and 2, only these metrics had a value for each row.
ROW_METRICS = (
    "mse", "rmse", "mae", "r2", "accuracy", "error_rate", "balanced_accuracy", "log_loss", "brier", "roc_auc",
    "f1", "cost", "neg_mean_squared_error", "neg_root_mean_squared_error", "neg_mean_absolute_error",
    "neg_log_loss", "neg_brier_score",
)  # fmt: skip
SETTINGS_AFTER_FORMAT_1 = {
    "interval": "folds", "costs": None, "threshold": None, "calibrate": None, "importance": False,
    "time_budget": None,
}  # fmt: skip
MERGED_CODES = {
    "r2_small_folds": "few_rows",
    "no_baseline": "no_better_than_baseline",
    "lost_fits": "failed_fits",
}
MANY_VALUES = 20


def check_format(found: object, what: str, known: int = FORMAT) -> None:
    """Refuse a format that is newer than this version of mlsel."""
    if not str(found).isdecimal() or int(str(found)) > known:
        raise MlselError(
            f"{what} has format {found}, and this mlsel reads up to format {known}. Upgrade mlsel."
        )


def upgraded_summary(content: Content) -> Content:
    """Return the content of study.json with today's keys. "format" still tells which one it was stored in."""
    if "checks" not in content:
        content = _from_format_2(content)
    selected = content["conclusions"]["selected"]
    selected = {"weights": {selected["candidate"]: 1.0}} | selected
    found = content["conclusions"] | {"selected": selected}
    return content | {"setup": _without_empty_metrics(without_blend(content["setup"])), "conclusions": found}


def without_blend(setup: Content) -> Content:
    """Before format 4, no study had a blend."""
    return setup | {"settings": {"blend": False} | setup["settings"]}


def _from_format_2(content: Content) -> Content:
    if content["format"] == 1:
        content = _from_format_1(content)
    setup, found = upgraded_setup(content["setup"]), content["conclusions"]
    return content | {
        "setup": setup,
        "analyses": ["importance"] if setup["settings"]["importance"] else [],
        "checks": CHECKS_OF_FORMAT_1 if content["format"] == 1 else CHECKS_OF_FORMAT_2,
        "conclusions": {"subgroups": {}, "importance": None, "calibration": None, "threshold_curve": None}
        | found,
    }


def upgraded_setup(setup: Content) -> Content:
    """Return the setup of format 1 or 2 with today's keys. Its digests of code cannot be made any more."""
    return setup | {
        "settings": SETTINGS_AFTER_FORMAT_1 | setup["settings"],
        "metrics": [_metric(note) for note in setup["metrics"]],
        "contents": None,
        "preset_version": 1,
    }


def upgraded_table(name: str, table: pa.Table | None) -> pa.Table | None:
    """Return a table with the columns that format 1 lacks."""
    if table is None:
        return None
    if name == "trials" and "key" not in table.column_names:
        return table.append_column("key", table["params"])
    if name == "fits":
        for column in sorted({"lost", "unconverged"} - set(table.column_names)):
            table = table.append_column(column, pa.repeat(False, len(table)))
    if name == "predictions" and SINGLE not in table.column_names:
        return table.append_column(SINGLE, pa.array(_looks_single(table)))
    return table


def follows_today(format: int, path: tuple[str | int, ...], due: Any) -> bool:
    """Return whether a stored value should be `due`, which is what follows from the record today."""
    if format > 2:
        return True
    key = path[-1]
    if key == "clearly_worse":  # the baseline had no say in it
        return False
    if key in ("low", "high") and due is None:  # an interval could have no width
        return False
    if format == 1:  # it has neither the baseline's scores nor the sums of the rows
        lacks_tests = key == "comparisons" and not due
        return not (lacks_tests or "contenders" in path or key == "pooled" or (key == "baseline" and not due))
    return True


def limits_of(format: int) -> str | None:
    """Say what cannot be checked in a study of this format."""
    if format == 1:
        return (
            "The study has format 1, which lacks what the baseline and some intervals and warnings rest on."
        )
    return None


def _without_empty_metrics(setup: Content) -> Content:
    """Precision and recall of several classes once had no value, so today's are not the same metrics."""
    if len(setup["data"]["classes"] or ()) < 3:
        return setup
    notes = [
        note | {"source": None}
        if note["source"] in ("precision", "recall") and not note.get("has_row_values")
        else note
        for note in setup["metrics"]
    ]
    return setup | {"metrics": notes}


def _metric(note: Content) -> Content:
    source = note["source"] or ""
    metric = make_metric(source) if source else None
    is_cost = source.startswith("cost {")
    return note | {
        "identity": metric and metric.identity,
        "bounds": (None, metric.worst if metric and is_cost else None),
        "needs_width": False,
        "has_row_values": is_cost or source in ROW_METRICS,
    }


def _from_format_1(content: Content) -> Content:
    found, assessment = content["conclusions"], content["assessment"]
    pairs = [*found["comparisons"], (found["baseline"] or {}).get("comparison")]
    for pair in filter(None, pairs):
        pair.update(metric=found["metric"], greater_is_better=found["greater_is_better"], method="folds")
    assessed = [name for name, own in found["candidates"].items() if own["estimate"]]
    found["contenders"] = contenders(assessed, [Comparison(**pair) for pair in found["comparisons"]])
    edges = "".join(each["message"] for each in found["warnings"] if each["code"] == "edge_of_range")
    assessment.update(
        assessed=assessed,
        baseline=None,
        permutations=(found["permutation"] or {}).get("scores", []),
        groups=[None] * len(assessment["winners"]),
        at_bound=[name for name in found["selected"]["params"] if f" {name}=" not in edges],
    )
    findings = [each for each in found["warnings"] if each["code"] not in CHECKS_OF_FORMAT_1]
    return content | {"name": found["name"], "task": found["task"], "findings": findings}


def _looks_single(predictions: pa.Table) -> np.ndarray:
    """Format 1 does not say whether a model answered in single precision, so its numbers must tell."""
    frame = predictions.to_pandas().reset_index(drop=True)
    is_single = np.zeros(len(frame), dtype=bool)
    for _, own in frame.groupby([key for key in ("candidate", "fold", "split") if key in frame]):
        proba = own.filter(regex="^proba_").to_numpy(dtype=float)
        is_exact = np.array_equal(proba, proba.astype(np.float32))
        is_single[own.index] = is_exact and len(np.unique(proba)) > MANY_VALUES
    return is_single
