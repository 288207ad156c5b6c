"""Saved views of MLflow's run table. Their format is MLflow's own, and a browser test guards it."""

import json
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

from mlflow import MlflowClient

from mlsel_plugin.layout.place import Place, of_study
from mlsel_plugin.layout.runs import clean_key, key_of
from mlsel_plugin.record.record import Record
from mlsel_plugin.text import shorten

TAG = "mlflow.sharedViewState."
OURS = "mlsel-"
STUDIES_VIEW = f"{OURS}studies"
STUDIES_KEPT, CANDIDATES_CHARTED, MOST_AXES = 10, 10, 8
BY_NAME = "tags.`mlflow.runName`"  # in any order but the default one, runs are not folded under their parents
TRIALS_SECTION = {"uuid": "trials", "name": "Trials", "display": True, "isReordered": False, "columns": 1}
View = tuple[str, str, dict[str, Any]]  # the experiment, the key and the content


def view_key(study: str, what: object) -> str:
    """Return the key of one of a study's views."""
    return f"{OURS}{study[:12]}-{what}"


def trials_filter(record: Record, place: Place, candidate: str) -> str:
    """Return a filter for the trials of the search that chose the candidate's delivered θ."""
    fold = record.summary.searches[-1].fold
    prefix = key_of(candidate, fold).replace("%", "_")  # in LIKE, % is any text and _ is any one character
    return f"{of_study(place.study, 'trial')} AND tags.`mlsel.key` LIKE '{prefix}/%'"


def views_of(record: Record, place: Place) -> Iterator[View]:
    """Yield the views of a study."""
    found, study = record.conclusions, place.study
    title = f"{shorten(found.name, 30)} {study[:6]}"
    train, val, score = (f"{prefix}_{found.metric}" for prefix in ("train", "val", found.prefix))
    estimate = _columns("metrics", score, f"{score}_low", f"{score}_high")

    def view(name: str, condition: str, columns: list[str], **more: Any) -> dict[str, Any]:
        state = {"searchFilter": condition, "selectedColumns": columns, "runsHiddenMode": "SHOW_ALL"} | more
        return {"name": f"mlsel: {name}", "createdAt": int(time.time() * 1000), "state": json.dumps(state)}

    def best_first(metric: str) -> dict[str, Any]:
        return {"orderByKey": _columns("metrics", metric)[0], "orderByAsc": not found.greater_is_better}

    about = _columns("params", "selected.candidate", "mlsel.protocol", "mlsel.data") + _columns(
        "tags", "mlsel.warnings"
    )
    yield place.experiment, STUDIES_VIEW, view("studies", "tags.`mlsel.level` = 'study'", estimate + about)
    columns = estimate + _columns("metrics", "wins") + _columns("tags", "mlsel.selected")
    content = view(f"{title} candidates", of_study(study, "candidate"), columns, **best_first(score))
    yield place.experiment, view_key(study, "candidates"), content
    theta = _columns("params", *list(found.selected.params)[:MOST_AXES])
    columns = _columns("metrics", *dict.fromkeys([train, val, score])) + theta
    content = view(f"{title} folds", of_study(study, "fold"), columns, orderByKey=BY_NAME, orderByAsc=True)
    yield place.experiment, view_key(study, "folds"), content
    if record.setup.settings["detail"] == "fold":
        return
    for number, (name, own) in enumerate(list(found.candidates.items())[:CANDIDATES_CHARTED]):
        params = list(own.params or {})[:MOST_AXES]
        chart = {
            "uuid": "trials", "type": "PARALLEL", "metricSectionId": "trials", "deleted": False,
            "isGenerated": False, "selectedParams": list(map(clean_key, params)),
            "selectedMetrics": [clean_key(val)],
        }  # fmt: skip
        content = view(
            f"{title} {shorten(name, 30)} trials",
            trials_filter(record, place, name),
            _columns("metrics", train, val) + _columns("params", *params),
            compareRunSections=[TRIALS_SECTION],
            compareRunCharts=[chart],
            **best_first(val),
        )
        yield place.trials_experiment, view_key(study, number), content


def save_views(client: MlflowClient, place: Place, views: Sequence[View]) -> None:
    """Save a study's views as tags of its experiments."""
    for experiment in place.experiments:
        tags = client.get_experiment(experiment).tags
        for home, key, content in views:
            if home == experiment:
                if key == STUDIES_VIEW and TAG + key in tags:
                    content = _with_earlier_scores(content, tags[TAG + key])
                client.set_experiment_tag(experiment, TAG + key, json.dumps(content))


def remove_old_views(client: MlflowClient, place: Place) -> None:
    """Remove the views of all but the newest studies in this study's experiments."""
    for experiment in place.experiments:
        dated = {
            key: _created(value)
            for key, value in client.get_experiment(experiment).tags.items()
            if _study_of(key) not in (None, place.study[:12])
        }
        newest_first = dict.fromkeys(
            _study_of(key) for key in sorted(dated, key=dated.__getitem__, reverse=True)
        )
        for study in list(newest_first)[STUDIES_KEPT - 1 :]:
            remove_views(client, experiment, str(study))


def remove_views(client: MlflowClient, experiment: str, study: str) -> None:
    """Remove one study's views from an experiment."""
    for key in client.get_experiment(experiment).tags:
        if _study_of(key) == study[:12]:
            client.delete_experiment_tag(experiment, key)


def _columns(kind: str, *names: str) -> list[str]:
    return [f"{kind}.`{clean_key(name)}`" for name in names]


def _study_of(tag: str) -> str | None:
    """Return the start of the id of the study that a view belongs to, or None for any other tag."""
    found = re.fullmatch(rf"{re.escape(TAG + OURS)}(.{{12}})-\w+", tag)
    return found[1] if found else None


def _created(value: str) -> int:
    return int(json.loads(value).get("createdAt", 0))


def _with_earlier_scores(content: dict[str, Any], before: str) -> dict[str, Any]:
    """Return the view with the metric columns that it had before, since studies differ in their metric."""
    state = json.loads(content["state"])
    earlier = [
        column
        for column in re.findall(r"metrics\.`[\w.\- ]+`", before)
        if column not in state["selectedColumns"]
    ]
    return content | {
        "state": json.dumps(state | {"selectedColumns": state["selectedColumns"] + earlier[:9]})
    }
