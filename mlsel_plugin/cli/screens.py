"""What the command line shows of a study: its plan, its course and its result."""

from typing import IO

from mlsel_plugin.api.console import Terminal
from mlsel_plugin.api.dry_run import DryRun
from mlsel_plugin.api.result import Result
from mlsel_plugin.cli.common import say, say_json
from mlsel_plugin.conclusions.comparing import Unpaired
from mlsel_plugin.config.planning import Study
from mlsel_plugin.data.text import count, duration, shorten
from mlsel_plugin.errors import NOT_UPLOADED
from mlsel_plugin.record.storage import Record
from mlsel_plugin.report import wording
from mlsel_plugin.stats.comparisons import Comparison
from mlsel_plugin.tracking.layout.place import is_served


class Screen(Terminal):
    """Prints the answer as soon as there is one, before the last upload."""

    def __init__(self, progress: bool | None, stdout: IO[str] | None) -> None:
        super().__init__(progress)
        self.stdout = stdout

    def started(self, study: Study, run_id: str, url: str) -> None:
        plan = study.plan
        budget = study.settings.time_budget
        fits = plan.n_fits * (1 + plan.permutations)
        size = f"a time budget of {duration(budget)}" if budget else f"up to {count(fits, 'fit')}"
        self.note(f"Study {run_id}: {count(len(plan.data), 'row')}, {size}.")
        if study.assumptions:
            self.note(f"Assumed: {'; '.join(study.assumptions)}.")
        super().started(study, run_id, url)

    def concluded(self, record: Record) -> None:
        self.close()
        if self.stdout:
            print(wording.as_text(record.summary), file=self.stdout, flush=True)


def show_end(result: Result, uri: str, as_json: bool) -> None:
    """Print where a study that has just run is, or its JSON."""
    if as_json:
        say_json(result.to_dict())
    else:
        _show_links(result, needs_ui=not is_served(uri))
    if not result.uploaded:
        raise SystemExit(NOT_UPLOADED)


def show_result(result: Result, as_json: bool) -> None:
    """Print a logged study's result."""
    if as_json:
        say_json(result.to_dict())
    else:
        say(wording.as_text(result._record.summary))
        _show_links(result, needs_ui=False)


def show_comparisons(pairs: list[Comparison], as_json: bool) -> None:
    """Print the paired tests of one study's candidates."""
    if as_json:
        say_json([pair.model_dump() for pair in pairs])
    else:
        say("\n".join(map(wording.verdict, pairs)) or "The study has no two candidates to compare.")


def show_studies(
    records: dict[str, Record], metric: str | None, paired: list[Comparison], unpaired: list[Unpaired]
) -> None:
    """Print studies side by side, and then their paired tests."""
    names = {
        run_id: f"{shorten(each.conclusions.name, 40)} ({run_id[:8]})" for run_id, each in records.items()
    }
    rows = [["Study", "Selected", "Estimate"]]
    for run_id, record in records.items():
        found = record.conclusions
        estimate = wording.with_interval(found.estimates[metric or found.metric])
        choice = shorten(wording.selection(found), 60)
        score = f"{wording.score_name(found, metric)} {estimate}"
        rows.append([names[run_id], choice, f"{score}   {wording.protocol_name(record.setup.protocol)}"])
    say(wording.columns(rows) + "\n")
    settings = [record.setup.settings for record in records.values()]
    costs = [each["costs"] for each in settings if each.get("costs")]
    if any(each != costs[0] for each in costs):
        say("These studies have different costs, so their values of cost cannot be compared.")
    for pair in paired:
        named = pair.model_copy(update={"a": names[pair.a], "b": names[pair.b]})
        verdict = wording.verdict(named)
        if pair.method == "folds" and len(records[pair.a].summary.assessment.winners) > 1:
            verdict += " This test rests on the fold scores."
        say(verdict)
    for each in unpaired:
        say(
            f"{names[each.a]} and {names[each.b]} allow no paired test. They differ in: "
            f"{', '.join(each.differs)}."
        )


def show_plan(plan: DryRun, as_json: bool) -> None:
    """Print what a study would do, for --dry-run."""
    if as_json:
        say_json(plan.to_dict())
    else:
        say(repr(plan))


def _show_links(result: Result, needs_ui: bool) -> None:
    """Print the run's id, the model's URI, how to use the model, and the link to the study."""
    lines = ["", f"Run     {result.run_id}"]
    if result.model_uri:
        lines.append(f"Model   {result.model_uri}")
        if result.passed is not False:
            lines.append(f"Next    mlsel predict {result.run_id} NEW.csv")
    first_step = "run `mlsel ui`, then " if needs_ui else ""
    lines.append(f"Open    {first_step}{result.url}")
    say("\n".join(lines))
