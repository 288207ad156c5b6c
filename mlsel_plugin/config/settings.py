"""The declaration of every setting. Python calls and study files are both checked against it.

To add a setting, declare it in `Options` (or in `DataOptions`, if its key goes under `data`), add a keyword
to `mlsel.run`, and use it. Its docstring here is its text in `help(mlsel.run)` and in the JSON Schema. The
journal keeps it, and a field of `Plan` with the same name receives it. A feature declares its own settings.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from datetime import timedelta
from enum import Enum, auto
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar, get_args

import pandas as pd
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    create_model,
    field_validator,
)

from mlsel_plugin.data.text import shorten
from mlsel_plugin.errors import MlselError, suggest
from mlsel_plugin.features import FEATURES
from mlsel_plugin.search.plan.plan import Plan

Model = TypeVar("Model", bound=BaseModel)
T = TypeVar("T")


class Mark(Enum):
    """What is special about a setting."""

    RECORDED = auto()
    """It is stored in the study's record and logged as a param, and must not change on resuming."""
    OBJECT = auto()
    """It may be any Python object. A study file builds it from a description, and the journal pickles it."""
    NOT_KEPT = auto()
    """The journal does not keep it among the settings."""
    HOW_IT_RUNS = auto()
    """It is about the machines or the limits, so it may be given when a finished study is resumed."""


def _as_text(value: object) -> object:
    """Turn a number or a date into text, because YAML reads names such as 2024 and 2024-01-31 as those."""
    return value if value is None or isinstance(value, list | dict) else str(value)


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("Give a number, not true or false")
    return value


def _in_seconds(value: object) -> object:
    """Read a time such as "90s", "10m" or "1h 30min"."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    if not isinstance(value, str) or re.fullmatch(r"[\d.]+", value.strip()):
        return _not_a_flag(value)
    with suppress(ValueError):
        if re.fullmatch(r"(\s*[\d.]+\s*(?!ms)[hms][a-z]*\s*)+", value.lower()):  # pandas takes far more forms
            return pd.Timedelta(re.sub(r"(?<=sec|min)s\b", "", value.lower())).total_seconds()
    raise ValueError('Give seconds, or a time such as "90s", "10m" or "1.5h"')


Text = Annotated[str, BeforeValidator(_as_text)]
Whole = Annotated[int, BeforeValidator(_not_a_flag)]
Count = Annotated[Whole, Field(ge=1)]
Seconds = Annotated[float, BeforeValidator(_in_seconds, json_schema_input_type=float | str), Field(gt=0)]
Task = Literal["regression", "classification"]
Recorded = Annotated[T, Mark.RECORDED]
HowItRuns = Annotated[T, Mark.HOW_IT_RUNS]
Object = Annotated[Any, Mark.OBJECT]  # planning checks it


class Checked(BaseModel):
    """A frozen model that refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)


class DataOptions(Checked):
    """The settings that a study file has under `data`."""

    task: Task | None = None
    """Either "regression" or "classification". By default the models decide, or else the target."""
    positive: Object = None
    """The positive one of two classes. By default 1, true or yes. Otherwise mlsel asks where it matters."""
    subgroups: Object = None
    """Columns by which to break the score down: a list of names, or {name: one value for each row}."""


