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
from mlsel_plugin.record.contents import UNKNOWN, theta_digest
from mlsel_plugin.record.held_out import read_splits
from mlsel_plugin.record.searches import Row, Searches, fold_of, read_decisions
from mlsel_plugin.record.storage import RawRecord
from mlsel_plugin.record.summary import CandidateContent, Contents, Reuse, Setup
from mlsel_plugin.search.engine import Executor
from mlsel_plugin.search.plan.jobs import DRAWS, PREDICTIONS, SAMPLE, Arrays, Evidence, Job, Outcome
from mlsel_plugin.search.plan.plan import Plan
from mlsel_plugin.search.rechecking import changed_fits, stored_examples
from mlsel_plugin.stats.metrics.held_out import HeldSplit
from mlsel_plugin.stats.metrics.responses import Array

LIBRARIES = ("mlsel", "scikit-learn", "numpy", "scipy", "pandas")
DATA_DIGESTS = ("features", "target", "groups", "time", "weights")
Key = tuple[str, str, str, tuple[str, str]]  # the earlier candidate, the kind of fit, θ, and the rows


class EarlierFits:
    """An earlier study's fits that this one can take. Called with a job, it gives its outcome or None."""

    def __init__(self, run_id: str, record: RawRecord, plan: Plan, setup: Setup) -> None:
        self.run_id = run_id
        self.record = record
        self.plan = plan
        self.setup = setup
        self.names: dict[str, str] = {}  # each candidate's name in the earlier study
        self.reasons = list(_study_differences(record.setup, setup))
        if plan.postprocessors and not self.reasons:
            self.reasons += self._decision_differences()
        if not self.reasons and record.setup.contents and setup.contents:
            for name in plan.recipes:
                self._match(name, record.setup.contents, setup.contents)
        if self.names:  # all is read now, so that a store that fails later cannot stop the study
            self._searches = Searches(record)
            self._draw_rows = record.rows_of("draws")
            self._tested = read_splits(record, "predictions")
            self._inner = read_splits(record, "inner_predictions")
            self._fits = self._by_content()
            self._decisions = read_decisions(record)
        self._rows_now = cache(lambda fold, split: rows_key(plan.folding.at(fold, split)))
        self._thetas: LRUCache[tuple[str, str], str] = LRUCache(1024)

    def __call__(self, job: Job) -> Outcome | None:
        if job.candidate not in self.names or job.kind not in ("fit", "replay", "refit"):
            return None
        if job.kind == "refit" and not self._takes_refits:
            return None
        if job.kind == "refit":  # under "best_fold" its job names an inner split
            kind = "refit"
            rows = self._rows_now(job.fold, None)
        else:
            kind = "inner"
            rows = self._rows_now(job.fold, job.split)
        fits = self._fits.get((self.names[job.candidate], kind, self._theta_of(job), rows), [])
        own_fold_first = sorted(fits, key=lambda fit: fit["fold"] != str(job.fold))
        outcomes = (self._outcome(job, fit) for fit in own_fold_first)
        return next((outcome for outcome in outcomes if outcome and job.is_answered_by(outcome)), None)

    def confirm(self, executor: Executor) -> None:
        """Make one fit of each candidate again, and keep only the candidates whose fit is the same."""
        examples = stored_examples(self.plan, self, self.names)
        changed = [job.candidate for job in changed_fits(examples, executor)]
        self.reasons += [f'a fit of "{name}" came out differently when it was made again' for name in changed]
        confirmed = {job.candidate for job in examples} - set(changed)
        if self.names and not examples:
            self.reasons.append(self._why_none())
        self.names = {name: before for name, before in self.names.items() if name in confirmed}

    def summary(self, evidence: Evidence | None = None) -> Reuse:
        """Return how many fits the study has taken, and why it took no others."""
        taken = set()
        searches = evidence.searches if evidence else {}
        for (name, fold), search in searches.items():
            fits = [(trial, split, fit) for trial in search.trials for split, fit in enumerate(trial.fits)]
            if search.chosen and search.refit:
                fits.append((search.chosen, None, search.refit))  # type: ignore[arg-type]
            for trial, split, fit in fits:
                if fit.reused:
                    taken.add((name, trial.theta.key, self._rows_now(fold, split)[0]))
        return Reuse(study=self.run_id, fits=len(taken), reasons=self.reasons)

    def _theta_of(self, job: Job) -> str:
        key = job.candidate, job.theta.key
        if key not in self._thetas:
            self._thetas[key] = theta_digest(job.theta, self.plan.recipes[job.candidate])
        return str(self._thetas[key])

    def _decision_differences(self) -> Iterator[str]:
        """A trial's scores then rest on the decision that it learned from all of its fits together."""
        if not self._has_same_searches:
            yield "its decisions were learned on other splits or for another metric"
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
        same = [key for key, each in before.candidates.items() if each == own]
        if own.digest is None:
            self.reasons.append(f'the model of "{name}" could not be read')
        elif own.own and own.version is None:
            self.reasons.append(f'"{name}" has code of your own, {next(iter(own.own))}, but no version')
        elif same:
            self.names[name] = name if name in same else same[0]
        elif name in before.candidates:
            self.reasons.append(_candidate_difference(name, before.candidates[name], own))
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
            fold = fold_of(fit["fold"])
            theta = self._searches[fit["candidate"], fold].trials[fit["trial"]]["key"]
            if not theta.startswith(UNKNOWN):
                fits[fit["candidate"], fit["kind"], theta, rows_before(fold, fit["split"])].append(fit)
        return fits

    def _outcome(self, job: Job, fit: Row) -> Outcome | None:
        """Return a stored fit as an outcome of the job, with those of its outputs that the record has."""
        decision = self._decisions.get((fit["candidate"], fit["fold"], fit["trial"]))
        if self.plan.postprocessors and (decision is None or fit["fold"] != str(job.fold)):
            return None
        part = "test" if job.kind == "refit" else "validation"
        held = self._scores(fit, part) if fit["n_held"] else {}
        if held and not math.isfinite(held[self.plan.metric.name]):
            return None
        outputs = {name: self._output(name, fit, job) for name in job.keep}
        return Outcome(
            train=self._scores(fit, "train"),
            held=held,
            n_train=fit["n_train"],
            n_held=fit["n_held"],
            started=time.time(),
            unconverged=fit["unconverged"],
            outputs={name: arrays for name, arrays in outputs.items() if arrays},
            decision=decision,
            reused=True,
        )

    def _scores(self, fit: Row, part: str) -> dict[str, float]:
        scores = {metric.name: fit[self.record.column(part, metric.name)] for metric in self.plan.metrics}
        return {name: math.nan if score is None else score for name, score in scores.items()}

    def _output(self, name: str, fit: Row, job: Job) -> Arrays:
        """The record has chosen trials' predictions and draws, and their samples if they were the best."""
        search = self._searches[fit["candidate"], fold_of(fit["fold"])]
        place = fit["candidate"], fit["fold"], fit["split"]
        is_chosen = search.chosen.get("trial") == fit["trial"]
        if name == SAMPLE and place in self._inner:
            complete = [trial for trial in search.trials if trial["status"] == "complete"]
            best = min(complete, key=lambda each: self._searches.loss(each["validation"]))
            is_sampled = is_chosen and best["trial"] == fit["trial"]
            return self._sample(self._inner[place], job) if is_sampled else {}
        if name == PREDICTIONS and is_chosen and place in self._tested:
            return dict(self._tested[place].responses.known)
        if name == DRAWS and is_chosen and len(self.record.folding.assessed_splits) == 1:
            return self._draws(fit["candidate"])
        return {}

    def _sample(self, stored: HeldSplit, job: Job) -> Arrays:
        """Return stored inner predictions, if they are of the same rows and say all that this study needs."""
        assert job.split is not None
        if not np.array_equal(stored.rows, self.plan.prediction_sample.rows(job.fold, job.split)):
            return {}
        is_rich = self.plan.data.classes is None or stored.responses.has("proba")
        return dict(stored.responses.known) if is_rich or not self.plan.learns_from_inner_predictions else {}

    def _draws(self, candidate: str) -> dict[str, Array]:
        wanted = [(candidate, metric.name) for metric in self.plan.metrics]
        return {
            row["metric"]: np.array(row["scores"], dtype=float)
            for row in self._draw_rows
            if (row["candidate"], row["metric"]) in wanted
        }


