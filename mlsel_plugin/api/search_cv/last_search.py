"""Read the search that chose the delivered θ in the terms of scikit-learn."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mlsel_plugin.api.result import Result
from mlsel_plugin.api.search_cv.scoring import Scoring
from mlsel_plugin.plan.spaces import Space


class LastSearch:
    """The trials and fits of a study's last search."""

    def __init__(self, result: Result) -> None:
        self.result, self.record = result, result._record
        fold, trials, fits = self.record.folding.delivering, self.record.trials, self.record.fits
        self.n_splits = len(self.record.folding.inner[fold])
        self.trials = trials[trials["fold"] == fold]
        self.fits = fits[fits["fold"] == fold]

    @property
    def chosen(self) -> int:
        """The number of the chosen trial."""
        return int(self.trials["chosen"].argmax())

    @property
    def refit_seconds(self) -> float:
        """How long the fit of the delivered model took."""
        return float(self.fits.loc[self.fits["kind"] == "refit", "seconds"].sum())

    def thetas(self, space: Space) -> Iterator[dict[str, Any]]:
        """Yield each trial's θ with the objects themselves, where the record has only their labels."""
        asked = self.result.optuna_study(self.result.selected.candidate).trials
        for trial, labels in zip(asked, self.trials["params"], strict=True):
            try:
                yield space.propose(trial)  # type: ignore[arg-type]
            except Exception:  # a function that proposed nothing, or gave Optuna objects to choose from
                yield labels

    def outcomes(self, scoring: Scoring, error_score: float) -> Iterator[dict[str, Any]]:
        """Yield the times and scores of each trial on each split. Greater scores are better."""
        inner = self.fits[self.fits["kind"] == "inner"].to_dict("records")
        fits = {(fit["trial"], fit["split"]): fit for fit in inner}
        signs = {note.name: 1 if note.greater_is_better else -1 for note in self.record.setup.metrics}
        names = {key: scoring.name(key, self.result.metric) for key in scoring.scorers}

        def scores(fit: dict[str, Any] | None, part: str) -> dict[str, float]:
            if fit is None or fit["status"] == "failed":  # a pruned trial lacks its later fits
                return dict.fromkeys(names, float("nan") if fit is None else error_score)
            return {key: signs[name] * fit[self.record.column(part, name)] for key, name in names.items()}

        for number, original in zip(self.trials["trial"], self.trials["duplicate_of"], strict=True):
            for split in range(self.n_splits):
                fit = fits.get((number if pd.isna(original) else original, split))
                yield {
                    "fit_time": fit["seconds"] if fit else 0.0,
                    "score_time": 0.0,  # a study times a fit and its scoring as one
                    "test_scores": scores(fit, "validation"),
                    "train_scores": scores(fit, "train"),
                }
