"""The keys of a study file."""

from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from mlsel_plugin.config.settings import Checked, DataOptions, FeatureOptions, Options, Text, Whole
from mlsel_plugin.data.files.options import ReadOptions


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def number_from_text(value: object) -> object:
    """Read a quoted number, such as '3' or '1e-3', as that number. Return any other value as it is."""
    if isinstance(value, str):
        for kind in (int, float):
            with suppress(ValueError):
                return kind(value)
    return value


Folds = Annotated[Any, BeforeValidator(number_from_text)]
Names = Annotated[list[Text], BeforeValidator(_listed, json_schema_input_type=list[str] | str)]


class DataSection(DataOptions):
    """The table, and the role of each column."""

    path: Text = Field(min_length=1)
    """A CSV, TSV, Parquet or xlsx file, relative to this one. Or a data set such as sklearn:diabetes."""
    target: Text | None = None
    """The column to predict."""
    features: Names | None = None
    """By default, every column that has no other role."""
    drop: Names = []
    """Columns that are not features."""
    categorical: Names = []
    """Columns whose numbers are codes."""
    groups: Literal[False] | Text | None = None
    """Rows with one value here stay on one side of every split. With false, all rows are shuffled."""
    time: Literal[False] | Text | None = None
    """Every split trains on the past by this column, or by row_order. With false, rows are shuffled."""
    weight: Text | None = None
    """Weighs each row, in fitting and in scoring."""
    id: Text | None = None
    """Names each row in the predictions. It is never a feature."""
    positive: str | int | float | bool | None = None
    """The positive one of two classes."""
    subgroups: Names | None = None
    """Columns by which to break the score down. Each stays a feature unless it is dropped."""
    read: ReadOptions = ReadOptions()


class ProtocolSection(Checked):
    """How the rows are split."""

    kind: Literal["nested", "holdout", "kfold"] = "nested"
    outer: Folds = None
    """nested: a number of folds, "loo", or a splitter as {class: ..., params: ...}."""
    inner: Folds = None
    """nested: as outer, or "shared" for the other outer folds."""
    select: Literal["inner", "outer"] | None = None
    """nested: the loop that chooses among candidates."""
    folds: Folds = None
    """kfold: as outer."""
    repeats: Whole | None = None
    validation: float | None = None
    """holdout: a fraction of all rows."""
    test: float | None = None
    """holdout and kfold: a fraction of all rows."""
    gap: Whole | None = None
    """With time, the number of distinct times left out before the held-out rows."""
    window: Whole | None = None
    """With time, every fit trains on only this many distinct times, the latest that it may see."""
    horizon: Whole | None = None
    """With time, the number of distinct times that each fold holds out."""


class RangeSection(Checked):
    """A range of numbers to search."""

    low: int | float
    high: int | float
    log: bool = False
    step: int | float | None = None


class StepSection(Checked):
    """One step of a pipeline."""

    model: str
    """An importable class, such as sklearn.preprocessing.StandardScaler."""
    name: Text | None = None
    params: dict[str, Any] = {}
    space: Any = None


class CandidateSection(Checked):
    """A model, and the space to search for it."""

    model: str | list[Any]
    """A built-in family, an importable estimator class or training function, or a list of pipeline steps."""
    predict: str | None = None
    """For a training function: an importable predict(model, X), which gives numbers or probabilities."""
    params: dict[str, Any] = {}
    """Fixed parameters."""
    space: Any = None
    """For each parameter a list or {low, high, log, step}. Or a list of such spaces, or a function's name."""
    complexity: Names | None = None
    """Parameters that set complexity, the most important first. Put - before one if larger is simpler."""
    trials: Whole | None = Field(None, ge=1)
    preprocess: Literal["auto", "targets", "splines", "trend", "none"] = "auto"
    fit_params: dict[str, Any] = {}
    early_stopping: Any = None
    """For boosters: true, or {fraction: 0.1, rounds: 20}."""
    features: Names | None = None
    """The columns that this candidate uses. By default all of the study's features."""
    drop: Names | None = None
    """Columns that this candidate does not use."""
    version: Text | None = None
    """Change it with your own code in the model. `reuse` takes its fits only under the same version."""


class BaselineSection(Checked):
    """The model to beat: a column of predictions, or a model with fixed parameters."""

    column: Text | None = None
    """It holds numbers, labels, or the probability of the positive class."""
    model: str | list[Any] | None = None
    """As a candidate's, and so are the keys that follow."""
    params: dict[str, Any] = {}
    preprocess: Literal["auto", "targets", "splines", "trend", "none"] = "auto"
    features: Names | None = None
    drop: Names | None = None

    @model_validator(mode="before")
    @classmethod
    def _class_is_model(cls, given: object) -> object:
        """Take the form in which a study file writes other objects too."""
        if isinstance(given, dict):
            return {"model" if key == "class" else key: value for key, value in given.items()}
        return {"model": given} if isinstance(given, str) and "." in given else given


class StudyFile(FeatureOptions, Options):
    """An mlsel study."""

    data: DataSection
    # A file writes the following settings in another form than Python does.
    candidates: dict[Text, CandidateSection] | None = None
    """By default a linear model, a forest and gradient boosting."""
    protocol: ProtocolSection = ProtocolSection()
    metric: str | None = None
    """A metric's name, or an importable scorer."""
    metrics: Names | dict[Text, str] | None = None
    """More metrics to report."""
    baseline: BaselineSection | None = None
    """By default a model that ignores the features."""
    costs: dict[Any, Any] | None = None
    """What each mistake costs: {fp: 1, fn: 5}, or {true class: {predicted class: cost}}."""
    sampler: str = "auto"
    """auto, tpe, random, grid, or an importable sampler class or function of a seed."""
    pruner: Any = None
    """median, wilcoxon, or an Optuna pruner as {class: ..., params: ...}."""
    scheduler: str | None = None
    """The address of a Dask scheduler."""
