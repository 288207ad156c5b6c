"""From data and settings to a checked plan."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import optuna
import pandas as pd
import sklearn

from mlsel_plugin.config.blending import check_blend, with_blend
from mlsel_plugin.config.checks import (
    check_plan,
    check_positive,
    check_weights_count,
    idle_pruner,
    rare_classes,
)
from mlsel_plugin.config.feature_sets import in_use, named_by_baseline, unused_columns
from mlsel_plugin.config.metrics import default_metric, metrics_of, task_of_metric
from mlsel_plugin.config.models import (
    baseline_recipe,
    check_tables,
    has_preset,
    named_candidates,
    preset_candidates,
    recipes_of,
    task_of_candidates,
    with_preset,
)
from mlsel_plugin.config.parts import check_parts, frozen_parts
from mlsel_plugin.config.presets import QUICK, cheapest_protocol
from mlsel_plugin.config.recipes import SAMPLERS, with_named_trials, with_own_steps_first
from mlsel_plugin.config.settings import Settings, checked
from mlsel_plugin.data.copies import find_copies
from mlsel_plugin.data.dataset import ROW_ORDER, Dataset, Inputs, as_columns, check_index, make_dataset
from mlsel_plugin.data.files.typed_columns import check_spellings
from mlsel_plugin.data.leaks import Finding, target_leaks
from mlsel_plugin.data.question import assumption, question
from mlsel_plugin.data.shuffling import ShuffleCheck, check_shuffling
from mlsel_plugin.data.side_columns import with_subgroups
from mlsel_plugin.data.splitting.protocols import Holdout, NestedCV, Protocol, count_inner_splits, draw
from mlsel_plugin.data.splitting.sharing import SHARED
from mlsel_plugin.data.splitting.splits import Folding
from mlsel_plugin.data.text import count
from mlsel_plugin.errors import MlselError, at, one_line, suggest, under
from mlsel_plugin.features import with_steps
from mlsel_plugin.features.gate import bounds_of
from mlsel_plugin.record.formats.presets import FIRST_PORTFOLIO
from mlsel_plugin.record.summary import Setup
from mlsel_plugin.search.fitting.stages import has_row_values
from mlsel_plugin.search.plan.plan import Plan, Recipe
from mlsel_plugin.search.samplers import check_packages, missing_package, quiet_optuna
from mlsel_plugin.stats.metrics.costs import COST, read_costs

PRUNERS: dict[str, Any] = {
    "median": lambda: optuna.pruners.MedianPruner(n_startup_trials=4, n_warmup_steps=1),
    "wilcoxon": optuna.pruners.WilcoxonPruner,
}


@dataclass(frozen=True)
class Study:
    """A plan, with all that its record needs."""

    name: str
    plan: Plan
    settings: Settings
    assumptions: list[str]
    findings: list[Finding]
    shuffle_checks: list[ShuffleCheck]

    @property
    def optional(self) -> list[str]:
        """The preset's further candidates, which a time budget takes in this order while it lasts."""
        settings = self.settings
        if settings.time_budget is None:
            return []
        asked = [*QUICK, *named_candidates(settings.candidates)]
        asked += settings.trials if isinstance(settings.trials, dict) else ()
        return [name for name in self.plan.recipes if name not in asked]

    def with_recipes(self, recipes: dict[str, Recipe]) -> Self:
        """Return the study of these candidates."""
        before, now = _naming(self.plan.recipes), _naming(recipes)
        assumptions = [now if each == before else each for each in self.assumptions]
        return replace(self, plan=replace(self.plan, recipes=recipes), assumptions=assumptions)


@dataclass(frozen=True)
class _Terms:
    """All that planning does otherwise for a resumed study, which keeps what was settled when it began."""

    is_new: bool
    """Only a new study is asked questions, or refused for what might be a mistake."""
    shares_folds: bool
    """Unless the protocol says otherwise."""
    cheapens_protocol: bool
    """Where rows are plentiful, and the user gave none."""
    keeps_copies_together: bool
    has_first_presets: bool
    positive: Any = None
    """The positive class, unless the settings name one."""

    @classmethod
    def of(cls, settings: Settings, begun: Setup | None) -> Self:
        is_open = has_preset(settings) and settings.protocol is None
        if begun is None:
            return cls(
                is_new=True,
                shares_folds=has_preset(settings),
                cheapens_protocol=is_open,
                keeps_copies_together=True,
                has_first_presets=False,
            )
        return cls(
            is_new=False,
            shares_folds=begun.protocol.get("inner") == SHARED,
            cheapens_protocol=is_open and begun.preset_version >= FIRST_PORTFOLIO,
            keeps_copies_together=bool(begun.data.copies),
            has_first_presets=begun.preset_version <= 1,
            positive=begun.data.positive,
        )


