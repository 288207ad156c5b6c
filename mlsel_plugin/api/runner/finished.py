"""Refuse to resume a finished study with other data or settings, since its old result would mislead."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mlsel_plugin.config.candidates import Candidate
from mlsel_plugin.config.describing import candidate_differences, describe_baseline, describe_candidate
from mlsel_plugin.config.files.document import override
from mlsel_plugin.config.own_baseline import baseline_recipe
from mlsel_plugin.config.recipes import make_recipe, with_named_trials
from mlsel_plugin.config.settings import Mark, Settings, checked
from mlsel_plugin.data.dataset import Dataset, Inputs, make_dataset
from mlsel_plugin.data.fingerprints import data_digests, fingerprint
from mlsel_plugin.data.side_columns import declared_columns
from mlsel_plugin.data.splitting.protocols import Protocol, settings_of
from mlsel_plugin.errors import MlselError
from mlsel_plugin.record.storage import Record
from mlsel_plugin.stats.metrics.costs import COST, read_costs
from mlsel_plugin.stats.metrics.scorers import make_metric


def check_same_call(record: Record, inputs: Inputs, keywords: dict[str, Any]) -> None:
    """Check the data and keywords that `mlsel.resume` was given. A keyword that is left out is no change."""
    setup, settings = record.setup, checked(Settings, keywords)
    data = make_dataset(inputs, record.conclusions.task, None, bool(setup.data.dropped))
    changed = [name for name, value in data_digests(data).items() if value != setup.digests.get(name, value)]
    given = {name: getattr(settings, name) for name in settings.model_fields_set}
    given = {name: value for name, value in given.items() if value is not None}
    if "candidates" in given:
        changed += _candidate_changes(record, data, settings)
        given = {name: value for name, value in given.items() if name not in ("trials", "sampler")}
    changed += [name for name, value in sorted(given.items()) if _is_same(record, name, value) is False]
    if recipe := baseline_recipe(
        inputs, replace(data, positive=setup.data.positive), record.folding, settings
    ):
        is_same = setup.baseline and setup.baseline.fingerprint == describe_baseline(recipe, data).fingerprint
        changed += [] if is_same else ["baseline"]
    _refuse(changed)


def check_same_overrides(record: Record, overrides: Iterable[str]) -> None:
    """Check the --set options of `mlsel resume`. One that the record cannot confirm counts as a change."""
    given = override({}, overrides)
    ignored = Settings.marked(Mark.HOW_IT_RUNS)
    _refuse(
        [name for name, value in given.items() if name not in ignored and not _is_same(record, name, value)]
    )


def _refuse(changed: list[str]) -> None:
    if changed:
        raise MlselError(
            f"The study is finished, and had other {' and '.join(changed)}. Resuming cannot change a "
            "finished study: start a new one, and give it this one's id as reuse to keep the fits."
        )


def _is_same(record: Record, name: str, value: Any) -> bool | None:
    """Return whether the study had this setting, or None if its record does not say."""
    setup, notes = record.setup, record.setup.candidates.values()
    match name:
        case "protocol":
            if isinstance(value, Protocol):
                return settings_of(value) == setup.protocol
            return isinstance(value, dict) and bool(setup.protocol | value == setup.protocol)
        case "trials":
            if isinstance(value, dict):
                return value.items() <= {key: note.trials for key, note in setup.candidates.items()}.items()
            return bool(value == max(note.trials for note in notes))
        case "time_budget":
            return bool(checked(Settings, {name: value}).time_budget == setup.settings.get(name))
        case "sampler":
            sampler = type(value(0)).__name__ if callable(value) else value
            return sampler == "auto" or all(note.sampler == sampler for note in notes)
        case "pruner" if isinstance(value, str):
            return bool(f"{value.title()}Pruner" == setup.settings["pruner"])
        case "pruner":
            return fingerprint(value) == setup.digests["pruner"]
        case "metric":
            return _metric_names(value)[0] == record.conclusions.metric
        case "metrics":
            implied = [record.conclusions.metric, *([COST] if setup.settings.get("costs") else [])]
            return {*implied, *_metric_names(value)} == {each.name for each in setup.metrics}
        case "costs":
            classes = None if setup.data.classes is None else np.array(setup.data.classes)
            return read_costs(value, classes, setup.data.positive) == setup.settings.get("costs")
        case "subgroups":
            return set(declared_columns(value)) == set(setup.data.subgroups)
        case "task":
            return bool(value == record.conclusions.task)
        case "positive":
            return str(value) == str(setup.data.positive) or bool(value == setup.data.positive)
    if name in Settings.marked(Mark.RECORDED):
        return bool(value == Settings.from_record(setup.settings).recorded()[name])
    return None


def _metric_names(given: object) -> list[str]:
    if isinstance(given, Mapping):
        return list(map(str, given))
    listed = given if isinstance(given, list | tuple) else [given]
    return [COST if each == COST else make_metric(each, None, False).name for each in listed]


def _candidate_changes(record: Record, data: Dataset, settings: Settings) -> list[str]:
    before, given = record.setup.candidates, settings.candidates
    if not isinstance(given, Mapping) or list(given) != list(before):
        return ["candidates"]
    now = {}
    given = {name: each if isinstance(each, Candidate) else Candidate(each) for name, each in given.items()}
    is_budgeted = record.setup.settings.get("time_budget") is not None
    common = settings.trials if isinstance(settings.trials, int) else None
    for name, candidate in with_named_trials(given, settings).items():
        stated = {
            "trials": None if is_budgeted else candidate.trials or common,
            "sampler": "sampler" in settings.model_fields_set,
        }
        # Where the call leaves these out, the study's own stand in.
        own = settings.model_copy(
            update={"trials": stated["trials"] or before[name].trials, "time_budget": None}
        )
        note = describe_candidate(make_recipe(candidate, data, own), data)
        now[name] = note.model_copy(
            update={key: getattr(before[name], key) for key in stated if not stated[key]}
        )
    changes = candidate_differences(before, now)
    return [f"candidates ({'; '.join(changes)})"] if changes else []
