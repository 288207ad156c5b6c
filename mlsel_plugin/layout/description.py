"""The study run's description, in Markdown."""

import re

from mlsel_plugin.layout.place import Place, link
from mlsel_plugin.layout.runs import LONGEST_TAG
from mlsel_plugin.layout.views import CANDIDATES_CHARTED, STUDIES_VIEW, trials_filter, view_key
from mlsel_plugin.record.record import Record
from mlsel_plugin.report import wording
from mlsel_plugin.text import printable, shorten


def describe(record: Record, place: Place, has_report: bool) -> str:
    """Return the answer, the links, the warnings and the table of candidates."""
    found, has_trials = record.conclusions, record.setup.settings["detail"] != "fold"
    links = {
        "Report": has_report and link(place.experiment, place.study, "/artifacts/report.html"),
        "All studies": link(place.experiment, viewStateShareKey=STUDIES_VIEW),
        "Candidates": link(place.experiment, viewStateShareKey=view_key(place.study, "candidates")),
        "Folds": link(place.experiment, viewStateShareKey=view_key(place.study, "folds")),
    }
    header, *rows = ([markdown_text(cell, 120) for cell in row] for row in wording.candidate_table(found))
    if has_trials:
        header.append("Trials")
        for number, (row, name) in enumerate(zip(rows, found.candidates, strict=True)):
            view = view_key(place.study, number)
            chart = link(place.trials_experiment, viewStateShareKey=view, compareRunsMode="CHART")
            # A filter outlives a saved view, which makes way for those of newer studies.
            runs = link(place.trials_experiment, searchFilter=trials_filter(record, place, name))
            row.append(
                f"[chart]({chart}), [runs]({runs})" if number < CANDIDATES_CHARTED else f"[runs]({runs})"
            )
    answer = wording.answer(record.summary)
    if found.warnings:  # the page shows only the first few lines until it is asked for more
        answer.insert(2, ("Warnings", ", ".join(dict.fromkeys(warning.code for warning in found.warnings))))
    lines = [f"**{markdown_text(label)}** {markdown_text(text)}  " for label, text in answer]
    lines += ["", wording.meaning(record.summary), ""]
    lines += [" · ".join(f"[{name}]({target})" for name, target in links.items() if target), ""]
    lines += [
        f"- **Warning** `{warning.code}` {markdown_text(warning.message, 300)}"
        for warning in found.warnings[:10]
    ]
    lines += ["", *(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)), ""]
    lines += [f"{markdown_text(verdict)}  " for verdict in wording.verdicts(found)]
    text = "\n".join(lines)
    return text if len(text) <= LONGEST_TAG else text[: LONGEST_TAG - 10].rpartition("\n")[0] + "\n\n…"


def markdown_text(text: str, length: int = 400) -> str:
    """Escape text with entities, which every Markdown dialect shows as they are. "www." would be a link."""
    plain = shorten(" ".join(printable(text).split()), length)
    return re.sub(
        r"[\\`*\[\]<>|&#~!$@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.", lambda m: f"&#{ord(m[0])};", plain
    )
