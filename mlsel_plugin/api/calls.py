"""mlsel.run, mlsel.resume and mlsel.load."""

import inspect
import os
import textwrap
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any, TypeVar

from mlsel_plugin.api.console import Terminal
from mlsel_plugin.api.result import Result
from mlsel_plugin.config.call import study_of
from mlsel_plugin.config.candidates import Candidate
from mlsel_plugin.config.settings import Settings
from mlsel_plugin.data.dataset import Inputs, make_dataset
from mlsel_plugin.data.digests import data_digests
from mlsel_plugin.errors import MlselError
from mlsel_plugin.journal.journal import Journal
from mlsel_plugin.runner import recovery
from mlsel_plugin.runner.memory import recalled_settings
from mlsel_plugin.runner.start import restart, start
from mlsel_plugin.splitting.protocols import Protocol

if TYPE_CHECKING:
    from mlsel_plugin.runner.tracked import Finished

Function = TypeVar("Function", bound=Callable[..., Result])


def _with_settings_explained(function: Function) -> Function:
    """Replace "{settings}" in a docstring with each setting's name and the text of its declaration."""
    entries = "\n".join(
        f"{field.alias or name}\n{textwrap.indent(field.description or '', '    ')}"
        for name, field in Settings.model_fields.items()
    )
    function.__doc__ = inspect.cleandoc(function.__doc__ or "").replace("{settings}", entries)
    return function


@_with_settings_explained
def run(
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    time: Any = None,
    sample_weight: Any = None,
    id: Any = None,
    positive: Any = None,
    task: str | None = None,
    drop_missing_target: bool = False,
    candidates: Mapping[str, Candidate] | None = None,
    protocol: Protocol | None = None,
    trials: int | None = None,
    sampler: str | Callable[[int], Any] = "auto",
    pruner: Any = None,
    batch: int = 4,
    rule: str = "best",
    final: str = "refit",
    seed: int = 0,
    metric: Any = None,
    metrics: Any = None,
    interval: str = "auto",
    margin: float | None = None,
    oracle: bool = False,
    permutations: int = 0,
    n_jobs: int = -1,
    threads: int = 1,
    scheduler: Any = None,
    fit_timeout: float | None = None,
    shortcuts: bool = True,
    progress: bool | None = None,
    max_fits: int = 1_000_000,
    max_width: int = 25_000,
    name: str | None = None,
    tags: Mapping[str, Any] | None = None,
    tracking_uri: str | os.PathLike[str] | None = None,
    experiment: str | None = None,
    trials_experiment: str | None = None,
    detail: str = "fit",
    log_model: bool = True,
    register: str | bool | None = None,
    report: bool = True,
    log_rows: bool = True,
) -> Result:
    """Choose a model for `X` and `y`, estimate its error on new data, and log every fit to MLflow.

    By default this is nested cross-validation, with 5 x 5 folds, of a linear model, a forest and gradient
    boosting.

    Parameters
    ----------
    X
        The features: a pandas or polars DataFrame, an array, a sparse matrix or a list of text.
    y
        The target: one value for each row, or the name of a column of `X`.
    groups
        Rows of one group stay on one side of every split. Given like `y`.
    time
        Every split trains on earlier rows and tests on later ones. Given like `y`.
    sample_weight
        The weight of each row, in fitting and in scoring. Given like `y`.
    id
        A name for each row, which comes back in the predictions and is never a feature. Given like `y`.
    {settings}

    Returns
    -------
    Result
        The estimate, the selected candidate, the fitted model and the tables of all trials.

    Raises
    ------
    MlselError
        If the input cannot work. The message names the cause and the remedy.
    StudyFailed
        If the input was accepted but gave no estimate, as when every candidate fails.

    Examples
    --------
    >>> import mlsel_plugin as mlsel
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True)
    >>> candidates = {"ridge": mlsel.Candidate(Ridge(), {"alpha": [0.01, 0.1, 1]})}
    >>> result = mlsel.run(X, y, candidates=candidates, protocol=mlsel.NestedCV(3, 3), n_jobs=1)
    >>> result.selected.candidate
    'ridge'
    >>> result.estimate.low < result.estimate.value < result.estimate.high
    True
    >>> result.model.predict(X[:5]).shape
    (5,)
    """
    study = study_of(**locals())
    return live_result(start(study, Terminal(study.settings.progress)))


def resume(run_id: str, X: Any, y: Any, *, tracking_uri: str | None = None, **keywords: Any) -> Result:
    """Finish an interrupted study, given the same data and `candidates`.

    Other keywords of `run` are remembered. Those about the executor, such as `n_jobs`, may change.
    """
    journal = recovery.find_journal(run_id, tracking_uri)
    if journal is None or "ending" in journal.facts:
        result = completed(run_id, journal, tracking_uri)
        setup, task = result._record.setup, result._record.conclusions.task
        inputs = Inputs(X, y, keywords.get("groups"), keywords.get("time"), keywords.get("sample_weight"))
        data = make_dataset(inputs, task, None, bool(setup.data.dropped))
        if changed := [name for name, value in data_digests(data).items() if value != setup.digests[name]]:
            raise MlselError(
                f"The study is finished, and had other {' and '.join(changed)}. Start a new one."
            )
        return result
    study = study_of(X, y, tracking_uri=tracking_uri, **recalled_settings(journal) | keywords)
    return live_result(restart(study, Terminal(study.settings.progress), journal))


def load(run_id: str, *, tracking_uri: str | None = None) -> Result:
    """A logged study, from any machine that reaches its store. No logged code runs until `.model` is read."""
    from mlsel_plugin.tracking.reading import LoggedStudy

    logged = LoggedStudy.find(run_id, tracking_uri)
    return Result(
        logged.place.study,
        logged.url,
        logged.model_uri,
        True,
        logged.record,
        lambda: logged.served_model().model,
    )


def completed(run_id: str, journal: Journal | None, tracking_uri: str | None) -> Result:
    """A study that has nothing left to fit."""
    if journal:
        with closing(Terminal(None)) as terminal:
            tracking_uri = recovery.sync(journal, tracking_uri, terminal.note, terminal.uploading)
    return load(run_id, tracking_uri=tracking_uri)


def live_result(done: "Finished") -> Result:
    result = Result(
        done.run_id, done.url, done.model_uri, not done.waiting_in, done.record, lambda: None, done.params
    )
    result.model = done.model
    return result
