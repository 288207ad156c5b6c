"""The description of a study's own run: while it runs, once it is stopped, and at its end."""

import re
from datetime import UTC, datetime

from mlsel_plugin.data.text import count
from mlsel_plugin.record.conclusions import Conclusions
from mlsel_plugin.record.storage import Record
from mlsel_plugin.report import wording
from mlsel_plugin.report.names import Names
from mlsel_plugin.tracking.layout.links import Links
from mlsel_plugin.tracking.layout.markdown import (
    DESCRIPTION,
    anchor,
    anchors,
    labelled,
    markdown_text,
    paragraphs,
    table,
)
from mlsel_plugin.tracking.layout.place import link
from mlsel_plugin.tracking.layout.runs import RESULT_TAG, key_of

MOST_WARNINGS = 10
KEPT_OF_NAME = 12  # MLflow's table cannot wrap a long name
RUNNING, STOPPED = "**Running.**", "**Stopped.**"
IF_KILLED = "If that time stands still, the study was killed."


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
        labelled([answer[0], *([("Warnings", codes)] if codes else [])]),
    ]
    if to_deliver:
        first.append(f"**No model** The last fit failed. To repeat it: `{to_deliver}`")
    warnings = [
        f"- **Warning** `{warning.code}` {markdown_text(warning.message, 300)}"
        for warning in found.warnings[:MOST_WARNINGS]
    ]
    if len(found.warnings) > MOST_WARNINGS:
        warnings.append(f"- `mlsel show` prints all {len(found.warnings):,} warnings.")
    return paragraphs(
        "  \n".join(first),
        labelled([("Design", wording.design(record.summary)), *answer[2:]]),
        wording.meaning(record.summary),
        "\n".join(warnings),
        _candidates(found, links),
        "\n".join(f"- {markdown_text(verdict)}" for verdict in wording.verdicts(found)),
    )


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
    return table([*map(markdown_text, header), *(["Trials"] if has_trials else [])], cells)
