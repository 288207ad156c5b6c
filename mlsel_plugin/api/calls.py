"""mlsel.run, mlsel.resume, mlsel.load and mlsel.compare."""

import inspect
import os
import textwrap
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from mlsel_plugin.api.console import Terminal
from mlsel_plugin.api.dry_run import dry_run_of
from mlsel_plugin.api.result import Result
from mlsel_plugin.api.runner import recovery
from mlsel_plugin.api.runner.saved_settings import check_unchanged, recalled_settings
from mlsel_plugin.api.runner.start import start
from mlsel_plugin.conclusions.comparing import compare_studies
from mlsel_plugin.config.candidates import Candidate
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.config.settings import Settings
from mlsel_plugin.data.splitting.protocols import Protocol
from mlsel_plugin.errors import MlselError, StudyFailed
from mlsel_plugin.stats.comparisons import Comparison
from mlsel_plugin.tracking.journal import Journal
from mlsel_plugin.tracking.layout.place import in_workspace

if TYPE_CHECKING:
    from mlsel_plugin.api.runner.tracked import Finished
    from mlsel_plugin.tracking.reading import LoggedStudy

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
    subgroups: Any = None,
    drop_missing_target: bool = False,
    candidates: Mapping[str, Candidate] | None = None,
    preset: str | None = None,
    blend: bool | None = None,
    protocol: Protocol | None = None,
    trials: int | Mapping[str, int] | None = None,
    time_budget: float | str | None = None,
    reuse: str | None = None,
    sampler: str | Callable[[int], Any] = "auto",
    pruner: Any = None,
    batch: int = 4,
    rule: str = "best",
    final: str = "refit",
    seed: int = 0,
    metric: Any = None,
    metrics: Any = None,
    costs: Mapping[Any, Any] | None = None,
    threshold: float | str | Mapping[str, float] | None = None,
    calibrate: str | None = None,
    ranges: float | None = None,
    interval: str = "auto",
    margin: float | None = None,
    oracle: bool = False,
    permutations: int = 0,
    importance: bool = False,
    effects: bool = False,
    learning_curve: bool = False,
    baseline: Any = None,
    require: bool | Mapping[str, float] | None = None,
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
    dry_run: bool = False,
) -> Result | Any:
    """Choose a model for `X` and `y`, estimate its error on new data, and log every fit to MLflow.

    By default this is nested cross-validation, with 5 shared folds, of a linear model, a forest and gradient
    boosting.

    Parameters
    ----------
    X
        The features: a pandas or polars DataFrame, an array, a sparse matrix or a list of text.
    y
        The target: one value for each row, or the name of a column of `X`.
    groups
        Rows of one group stay on one side of every split. Given like `y`. If a column looks like a group or a
        time, and shuffled folds would flatter the estimate, the call stops and asks. False answers that rows
        are to be shuffled, and also lets the copies of a row fall into different folds.
    time
        Every split trains on earlier rows and tests on later ones. Given like `y`. With `groups`, it tests
        later rows of groups that it never saw. False answers that rows are to be shuffled, and "row_order"
        that they run from the oldest to the newest.
    sample_weight
        The weight of each row, in fitting and in scoring. Given like `y`.
    id
        A name for each row, which comes back in the predictions and is never a feature. Given like `y`.
    {settings}
    dry_run
        Check everything and time a few fits, but log nothing. The call then returns the plan, with the
        expected `fits` and `seconds`.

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
    keywords = {name: value for name, value in locals().items() if name != "dry_run"}
    began = monotonic()
    study = study_of(**keywords)
    if dry_run:
        return dry_run_of(study)
    return live_result(start(study, Terminal(study.settings.progress), began=began))


def resume(run_id: str, X: Any, y: Any, *, tracking_uri: str | None = None, **keywords: Any) -> Result:
    """Finish a study that was interrupted, or whose last fit failed. Finished fits are not made again.

    Call it on the machine where the study began. For a finished study it returns the stored result.

    Parameters
    ----------
    run_id
        The id of the study run, or its first six or more characters.
    X, y
        The same data as `run` was given.
    tracking_uri
        By default the store where the study began.
    **keywords
        Keywords of `run`. Give `candidates`, `groups`, `time`, `sample_weight` and `id` again, if the study
        had them. The others are remembered. `n_jobs`, `scheduler` and `fit_timeout` may change.

    Returns
    -------
    Result
        The same as that of a study that was never interrupted.

    Raises
    ------
    MlselError
        If the data, or a setting that decides the result, is not what the study began with.

    Examples
    --------
    >>> result = mlsel.resume("3f2a9c41", X, y, candidates=candidates, n_jobs=2)  # doctest: +SKIP
    """
    journal = recovery.find_journal(run_id, tracking_uri)
    if journal is None or journal.facts.is_complete:
        result = completed(run_id, journal, tracking_uri)
        check_unchanged(result._record, X, y, keywords)
        return result
    keywords = recalled_settings(journal.facts) | keywords
    study = study_of(X, y, begun=journal.facts.setup, tracking_uri=tracking_uri, **keywords)
    return live_result(start(study, Terminal(study.settings.progress), journal=journal))


def load(run_id: str, *, tracking_uri: str | None = None) -> Result:
    """Read a finished study from MLflow, on any machine that reaches its store.

    No logged code runs until the result's `model` is read.

    Parameters
    ----------
    run_id
        The id of the study run, or its first six or more characters.
    tracking_uri
        The MLflow tracking store. By default MLflow's own setting.

    Returns
    -------
    Result
        The same as `run` returned.

    Examples
    --------
    >>> result = mlsel.load("3f2a9c41")  # doctest: +SKIP
    >>> result.model.predict(X)  # doctest: +SKIP
    """
    from mlsel_plugin.tracking.models import StoredModel
    from mlsel_plugin.tracking.reading import LoggedStudy

    logged = LoggedStudy.find(run_id, tracking_uri)
    return Result(
        logged.place.study,
        logged.url,
        logged.model_uri,
        True,
        logged.record,
        lambda: StoredModel.of_study(logged).estimator,
    )


def completed(run_id: str, journal: Journal | None, tracking_uri: str | None) -> Result:
    """Return the result of a study that has nothing left to fit. First upload what its journal holds."""
    if journal is None:
        return load(run_id, tracking_uri=tracking_uri)
    with closing(Terminal(None)) as terminal, in_workspace(journal.facts.workspace):
        tracking_uri = recovery.sync(journal, tracking_uri, terminal.note, terminal.uploading)
        return load(run_id, tracking_uri=tracking_uri)


def live_result(done: "Finished") -> Result:
    """Return the result of a study that has just run in this process."""
    no_model = partial(_refuse_model, done.run_id)
    result = Result(
        done.run_id, done.url, done.model_uri, done.uploaded, done.record, no_model, done.params, done.metrics
    )
    if done.model is not None:
        result.model = done.model
    return result


def _refuse_model(run_id: str) -> NoReturn:
    raise StudyFailed(f"The study has no model, as its last fit failed. To repeat that fit, resume {run_id}.")


def compare(
    run_ids: Sequence[str], metric: str | None = None, *, tracking_uri: str | None = None
) -> list[Comparison]:
    """Test each pair of logged studies against each other, on the held-out rows that they share.

    Parameters
    ----------
    run_ids
        The run ids of two studies or more, which have the same rows and outer splits.
    metric
        Any metric that all of them report. By default the first one that each pair shares.
    tracking_uri
        The MLflow tracking store. By default MLflow's own setting.

    Returns
    -------
    list of Comparison
        One for each pair. Its `a` and `b` are run ids, and its `difference` is a's score minus b's.

    Raises
    ------
    MlselError
        Two of the studies cannot be paired. The message says what differs.

    Examples
    --------
    >>> (pair,) = mlsel.compare([first.run_id, second.run_id], "roc_auc")  # doctest: +SKIP
    >>> pair.difference, pair.low, pair.high, pair.p_holm  # doctest: +SKIP
    """
    studies = find_studies([run_ids] if isinstance(run_ids, str) else run_ids, tracking_uri)
    paired, unpaired = compare_studies({name: each.record for name, each in studies.items()}, metric)
    if unpaired:
        raise MlselError(
            f"The studies {unpaired[0].a} and {unpaired[0].b} allow no paired test. They differ in: "
            f"{', '.join(unpaired[0].differs)}. Run them on the same data, with the same protocol and seed."
        )
    return paired


def find_studies(run_ids: Sequence[str], tracking_uri: str | None) -> dict[str, "LoggedStudy"]:
    """Return two logged studies or more, by their whole run ids."""
    from mlsel_plugin.tracking.reading import LoggedStudy

    found = [LoggedStudy.find(run_id, tracking_uri) for run_id in run_ids]
    studies = {study.place.study: study for study in found}
    if len(studies) < 2:
        raise MlselError("Give two different studies or more. `mlsel list` shows them.")
    return studies
