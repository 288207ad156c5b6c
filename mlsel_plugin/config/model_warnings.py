"""Warn, before any fit, of a candidate or a column that would make the delivered model mislead."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from mlsel_plugin.config.candidates import Candidate
from mlsel_plugin.data.leaks import MOST_ROWS, Finding
from mlsel_plugin.models.columns import READ_AS_GAPS
from mlsel_plugin.plan.plan import Plan, Recipe, last_step
from mlsel_plugin.search.samplers import quiet_optuna

EVALUATE = "To score a finished model, give mlsel.evaluate rows that it has not seen."


def fitted_candidates(plan: Plan, given: Mapping[str, Candidate | BaseEstimator] | None) -> Iterator[Finding]:
    """Find candidates that were fitted before the study."""
    for name, recipe in plan.recipes.items():
        candidate = (given or {}).get(name)
        if _has_frozen_part(recipe):
            yield Finding(
                "fitted_candidate",
                f'"{name}" holds a FrozenEstimator, which is never fitted again. If it was trained on any of '
                f"these rows, its scores are too good. {EVALUATE}",
            )
        elif _is_fitted(candidate.model if isinstance(candidate, Candidate) else candidate):
            yield Finding(
                "fitted_candidate",
                f'"{name}" is fitted already, and the study fits fresh copies of it. The scores are of its '
                f"settings, not of that model. {EVALUATE}",
            )


def words_like_gaps(plan: Plan) -> Iterator[Finding]:
    """Find columns whose categories pandas.read_csv would merge with their gaps, or with each other."""
    if not hasattr(plan.data.X, "columns"):
        return
    for name, column in plan.data.frame.head(MOST_ROWS).items():
        if column.dtype.kind != "O":
            continue
        labels = {label for label in column.dropna().tolist() if isinstance(label, str)}
        words = [f'"{word}"' for word in sorted(labels & READ_AS_GAPS)]
        if len(kinds := words + (["gaps"] if column.isna().any() else [])) > 1:
            yield Finding(
                "gap_or_category",
                f'The column "{name}" holds {" and ".join(kinds)}, which the model keeps apart, and which '
                "pandas.read_csv makes one. Read new rows with keep_default_na=False, or use mlsel predict.",
            )


def _has_frozen_part(recipe: Recipe) -> bool:
    with quiet_optuna():
        choices = [value for values in recipe.space.examples() for value in values.values()]
    models = [model for model in (recipe.model, *choices) if isinstance(model, BaseEstimator)]
    return any(isinstance(part, FrozenEstimator) for m in models for part in (m, *m.get_params().values()))


def _is_fitted(model: BaseEstimator | str | None) -> bool:
    """A model that needs no fit, or that always says it is fitted, does not count."""
    with suppress(Exception):  # NotFittedError, or whatever a user's class raises
        check_is_fitted(last := last_step(model)[1])
        with suppress(Exception):
            check_is_fitted(clone(last))
            return False
        return True
    return False