class Options(Checked):
    """The settings that a study file has at its top level."""

    candidates: Annotated[Object, Mark.NOT_KEPT] = None
    """The models to choose from, as {name: Candidate}. By default those of the preset."""
    preset: Literal["quick", "thorough"] | None = None
    """Ready-made candidates, to which `candidates` are added: "quick" or "thorough". A study that names none
    gets "quick"."""
    blend: Recorded[bool | None] = None
    """Deliver a weighted mean of the candidates. By default on only with a preset."""
    protocol: Object = None
    """How the rows are split: NestedCV(), Holdout() or KFoldCV(). By default nested, with 5 outer folds. A
    preset takes a cheaper one for a large table."""
    trials: Count | dict[Text, Count] | None = None
    """Trials in each search, or {candidate: trials}. By default every point of a space of lists, or else
    30."""
    time_budget: Recorded[Seconds | None] = None
    """The time for the whole study: seconds, or text such as "10m"."""
    reuse: HowItRuns[Text | None] = None
    """The run id of an earlier study, whose fits need not be made again."""
    sampler: Object = "auto"
    """What proposes θ: "tpe", "random", "grid", or a function from a seed to an Optuna sampler. "auto" is a
    grid if `trials` covers the space, or else TPE."""
    pruner: Object = None
    """What stops poor trials early: "median", "wilcoxon" or an Optuna pruner."""
    batch: Recorded[Whole] = Field(4, ge=1)
    """How many trials a search proposes at once."""
    rule: Recorded[Literal["best", "one_se"]] = "best"
    """Choose the best trial ("best"), or the simplest within one standard error of it ("one_se")."""
    final: Recorded[Literal["refit", "best_fold", "average"]] = "refit"
    """Which model is tested and delivered: a new fit on all training rows ("refit"), the best inner fold's
    ("best_fold"), or the average of the inner folds' ("average")."""
    seed: Recorded[Whole] = Field(0, ge=0, lt=2**32)
    """The seed of the splits, the samplers, and every random_state that is left None."""
    metric: Object = None
    """The metric that chooses: a name or a scorer. By default "rmse" or "log_loss", or "accuracy" if a
    candidate gives no probabilities."""
    metrics: Object = None
    """More metrics to report: a list of names, or {name: scorer}."""
    costs: Object = None
    """What each mistake costs: {"fp": 1, "fn": 5}, or {true class: {predicted class: cost}}. The metric
    "cost" then chooses by default."""
    interval: Recorded[Literal["auto", "folds"]] = "auto"
    """How intervals and paired tests are computed: "auto", or "folds" for the folds' scores alone."""
    margin: Recorded[float | None] = Field(None, ge=0)
    """The difference within which two candidates are practically equal. By default 1% of the estimate."""
    oracle: Recorded[bool] = False
    """Also score every θ on the test rows, after the choice, and report how much the choice lost."""
    permutations: Recorded[Whole] = Field(0, ge=0)
    """Repeat the whole procedure this many times on shuffled targets, for a p-value."""
    baseline: Object = None
    """The model to beat: {"column": name} for a column of predictions, or an estimator. By default the best
    constant."""
    drop_missing_target: bool = False
    """Leave out the rows that have no target, and count them."""
    n_jobs: HowItRuns[Whole] = Field(-1, le=4096)
    """Worker processes. -1 is one for each core, and 1 fits in this process."""
    threads: Recorded[Whole] = Field(1, ge=1, le=4096)
    """BLAS and OpenMP threads for each fit."""
    scheduler: HowItRuns[Object] = None
    """Fit on a Dask cluster: the address of its scheduler, or a client."""
    fit_timeout: HowItRuns[float | None] = Field(None, gt=0)
    """Seconds after which a fit is stopped, and fails its trial."""
    shortcuts: HowItRuns[bool] = True
    """Share work between fits where that changes no score."""
    progress: HowItRuns[bool | None] = None
    """Show a progress bar. By default only in a terminal or a notebook."""
    max_fits: HowItRuns[Whole] = Field(1_000_000, ge=1)
    """Refuse a study that plans more fits than this."""
    max_width: HowItRuns[Whole] = Field(25_000, ge=1)
    """Refuse a table if automatic preprocessing would give it more columns than this."""
    name: Text | None = Field(None, min_length=1)
    """The name of the study run."""
    tags: dict[Text, Text] | None = None
    """Tags for the study run."""
    tracking_uri: Annotated[Text | None, Mark.NOT_KEPT, Mark.HOW_IT_RUNS] = None  # it may hold a password
    """The MLflow tracking store. By default MLflow's own setting."""
    experiment: Text | None = Field(None, min_length=1, max_length=480)
    """The name of the MLflow experiment. By default MLflow's own setting."""
    trials_experiment: Text | None = Field(None, min_length=1, max_length=500)
    """The experiment for trial and fit runs. By default "<experiment> (trials)"."""
    detail: Recorded[Literal["fit", "trial", "fold"]] = "fit"
    """The deepest level that gets MLflow runs: "fit", "trial" or "fold"."""
    log_model: bool = True
    """Log the delivered model."""
    register_as: bool | str | None = Field(None, alias="register")
    """A name in the model registry for the delivered model. With true, the study's name."""
    report: bool = True
    """Log the HTML report."""
    log_rows: Recorded[bool] = True
    """With false, no row's values are logged, except those that the model itself holds."""

    @field_validator("n_jobs")
    @classmethod
    def _some_worker(cls, value: int) -> int:
        if value == 0:
            raise ValueError("Give 1 or more, or -1 for every core")
        return value


