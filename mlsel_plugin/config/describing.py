"""Describe a study before it runs, in plain values."""

import platform
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from importlib import metadata
from typing import Any

import pandas as pd

from mlsel_plugin.config.planning import Study
from mlsel_plugin.config.settings import Settings
from mlsel_plugin.data.dataset import Dataset
from mlsel_plugin.data.fingerprints import data_digests, fingerprint, label
from mlsel_plugin.data.splitting.protocols import PROTOCOLS, settings_of
from mlsel_plugin.data.text import listed, shorten
from mlsel_plugin.errors import MlselError
from mlsel_plugin.models.preprocessing import kind_of
from mlsel_plugin.record.contents import contents_of
from mlsel_plugin.record.formats.journals import matches
from mlsel_plugin.record.summary import BaselineNote, CandidateNote, DataNote, MetricNote, Setup
from mlsel_plugin.search.plan.estimators import last_step, library
from mlsel_plugin.search.plan.plan import Recipe
from mlsel_plugin.stats.metrics.costs import COST
from mlsel_plugin.version import __version__

_SETTING_OF_DIGEST = {
    "groups": "groups", "time": "time", "weights": "sample_weight", "splits": "protocol", "pruner": "pruner",
}  # fmt: skip
LIBRARIES = ("mlflow", "optuna", "scikit-learn", "numpy", "scipy", "pandas")


def describe(study: Study) -> Setup:
    """Return all that is known of a study before its first fit."""
    plan = study.plan
    pruner = None if plan.pruner is None else type(plan.pruner).__name__
    digests = data_digests(plan.data) | plan.folding.digests()
    digests["pruner"] = None if plan.pruner is None else fingerprint(plan.pruner)
    return Setup(
        data=_data(plan.data),
        digests=digests,
        protocol=settings_of(plan.protocol),
        settings=study.settings.recorded() | {"pruner": pruner, "costs": plan.costs},
        metrics=[MetricNote.of(metric, plan.data.classes) for metric in plan.metrics],
        candidates={name: describe_candidate(recipe, plan.data) for name, recipe in plan.recipes.items()},
        inner_repeats=plan.folding.inner_repeats,
        assumptions=study.assumptions,
        preset=study.settings.preset,
        shuffle_checks=study.shuffle_checks,
        versions=_versions(study),
        contents=contents_of(plan),
        baseline=describe_baseline(plan.baseline, plan.data) if plan.baseline else None,
    )


def differences(before: Setup, now: Setup) -> dict[str, str]:
    """Return each change that could alter the result, in words, under the setting that it is about."""
    changed = {
        _SETTING_OF_DIGEST.get(name, name): f"the {name}"
        for name, digest in before.digests.items()
        if digest != now.digests.get(name) and name != "assessed_splits"
    }
    # A setting that is newer than the study must stay at its default.
    was = Settings.from_record(before.settings).recorded() | before.settings
    for key, value in (before.protocol | was).items():
        present = (now.protocol | now.settings).get(key)
        if value != present:
            setting = "protocol" if key in before.protocol else key
            changed[setting] = f"{key} (it was {value}, and is {present})"
    names = f"the metrics (they were {', '.join(metric.name for metric in before.metrics)})"
    are_same = list(map(MetricNote.is_same, before.metrics, now.metrics))
    if not are_same[0]:
        changed["metric"] = names
    elif len(before.metrics) != len(now.metrics) or not all(are_same):
        changed["metrics"] = names
    if before.data.positive != now.data.positive:
        changed["positive"] = f"positive (it was {before.data.positive})"
    if set(before.data.subgroups) != set(now.data.subgroups):
        changed["subgroups"] = f"subgroups (they were {', '.join(before.data.subgroups) or 'none'})"
    if ("id" in before.data.roles) != ("id" in now.data.roles):
        changed["id"] = f"id (it was {before.data.roles.get('id')})"
    if (before.baseline and before.baseline.fingerprint) != (now.baseline and now.baseline.fingerprint):
        name = before.baseline.name if before.baseline else "the usual one"
        changed["baseline"] = f"the baseline (it was {name})"
    candidates = [*_candidate_differences(before.candidates, now.candidates), *_edits(before, now)]
    if candidates:
        changed["candidates"] = "; ".join(candidates)
    return changed


def settings_in(setup: Setup) -> dict[str, Any]:
    """Return the keywords of `run` that a setup can give again: all but those that are the user's objects."""
    settings = Settings.from_record(setup.settings).recorded()
    settings |= {"positive": setup.data.positive, "costs": setup.settings["costs"]}
    settings["drop_missing_target"] = bool(setup.data.dropped)
    settings["task"] = "classification" if setup.data.classes else None
    sources = {note.name: COST if note.name == COST else note.source for note in setup.metrics if note.source}
    settings["metric"] = sources.pop(setup.metrics[0].name, None)
    settings["metrics"] = {name: source for name, source in sources.items() if source != COST}
    values = dict(setup.protocol)
    with suppress(MlselError):  # of a splitter it has only the name
        settings["protocol"] = PROTOCOLS[values.pop("kind")](**values)
    return settings


