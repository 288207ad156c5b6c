"""From data and settings to a checked plan."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import optuna
import pandas as pd
import sklearn

from mlsel_plugin.config.candidates import Candidate
from mlsel_plugin.config.checks import (
    check_plan,
    check_positive,
    check_weights_count,
    example_models,
    idle_pruner,
    rare_classes,
    task_of,
)
from mlsel_plugin.config.feature_sets import feature_positions, in_use, unused_columns
from mlsel_plugin.config.own_baseline import baseline_recipe
from mlsel_plugin.config.parts import check_parts, frozen_parts
from mlsel_plugin.config.presets import preset_candidates
from mlsel_plugin.config.recipes import (
    MOST_BUDGETED_TRIALS,
    SAMPLERS,
    estimator_of,
    make_recipe,
    with_named_trials,
    with_own_steps_first,
)
from mlsel_plugin.config.settings import Settings, checked
from mlsel_plugin.data.copies import find_copies
from mlsel_plugin.data.dataset import Dataset, Inputs, as_columns, make_dataset
from mlsel_plugin.data.files.typed_columns import check_spellings, check_typed_column
from mlsel_plugin.data.leaks import Finding, target_leaks
from mlsel_plugin.data.question import question
from mlsel_plugin.data.shuffling import ShuffleCheck, check_shuffling
from mlsel_plugin.data.side_columns import with_subgroups
from mlsel_plugin.data.splitting.protocols import NestedCV, Protocol, count_inner_splits, draw
from mlsel_plugin.data.splitting.sharing import SHARED
from mlsel_plugin.data.splitting.splits import Folding
from mlsel_plugin.data.text import count
from mlsel_plugin.errors import MlselError, at, one_line, suggest, under
from mlsel_plugin.features import with_steps
from mlsel_plugin.models.preprocessing import encoded_width
from mlsel_plugin.record.summary import Setup
from mlsel_plugin.search.plan.plan import Plan
from mlsel_plugin.search.samplers import check_packages, missing_package, quiet_optuna
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.costs import COST, Costs, cost_source, read_costs
from mlsel_plugin.stats.metrics.scorers import make_metric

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


def prepare(inputs: Inputs, settings: Settings, begun: Setup | None = None) -> Study:
    """Check the data and the settings, and return the study with its plan and early warnings.

    A resumed study gives the setup with which it has `begun`. It keeps what was settled then.
    """
    with quiet_optuna():
        plan = _plan(inputs, settings, begun)
    data = plan.data
    if settings.register_as and not settings.log_model:
        raise MlselError(
            "register: Only a logged model can be registered. Set log_model, or remove register."
        )
    if settings.time_budget and settings.permutations:
        raise MlselError(
            "time_budget: Each permutation repeats the whole search, so give trials in its place."
        )
    assumptions = []
    if settings.task is None and settings.candidates is None and not _task_of_metric(settings):
        assumptions.append(f"task {data.task}, from the target's values")
    if settings.metric is None:
        assumptions.append(f"metric {plan.metric.name}")
    if data.dropped:
        assumptions.append(f"{count(len(data.dropped), 'row')} with no target left out")
    if settings.candidates is None:
        assumptions.append(f"candidates {', '.join(plan.recipes)}")
    if settings.positive is None and data.positive is not None:
        assumptions.append(f'positive class "{data.positive}"')
    if (time := data.names.get("time")) and time not in getattr(data.X, "columns", [time]):
        assumptions.append(f'"{time}" orders the rows, but is no feature unless you list it as one')
    findings = [
        *target_leaks(in_use(plan)),
        *rare_classes(plan),
        *idle_pruner(plan),
        *frozen_parts(plan, is_resumed=begun is not None),
    ]
    return Study(
        settings.name or ("study" if inputs.name == "data" else inputs.name),
        plan,
        settings,
        assumptions,
        findings,
        _shuffle_checks(inputs, plan, is_resumed=begun is not None),
    )


def _shuffle_checks(inputs: Inputs, plan: Plan, is_resumed: bool) -> list[ShuffleCheck]:
    """Measure whether shuffled folds flatter. If they do, ask, unless shuffling is already settled."""
    if not plan.protocol.is_built_in:
        return []
    checks = check_shuffling(in_use(plan), unused_columns(inputs, plan), plan.seed)
    flattering = [check for check in checks if check.flatters]
    is_settled = is_resumed or inputs.groups is False or inputs.time is False
    if flattering and not is_settled:
        raise MlselError(question(flattering, "command" if inputs.is_from_file else "python"))
    return checks


def _with_copies(data: Dataset, inputs: Inputs, protocol: Protocol, begun: Setup | None) -> Dataset:
    """Copies stay together wherever mlsel would shuffle single rows."""
    shuffles_rows = protocol.is_built_in and inputs.groups is None and data.time is None
    if not shuffles_rows or (begun and not begun.data.copies):
        return data
    return replace(data, copies=find_copies(data))


def _plan(inputs: Inputs, settings: Settings, begun: Setup | None) -> Plan:
    candidates = _candidates(settings.candidates)
    data = make_dataset(
        inputs,
        settings.task or _task(candidates) or _task_of_metric(settings),
        settings.positive,
        settings.drop_missing_target,
    )
    if begun is None:
        target = inputs.X[inputs.y] if isinstance(inputs.y, str) else inputs.y
        check_spellings(as_columns("y", target).iloc[:, 0].rename(data.names["y"]))
    data = with_subgroups(data, inputs, settings.subgroups)
    _check_sampler(settings.sampler)
    recipes, examples, checked_sets = {}, {}, set()
    trials = settings.trials if isinstance(settings.trials, int) else None
    trials = trials or (MOST_BUDGETED_TRIALS if settings.time_budget else None)
    candidates = with_named_trials(candidates or _default_candidates(settings, data, trials, begun), settings)
    for name, candidate in candidates.items():
        with under(f"candidates.{name}"):
            columns = feature_positions(candidate, data, is_pairwise=False)
        if candidate.preprocess == "auto" and columns not in checked_sets:
            _check_table(data.only(columns), settings.max_width, is_new=begun is None)
            checked_sets.add(columns)
    for name, candidate in candidates.items():
        with under(f"candidates.{name}"):
            recipes[name] = make_recipe(candidate, data, settings)
            examples[name] = example_models(recipes[name])
    protocol = _protocol(settings, begun)
    data = _with_copies(data, inputs, protocol, begun)
    passes = 1 + settings.permutations
    fits_per_split = sum(recipe.trials for recipe in recipes.values()) * passes
    n_splits = count_inner_splits(protocol, data, settings.seed, limit=settings.max_fits // fits_per_split)
    _check_fits(n_splits * fits_per_split, settings)
    folding = draw(protocol, data, settings.seed)
    with under("baseline"):
        baseline = baseline_recipe(inputs, data, folding, settings)
    with at("costs"):
        costs = None if settings.costs is None else read_costs(settings.costs, data.classes, data.positive)
    default_metric = (
        COST if costs else _default_metric(data, folding, examples, bool(settings.recorded()["calibrate"]))
    )
    metrics = _metrics(settings, default_metric, data.y.ndim > 1, costs)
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
    if begun is None:
        check_positive(plan, settings)
        check_weights_count(plan)
        check_parts(plan, names_positive=settings.positive is not None)
    if begun is None or begun.preset_version > 1:
        plan = with_own_steps_first(plan)
    return plan


def _target_index(inputs: Inputs, data: Dataset) -> pd.Index | None:
    target = inputs.X[inputs.y] if isinstance(inputs.y, str) else inputs.y
    return target.index.delete(list(data.dropped)) if isinstance(target, pd.Series) else None


def _protocol(settings: Settings, begun: Setup | None) -> Protocol:
    """A study that names no candidates shares its folds, unless it says otherwise."""
    protocol = NestedCV() if settings.protocol is None else settings.protocol
    if not isinstance(protocol, Protocol):
        raise MlselError("protocol: Give mlsel.NestedCV(), mlsel.Holdout() or mlsel.KFoldCV().")
    return protocol.settled(
        shares=begun.protocol.get("inner") == SHARED if begun else settings.candidates is None
    )


def _candidates(given: Any) -> dict[str, Candidate]:
    if given is None:
        return {}
    if not (isinstance(given, Mapping) and given and all(isinstance(name, str) and name for name in given)):
        raise MlselError(
            'candidates: Give at least one, each with a name: {"ridge": Candidate(Ridge(), ...)}.'
        )
    return {name: each if isinstance(each, Candidate) else Candidate(each) for name, each in given.items()}


def _task(candidates: dict[str, Candidate]) -> str | None:
    tasks = []
    for name, candidate in candidates.items():
        with under(f"candidates.{name}"):
            tasks.append(task_of(estimator_of(candidate)))
    return next(filter(None, tasks), None)


def _asked_metric(settings: Settings) -> Metric | None:
    """Return the metric that chooses, if the user named one that needs no costs."""
    if settings.metric is None or (isinstance(settings.metric, str) and settings.metric == COST):
        return None
    with at("metric"):
        return make_metric(settings.metric)


def _task_of_metric(settings: Settings) -> str | None:
    metric = _asked_metric(settings)
    return "regression" if metric and metric.task == "regression" else None


def _default_candidates(
    settings: Settings, data: Dataset, trials: int | None, begun: Setup | None
) -> dict[str, Candidate]:
    metric = _asked_metric(settings)
    suits_metric = begun is None or begun.preset_version > 1
    return preset_candidates(
        settings.preset, data, trials, metric.objective if metric and suits_metric else None
    )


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


def _default_metric(data: Dataset, folding: Folding, examples: dict[str, list[Any]], calibrates: bool) -> str:
    if data.task == "regression":
        return "mse" if any(len(split.held) < 2 for _, _, split in folding) else "rmse"
    has_proba = all(hasattr(model, "predict_proba") for models in examples.values() for model in models)
    return "log_loss" if (has_proba or calibrates) and data.y.ndim == 1 else "accuracy"


def _metrics(settings: Settings, default: str, several_targets: bool, costs: Costs | None) -> list[Metric]:
    def made(given: Any, name: str | None) -> Metric:
        is_cost = costs and isinstance(given, str) and given == COST
        return make_metric(cost_source(costs) if costs and is_cost else given, name, several_targets)

    with at("metric"):
        first = made(default if settings.metric is None else settings.metric, None)
    given = settings.metrics or []
    if isinstance(given, Mapping):
        named: list[tuple[str | None, Any]] = [(str(name), each) for name, each in given.items()]
    else:
        named = [(None, each) for each in (given if isinstance(given, list | tuple) else [given])]
    named += [(None, COST)] if costs else []
    metrics, sources = {first.name: first}, {first.name: settings.metric}
    with at("metrics"):
        for name, each in named:
            metric = made(each, name)
            is_same = each is sources.get(metric.name) or (isinstance(each, str) and name in (None, each))
            if metric.name in metrics and not is_same:
                raise MlselError(
                    f'Two metrics are named "{metric.name}". Name them apart: {{"name": scorer}}.'
                )
            metrics.setdefault(metric.name, metric)
            sources.setdefault(metric.name, each)
    if costs and metrics[COST].source != cost_source(costs):
        raise MlselError('metrics: With costs, "cost" is their metric. Give your scorer another name.')
    return list(metrics.values())


def _check_fits(fits: int, settings: Settings) -> None:
    if fits > settings.max_fits:
        raise MlselError(
            f"The study plans {min(fits, 10**18):,} fits or more, and the limit is {settings.max_fits:,}. "
            "Use fewer trials, folds or permutations, or raise max_fits."
        )


def _check_table(data: Dataset, most: int, is_new: bool) -> None:
    if data.frame is None:
        return
    for _, column in data.frame.items():
        check_typed_column(column)
        if is_new:
            check_spellings(column)
    if (width := encoded_width(data.frame)) > most:
        raise MlselError(
            f"Encoded, the table would have up to {width:,} columns, and the limit is {most:,}. Drop some "
            "columns, or raise max_width."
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
