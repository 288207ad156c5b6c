"""Describe all that decides a fit besides its rows and its θ, so that a later study can tell an equal fit."""

from dataclasses import fields

import pandas as pd

from mlsel_plugin.data.dataset import Dataset
from mlsel_plugin.data.fingerprints import fingerprint
from mlsel_plugin.record.code_digests import Code, code_of
from mlsel_plugin.record.summary import CandidateContent, Contents
from mlsel_plugin.search.plan.jobs import Theta
from mlsel_plugin.search.plan.plan import Plan, Recipe

# The other fields of a recipe say how a θ is fitted.
SEARCH_FIELDS = ("space", "sampler", "trials", "most_trials", "complexity", "first", "is_default")


def contents_of(plan: Plan) -> Contents:
    """Return the digests of a study's candidates, metrics and column types."""
    return Contents(
        types=fingerprint(_types(plan.data)),
        sklearn_config=fingerprint(plan.sklearn_config),
        metrics={metric.name: code_of(metric) for metric in plan.metrics},
        candidates={name: _candidate(recipe) for name, recipe in plan.recipes.items()},
    )


def changed_code(before: Contents | None, now: Contents | None) -> list[str]:
    """Return the names, in quotes, of the candidates whose code differs."""
    if before is None or now is None:
        return []
    return [f'"{name}"' for name, own in now.candidates.items() if own.code != before.candidates[name].code]


def theta_digest(theta: Theta) -> str:
    """Return a short text that is equal for equal θ. An object in θ counts with its code."""
    objects = {name: value for name, value in theta.values.items() if not _is_plain(value)}
    code: Code | None = code_of(dict(sorted(objects.items()))) if objects else Code()
    if code is None:
        return f"unread {fingerprint([theta.key])}"
    return fingerprint([theta.key, code.digest, code.libraries] if objects else [theta.key])


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, bool | int | float | str)


def _candidate(recipe: Recipe) -> CandidateContent:
    parts = {
        each.name: getattr(recipe, each.name) for each in fields(recipe) if each.name not in SEARCH_FIELDS
    }
    return CandidateContent(model=fingerprint(parts), code=code_of(parts))


def _types(data: Dataset) -> list[object]:
    """The digests of the data hold its values alone, but a model may see names and types too."""
    columns = [] if data.frame is None else data.frame.dtypes.items()
    types = [
        (name, [*kind.categories, kind.ordered] if isinstance(kind, pd.CategoricalDtype) else str(kind))
        for name, kind in columns
    ]
    return [type(data.X), str(getattr(data.X, "dtype", "")), types, data.y.dtype.kind, data.y.shape]
