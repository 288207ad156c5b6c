"""What a study would do, and how long that would take."""

from dataclasses import asdict, dataclass
from typing import Any

from mlsel_plugin.api.runner.budgeting import expected_seconds
from mlsel_plugin.config.planning import Study
from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.data.question import finding
from mlsel_plugin.data.shuffling import ShuffleCheck
from mlsel_plugin.data.splitting.protocols import settings_of
from mlsel_plugin.data.splitting.splits import Split
from mlsel_plugin.data.text import count, duration
from mlsel_plugin.models.preprocessing import kind_of
from mlsel_plugin.report import wording

ROLES = {"y": "target", "groups": "groups", "time": "time", "sample_weight": "weight", "id": "id"}


@dataclass(frozen=True, repr=False)
class DryRun:
    """A study's plan. `mlsel.run(..., dry_run=True)` returns one. It prints as on the command line."""

    name: str
    task: str
    metric: str
    rows: int
    columns: dict[str, str]
    """Each column's role."""
    protocol: dict[str, Any]
    splits: dict[str, dict[str, Any]]
    trials: dict[str, int]
    """For each candidate, in each search. Under a time budget, these are the fewest."""
    fits: int
    seconds: float
    """The time that those would take on this machine, judged from a few fits."""
    at_least: bool
    """Whether a fit was too slow to wait for, so that `seconds` is a lower bound."""
    time_budget: float | None
    assumptions: list[str]
    copies: int
    """The rows that repeat an earlier row, and stay in one fold with it."""
    shuffle_checks: list[ShuffleCheck]
    """How much shuffled folds flatter, by the columns that look like a group, a time or a row number."""
    warnings: list[Finding]

    def to_dict(self) -> dict[str, Any]:
        """Return the plan as plain values, as `--json` prints it."""
        return asdict(self)

    def __repr__(self) -> str:
        lines = [
            ("Study", f"{self.name}: {self.task} on {count(self.rows, 'row')}, by {self.metric}"),
            ("Protocol", wording.protocol_name(self.protocol)),
        ]
        for loop, sizes in self.splits.items():
            rows = f"{_span(sizes['train'])} training and {_span(sizes['held'])} held-out rows"
            lines.append((f"{loop.title()} splits", f"{sizes['count']:,}, of {rows}"))
        if self.copies:
            lines.append(("Copies", f"{self.copies:,}, each in one fold with the row that it repeats"))
        for check in self.shuffle_checks:
            verdict = "" if check.flatters else " That is not enough of a gap for mlsel to ask."
            lines.append(("Checked", finding(check) + verdict))
        lines += [("Candidate", f"{name}: {count(n, 'trial')} a search") for name, n in self.trials.items()]
        lines.append(("Fits", f"{self.fits:,}, or fewer where a θ is proposed twice"))
        lines.append(("Time", self._time()))
        lines += [("Assumed", assumption) for assumption in self.assumptions]
        parts = [wording.columns(lines), wording.columns([("Column", "Role"), *self.columns.items()])]
        parts += [f"Warning ({each.code}): {each.message}" for each in self.warnings]
        return "\n\n".join(parts)

    def _time(self) -> str:
        time = f"{'more than' if self.at_least else 'about'} {duration(self.seconds)} on this machine"
        if not self.time_budget:
            return time
        verdict = "decides how many more" if self.time_budget >= self.seconds else "is less than that"
        return f"{time} for these fewest trials; the budget of {self.time_budget:,g} s {verdict}"


def dry_run_of(study: Study) -> DryRun:
    """Describe a checked study, and time a few of its fits. Nothing is logged."""
    plan, data = study.plan, study.plan.data
    columns = {name: ROLES[role] for role, name in data.names.items() if role in ROLES}
    if data.frame is not None:
        for name, column in data.frame.items():
            feature = f"feature ({kind_of(column)})"
            columns[str(name)] = f"{columns[name]}, {feature}" if name in columns else feature
    splits = {"outer": plan.folding.outer, "inner": [s for own in plan.folding.inner.values() for s in own]}
    seconds, at_least = expected_seconds(study)
    return DryRun(
        name=study.name,
        task=data.task,
        metric=plan.metric.name,
        rows=len(data),
        columns=columns,
        protocol=settings_of(plan.protocol),
        splits={loop: _sizes(own) for loop, own in splits.items() if own},
        trials={name: recipe.trials for name, recipe in plan.recipes.items()},
        fits=plan.n_fits * (1 + plan.permutations),
        seconds=round(seconds, 1),
        at_least=at_least,
        time_budget=study.settings.time_budget,
        assumptions=study.assumptions,
        copies=data.n_copies,
        shuffle_checks=study.shuffle_checks,
        warnings=study.findings,
    )


def _span(ends: list[int]) -> str:
    return " to ".join(f"{end:,}" for end in sorted(set(ends)))


def _sizes(splits: list[Split]) -> dict[str, Any]:
    train, held = [split.n_train for split in splits], [len(split.held) for split in splits]
    return {"count": len(splits), "train": [min(train), max(train)], "held": [min(held), max(held)]}
