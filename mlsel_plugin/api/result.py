"""What a study gives back."""

import html
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import optuna
import pandas as pd

from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.errors import MlselError
from mlsel_plugin.record import searches
from mlsel_plugin.record.record import Record
from mlsel_plugin.record.summary import (
    Baseline,
    CandidateResult,
    Estimate,
    Optimism,
    Oracle,
    Permutation,
    Selected,
    Stability,
)
from mlsel_plugin.report import wording
from mlsel_plugin.stats.comparisons import Comparison


@dataclass(eq=False, repr=False)
class Result:
    """The answer of a study, and the evidence for it."""

    run_id: str
    url: str
    model_uri: str | None
    uploaded: bool
    """Whether MLflow has the whole study. If not, `mlsel sync` sends the rest."""
    _record: Record
    _read_model: Callable[[], Any]
    _params: dict[str, Any] | None = None
    metric: str = field(init=False)
    estimate: Estimate = field(init=False)
    estimates: dict[str, Estimate] = field(init=False)
    selected: Selected = field(init=False)
    candidates: dict[str, CandidateResult] = field(init=False)
    comparisons: list[Comparison] = field(init=False)
    baseline: Baseline | None = field(init=False)
    optimism: Optimism | None = field(init=False)
    stability: Stability | None = field(init=False)
    oracle: Oracle | None = field(init=False)
    permutation: Permutation | None = field(init=False)
    warnings: list[Finding] = field(init=False)

    def __post_init__(self) -> None:
        vars(self).update(self._record.conclusions)
        if self._params is not None:  # the objects themselves, where the record has only their labels
            self.selected = self.selected.model_copy(update={"params": self._params})

    @cached_property
    def model(self) -> Any:
        """The delivered model. A loaded result reads it now, which runs the code that was logged with it."""
        return self._read_model()

    @cached_property
    def trials(self) -> Any:
        return self._record.trials.drop(columns=["params", "asked", "complexity"])

    @cached_property
    def fits(self) -> Any:
        return self._record.fits.drop(columns="params")

    @property
    def predictions(self) -> Any:
        """Out-of-fold predictions of every candidate."""
        if self._record.predictions is None:
            raise MlselError("The study ran with log_rows off, so its predictions were not logged.")
        return self._record.predictions

    @cached_property
    def splits(self) -> Any:
        """The positions of each split's `train` and `test` rows. An outer split has no `split` number."""
        given = self._record.positions
        rows = [
            (fold, number, given[split.train], given[split.held])
            for fold, number, split in self._record.folding
        ]
        return pd.DataFrame(rows, columns=["fold", "split", "train", "test"], dtype=object).astype(
            {"split": "Int64"}
        )

    def optuna_study(self, candidate: str, fold: int | str | None = None) -> optuna.Study:
        """One search, for Optuna's own plots. By default the search that chose the final θ."""
        last = self._record.summary.searches[-1].fold
        return searches.optuna_study(self._record, candidate, last if fold is None else fold)

    def to_dict(self) -> dict[str, Any]:
        where = {
            "run_id": self.run_id,
            "url": self.url,
            "model_uri": self.model_uri,
            "uploaded": self.uploaded,
        }
        found: dict[str, Any] = json.loads(self._record.conclusions.model_dump_json())
        return where | found | {"assumptions": self._record.setup.assumptions}

    def __repr__(self) -> str:
        return f"{wording.as_text(self._record.summary)}\n\nRun {self.run_id}"

    def _repr_html_(self) -> str:
        from mlsel_plugin.report.page import render

        page = html.escape(render(self._record))
        return f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 800px; border: 0"></iframe>'
