"""The descriptions of a study's run, of its candidates and of their folds."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.data.splitting.splits import Fold
from mlsel_plugin.data.text import assignments, count, metric_name, number
from mlsel_plugin.record.conclusions import CandidateResult, Conclusions
from mlsel_plugin.record.storage import Record
from mlsel_plugin.report import wording
from mlsel_plugin.report.names import Names
from mlsel_plugin.search.plan.jobs import Search, Trial
from mlsel_plugin.tracking.layout.links import Links
from mlsel_plugin.tracking.layout.markdown import (
    CUT,
    DESCRIPTION,
    anchor,
    anchors,
    labelled,
    markdown_text,
    paragraphs,
    table,
)
from mlsel_plugin.tracking.layout.place import link
from mlsel_plugin.tracking.layout.runs import RESULT_TAG, STUDY_KEY, key_of

MOST_WARNINGS = 10
KEPT_OF_NAME = 12  # MLflow's table cannot wrap a long name
RUNNING, STOPPED = "**Running.**", "**Stopped.**"
IF_KILLED = "Reload for more. If the time then stands still, the study was killed."


def describe(record: Record, links: Links, has_report: bool, to_deliver: str | None = None) -> str:
    """Return the answer, the links, the warnings and the table of candidates.

    `to_deliver` is the command that repeats the last fit, if that gave no model.
    """
    found, place, answer = record.conclusions, links.place, wording.answer(record.summary)
    report = link(place.experiment, place.study, "/artifacts/report.html") if has_report else None
    codes = ", ".join(dict.fromkeys(warning.code for warning in found.warnings))
    # Until it is asked for more, MLflow shows four lines, and only the first two take a click.
    first = [
        labelled([(wording.score_name(found), wording.with_interval(found.estimate))]),
        anchors({"Report": report} | _tables(links)),
        labelled(answer[:1]),
    ]
    if codes:
        first.append(labelled([("Warnings", codes)]))
    if to_deliver:
        first.append(f"**No model** The last fit failed. To repeat it: `{to_deliver}`")
    return paragraphs(
        "  \n".join(first),
        labelled([("Design", wording.design(record.summary)), *answer[2:]]),
        wording.meaning(record.summary),
        "\n".join(warning_lines(found.warnings)),
        _candidates(found, links),
        "\n".join(f"- {markdown_text(verdict)}" for verdict in wording.verdicts(found)),
    )


def warning_lines(warnings: Sequence[Finding]) -> list[str]:
    """Return the first warnings as the items of a list."""
    lines = [
        f"- **Warning** `{warning.code}` {markdown_text(warning.message, 300)}"
        for warning in warnings[:MOST_WARNINGS]
    ]
    if len(warnings) > MOST_WARNINGS:
        lines.append(f"- The report has all {len(warnings):,} warnings.")
    return lines


def running(links: Links, done: int, total: int, to_resume: str) -> dict[str, str]:
    """Return the tags of a study that is running."""
    progress = f"{done:,} of {count(total, 'fit')}"
    lines = [
        anchors(_tables(links)),
        f"{RUNNING} {progress} at {datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC. {IF_KILLED}",
        f"To resume it, run this where it was started: `{to_resume}`",
    ]
    return {RESULT_TAG: f"running: {progress}", DESCRIPTION: "  \n".join(lines)}


def stopped(tags: dict[str, str]) -> dict[str, str]:
    """Return what to change in the tags of a running study, once it is stopped."""
    changes = {RESULT_TAG: re.sub("^running", "stopped", tags.get(RESULT_TAG, "running"))}
    if RUNNING in tags.get(DESCRIPTION, ""):
        changes[DESCRIPTION] = tags[DESCRIPTION].replace(RUNNING, STOPPED).replace(f" {IF_KILLED}", "")
    return changes


def failed(links: Links, error: str) -> dict[str, str]:
    """Return the tags of a study that has failed."""
    advice = "It cannot be resumed. Mend the cause, and run a new study."
    text = paragraphs(f"**Failed.** {markdown_text(error, 1000)}", advice, anchors(_tables(links)))
    return {RESULT_TAG: "failed", DESCRIPTION: text}


def _tables(links: Links) -> dict[str, str | None]:
    return {"All studies": links.to(links.studies())} | links.to_tables()


def _candidates(found: Conclusions, links: Links) -> str:
    header, *rows = wording.candidate_table(found)
    has_trials, cells = "trial" in links.levels, []
    names = Names(found.candidates, kept=KEPT_OF_NAME)
    for name, (_, *numbers, theta) in zip(found.candidates, rows, strict=True):
        own = [anchor(names.label(name), links.to_run("candidate", key_of(name)))]
        own += [markdown_text(number).replace(" ", "\xa0") for number in numbers]
        own.append(markdown_text(theta, 200))
        if has_trials:
            chart = links.to_chart(name) if found.candidates[name].params is not None else None
            own.append(anchors({"chart": chart, "runs": links.to(links.charted(name))}))
        cells.append(own)
    if has_trials:
        header.append("Trials")
    return table([markdown_text(title) for title in header], cells)


MOST_ROWS = 60  # about as many as fit in a description


def describe_candidate(links: Links, name: str, own: CandidateResult | None = None) -> str:
    """Return a candidate's links and, once it has a result, its estimate and its folds."""
    targets = {"Study": links.to_run("study", STUDY_KEY), "Chart": links.to_chart(name)}
    first = anchors(targets | _study_tables(links))
    if own is None:
        return first
    metric = markdown_text(metric_name(links.plan.metric.name))
    folds = {fold.fold: (fold.params, fold.test, fold.validation) for fold in own.folds}
    folds.setdefault(links.plan.folding.delivering, (own.params, None, own.validation))
    rows = [
        [
            anchor(str(fold), links.to_run("fold", key_of(name, fold))),
            *map(number, scores),
            markdown_text(assignments(params or {}), 200),
        ]
        for fold, (params, *scores) in list(folds.items())[:MOST_ROWS]
    ]
    estimate = wording.with_interval(own.estimate).replace("   ", " · ") if own.estimate else "none"
    return paragraphs(
        f"**{'Test' if links.plan.folding.outer else 'Validation'} {metric}** {estimate}  \n{first}",
        table(["Fold", "Test", "Validation", "Chosen θ"], rows) + _remark_if_cut(len(folds)),
    )


