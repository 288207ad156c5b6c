"""Check that no split leaks, that every planned fit is there, and that the scores give each choice."""

import json
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd

from mlsel_plugin.api.verify.problems import Problem, agree
from mlsel_plugin.data.splitting.splits import Fold, Split
from mlsel_plugin.record.searches import Searches
from mlsel_plugin.record.storage import Record
from mlsel_plugin.record.summary import model_key
from mlsel_plugin.search.plan.jobs import BLEND
from mlsel_plugin.search.rules import Contender, choose
from mlsel_plugin.tracking.layout.runs import STUDY_KEY, key_of


def check_splits(record: Record) -> Iterator[Problem]:
    """Yield a problem for each split that lets held-out rows into training."""
    if record.folding.digests()["splits"] != record.setup.digests["splits"]:
        yield Problem(STUDY_KEY, "The splits are not the ones whose digest was logged.")
    rows = record.frame("rows")
    roles = {} if rows is None else {name: values.to_numpy() for name, values in rows.items()}
    for fold, number, split in record.folding:
        name = f"Fold {fold}" if number is None else f"Split {number} of fold {fold}"
        for leak in _leaks(split, roles):
            yield Problem(STUDY_KEY, f"{name} {leak}.")


def _leaks(split: Split, roles: dict[str, np.ndarray]) -> Iterator[str]:
    train, held = split.train, split.held
    if np.isin(held, train).any():
        yield "has a row on both sides"
    if split.parent and np.isin(np.concatenate([train, held]), split.parent.held).any():
        yield "uses a test row"
    if "group" in roles and np.isin(roles["group"][held], roles["group"][train]).any():
        yield "cuts a group"
    if "time" in roles and roles["time"][train].max() >= roles["time"][held].min():
        yield "trains on the future"


def check_choices(record: Record) -> Iterator[Problem]:
    """Yield a problem for each missing trial or fit, and for each choice that the scores do not give."""
    trials = dict(list(record.trials.groupby(["candidate", "fold"], sort=False)))
    fits = dict(list(record.fits.groupby(["candidate", "fold"], sort=False)))
    notes = {(note.candidate, note.fold): note for note in record.summary.searches}
    for name, candidate in record.setup.candidates.items():
        for fold in record.folding.folds:
            note = notes.get((name, fold))
            own = trials.get((name, fold))
            planned = note.trials if note and note.stopped == "space exhausted" else candidate.trials
            if own is None or list(own["trial"]) != list(range(planned)):
                yield Problem(key_of(name, fold), f"The search does not have its {planned} trials.")
                continue
            yield from _check_search(record, name, fold, own, fits.get((name, fold), record.fits.head(0)))
    yield from _check_winners(Searches(record))


def _check_search(
    record: Record, name: str, fold: Fold, trials: pd.DataFrame, fits: pd.DataFrame
) -> Iterator[Problem]:
    sign = -1 if record.setup.metrics[0].greater_is_better else 1
    splits = len(record.folding.inner[fold])
    inner = dict(list(fits[fits["kind"] == "inner"].groupby("trial")))
    contenders = []
    for trial in trials[trials["status"] == "complete"].itertuples():
        is_original = pd.isna(trial.duplicate_of)
        own = inner.get(trial.trial if is_original else trial.duplicate_of)
        key = key_of(name, fold, trial.trial)
        if own is None or list(own["split"]) != list(range(splits)):
            yield Problem(key, f"The trial does not have its {splits} fits.")
        elif not agree(own["validation"].to_numpy().mean(), trial.validation):
            yield Problem(key, "The trial's validation score is not the mean of its fits'.")
        elif is_original:
            losses, shortfall = list(sign * own["validation"]), getattr(trial, "shortfall", 0)
            contenders.append(Contender(trial.trial, losses, json.loads(trial.complexity), shortfall))
    due = choose(contenders, record.setup.settings["rule"], record.setup.inner_repeats)
    logged = [list(trials["trial"][trials["chosen"]]), list(fits["trial"][fits["kind"] == "refit"])]
    expected = [] if due is None else [due]
    if any(numbers != expected for numbers in logged):
        yield Problem(
            key_of(name, fold), f"The validation scores choose trial {due}, which is not the one refitted."
        )


def _check_winners(searches: Searches) -> Iterator[Problem]:
    record = searches.record
    assessment = searches.assessment
    winners = [BLEND] * len(searches.favourites) if searches.weights else searches.favourites
    if record.setup.protocol.get("select") == "outer":
        metric = record.setup.metrics[0].name
        means = {
            name: float(np.mean(searches.scores[model_key(name)][metric])) for name in assessment.assessed
        }
        winners = [min(means, key=lambda name: searches.loss(means[name]))] * len(winners)
    if winners != assessment.winners:
        yield Problem(STUDY_KEY, "The winners of the folds do not follow from the validation scores.")


def check_analyses(record: Record) -> Iterator[Problem]:
    """Yield a problem for each analysis whose table does not have the rows of the winner of each fold."""
    winners = list(enumerate(record.summary.assessment.winners))
    for name in record.summary.analyses:
        table = record.frame(name)
        sizes = Counter(() if table is None else zip(table["fold"], table["candidate"], strict=True))
        if list(sizes) != winners:
            yield Problem(STUDY_KEY, f"The table of {name} is missing, or is not that of the winners.")
