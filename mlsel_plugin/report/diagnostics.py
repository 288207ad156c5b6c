"""What the winners' predictions of held-out rows show."""

from dataclasses import dataclass

from mlsel_plugin.record.storage import Record
from mlsel_plugin.report.classification import calibration, roc
from mlsel_plugin.report.confusion import Confusion, confusion
from mlsel_plugin.report.drawing import Chart
from mlsel_plugin.report.regression import residual_charts

MOST_TARGETS = 3


@dataclass(frozen=True)
class Diagnostics:
    """The pictures of the held-out predictions, and how many rows they rest on."""

    predictions: int
    rows: int
    targets: int
    shown: int  # of the targets
    confusions: list[Confusion]
    charts: list[Chart]


def diagnostics(record: Record) -> Diagnostics | None:
    """Return the pictures of the held-out predictions, or None if the record has none."""
    if record.predictions is None:
        return None
    rows, data = record.predictions[record.predictions["winner"]], record.setup.data
    rows = rows.assign(weight=rows["weight"] / rows["weight"].mean() if "weight" in rows else 1.0)
    suffixes = [name.removeprefix("y") for name in rows if name.partition("_")[0] == "y"]
    targets = [
        (
            rows[f"y{suffix}"],
            rows[f"prediction{suffix}"],
            rows["weight"],
            f"target {suffix[1:]}" if suffix else data.roles["y"],
        )
        for suffix in suffixes[:MOST_TARGETS]
    ]
    if record.conclusions.task == "regression":
        confusions, charts = [], [chart for target in targets for chart in residual_charts(*target)]
    else:
        confusions = [confusion(*target) for target in targets]
        reported = record.conclusions.estimates.get("roc_auc")
        charts = [] if data.classes is None else [roc(rows, data, reported), calibration(rows, data)]
    return Diagnostics(len(rows), rows["row"].nunique(), len(suffixes), len(targets), confusions, charts)
