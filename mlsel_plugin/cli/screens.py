"""What the command line shows of a study: its plan, its course and its result."""

from typing import IO, Any

from mlsel_plugin.api.console import Terminal
from mlsel_plugin.api.result import Result
from mlsel_plugin.cli.common import say, say_json
from mlsel_plugin.config.planning import Study
from mlsel_plugin.errors import NOT_UPLOADED
from mlsel_plugin.layout.place import is_served
from mlsel_plugin.models.preprocessing import kind_of
from mlsel_plugin.record.record import Record
from mlsel_plugin.report import wording
from mlsel_plugin.splitting.protocols import settings_of
from mlsel_plugin.splitting.splits import Split
from mlsel_plugin.text import count

ROLES = {"y": "target", "groups": "groups", "time": "time", "sample_weight": "weight"}


class Screen(Terminal):
    """Prints the answer as soon as there is one, before the last upload."""

    def __init__(self, progress: bool | None, stdout: IO[str] | None) -> None:
        super().__init__(progress)
        self.stdout = stdout

    def started(self, study: Study, run_id: str, url: str) -> None:
        plan = study.plan
        self.note(
            f"Study {run_id}: {count(len(plan.data), 'row')}, up to {count(planned_fits(study), 'fit')}."
        )
        if study.assumptions:
            self.note(f"Assumed: {'; '.join(study.assumptions)}.")
        super().started(study, run_id, url)

    def concluded(self, record: Record) -> None:
        self.close()
        if self.stdout:
            print(wording.as_text(record.summary), file=self.stdout, flush=True)


def planned_fits(study: Study) -> int:
    return study.plan.n_fits * (1 + study.plan.permutations)


def show_end(result: Result, uri: str, as_json: bool) -> None:
    if as_json:
        say_json(result.to_dict())
    else:
        _show_links(result, "" if is_served(uri) else "run `mlsel ui`, then ")
    if not result.uploaded:
        raise SystemExit(NOT_UPLOADED)


def show_result(result: Result, as_json: bool) -> None:
    if as_json:
        say_json(result.to_dict())
    else:
        say(wording.as_text(result._record.summary))
        _show_links(result, "")


def _show_links(result: Result, first: str) -> None:
    model = f"Model   {result.model_uri}\n" if result.model_uri else ""
    say(f"\nRun     {result.run_id}\n{model}Open    {first}{result.url}")


def show_plan(study: Study, as_json: bool) -> None:
    plan, data = study.plan, study.plan.data
    columns = {name: ROLES[role] for role, name in data.names.items() if role in ROLES}
    for name, column in data.frame.items():
        columns[str(name)] = ", ".join(filter(None, [columns.get(name), f"feature ({kind_of(column)})"]))
    splits = {
        "outer": plan.folding.outer,
        "inner": [split for own in plan.folding.inner.values() for split in own],
    }
    facts: dict[str, Any] = {
        "name": study.name,
        "task": data.task,
        "metric": plan.metric.name,
        "rows": len(data),
        "columns": columns,
        "protocol": settings_of(plan.protocol),
        "splits": {loop: _sizes(own) for loop, own in splits.items() if own},
        "trials": {name: recipe.trials for name, recipe in plan.recipes.items()},
        "fits": planned_fits(study),
        "assumptions": study.assumptions,
        "warnings": [vars(finding) for finding in study.findings],
    }
    if as_json:
        say_json(facts)
        return
    lines = [
        ("Study", f"{study.name}: {data.task} on {count(len(data), 'row')}, by {plan.metric.name}"),
        ("Protocol", wording.protocol_name(facts["protocol"])),
    ]
    for loop, sizes in facts["splits"].items():
        train, held = (
            " to ".join(f"{size:,}" for size in sorted(set(sizes[part]))) for part in ("train", "held")
        )
        lines.append(
            (f"{loop.title()} splits", f"{sizes['count']:,}, of {train} training and {held} held-out rows")
        )
    lines += [
        ("Candidate", f"{name}: {count(trials, 'trial')} a search")
        for name, trials in facts["trials"].items()
    ]
    lines.append(("Fits", f"{facts['fits']:,}, or fewer where a θ is proposed twice"))
    lines += [("Assumed", assumption) for assumption in study.assumptions]
    say(f"{wording.columns(lines)}\n\n{wording.columns([('Column', 'Role'), *columns.items()])}")
    for finding in study.findings:
        say(f"\nWarning ({finding.code}): {finding.message}")


def _sizes(splits: list[Split]) -> dict[str, Any]:
    train, held = [split.n_train for split in splits], [len(split.held) for split in splits]
    return {"count": len(splits), "train": [min(train), max(train)], "held": [min(held), max(held)]}