def _study_differences(before: Setup, now: Setup) -> Iterator[str]:
    """Yield each difference that makes all of the earlier fits useless."""
    if before.contents is None or now.contents is None:
        yield "it does not record the code that made its fits"
        return
    changed = [name for name in DATA_DIGESTS if before.digests[name] != now.digests[name]]
    if changed:
        yield f"its data differs, in the {' and the '.join(changed)}"
    elif before.contents.types != now.contents.types:
        yield "its columns have other names or types"
    versions = [{name: each.versions[name] for name in LIBRARIES} | _python(each) for each in (before, now)]
    older = [f"{name} {was}" for name, was in versions[0].items() if versions[1][name] != was]
    if older:
        yield f"it ran with {', '.join(older)}"
    was = _fit_settings(before)
    settings = _fit_settings(now)
    yield from (f"its {name} was {was[name]}" for name in was if was[name] != settings[name])
    if was == settings and before.contents.postprocessors != now.contents.postprocessors:
        yield (
            f"its calibration or threshold was learned in another way, for final: {before.settings['final']}"
        )
    if before.contents.sklearn_config != now.contents.sklearn_config:
        yield "it ran with another configuration of scikit-learn"
    for name, code in now.contents.metrics.items():
        if name not in before.contents.metrics:
            yield f'it has no scores by "{name}"'
        elif code.own or code.digest is None:
            yield f'the metric "{name}" is code of your own, which may have changed'
        elif code != before.contents.metrics[name]:
            yield f'its metric "{name}" was another one'


def _candidate_difference(name: str, before: CandidateContent, now: CandidateContent) -> str:
    older = [f"{key} {was}" for key, was in before.libraries.items() if now.libraries.get(key, was) != was]
    if older:
        return f'it fitted "{name}" with {", ".join(older)}'
    if before.version != now.version:
        return f'"{name}" had another version'
    if any(now.own.get(key, was) != was for key, was in before.own.items()):
        return f'the code of "{name}" has changed'
    return f'the model of "{name}" differs'


def _python(setup: Setup) -> dict[str, str]:
    return {"Python": ".".join(setup.versions["python"].split(".")[:2])}


def _fit_settings(setup: Setup) -> dict[str, object]:
    """The gap is among them, as it also parts the rows of early stopping."""
    settings = {name: setup.settings.get(name) for name in ("seed", "threads", "threshold", "calibrate")}
    return settings | {"gap": setup.protocol["gap"], "positive class": setup.data.positive}
