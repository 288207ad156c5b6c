"""Saved views of MLflow's run table. Their format is MLflow's own, and the browser tests guard it."""

import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from mlflow import MlflowClient

from mlsel_plugin.data.text import shorten
from mlsel_plugin.record.storage import Record
from mlsel_plugin.tracking.layout.axes import Axes, names_in
from mlsel_plugin.tracking.layout.links import OURS, STUDIES_VIEW, Links, Listing
from mlsel_plugin.tracking.layout.place import tagged
from mlsel_plugin.tracking.layout.runs import RESULT_TAG, clean_key

TAG = "mlflow.sharedViewState."
LONGEST_VIEW = 5000  # an experiment's tag on MLflow 2
RUNS_LOADED = 100  # by MLflow's table and its charts, until "Load more" is clicked
VERDICT, EVALUATED_AT = "mlsel.verdict", "mlsel.evaluated_at"
WIDE_COLUMNS = {f"tags.`{name}`" for name in (RESULT_TAG, VERDICT, "mlsel.theta", "mlsel.key")}
View = tuple[str, str, dict[str, Any]]  # the experiment, the key, and the name with the state as JSON
Thetas = Sequence[Mapping[str, Any]]


def views_of(links: Links, name: str, record: Record | None = None) -> Iterator[View]:
    """Yield the views of a study. Only its record tells the θ of a space that is a function."""
    plan, title = links.plan, f"{shorten(name, 30)} {links.place.study[:6]}"
    axes = {candidate: Axes(recipe.space) for candidate, recipe in plan.recipes.items()}
    thetas = {
        candidate: _tried(record, candidate, links) if record and own.is_function else own.examples
        for candidate, own in axes.items()
    }
    theta = _columns("params", *names_in([each for own in thetas.values() for each in own]))
    score, val, train = links.score(), links.score("val"), links.score("train")
    estimate = _columns("metrics", *(f"{links.score()}{end}" for end in ("", "_low", "_high")))
    scores = _columns("metrics", *dict.fromkeys([score, val, train]))
    about = _columns("params", "selected.candidate", "mlsel.protocol", "mlsel.data")
    yield _view(
        "studies", links.studies(), [*_columns("tags", RESULT_TAG, "mlsel.warnings"), *about, *estimate]
    )
    chosen, where = _columns("tags", "mlsel.theta"), _columns("tags", "mlsel.candidate", "mlsel.fold")
    columns = {
        "candidate": [*estimate, *chosen, "metrics.`wins`", "tags.`mlsel.selected`", *theta],
        "fold": [*scores, *chosen, *theta],
        "trial": [*where, *_columns("metrics", val, train), *theta, "tags.`mlsel.status`"],
        "fit": ["tags.`mlsel.key`", *scores, *theta, *where],
    }
    for level in links.levels:
        yield _view(f"{title} {level}s", links.level(level), columns[level])
    if "trial" in links.levels:
        for candidate, own in thetas.items():
            shown = _columns("metrics", val, train) + _columns("params", *names_in(own))
            chart = _chart(*axes[candidate].choose(own), [train, val], plan.recipes[candidate].trials)
            yield _view(f"{title} {shorten(candidate, 30)} trials", links.charted(candidate), shown, **chart)


def evaluations_view(experiment: str, evaluated: str, name: str, metric: str) -> tuple[Listing, View]:
    """Return the table of one model's evaluations, the newest first, and its view."""
    key = f"{OURS}{evaluated[-12:]}-evaluations"
    runs = Listing(experiment, tagged(evaluated=evaluated), f"tags.`{EVALUATED_AT}`", False, key)
    columns = _columns("metrics", f"new_{metric}") + _columns("tags", VERDICT, EVALUATED_AT)
    return runs, _view(
        f"evaluations of {shorten(name, 40)}", runs, columns + _columns("params", "mlsel.period")
    )