if TYPE_CHECKING:

    class FeatureOptions(Checked):
        """The settings that the features declare."""

else:
    FeatureOptions = create_model(
        "FeatureOptions",
        __base__=tuple(feature.options for feature in reversed(FEATURES) if feature.options),
        __cls_kwargs__={"use_attribute_docstrings": False},  # it has no source, and looking for one is slow
    )


class Settings(FeatureOptions, Options, DataOptions):
    """All the settings of one study."""

    @classmethod
    def marked(cls, mark: Mark) -> set[str]:
        """Return the names of the settings that have this mark."""
        names = {name for name, field in cls.model_fields.items() if mark in field.metadata}
        if mark is Mark.RECORDED:
            names |= set(FeatureOptions.model_fields)
        return names

    @classmethod
    def from_record(cls, recorded: Mapping[str, Any]) -> Self:
        """Return the settings that a record holds, with defaults for all others."""
        return cls(**{name: recorded[name] for name in cls.marked(Mark.RECORDED) if name in recorded})

    def recorded(self) -> dict[str, Any]:
        """Return the settings that go in the study's record."""
        return self.model_dump(include=self.marked(Mark.RECORDED))

    def for_plan(self) -> dict[str, Any]:
        """Return the plain settings that `Plan` has a field for."""
        return self.model_dump(include={field.name for field in fields(Plan)} - self.marked(Mark.OBJECT))


def checked(model: type[Model], values: object) -> Model:
    """Validate `values` against a model. Refuse the first problem, with its key and its remedy."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise MlselError(_explain(problems[0], model, values)) from None


def _explain(problem: Mapping[str, Any], model: type[BaseModel], values: Any) -> str:
    path = []
    for step in problem["loc"]:  # skip the steps that name a member of a union
        is_key = isinstance(values, dict) and step in values
        is_position = isinstance(values, list) and step in range(len(values))
        if is_key or is_position:
            path.append(str(step))
            values = values[step]
    place = f"{'.'.join(path)}: " if path else ""
    if problem["type"] == "extra_forbidden":
        keys = _keys_at(model, problem["loc"][:-1])
        return f"{place}There is no such key. {suggest(path[-1], keys)}"
    if problem["type"] == "missing":
        return f'{place}The key "{problem["loc"][-1]}" is missing. Add it.'
    rule = "Give keys and values, as in {key: value}" if problem["type"] == "model_type" else problem["msg"]
    rule = rule.removeprefix("Value error, ").replace("Input should be", "It should be")
    return f"{place}{shorten(repr(problem['input']), 80)} cannot be used. {rule}."


def _keys_at(model: type[BaseModel], path: tuple[str, ...]) -> list[str]:
    """Return the keys of the section at `path`."""
    for step in path:
        pending = [model.model_fields[step].annotation] if step in model.model_fields else []
        while pending:
            kind = pending.pop()
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                model = kind
            pending += get_args(kind)
    return [field.alias or name for name, field in model.model_fields.items()]
