"""The jobs that workers get, their outcomes, and the trials and searches that these add up to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from mlsel_plugin.data.fingerprints import fingerprint, label
from mlsel_plugin.data.splitting.splits import FINAL, Fold, InnerSplitId
from mlsel_plugin.models.decisions import Decision
from mlsel_plugin.models.delivered import attach
from mlsel_plugin.models.ranges import RangeRule
from mlsel_plugin.search.pruning import Rivals

Status = Literal["complete", "failed", "pruned"]
JobKind = Literal["fit", "replay", "refit", "oracle", "blend", "baseline", "permutation"]
Arrays = dict[str, NDArray[Any]]
Curve = Sequence[tuple[int, float]]  # steps, such as epochs, each with its value

# What a job may keep besides its scores. An analysis is kept under its own name.
PREDICTIONS = "predictions"  # the responses to the held-out rows: prediction, proba and score
SAMPLE = "sample"  # the responses to a sample of those rows
DRAWS = "draws"  # bootstrap scores of the scorers that need the model itself
MODEL = "model"

BLEND = "blend"  # wherever a candidate's name may stand, that of a fold's blend


@dataclass(frozen=True, eq=False)
class Theta:
    """One setting of a candidate's hyperparameters."""

    values: dict[str, Any]
    marks: dict[str, str]  # a fingerprint of each value

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Return the θ with these values. NumPy's numbers become Python's."""
        native = {name: v.item() if isinstance(v, np.generic) else v for name, v in values.items()}
        return cls(native, {name: fingerprint(native[name]) for name in sorted(native)})

    @cached_property
    def key(self) -> str:
        """A text that is equal for equal θ."""
        return self.key_without(None)

    @cached_property
    def plain(self) -> dict[str, Any]:
        """The values as JSON can hold them."""
        return {name: label(value) for name, value in self.values.items()}

    def key_without(self, left_out: str | None) -> str:
        """Return the key of all parameters but one."""
        return ",".join(f"{name}={mark}" for name, mark in self.marks.items() if name != left_out)


@dataclass(frozen=True, eq=False)
class Member:
    """A candidate, with its weight in a blend."""

    candidate: str
    weight: float
    sigmoid: Decision | None
    """Turns its scores into probabilities, if it gives none."""


@dataclass(frozen=True, eq=False)
class Blend:
    """What a fold learned from its candidates' inner predictions. The heaviest member comes first."""

    members: tuple[Member, ...]
    decision: Decision | None = None

    @property
    def weights(self) -> dict[str, float]:
        return {member.candidate: member.weight for member in self.members}


@dataclass(frozen=True, eq=False)
class Job:
    """Work for a worker.

    A "fit" scores θ on an inner split, and a "replay" does that again for its predictions. A "refit" builds
    the fold's model and tests it, and an "oracle" does that for its scores alone. A "blend" makes its
    `parts` again, for the analyses and scorers that need all members in one worker.
    """

    kind: JobKind
    candidate: str = ""
    fold: Fold = FINAL
    split: int | None = None
    trial: int = 0
    theta: Theta = field(default_factory=lambda: Theta({}, {}))
    keep: frozenset[str] = frozenset()
    """The outputs that the worker returns."""
    is_data_independent: bool = False
    """Whether θ depends on no score, so that every search of the candidate proposes it."""
    twin: InnerSplitId | None = None
    """A split with the same training rows, on which to score the model too."""
    rivals: Rivals | None = None
    """The earlier trials against which a pruner may stop this fit. It then belongs to its search alone."""
    decision: Decision | None = None
    """What the trial's postprocessors learned. It follows the model."""
    blend: Blend | None = None
    parts: "tuple[Job, ...]" = ()
    """The job that builds each of the blend's members."""

    @property
    def candidates(self) -> list[str]:
        """The candidates that its model is made of."""
        return list(self.blend.weights) if self.blend else [self.candidate]

    @property
    def key(self) -> str:
        """The job's name in the journal."""
        return f"{self.kind}/{self.fold}/{self.trial}/{self.split}/{self.candidate}"

    def is_answered_by(self, outcome: "Outcome") -> bool:
        """Return whether a stored outcome has all that this job keeps."""
        if outcome.error or self.kind == "fit":  # only the best trial needs its sample, and asks for it again
            return True
        return self.keep <= outcome.outputs.keys()


