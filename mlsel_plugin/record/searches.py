"""Read from a record's tables what each search chose, and each model's score on the assessed splits."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import optuna
import pyarrow.compute as pc
from optuna.distributions import json_to_distribution

from mlsel_plugin.data.splitting.splits import FINAL, Fold
from mlsel_plugin.errors import MlselError, suggest
from mlsel_plugin.models.decisions import Decision
from mlsel_plugin.record.storage import RawRecord, Record
from mlsel_plugin.record.summary import BASELINE, PROCEDURE, UNBLENDED, model_key
from mlsel_plugin.search.plan.jobs import BLEND
from mlsel_plugin.search.samplers import direction, quiet_optuna
from mlsel_plugin.search.searcher import STATES

Row = dict[str, Any]
Scores = dict[str, list[float]]  # by metric, and then by assessed split


@dataclass
class LoggedSearch:
    """One candidate on one fold's training rows."""

    trials: list[Row] = field(default_factory=list)
    refit: Row = field(default_factory=dict)

    @cached_property
    def chosen(self) -> Row:
        """The chosen trial, which is empty if none was completed."""
        return next((trial for trial in self.trials if trial["chosen"]), {})

    @property
    def params(self) -> dict[str, Any] | None:
        """The chosen θ."""
        return json.loads(self.chosen["params"]) if self.chosen else None

    @property
    def error(self) -> str | None:
        """Why the search gave no model, if it gave none."""
        if self.refit:
            return self.refit["error"] or None
        return next((trial["error"] for trial in self.trials if trial["error"]), "No trial was completed.")

    @property
    def thetas_tried(self) -> int:
        """The number of distinct θ."""
        return len({trial["key"] for trial in self.trials})


class Searches:
    """A record's searches, by candidate and fold."""

    def __init__(self, record: RawRecord) -> None:
        self.record = record
        self.assessment = record.summary.assessment
        trials = record.table("trials")
        fits = record.table("fits")
        if trials is None or fits is None or record.table("splits") is None:
            raise MlselError("The study's artifacts lack its table of trials, fits or splits. Restore it.")
        self.fits = fits
        self.searches: dict[tuple[str, Fold], LoggedSearch] = defaultdict(LoggedSearch)
        for trial in trials.drop_columns(["asked", "complexity"]).to_pylist():
            self.searches[_place(trial)].trials.append(trial)
        for refit in self.fits_where(pc.field("kind") == "refit"):
            self.searches[_place(refit)].refit = refit
        self.weights = {blend.fold: blend.weights for blend in self.assessment.blends}

    def __getitem__(self, place: tuple[str, Fold]) -> LoggedSearch:
        """Return a search. A fold's blend is one of a single trial."""
        for blend in self.assessment.blends:
            if place == (BLEND, blend.fold):
                return LoggedSearch([{"trial": 0, "chosen": True, "error": None, **dict(blend)}])
        return self.searches[place]

    def fits_where(self, condition: pc.Expression) -> list[Row]:
        """Return the rows of the table of fits that meet a condition."""
        return list(self.fits.filter(condition).to_pylist())

    def loss(self, score: float) -> float:
        """Return a score of the metric that chooses, with the sign that makes less better."""
        return -score if self.record.setup.metrics[0].greater_is_better else score

    def best_on_validation(self, fold: Fold, among: list[str]) -> str | None:
        """Return the candidate whose chosen trial has the best validation score. Ties go to the first."""
        chosen = {name: self[name, fold].chosen for name in among if self[name, fold].chosen}
        ranks = {
            name: (own.get("shortfall", 0), self.loss(own["validation"])) for name, own in chosen.items()
        }
        return min(ranks, key=ranks.__getitem__, default=None)

    @cached_property
    def favourites(self) -> list[str | None]:
        """For each assessed split, the best candidate on validation."""
        names = list(self.record.setup.candidates)
        return [self.best_on_validation(fold, names) for fold, _ in self.record.folding.assessed]

    @cached_property
    def delivered(self) -> str:
        """The candidate whose model is delivered. Of a blend, that is the heaviest member."""
        if self.weights:
            return next(iter(self.weights[self.record.folding.delivering]))
        if len(self.record.folding.folds) > 1 and self.record.setup.protocol.get("select") != "outer":
            return self.best_on_validation(FINAL, self.assessment.assessed) or self.assessment.winners[0]
        return self.assessment.winners[0]

    @cached_property
    def candidates_of(self) -> dict[str, list[str]]:
        """For each model but the baseline, by its key, the candidate that stands for it on each split."""
        winners = self.assessment.winners
        names = {model_key(name): [name] * len(winners) for name in self.assessment.assessed}
        names[PROCEDURE] = winners
        if self.weights:
            names[UNBLENDED] = list(map(str, self.favourites))
        return names

    @cached_property
    def scores(self) -> dict[str, Scores]:
        """The scores of each assessed candidate, of the whole procedure and of the baseline, by model key."""
        fits = {name: self._assessed_fits(name) for name in set().union(*self.candidates_of.values())}
        models = {
            model: [fits[name][index] for index, name in enumerate(names)]
            for model, names in self.candidates_of.items()
        }
        part = "test" if self.record.folding.outer else "validation"
        columns = {note.name: self.record.column(part, note.name) for note in self.record.setup.metrics}
        scores = {
            model: {metric: [_number(fit.get(column)) for fit in own] for metric, column in columns.items()}
            for model, own in models.items()
        }
        # The table of fits has neither the baseline nor a blend.
        others = {BASELINE: self.assessment.baseline, PROCEDURE: self.weights and self.assessment.scores}
        for model, known in others.items():
            if known:
                scores[model] = {metric: list(map(_number, own)) for metric, own in known.items()}
        return scores

    def _assessed_fits(self, name: str) -> list[Row]:
        folding = self.record.folding
        if folding.outer:
            return [self[name, fold].refit for fold in range(len(folding.outer))]
        is_chosen = pc.field("trial") == self[name, FINAL].chosen.get("trial", -1)
        fits = self.fits_where((pc.field("candidate") == name) & (pc.field("kind") == "inner") & is_chosen)
        by_split = {fit["split"]: fit for fit in fits}
        return [by_split.get(split, {}) for _, split in folding.assessed]