def _edits(before: Setup, now: Setup) -> list[str]:
    """Name the user's classes, functions and modules that were edited. Another Python hides that."""
    pythons = {setup.versions["python"].rpartition(".")[0] for setup in (before, now)}
    if before.contents is None or now.contents is None or len(pythons) > 1:
        return []
    was, present = before.contents.everything.own, now.contents.everything.own
    edited = [name for name in was if was[name] and present.get(name) and was[name] != present[name]]
    return [f"the code of {listed(edited)}"] if edited else []


def _candidate_differences(before: dict[str, CandidateNote], now: dict[str, CandidateNote]) -> list[str]:
    """List, in words, how two sets of candidates differ."""
    if list(before) != list(now):
        return [f"the candidates (they were {', '.join(before)})"]
    changed = []
    for name, note in before.items():
        other = now[name].model_dump()
        own = note.model_dump(exclude={"fingerprint"})
        parts = [key for key, value in own.items() if value != other[key]]
        if parts or not matches(note.fingerprint, now[name].fingerprint):
            changed.append(f'the {" and ".join(parts) or "model or space"} of "{name}"')
    return changed


def columns_of(data: Dataset) -> list[dict[str, Any]]:
    """Describe each feature column: its name, kind and time zone, and whether it is categorical."""
    if not hasattr(data.X, "columns"):
        return []
    return [_column(name, column) for name, column in data.frame.items()]


def _column(name: object, column: pd.Series) -> dict[str, Any]:
    zone = getattr(column.dtype, "tz", None)
    return {
        "name": label(name),
        "kind": kind_of(column),
        "zone": str(zone) if zone else None,
        "categorical": isinstance(column.dtype, pd.CategoricalDtype),
    }


def _versions(study: Study) -> dict[str, str]:
    versions = {"mlsel": __version__, "python": platform.python_version()}
    versions |= {name: _version(name) for name in LIBRARIES}
    for recipe in study.plan.recipes.values():
        booster = library(last_step(recipe.model)[1])
        if booster in ("xgboost", "lightgbm"):
            versions[booster] = __import__(booster).__version__
    return versions


@cache
def _version(distribution: str) -> str:
    return metadata.version(distribution)


def _data(data: Dataset) -> DataNote:
    shape: Any = getattr(data.X if data.frame is None else data.frame, "shape", ())
    return DataNote(
        name=data.names["table"],
        rows=len(data),
        features=shape[1] if len(shape) > 1 else None,
        columns=columns_of(data),
        roles={role: name for role, name in data.names.items() if role != "table"},
        groups=None if data.groups is None else int(data.groups.max()) + 1,
        copies=data.n_copies or None,
        classes=None if data.classes is None else data.classes.tolist(),
        positive=data.positive,
        dropped=list(data.dropped),
        subgroups=data.subgroups,
    )


def describe_candidate(recipe: Recipe, data: Dataset) -> CandidateNote:
    """Describe a candidate in plain values."""
    return CandidateNote(
        model=str(label(recipe.model)),
        space=recipe.space.describe(),
        sampler=recipe.sampler if isinstance(recipe.sampler, str) else type(recipe.sampler(0)).__name__,
        trials=recipe.trials,
        complexity=list(recipe.complexity),
        preprocess=recipe.preprocess_setting,
        early_stopping=asdict(recipe.early_stopping) if recipe.early_stopping else None,
        fingerprint=fingerprint([recipe.model, recipe.space.branches, recipe.fit_params]),
        features=None if recipe.features is None else [label(data.feature_names[k]) for k in recipe.features],
    )


def describe_baseline(recipe: Recipe, data: Dataset) -> BaselineNote:
    """Describe the user's own baseline in plain values."""
    if recipe.column is not None:
        name = str(recipe.column.name)
        parts = [type(recipe.model).__name__, recipe.column]
        return BaselineNote(
            name=f'the column "{name}"',
            column=name,
            fingerprint=fingerprint(parts),
            is_by_name=recipe.is_column_by_name,
        )
    note = describe_candidate(recipe, data)
    columns = f" on {', '.join(map(str, note.features))}" if note.features else ""
    mark = fingerprint([note.fingerprint, note.preprocess, note.features, note.early_stopping])
    kind = type(last_step(recipe.model)[1]).__name__
    return BaselineNote(name=shorten(kind + columns, 80), column=None, fingerprint=mark)


def positions_of(note: CandidateNote, data: Dataset) -> tuple[int, ...] | None:
    """Return the positions of a candidate's own columns among the features, or None if it uses them all."""
    known = {label(name): position for position, name in enumerate(data.feature_names)}
    return None if note.features is None else tuple(known[name] for name in note.features)
