"""Offer the fits in an earlier study's record to a new study, wherever they would come out the same."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property

import numpy as np
import pyarrow.compute as pc
from cachetools import LRUCache

from mlsel_plugin.data.splitting.sharing import rows_key
from mlsel_plugin.data.splitting.splits import FINAL, Fold
from mlsel_plugin.data.text import count
from mlsel_plugin.record.contents import theta_digest
from mlsel_plugin.record.decisions import read_decisions
from mlsel_plugin.record.held_out import read_splits
from mlsel_plugin.record.searches import Row, Searches
from mlsel_plugin.record.storage import RawRecord
from mlsel_plugin.record.summary import Contents, Reuse, Setup
from mlsel_plugin.search.plan.jobs import Job, Outcome
from mlsel_plugin.search.plan.plan import Plan
from mlsel_plugin.stats.metrics.responses import Array

LIBRARIES = ("mlsel", "scikit-learn", "numpy", "scipy", "pandas")
DATA_DIGESTS = ("features", "target", "groups", "time", "weights")
Key = tuple[str, str, str, tuple[str, str]]  # the earlier candidate, the kind of fit, θ, and the rows


class EarlierFits:
    """An earlier study's fits that this one can take. Called with a job, it gives its outcome or None."""

    def __init__(self, run_id: str, record: RawRecord, plan: Plan, setup: Setup) -> None:
        self.run_id, self.record, self.plan, self.setup = run_id, record, plan, setup
        self.names: dict[str, str] = {}  # each candidate's name in the earlier study
        self.reasons = list(_study_differences(record.setup, setup))
        if plan.decides and not self.reasons:
            self.reasons += self._decision_differences()
        if not self.reasons and (before := record.setup.contents) and setup.contents:
            for name in plan.recipes:
                self._match(name, before, setup.contents)
        # All is read now, so that a store that fails later cannot stop the study.
        self._tested, self._inner, self._fits = {}, {}, {}
        if self.names:
            self._searches, self._draw_rows = Searches(record), record.table("draws")
            self._tested, self._inner = (
                read_splits(record, "predictions"),
                read_splits(record, "inner_predictions"),
            )
            self._fits, self._decisions = self._by_content(), read_decisions(record)
        self.taken: set[tuple[str, str, str]] = set()
        self._rows_now = cache(lambda fold, split: rows_key(plan.folding.at(fold, split)))
        self._thetas: LRUCache[str, str] = LRUCache(1024)

    def __call__(self, job: Job) -> Outcome | None:
        if job.candidate not in self.names or job.kind not in ("fit", "replay", "refit"):
            return None
        if job.kind == "refit" and (self.plan.importance or not self._takes_refits):
            return None
        split = None if job.kind == "refit" else job.split  # under "best_fold" a refit names an inner split
        if job.theta.key not in self._thetas:
            self._thetas[job.theta.key] = theta_digest(job.theta)
        name, theta, rows = (
            self.names[job.candidate],
            self._thetas[job.theta.key],
            self._rows_now(job.fold, split),
        )
        if job.again:  # it was taken, but lacks the predictions or the model
            self.taken.discard((name, theta, rows[0]))
            return None
        fits = self._fits.get((name, "refit" if job.kind == "refit" else "inner", theta, rows), [])
        for fit in sorted(fits, key=lambda fit: fit["fold"] != str(job.fold)):
            if outcome := self._outcome(job, fit):
                self.taken.add((name, theta, rows[0]))
                return outcome
        return None

    def summary(self) -> Reuse:
        """Return how many fits were taken, and why others were not."""
        reasons = self.reasons + ([self._why_none()] if self.names and not self.taken else [])
        return Reuse(study=self.run_id, fits=len(self.taken), reasons=reasons)

    def describe(self) -> str:
        """Say the same in words."""
        reasons = "; ".join(self.summary().reasons)
        if not self.taken:
            return f"No fit is reused from the study {self.run_id}: {reasons}."
        taken = f"Reused {count(len(self.taken), 'fit')} from the study {self.run_id}"
        return f"{taken}; {reasons}." if reasons else f"{taken}."

    def _decision_differences(self) -> Iterator[str]:
        """A trial's scores then rest on the decision that it learned from all of its fits together."""
        final = self.record.setup.settings["final"]
        if not self._has_same_searches:
            yield "its decisions were learned on other splits or for another metric"
        elif self.plan.calibrate and (final == "average") != (self.plan.final == "average"):
            yield f"its calibration was learned for final: {final}"
        elif self.plan.pruner:
            yield "a pruner needs the predictions from which each decision was learned"
        elif self.record.table("decisions") is None:
            yield "it did not log its decisions"

    def _why_none(self) -> str:
        if self.record.setup.digests["splits"] != self.setup.digests["splits"]:
            return "its splits differ"
        return "it tried none of these θ"

    def _match(self, name: str, before: Contents, now: Contents) -> None:
        """Find the earlier candidate that is fitted in the same way, or note why there is none."""
        own = now.candidates[name]
        alike = {key: each for key, each in before.candidates.items() if each.model == own.model}
        same = [key for key, each in alike.items() if own.code and each == own]
        if same:
            self.names[name] = name if name in same else same[0]
        elif alike:
            code = alike.get(name, next(iter(alike.values()))).code
            if code is None or own.code is None:
                self.reasons.append(f'the code of "{name}" could not be read')
            elif older := [f"{k} {v}" for k, v in code.libraries.items() if own.code.libraries.get(k) != v]:
                self.reasons.append(f'it fitted "{name}" with {", ".join(older)}')
            else:
                self.reasons.append(f'the code of "{name}" has changed')
        elif name in before.candidates:
            self.reasons.append(f'the model of "{name}" differs')
        else:
            self.reasons.append(f'"{name}" is new')

    @cached_property
    def _takes_refits(self) -> bool:
        """A model made of inner fits depends on the inner splits too, and on the metric that ranks them."""
        before, now = self.record.setup, self.setup
        is_same = before.settings["final"] == now.settings["final"]
        return is_same and (self.plan.final == "refit" or self._has_same_searches)

    @cached_property
    def _has_same_searches(self) -> bool:
        before, now = self.record.setup, self.setup
        return before.digests["splits"] == now.digests["splits"] and before.metrics[0] == now.metrics[0]

    def _by_content(self) -> dict[Key, list[Row]]:
        """Return the earlier study's completed fits."""
        folding = self.record.folding
        rows_before = cache(lambda fold, split: rows_key(folding.at(fold, split)))
        fits = defaultdict(list)
        is_wanted = pc.field("candidate").isin(self.names.values()) & (pc.field("status") == "complete")
        for fit in self._searches.fits_where(is_wanted):
            fold = _fold(fit)
            theta = self._searches[fit["candidate"], fold].trials[fit["trial"]]["key"]
            if not theta.startswith("unread"):
                fits[fit["candidate"], fit["kind"], theta, rows_before(fold, fit["split"])].append(fit)
        return fits

    def _outcome(self, job: Job, fit: Row) -> Outcome | None:
        """Return a stored fit as the job's outcome, or None if it lacks something that the job needs."""
        decision = self._decisions.get((fit["candidate"], fit["fold"], fit["trial"]))
        if self.plan.decides and (decision is None or fit["fold"] != str(job.fold)):
            return None
        held = self._scores(fit, "test" if job.kind == "refit" else "validation") if fit["n_held"] else {}
        if held and not math.isfinite(held[self.plan.metric.name]):
            return None
        responses, draws = self._responses(job, fit), {}
        if held and job.kind != "fit":
            if not responses:
                return None
            if len(self.plan.folding.assessed_splits) == 1:
                draws = self._draws(fit["candidate"])
                if len(draws) < sum(metric.scorer is not None for metric in self.plan.metrics):
                    return None
        return Outcome(
            train=self._scores(fit, "train"),
            held=held,
            n_train=fit["n_train"],
            n_held=fit["n_held"],
            started=time.time(),
            unconverged=fit["unconverged"],
            responses=responses,
            draws=draws,
            decision=decision,
            reused=True,
        )

    def _scores(self, fit: Row, part: str) -> dict[str, float]:
        scores = {metric.name: fit[self.record.column(part, metric.name)] for metric in self.plan.metrics}
        return {name: math.nan if score is None else score for name, score in scores.items()}

    def _responses(self, job: Job, fit: Row) -> dict[str, Array]:
        """The record has the predictions of chosen trials, and a sample of the best trials' inner ones."""
        search = self._searches[fit["candidate"], _fold(fit)]
        if job.kind != "fit":
            stored, trial = self._tested, search.chosen
        elif job.fold in self.plan.prediction_sample.folds:
            complete = [trial for trial in search.trials if trial["status"] == "complete"]
            stored = self._inner
            trial = min(complete, key=lambda each: self._searches.loss(each["validation"]), default={})
        else:
            return {}
        split = stored.get((fit["candidate"], fit["fold"], fit["split"]))
        return dict(split.responses.known) if split and trial.get("trial") == fit["trial"] else {}

    def _draws(self, candidate: str) -> dict[str, Array]:
        rows = [] if self._draw_rows is None else self._draw_rows.to_pylist()
        wanted = [(candidate, metric.name) for metric in self.plan.metrics]
        return {
            row["metric"]: np.array(row["scores"], dtype=float)
            for row in rows
            if (row["candidate"], row["metric"]) in wanted
        }


