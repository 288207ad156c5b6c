"""The settings of a study, checked in one way for Python and for the study file."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from mlsel_plugin.errors import MlselError, suggest
from mlsel_plugin.text import shorten

Model = TypeVar("Model", bound=BaseModel)


def _as_text(value: Any) -> Any:
    """YAML reads 2024 and 2024-01-31 as a number and a date, also where they are names."""
    return value if value is None or isinstance(value, list | dict) else str(value)


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Give a number, not true or false")
    return value


Text = Annotated[str, BeforeValidator(_as_text)]
Whole = Annotated[int, BeforeValidator(_not_a_flag)]
Task = Literal["regression", "classification"]


class Checked(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)


class Options(Checked):
    """The settings that are plain values."""

    name: Text | None = Field(None, min_length=1)
    """The name of the study run."""
    trials: Whole | None = Field(None, ge=1)
    """Trials in each search. By default a space of lists is walked whole, and any other gets 30."""
    batch: Whole = Field(4, ge=1)
    """Trials asked for at once. It changes which θ are proposed, which the number of workers never does."""
    rule: Literal["best", "one_se"] = "best"
    """Choose the best trial, or the simplest within one standard error of it."""
    final: Literal["refit", "best_fold", "average"] = "refit"
    """The kind of model that is assessed and delivered."""
    seed: Whole = Field(0, ge=0, lt=2**32)
    oracle: bool = False
    """Also score every θ on the test rows, after the choice, and report the regret."""
    permutations: Whole = Field(0, ge=0)
    """Repeat the whole procedure this many times on shuffled targets, for a p-value."""
    margin: float | None = Field(None, ge=0)
    """The difference within which two candidates are practically equal. By default 1% of the estimate."""
    drop_missing_target: bool = False
    """Leave out the rows that have no target, and count them."""
    n_jobs: Whole = Field(-1, le=4096)
    """Worker processes. -1 is one for each core, and 1 fits in this process."""
    threads: Whole = Field(1, ge=1, le=4096)
    """BLAS and OpenMP threads for each fit."""
    fit_timeout: float | None = Field(None, gt=0)
    """Seconds after which a fit is stopped, and fails its trial."""
    shortcuts: bool = True
    """Share work between fits where that changes no score."""
    progress: bool | None = None
    """Show a progress bar. By default only in a terminal or a notebook."""
    max_fits: Whole = Field(1_000_000, ge=1)
    """Refuse a study that plans more fits."""
    max_width: Whole = Field(25_000, ge=1)
    """Refuse a table that automatic preprocessing would make wider."""
    tags: dict[Text, Text] | None = None
    """Tags for the study run."""
    tracking_uri: Text | None = None
    experiment: Text | None = Field(None, min_length=1, max_length=480)
    trials_experiment: Text | None = Field(None, min_length=1, max_length=500)
    """The experiment for trial and fit runs. By default "<experiment> (trials)"."""
    detail: Literal["fit", "trial", "fold"] = "fit"
    """The deepest level that gets runs."""
    log_model: bool = True
    register_as: bool | str | None = Field(None, alias="register")
    """A name in the model registry for the delivered model. With true, the study's name."""
    report: bool = True
    log_rows: bool = True
    """With false, no row's values reach the server."""

    @field_validator("n_jobs")
    @classmethod
    def _some_worker(cls, value: int) -> int:
        if value == 0:
            raise ValueError("Give 1 or more, or -1 for every core")
        return value


class Settings(Options):
    """With the settings that may be objects, which planning checks."""

    candidates: Any = None
    protocol: Any = None
    sampler: Any = "auto"
    pruner: Any = None
    metric: Any = None
    metrics: Any = None
    scheduler: Any = None
    task: Task | None = None
    positive: Any = None


def checked(model: type[Model], values: Any) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise MlselError(_explain(problems[0], model, values)) from None


def _explain(problem: Mapping[str, Any], model: type[BaseModel], values: Any) -> str:
    path = []
    for step in problem["loc"]:  # it also names the members of unions, which are no keys
        if isinstance(values, dict | list) and step in (
            values if isinstance(values, dict) else range(len(values))
        ):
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


def _keys_at(model: Any, path: tuple[Any, ...]) -> list[str]:
    for step in path:
        pending = [model.model_fields[step].annotation] if step in model.model_fields else []
        while pending:
            kind = pending.pop()
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                model = kind
            pending += get_args(kind)
    return [field.alias or name for name, field in model.model_fields.items()]