def as_tag(content: Mapping[str, Any], created: int, before: str = "") -> str:
    """Return the tag that holds a view. It also gets the metric columns of the view `before`.

    Newer pages read the state from its own field, and older ones from the top level, so it is there twice.
    The last columns are left out if the tag would be too long. MLflow's Columns menu still has them.
    """
    state = json.loads(content["state"])
    earlier = re.findall(r"metrics\.`[\w.\- ]+`", json.dumps(_parsed(before), ensure_ascii=False))
    columns = list(dict.fromkeys([*state["selectedColumns"], *earlier]))
    while True:
        state["selectedColumns"] = columns
        newer = state | {"columnOrder": columns, "columnWidths": {c: _width(c) for c in columns}}
        text = _json(state | {"name": content["name"], "createdAt": created, "state": _json(newer)})
        if len(text) <= LONGEST_VIEW or not columns:
            return text
        columns = columns[:-1]


def _view(name: str, runs: Listing, columns: list[str], **more: object) -> View:
    state = {
        "searchFilter": runs.condition,
        "orderByKey": runs.order,
        "orderByAsc": runs.ascending,
        "selectedColumns": columns,
        "runsHiddenMode": "SHOW_ALL",
    }
    return runs.experiment, str(runs.view), {"name": f"mlsel: {name}", "state": _json(state | more)}


def _chart(params: list[str], left_out: list[str], scores: list[str], trials: int) -> dict[str, object]:
    """Return the state of a chart of parallel coordinates. Its heading says what it does not show."""
    heading = "Trials"
    if trials > RUNS_LOADED:
        heading += f': the best {RUNS_LOADED}, until you click "Load more" at the end of the list'
    if left_out:
        heading += f". No axis for {shorten(', '.join(left_out), 120)}: see the table"
    section = {"uuid": "trials", "name": heading, "display": True, "isReordered": False, "columns": 1}
    chart = {
        "uuid": "trials", "type": "PARALLEL", "metricSectionId": "trials", "deleted": False,
        "isGenerated": False, "selectedParams": params,
        "selectedMetrics": scores[-1:] if params else scores,  # a line needs two axes
    }  # fmt: skip
    return {"compareRunSections": [section], "compareRunCharts": [chart]}


def _tried(record: Record, candidate: str, links: Links) -> Thetas:
    """Return the θ of the complete trials in a candidate's chart."""
    trials, fold = record.trials, links.plan.folding.delivering
    is_own = (trials["candidate"] == candidate) & (trials["fold"] == fold) & (trials["status"] == "complete")
    return list(trials["params"][is_own])


def _columns(kind: str, *names: str) -> list[str]:
    return [f"{kind}.`{clean_key(name)}`" for name in names]


def _width(column: str) -> int:
    """Return a width in pixels that shows the column's name, and a param's number with its exponent."""
    kind, _, name = column.partition(".")
    if column in WIDE_COLUMNS:
        return 280
    least = 175 if kind == "params" else 100
    return max(least, min(280, 30 + 7 * len(name)))


def _parsed(tag: str) -> object:
    try:
        return json.loads(json.loads(tag)["state"])
    except (ValueError, LookupError, TypeError):  # there is no such view, or a user has saved over it
        return None


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def save_views(client: MlflowClient, views: Iterable[View]) -> None:
    """Save these views. Those of many studies or evaluations keep their columns, since metrics differ."""
    for experiment, key, content in views:
        is_shared = key == STUDIES_VIEW or key.endswith("-evaluations")
        before = client.get_experiment(experiment).tags.get(TAG + key, "") if is_shared else ""
        client.set_experiment_tag(experiment, TAG + key, as_tag(content, int(time.time() * 1000), before))


def remove_views(client: MlflowClient, experiment: str, study: str) -> None:
    """Remove one study's views from an experiment."""
    for key in client.get_experiment(experiment).tags:
        if re.fullmatch(rf"{re.escape(TAG + OURS + study[:12])}-\w+", key):
            client.delete_experiment_tag(experiment, key)