def prepare(inputs: Inputs, settings: Settings, begun: Setup | None = None) -> Study:
    """Check the data and the settings, and return the study with its plan and early warnings.

    A resumed study gives the setup with which it has `begun`.
    """
    settings = with_preset(settings, begun)
    terms = _Terms.of(settings, begun)
    settings = with_blend(settings, begun)
    with quiet_optuna():
        plan = _plan(inputs, settings, terms, begun)
    if settings.register_as and not settings.log_model:
        raise MlselError(
            "register: Only a logged model can be registered. Set log_model, or remove register."
        )
    if settings.time_budget and settings.permutations:
        raise MlselError(
            "time_budget: Each permutation repeats the whole search, so give trials in its place."
        )
    name = "study" if inputs.name == "data" else inputs.name
    assumptions = begun.assumptions if begun else list(_assumptions(plan, settings))
    leaks = list(target_leaks(in_use(plan), named_by_baseline(plan)))
    if leaks and terms.is_new and bounds_of(dict(settings)["require"]) is not None:
        raise MlselError(f"require: A leak would pass any bound. {leaks[0].message}")
    findings = [
        *leaks,
        *rare_classes(plan),
        *idle_pruner(plan),
        *frozen_parts(plan, is_resumed=not terms.is_new),
    ]
    shuffle_checks = _shuffle_checks(inputs, plan, may_ask=terms.is_new)
    if inputs.groups is not False and inputs.time is not False:
        assumptions += filter(None, map(assumption, shuffle_checks))
    return Study(settings.name or name, plan, settings, assumptions, findings, shuffle_checks)


def _assumptions(plan: Plan, settings: Settings) -> Iterator[str]:
    """Yield, in words, what mlsel decided because the user did not."""
    data = plan.data
    said = settings.task or task_of_candidates(named_candidates(settings.candidates))
    if not (said or task_of_metric(settings)):
        yield f"task {data.task}, from the target's values"
    if settings.metric is None:
        yield f"metric {plan.metric.name}"
    if data.dropped:
        yield f"{count(len(data.dropped), 'row')} with no target left out"
    if settings.preset:
        yield _naming(plan.recipes)
    if has_preset(settings) and settings.protocol is None and cheapest_protocol(data) != NestedCV():
        protocol = plan.protocol
        cheaper = "a holdout" if isinstance(protocol, Holdout) else f"{len(plan.folding.outer)} outer folds"
        yield f"{cheaper}, which is enough for {len(data):,} rows"
    if settings.positive is None and data.positive is not None:
        yield f'positive class "{data.positive}"'
    time = data.names.get("time")
    if time not in (None, ROW_ORDER) and hasattr(data.X, "columns") and time not in data.X.columns:
        yield f'"{time}" orders the rows, but is no feature unless you list it as one'


def _naming(recipes: dict[str, Recipe]) -> str:
    return f"candidates {', '.join(recipes)}"


def _shuffle_checks(inputs: Inputs, plan: Plan, may_ask: bool) -> list[ShuffleCheck]:
    """Measure whether shuffled folds flatter. If they do, ask, unless shuffling is already settled."""
    if not plan.protocol.is_built_in:
        return []
    checks = check_shuffling(in_use(plan), unused_columns(inputs, plan), plan.seed)
    flattering = [check for check in checks if check.flatters]
    is_settled = inputs.groups is False or inputs.time is False
    if flattering and may_ask and not is_settled:
        style = "command" if inputs.is_from_file else "python"
        raise MlselError(question(flattering, style, has_copies=plan.data.copies is not None))
    return checks


def _with_copies(data: Dataset, inputs: Inputs, protocol: Protocol) -> Dataset:
    """Copies stay together wherever mlsel would shuffle single rows."""
    shuffles_rows = protocol.is_built_in and inputs.groups is None and data.time is None
    return replace(data, copies=find_copies(data)) if shuffles_rows else data