def _place(row: Row) -> tuple[str, Fold]:
    return row["candidate"], fold_of(row["fold"])


def fold_of(text: str) -> Fold:
    """Return the fold that a table names."""
    return FINAL if text == FINAL else int(text)


def _number(value: float | None) -> float:
    return math.nan if value is None else value


def optuna_study(record: Record, candidate: str, fold: Fold) -> optuna.Study:
    """Return one search's trials as an Optuna study in memory."""
    trials = record.trials
    for what, wanted in (("candidate", candidate), ("fold", fold)):
        known = trials[what].astype(str)
        if str(wanted) not in known.to_numpy():
            raise MlselError(f'The study has no {what} "{wanted}". {suggest(wanted, known.unique())}')
        trials = trials[known == str(wanted)]
    with quiet_optuna():
        study = optuna.create_study(
            study_name=f"{candidate}/{fold}", direction=direction(record.conclusions.greater_is_better)
        )
    for trial in trials.itertuples():
        asked = {name: (json_to_distribution(kind), v) for name, (kind, v) in json.loads(trial.asked).items()}
        study.add_trial(
            optuna.trial.create_trial(
                state=STATES[trial.status],
                value=trial.validation if trial.status == "complete" else None,
                params={name: kind.to_external_repr(value) for name, (kind, value) in asked.items()},
                distributions={name: kind for name, (kind, _) in asked.items()},
                user_attrs={"train": trial.train},
            )
        )
    return study


def read_decisions(record: RawRecord) -> dict[tuple[str, str, int], Decision]:
    """Return the decision of each complete trial, by its candidate, fold and number."""
    rows = record.rows_of("decisions")
    return {
        (row["candidate"], row["fold"], row["trial"]): Decision(**json.loads(row["decision"])) for row in rows
    }