@dataclass(frozen=True, eq=False)
class Outcome:
    """What a job found. `held` has the scores on the rows held out, be they validation or test rows."""

    train: dict[str, float] = field(default_factory=dict)
    held: dict[str, float] = field(default_factory=dict)
    n_train: int = 0
    n_held: int = 0
    started: float = 0.0
    seconds: float = 0.0
    error: str | None = None
    traceback: str | None = None
    unconverged: bool = False
    lost: bool = False  # it timed out, or its worker died twice
    outputs: dict[str, Any] = field(default_factory=dict)
    """One for each name that the job keeps."""
    raw_predictions: Arrays = field(default_factory=dict)
    """In place of scores, until the trial has learned its decision: responses such as "held proba"."""
    decision: Decision | None = None  # with which it was then scored
    interim: float | None = None  # for a pruner, its score under the decision that the fits so far gave
    twin: "Outcome | None" = None
    reused: bool = False  # an earlier study made this fit
    curve: Curve = ()
    pruned: bool = False  # like a failed fit, it then has an error and no scores
    pruner_notes: dict[str, Any] | None = None
    called_mlflow: bool = False

    @property
    def failure(self) -> str | None:
        """Its error, unless it was only pruned."""
        return None if self.pruned else self.error

    @property
    def status(self) -> Status:
        if self.pruned:
            return "pruned"
        return "failed" if self.error else "complete"


@dataclass(frozen=True, eq=False)
class Trial:
    """One θ, scored on the inner splits. `train` and `validation` are means over its fits."""

    number: int
    theta: Theta
    status: Status
    fits: tuple[Outcome, ...]  # by inner split; a duplicate shares those of its original
    train: dict[str, float]
    validation: dict[str, float]
    asked: dict[str, Any]  # the parameters and distributions as Optuna saw them
    distributions: dict[str, Any]
    duplicate_of: int | None = None
    error: str | None = None

    @property
    def decision(self) -> Decision | None:
        """The calibration and the threshold that the trial learned."""
        return self.fits[0].decision if self.fits else None

    @property
    def shortfall(self) -> float:
        """By how much its threshold misses the study's constraint."""
        return self.decision.shortfall if self.decision else 0


@dataclass(frozen=True, eq=False)
class Search:
    """One candidate on one fold's training rows."""

    candidate: str
    fold: Fold
    sampler: str
    stopped: str
    trials: tuple[Trial, ...]
    chosen: Trial | None = None
    sampled: Trial | None = None
    """The trial that keeps its inner predictions: the chosen one if they are learned from, else the best."""
    refit: Outcome | None = None
    oracle: dict[int, Outcome] = field(default_factory=dict)  # by trial

    @property
    def error(self) -> str | None:
        """Why the search gave no model, if it gave none."""
        if self.refit is not None:
            return self.refit.error
        return next((trial.error for trial in self.trials if trial.error), "No trial was completed.")


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that a study found. Lists of outcomes follow the assessed splits."""

    searches: dict[tuple[str, Fold], Search]
    assessed: dict[str, list[Outcome]]  # of the candidates that were scored on every split
    winners: list[str]  # whose scores make the estimate: candidates, or the blend
    favourites: list[str]  # the best on validation: the winners, unless the outer loop selects
    delivered: str  # of a blend, the heaviest member
    baseline: list[Outcome]
    permutations: list[Outcome]
    blends: dict[Fold, Search] = field(default_factory=dict)
    """Each fold's blend, as a search of one trial whose θ is the weights."""
    blended: list[Outcome] = field(default_factory=list)
    ranges: list[Arrays] = field(default_factory=list)
    """The "low" and the "high" end around each of the winners' predictions."""
    range_rule: RangeRule | None = None

    @property
    def last(self) -> Search:
        """The search of the delivered candidate that chose its θ."""
        return [search for search in self.searches.values() if search.candidate == self.delivered][-1]

    @property
    def final(self) -> Search:
        """The search or the blend that gives the delivered model."""
        return self.blends.get(self.last.fold, self.last)

    @property
    def undelivered(self) -> Search | None:
        """The search whose last fit failed, if there is no model for that reason."""
        final = self.final
        assert final.chosen is not None
        names = final.chosen.theta.values if self.blends else [self.delivered]
        searches = (self.searches[name, final.fold] for name in names)
        return next((search for search in searches if search.error), None)

    @property
    def model(self) -> Any:
        """The delivered model. Only the refits of the last fold keep theirs."""
        refit = self.final.refit
        assert refit is not None
        model = refit.outputs.get(MODEL)
        if model is None or self.range_rule is None:
            return model
        return attach(model, None, ranges=self.range_rule)

    @property
    def procedure(self) -> list[Outcome]:
        """The outcomes behind the study's estimate."""
        return [self.outcome(name, index) for index, name in enumerate(self.winners)]

    def outcome(self, candidate: str, index: int) -> Outcome:
        """Return a candidate's outcome on the assessed split at this position."""
        if self.blends and candidate == BLEND:
            return self.blended[index]
        if candidate in self.assessed:
            return self.assessed[candidate][index]
        refit = self.searches[candidate, index].refit
        assert refit is not None
        return refit
