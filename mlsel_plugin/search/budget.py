"""Spend a time budget on trials. Only times decide, and all of a candidate's searches get the same number.

Trials are granted in steps, and each step's time corrects the estimate for the next. More trials only add
to the end of a search, so the result is that of a study that was given the final numbers.
"""

import heapq
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from mlsel_plugin.search.engine import Observer, Routine
from mlsel_plugin.search.plan.jobs import Outcome
from mlsel_plugin.search.plan.plan import Plan
from mlsel_plugin.search.searcher import Searcher

STEP_SHARE = 0.6  # of the time that is left
LAST_STEP_SECONDS = 3
ENOUGH_TIMED = 4
Trials = dict[str, int]  # by candidate


@dataclass
class Pace:
    """How long a study's fits take, as far as they have been timed."""

    plan: Plan
    slots: int
    fit_seconds: dict[str, float]
    """A worker's time for one fit, by candidate."""
    job_seconds: float = 0.0005
    """The time that each score takes besides: to propose it, to log it, and in which workers are idle."""
    analysis_seconds: dict[str, float] = field(default_factory=dict)
    """A worker's time for the analyses of one outer refit, by candidate."""

    def seconds(self, name: str, trials: int) -> float:
        """Return the time for a candidate's searches and refits."""
        jobs = trials * sum(map(len, self.plan.folding.inner.values()))
        fitting = self.fits(name, trials) * self.fit_seconds[name]
        return (fitting + self.analysing(name)) / self.slots + jobs * self.job_seconds

    def analysing(self, name: str) -> float:
        """Return the workers' time for the analyses of all of a candidate's outer refits."""
        return self.analysis_seconds.get(name, 0) * len(self.plan.folding.outer)

    def fits(self, name: str, trials: int) -> int:
        """Return the number of fits for a candidate's searches and refits."""
        return self.plan.fits_of(replace(self.plan.recipes[name], trials=trials))

    def afford(self, granted: Trials, most: Trials, seconds: float, slack: float = 0) -> Trials:
        """Add trials for about so many seconds. A candidate that is four times as slow gets half as many."""

        def entry(name: str) -> tuple[bool, float, float, str]:
            cost = max(self.seconds(name, trials[name] + 1) - self.seconds(name, trials[name]), 1e-6)
            is_listed = trials[name] < len(self.plan.recipes[name].first)  # a preset's own θ come first
            return not is_listed, trials[name] * math.sqrt(cost), cost, name

        trials = dict(granted)
        queue = sorted(entry(name) for name in trials if trials[name] < most[name])
        while queue:
            *_, cost, name = heapq.heappop(queue)
            if seconds > 0 and cost <= seconds + min(cost / 2, slack):
                trials[name] += 1
                seconds -= cost
                if trials[name] < most[name]:
                    heapq.heappush(queue, entry(name))
        return trials


@dataclass
class Budget:
    """The time for a study's trials, and the trials that it has granted."""

    pace: Pace
    deadline: float
    """When the fits must be done, by `time.monotonic`."""
    most: Trials
    trials: Trials

    def spend(self, searchers: Sequence[Searcher], observer: Observer) -> Routine[None]:
        """Run all searches in step, until no further trial would fit in."""
        done = dict.fromkeys(self.trials, 0)
        while done != self.trials:
            started = time.monotonic()
            backlog = observer.seconds_to_upload()
            yield [searcher.run_to(self.trials[searcher.candidate]) for searcher in searchers]
            seconds = time.monotonic() - started + observer.seconds_to_upload() - backlog
            self._time_step(searchers, done, seconds)
            done = self.trials
            left = self.deadline - time.monotonic() - observer.seconds_to_upload()
            self.trials = self._grant(left)
            observer.trials_granted(self.trials, 0 if self.trials == done else left)

    def _time_step(self, searchers: Sequence[Searcher], done: Mapping[str, int], seconds: float) -> None:
        pace = self.pace
        jobs = 0
        fitting = 0.0
        for name, trials in self.trials.items():
            own = [searcher for searcher in searchers if searcher.candidate == name]
            if trials > done[name]:
                jobs += (trials - done[name]) * sum(searcher.n_splits for searcher in own)
                fitting += sum(fit.seconds for fit in _fits(own, range(done[name], trials)))
                telling = _telling_trials(done[name], trials, len(pace.plan.recipes[name].first))
                slowest = max(self._fit_seconds(own, numbers) for numbers in telling)
                pace.fit_seconds[name] = slowest or pace.fit_seconds[name]
        pace.job_seconds = max(seconds - fitting / pace.slots, 0) / jobs

    def _fit_seconds(self, searchers: Sequence[Searcher], numbers: range) -> float:
        """Return the time of one fit in these trials of a candidate, or 0 if none was made."""
        name = searchers[0].candidate
        scored = _fits(searchers, numbers)
        made = [fit.seconds for fit in scored if not fit.reused]
        if not made:
            return 0
        fits = self.pace.fits(name, numbers.stop) - self.pace.fits(name, numbers.start)
        return fmean(made) * len(scored) / fits

    def _grant(self, left: float) -> Trials:
        pace = self.pace
        trials = self.trials
        refits = [pace.fits(name, 0) * pace.fit_seconds[name] + pace.analysing(name) for name in trials]
        left -= max(sum(refits) / pace.slots, *pace.fit_seconds.values())
        most = {name: min(self.most[name], 2 * count + 2) for name, count in trials.items()}
        if left > LAST_STEP_SECONDS:
            more = pace.afford(trials, most, left * STEP_SHARE)
            if more != trials:
                return more
        return pace.afford(trials, most, left, slack=LAST_STEP_SECONDS / 2)


def _telling_trials(before: int, now: int, listed: int) -> list[range]:
    """Return the runs of trials whose slowest says most about the next ones: as a rule, the later half.

    One fit scores several of a preset's listed θ, but another θ needs a whole fit. So the slowest of the list
    counts until enough θ past it have been timed.
    """
    singles = [range(k, k + 1) for k in range(min(now, listed)) if now < listed + ENOUGH_TIMED]
    later = range(max(min(before, now // 2), listed), now)
    return [*singles, later] if later else singles


def _fits(searchers: Sequence[Searcher], numbers: range) -> list[Outcome]:
    """Return the fits of the trials with these numbers."""
    trials = (trial for searcher in searchers for trial in searcher.trials[numbers.start : numbers.stop])
    return [fit for trial in trials if trial.duplicate_of is None for fit in trial.fits]
