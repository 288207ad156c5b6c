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
    """A CSV, TSV, Parquet or xlsx file, relative to the study file. Or a URI, or a data set such as
    sklearn:diabetes."""
    target: Text | None = None
    """The column to predict."""
    features: Names | None = None
    """The columns that the models get. By default every column that has no other role."""
    drop: Names = []
    """Columns that are not features."""
    categorical: Names = []
    """Columns whose numbers are codes, such as postcodes."""
    groups: Literal[False] | Text | None = None
    """The column whose groups, such as patients, are never split. With false, rows are shuffled."""
    time: Literal[False] | Text | None = None
    """The column of times, or row_order. Every split then trains on the past. With false, rows are
    shuffled."""
    weight: Text | None = None
    """The column that weighs each row, in fitting and in scoring."""
    id: Text | None = None
    """The column that names each row in the predictions. It is never a feature."""
    positive: str | int | float | bool | None = None
    """The positive one of two classes. By default 1, true or yes. Otherwise mlsel asks where it matters."""
    subgroups: Names | None = None
    """Columns by which to break the score down. Each stays a feature unless it is dropped."""
    read: ReadOptions = ReadOptions()
    """How the file was saved, where mlsel cannot tell."""


class ProtocolSection(Checked):
    """How the rows are split."""

    kind: Literal["nested", "holdout", "kfold"] = "nested"
    """"nested" (the default), "holdout" or "kfold"."""
    outer: Folds = None
    """For nested, the folds that test: a number, "loo" for leave-one-out, or a splitter."""
    inner: Folds = None
    """For nested, the folds that choose: the same forms, or "shared" for the other outer folds."""
    select: Literal["inner", "outer"] | None = None
    """For nested, the loop that chooses the candidate: "inner" (the default) or "outer"."""
    folds: Folds = None
    """For kfold: a number, "loo" or a splitter."""
    repeats: Whole | None = None
    """How many times the folds are drawn."""
    validation: float | None = None
    """For holdout, the share of rows that choose. By default 0.2."""
    test: float | None = None
    """The share of rows that test. By default 0.2 for holdout, and 0 for kfold."""
    gap: Whole | None = None
    """With time, how many distinct times are left out before the held-out rows."""
    window: Whole | None = None
    """With time, how many of the latest distinct times each fit trains on."""
    horizon: Whole | None = None
    """With time, how many distinct times each fold holds out."""


class RangeSection(Checked):
    """A range of numbers to search."""

    low: int | float
    """The smallest value."""
    high: int | float
    """The largest value."""
    log: bool = False
    """Search on a logarithmic scale."""
    step: int | float | None = None
    """The distance between two values."""


class StepSection(Checked):
    """One step of a pipeline."""

    model: str
    """An importable class, such as sklearn.preprocessing.StandardScaler."""
    name: Text | None = None
    """The step's name in the pipeline."""
    params: dict[str, Any] = {}
    """Fixed parameters."""
    space: Any = None
    """The parameters to search, as in a candidate."""


class CandidateSection(Checked):
    """A model, and the space to search for it."""

    model: str | list[Any]
    """A built-in family, an importable estimator class or training function, or a list of pipeline steps."""
    predict: str | None = None
    """For a training function: an importable predict(model, X), which gives numbers or probabilities."""
    params: dict[str, Any] = {}
    """Fixed parameters."""
    space: Any = None
    """What to search: for each parameter, a list or {low, high, log, step}. Or a list of such spaces, or an
    importable function of an Optuna trial."""
    complexity: Names | None = None
    """The parameters that make the model more complex, the most important first. Put - before one if larger
    is simpler."""
    trials: Whole | None = Field(None, ge=1)
    """This candidate's own number of trials."""
    preprocess: Literal["auto", "targets", "splines", "trend", "none"] = "auto"
    """"auto" fills gaps, scales numbers and encodes the rest. "targets", "splines" and "trend" also add
    columns, and "none" does nothing."""
    fit_params: dict[str, Any] = {}
    """Arguments for every fit. One with a value for each row is sliced with the rows."""
    early_stopping: Any = None
    """For boosters: true, or {fraction: 0.1, rounds: 20}."""
    features: Names | None = None
    """The columns that this candidate uses. By default all of the study's features."""
    drop: Names | None = None
    """Columns that this candidate does not use."""
    version: Text | None = None
    """Any text that you change with your own code. Without it, `reuse` takes no fits of that code."""


class BaselineSection(Checked):
    """The model to beat: a column of predictions, or a model with fixed parameters."""

    column: Text | None = None
    """A column of predictions: numbers, labels, or the probability of the positive class."""
    model: str | list[Any] | None = None
    """An importable estimator class, or a list of pipeline steps."""
    params: dict[str, Any] = {}
    """Fixed parameters."""
    preprocess: Literal["auto", "targets", "splines", "trend", "none"] = "auto"
    """How the columns are prepared, as in a candidate."""
    features: Names | None = None
    """The columns that the baseline uses. By default all of the study's features."""
    drop: Names | None = None
    """Columns that the baseline does not use."""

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
    """The table to learn from."""
    # A file writes the following settings in another form than Python does.
    candidates: dict[Text, CandidateSection] | None = None
    """The models to choose from, by name. By default those of the preset."""
    protocol: ProtocolSection = ProtocolSection()
    """How the rows are split. By default nested, with 5 outer folds."""
    metric: str | None = None
    """The metric that chooses: a name, or an importable scorer."""
    metrics: Names | dict[Text, str] | None = None
    """More metrics to report."""
    baseline: BaselineSection | None = None
    """The model to beat. By default the best constant."""
    costs: dict[Any, Any] | None = None
    """What each mistake costs: {fp: 1, fn: 5}, or {true class: {predicted class: cost}}."""
    sampler: str = "auto"
    """What proposes θ: auto, tpe, random, grid, or an importable sampler class or function of a seed."""
    pruner: Any = None
    """What stops poor trials early: median, wilcoxon, or an Optuna pruner as {class: ..., params: ...}."""
    scheduler: str | None = None
    """The address of a Dask scheduler."""
