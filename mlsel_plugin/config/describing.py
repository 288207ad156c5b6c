"""Describe a study before it runs, in plain values."""

import platform
from dataclasses import asdict
from functools import cache
from importlib import metadata
from typing import Any

import pandas as pd

from mlsel_plugin.config.planning import Study
from mlsel_plugin.config.settings import Settings
from mlsel_plugin.data.dataset import Dataset
from mlsel_plugin.data.fingerprints import data_digests, fingerprint, label, matches
from mlsel_plugin.data.splitting.protocols import settings_of
from mlsel_plugin.data.text import shorten
from mlsel_plugin.models.preprocessing import kind_of
from mlsel_plugin.record.contents import contents_of
from mlsel_plugin.record.summary import BaselineNote, CandidateNote, DataNote, MetricNote, Setup
from mlsel_plugin.search.plan.estimators import last_step, library
from mlsel_plugin.search.plan.plan import Recipe
from mlsel_plugin.version import __version__

LIBRARIES = ("mlflow", "optuna", "scikit-learn", "numpy", "scipy", "pandas")


def describe(study: Study) -> Setup:
    """Return all that is known of a study before its first fit."""
    plan = study.plan
    boosters = {library(last_step(recipe.model)[1]) for recipe in plan.recipes.values()} & {
        "xgboost",
        "lightgbm",
    }
    pruner = None if plan.pruner is None else type(plan.pruner).__name__
    return Setup(
        data=_data(plan.data),
        digests=data_digests(plan.data)
        | plan.folding.digests()
        | {"pruner": pruner and fingerprint(plan.pruner)},
        protocol=settings_of(plan.protocol),
        settings=study.settings.recorded() | {"pruner": pruner, "costs": plan.costs},
        metrics=[
            MetricNote(name=m.name, greater_is_better=m.greater_is_better, scale=m.scale, source=m.source)
            for m in plan.metrics
        ],
        candidates={name: describe_candidate(recipe, plan.data) for name, recipe in plan.recipes.items()},
        inner_repeats=plan.folding.inner_repeats,
        assumptions=study.assumptions,
        versions={"mlsel": __version__, "python": platform.python_version()}
        | {name: _version(name) for name in LIBRARIES}
        | {str(name): __import__(str(name)).__version__ for name in boosters},
        contents=contents_of(plan),
        baseline=describe_baseline(plan.baseline, plan.data) if plan.baseline else None,
    )


def differences(before: Setup, now: Setup) -> list[str]:
    """List, in words, each change that could alter the study's result."""
    changed = [
        f"the {name.replace('_', ' ')}"
        for name in before.digests
        if before.digests[name] != now.digests.get(name) and name != "assessed_splits"
    ]
    # A setting that is newer than the study must stay at its default.
    was, settings = (
        {"costs": None}
        | before.protocol
        | Settings.from_record(before.settings).recorded()
        | before.settings,
        now.protocol | now.settings,
    )
    changed += [
        f"{key} (it was {was[key]}, and is {settings.get(key)})"
        for key in was
        if was[key] != settings.get(key)
    ]
    if [(m.name, m.greater_is_better) for m in before.metrics] != [
        (m.name, m.greater_is_better) for m in now.metrics
    ]:
        changed.append(f"the metrics (they were {', '.join(metric.name for metric in before.metrics)})")
    if before.data.positive != now.data.positive:
        changed.append(f"positive (it was {before.data.positive})")
    if ("id" in before.data.roles) != ("id" in now.data.roles):
        changed.append(f"id (it was {before.data.roles.get('id')})")
    if (before.baseline and before.baseline.fingerprint) != (now.baseline and now.baseline.fingerprint):
        changed.append(
            f"the baseline (it was {before.baseline.name if before.baseline else 'the usual one'})"
        )
    return changed + candidate_differences(before.candidates, now.candidates)


def candidate_differences(before: dict[str, CandidateNote], now: dict[str, CandidateNote]) -> list[str]:
    """List, in words, how two sets of candidates differ."""
    if list(before) != list(now):
        return [f"the candidates (they were {', '.join(before)})"]
    changed = []
    for name, note in before.items():
        other = now[name].model_dump()
        parts = [
            key for key, value in note.model_dump(exclude={"fingerprint"}).items() if value != other[key]
        ]
        if parts or not matches(note.fingerprint, now[name].fingerprint):
            changed.append(f'the {" and ".join(parts) or "model or space"} of "{name}"')
    return changed


def columns_of(data: Dataset) -> list[dict[str, Any]]:
    """Describe each feature column: its name, kind and time zone, and whether it is categorical."""
    if not hasattr(data.X, "columns"):
        return []
    return [
        {
            "name": label(name),
            "kind": kind_of(column),
            "zone": str(zone) if (zone := getattr(column.dtype, "tz", None)) else None,
            "categorical": isinstance(column.dtype, pd.CategoricalDtype),
        }
        for name, column in data.frame.items()
    ]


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
        preprocess="auto" if recipe.preprocess else "none",
        early_stopping=asdict(recipe.early_stopping) if recipe.early_stopping else None,
        fingerprint=fingerprint([recipe.model, recipe.space.branches, recipe.fit_params]),
        features=None if recipe.features is None else [label(data.feature_names[k]) for k in recipe.features],
    )


def describe_baseline(recipe: Recipe, data: Dataset) -> BaselineNote:
    """Describe the user's own baseline in plain values."""
    if recipe.column is not None:
        name, parts = str(recipe.column.name), [type(recipe.model).__name__, recipe.column]
        return BaselineNote(name=f'the column "{name}"', column=name, fingerprint=fingerprint(parts))
    note = describe_candidate(recipe, data)
    columns = f" on {', '.join(map(str, note.features))}" if note.features else ""
    mark = fingerprint([note.fingerprint, note.preprocess, note.features, note.early_stopping])
    return BaselineNote(
        name=shorten(type(last_step(recipe.model)[1]).__name__ + columns, 80), column=None, fingerprint=mark
    )


def positions_of(note: CandidateNote, data: Dataset) -> tuple[int, ...] | None:
    """Return the positions of a candidate's own columns among the features, or None if it uses them all."""
    known = {label(name): position for position, name in enumerate(data.feature_names)}
    return None if note.features is None else tuple(known[name] for name in note.features)
