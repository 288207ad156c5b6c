"""The descriptions of a candidate's run and of a fold's. Each has a table of the runs below it."""

from mlsel_plugin.data.splitting.splits import Fold
from mlsel_plugin.data.text import assignments, count, number
from mlsel_plugin.record.conclusions import CandidateResult
from mlsel_plugin.report import wording
from mlsel_plugin.search.plan.jobs import Search, Trial
from mlsel_plugin.tracking.layout.links import Links
from mlsel_plugin.tracking.layout.markdown import CUT, anchor, anchors, markdown_text, paragraphs, table
from mlsel_plugin.tracking.layout.runs import STUDY_KEY, key_of

MOST_ROWS = 60  # about as many as fit in a description


def describe_candidate(links: Links, name: str, own: CandidateResult | None = None) -> str:
    """Return a candidate's links and, once it has a result, its estimate and its folds."""
    targets = {"Study": links.to_run("study", STUDY_KEY), "Chart": links.to_chart(name)}
    first = anchors(targets | _study_tables(links))
    if own is None:
        return first
    metric = markdown_text(wording.metric_name(links.plan.metric.name))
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
        table(["Fold", "Test", "Validation", "Chosen θ"], rows) + (CUT if len(folds) > MOST_ROWS else ""),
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
    name = markdown_text(wording.metric_name(metric.name))
    return paragraphs(
        f"{first}  \n{count(len(search.trials), 'trial')}: the chosen one, and then the best first.",
        table(["Trial", f"Validation {name}", "Training", "θ"], rows)
        + (CUT if len(search.trials) > MOST_ROWS else ""),
    )


def _trial_row(links: Links, search: Search, trial: Trial) -> list[str]:
    title, metric = f"trial\xa0{trial.number}", links.plan.metric.name
    if "trial" in links.levels:
        title = f"[{title}]({links.to_run('trial', key_of(search.candidate, search.fold, trial.number))})"
    is_complete = trial.status == "complete"
    scores = [number(each.get(metric)) for each in (trial.validation, trial.train)]
    return [
        f"**{title}**" if trial is search.chosen else title,
        *(scores if is_complete else [trial.status, "-"]),
        markdown_text(assignments(trial.theta.plain), 200),
    ]


def _study_tables(links: Links, start: int = 1) -> dict[str, str | None]:
    return {f"All {level}s": links.to(links.level(level)) for level in links.levels[start:]}