def _plan(inputs: Inputs, settings: Settings, terms: _Terms, begun: Setup | None) -> Plan:
    candidates = named_candidates(settings.candidates)
    task = settings.task or task_of_candidates(candidates) or task_of_metric(settings)
    data = make_dataset(inputs, task, settings.positive, settings.drop_missing_target)
    if terms.is_new:
        check_spellings(as_columns("y", _target(inputs)).iloc[:, 0].rename(data.names["y"]))
    if settings.positive is None and data.is_binary and terms.positive in np.asarray(data.classes).tolist():
        data = replace(data, positive=terms.positive)
    data = with_subgroups(data, inputs, settings.subgroups)

    _check_sampler(settings.sampler)
    candidates = preset_candidates(settings, data, begun) | candidates
    candidates = with_named_trials(candidates, settings)
    check_tables(candidates, data, settings.max_width, checks_spellings=terms.is_new)
    recipes, examples = recipes_of(candidates, data, settings)

    if terms.keeps_copies_together:
        data = _with_copies(data, inputs, _protocol(settings))
    passes = 1 + settings.permutations
    fits_per_split = sum(recipe.trials for recipe in recipes.values()) * passes
    protocol, folding = _splits(data, settings, terms, fits_per_split)

    with under("baseline"):
        baseline = baseline_recipe(inputs, data, folding, settings)
    with at("costs"):
        costs = None if settings.costs is None else read_costs(settings.costs, data.classes, data.positive)
    default = COST if costs else default_metric(settings, data, folding, examples)
    metrics = metrics_of(settings, default, data.y.ndim > 1, costs)
    if not all(metric.source for metric in metrics):
        data = replace(data, index=_target_index(inputs, data))

    plan = Plan(
        data,
        recipes,
        protocol,
        folding,
        metrics,
        costs=costs,
        pruner=_pruner(settings.pruner),
        sklearn_config=sklearn.get_config(),
        baseline=baseline,
        **settings.for_plan(),
    )
    plan = with_steps(plan, settings.recorded() | {"costs": costs})
    _check_fits(plan.n_fits * passes, settings)
    check_plan(plan, examples)
    check_blend(plan, examples)
    if terms.is_new:
        _check_fit_params(inputs, plan)
        check_positive(plan, settings)
        check_weights_count(plan)
        check_parts(plan, names_positive=settings.positive is not None)
    return plan if terms.has_first_presets else with_own_steps_first(plan)


def _splits(
    data: Dataset, settings: Settings, terms: _Terms, fits_per_split: int
) -> tuple[Protocol, Folding]:
    """Draw the splits. Folds that the user left open adapt to the groups and times that there are."""
    given = cheapest_protocol(data) if terms.cheapens_protocol else _protocol(settings)
    protocols = [given.settled(terms.shares_folds)]
    if data.groups is not None or data.time is not None:
        protocols += given.smaller()
    refusals = []
    for protocol in protocols:
        splits = count_inner_splits(protocol, data, settings.seed, limit=settings.max_fits // fits_per_split)
        _check_fits(splits * fits_per_split, settings)
        try:
            return protocol, draw(protocol, data, settings.seed)
        except MlselError as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _check_fit_params(inputs: Inputs, plan: Plan) -> None:
    """Refuse a value for each row whose index does not pair it with the rows of X."""
    recipes = {f"candidates.{name}": recipe for name, recipe in plan.recipes.items()}
    if plan.baseline:
        recipes["baseline"] = plan.baseline
    for key, recipe in recipes.items():
        for name, values in recipe.fit_params.items():
            if has_row_values(values, plan.data):
                with at(f"{key}.fit_params"):
                    check_index(inputs.X, values, name)


def _target(inputs: Inputs) -> Any:
    return inputs.X[inputs.y] if isinstance(inputs.y, str) else inputs.y


def _target_index(inputs: Inputs, data: Dataset) -> pd.Index | None:
    target = _target(inputs)
    return target.index.delete(list(data.dropped)) if isinstance(target, pd.Series) else None


def _protocol(settings: Settings) -> Protocol:
    protocol = NestedCV() if settings.protocol is None else settings.protocol
    if not isinstance(protocol, Protocol):
        raise MlselError("protocol: Give mlsel.NestedCV(), mlsel.Holdout() or mlsel.KFoldCV().")
    return protocol


def _check_sampler(sampler: Any) -> None:
    if isinstance(sampler, str):
        if sampler not in SAMPLERS:
            raise MlselError(f'sampler: There is no sampler "{sampler}". {suggest(sampler, SAMPLERS)}')
        return
    remedy = "Each search needs its own: give a function such as lambda seed: TPESampler(seed=seed)."
    try:
        made = sampler(0)
    except ImportError as error:
        raise MlselError(missing_package(error)) from None
    except Exception as error:
        raise MlselError(f"sampler: It makes no sampler from a seed ({one_line(error)}). {remedy}") from None
    if not isinstance(made, optuna.samplers.BaseSampler):
        raise MlselError(f"sampler: It returns no Optuna sampler. {remedy}")
    check_packages(made)


def _pruner(given: Any) -> Any:
    if isinstance(given, str) and given in PRUNERS:
        return PRUNERS[given]()
    if given is None or isinstance(given, optuna.pruners.BasePruner):
        return given
    raise MlselError(f'pruner: {given!r} cannot be used. Give "median", "wilcoxon" or an Optuna pruner.')


def _check_fits(fits: int, settings: Settings) -> None:
    if fits > settings.max_fits:
        raise MlselError(
            f"The study plans {min(fits, 10**18):,} fits or more, and the limit is {settings.max_fits:,}. "
            "Use fewer trials, folds or permutations, or raise max_fits."
        )


def study_of(
    X: Any,
    y: Any,
    groups: Any = None,
    time: Any = None,
    sample_weight: Any = None,
    id: Any = None,
    begun: Setup | None = None,
    **settings: Any,
) -> Study:
    """Check the arguments of `mlsel.run`, and plan the study."""
    return prepare(Inputs(X, y, groups, time, sample_weight, ids=id), checked(Settings, settings), begun)