def _study_differences(before: Setup, now: Setup) -> Iterator[str]:
    """Yield each difference that makes all of the earlier fits useless."""
    if before.contents is None or now.contents is None:
        yield "it does not record the code that made its fits"
        return
    if changed := [name for name in DATA_DIGESTS if before.digests[name] != now.digests[name]]:
        yield f"its data differs, in the {' and the '.join(changed)}"
    elif before.contents.types != now.contents.types:
        yield "its columns have other names or types"
    versions = [{name: each.versions[name] for name in LIBRARIES} | _python(each) for each in (before, now)]
    if older := [f"{name} {was}" for name, was in versions[0].items() if versions[1][name] != was]:
        yield f"it ran with {', '.join(older)}"
    was, settings = _fit_settings(before), _fit_settings(now)
    yield from (f"its {name} was {was[name]}" for name in was if was[name] != settings[name])
    if before.contents.sklearn_config != now.contents.sklearn_config:
        yield "it ran with another configuration of scikit-learn"
    for name, code in now.contents.metrics.items():
        if name not in before.contents.metrics:
            yield f'it has no scores by "{name}"'
        elif code is None or code != before.contents.metrics[name]:
            yield f'its metric "{name}" was another one'


def _python(setup: Setup) -> dict[str, str]:
    return {"Python": ".".join(setup.versions["python"].split(".")[:2])}


def _fit_settings(setup: Setup) -> dict[str, object]:
    """The gap is among them, as it also parts the rows of early stopping."""
    settings = {name: setup.settings.get(name) for name in ("seed", "threads", "threshold", "calibrate")}
    return settings | {"gap": setup.protocol["gap"], "positive class": setup.data.positive}


def _fold(fit: Row) -> Fold:
    return FINAL if fit["fold"] == FINAL else int(fit["fold"])