def describe_fold(links: Links, candidate: str, fold: Fold, search: Search | None = None) -> str:
    """Return a fold's links and, once its search has ended, its trials with the best first."""
    targets = {
        "Study": links.to_run("study", STUDY_KEY),
        "Candidate": links.to_run("candidate", key_of(candidate)),
    }
    for level in links.levels[2:]:
        targets[f"Its {level}s"] = links.to(links.search(level, candidate, fold))
    if search and search.refit and "fit" in links.levels:
        targets["Refit"] = links.to_run("fit", f"{key_of(candidate, fold)}/refit")
    first = anchors(targets | _study_tables(links, 2))
    if search is None:
        return first
    metric = links.plan.metric

    def rank(trial: Trial) -> tuple[bool, bool, float]:
        is_complete = trial.status == "complete"
        loss = metric.loss(trial.validation[metric.name]) if is_complete else 0
        return trial is not search.chosen, not is_complete, loss

    rows = [_trial_row(links, search, trial) for trial in sorted(search.trials, key=rank)[:MOST_ROWS]]
    name = markdown_text(metric_name(metric.name))
    return paragraphs(
        f"{first}  \n{count(len(search.trials), 'trial')}: the chosen one, and then the best first.",
        table(["Trial", f"Validation {name}", "Training", "θ"], rows) + _remark_if_cut(len(search.trials)),
    )


def _remark_if_cut(rows: int) -> str:
    return CUT if rows > MOST_ROWS else ""


def _trial_row(links: Links, search: Search, trial: Trial) -> list[str]:
    title, metric = f"trial\xa0{trial.number}", links.plan.metric.name
    if "trial" in links.levels:
        title = f"[{title}]({links.to_run('trial', key_of(search.candidate, search.fold, trial.number))})"
    if trial is search.chosen:
        title = f"**{title}**"
    scores = [trial.status, "-"]
    if trial.status == "complete":
        scores = [number(each.get(metric)) for each in (trial.validation, trial.train)]
    return [title, *scores, markdown_text(assignments(trial.theta.plain), 200)]


def _study_tables(links: Links, start: int = 1) -> dict[str, str | None]:
    return {f"All {level}s": links.to(links.level(level)) for level in links.levels[start:]}
