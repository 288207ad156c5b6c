"""Put the checks of shuffled folds into words, and ask what the model is for where they flatter."""

import math
import re
import shlex

from mlsel_plugin.data.dataset import ROW_ORDER
from mlsel_plugin.data.shuffling import ShuffleCheck
from mlsel_plugin.data.suspects import quoted
from mlsel_plugin.data.text import number

FINDINGS = {
    "groups": "Rows repeat by {column}. A quick check gives {shuffled} for more rows of known groups, and "
    "{strict} for new groups.",
    "time": "Rows are dated by {column}. A quick check gives {shuffled} for rows between known ones, and "
    "{strict} for later rows.",
    ROW_ORDER: "Neighbouring rows are alike, as in a series. A quick check gives {shuffled} for rows between "
    "known ones, and {strict} for rows further down.",
    "row_number": "The feature {column} numbers the rows. A quick check gives {shuffled} with it, and "
    "{strict} without.",
}
NOTABLE_RATIO = 1.15
Answer = tuple[str, dict[str, ShuffleCheck | None]]  # what the model is for, and the settings; None is False


def finding(check: ShuffleCheck) -> str:
    """Say what was measured, with both figures."""
    is_row_order = (check.kind, check.column) == ("time", ROW_ORDER)
    return FINDINGS[ROW_ORDER if is_row_order else check.kind].format(
        column=quoted(check.column),
        shuffled=f"{check.metric} {number(check.shuffled)}",
        strict=number(check.strict),
    )


def assumption(check: ShuffleCheck) -> str | None:
    """Say what shuffling ignores, where the gap is too small for a question but too large for silence."""
    if check.flatters or check.kind == "row_number" or not NOTABLE_RATIO <= check.ratio < math.inf:
        return None
    rows = "new groups of" if check.kind == "groups" else "later rows by"
    excess = f"{check.ratio - 1:.0%} higher {check.metric}"
    return f"independent rows, though a quick check gives a {excess} for {rows} {quoted(check.column)}"


def question(checks: list[ShuffleCheck], style: str, has_copies: bool) -> str:
    """Return the question about checks that flatter. The style is "python", "command" or "file"."""
    answers = _answers(checks, has_copies)
    width = max(len(purpose) for purpose, _ in answers) + 1
    lines = [*map(finding, checks), "Say which the model is for:"]
    for purpose, settings in answers:
        spelled = [_spelled(key, check, style) for key, check in settings.items()]
        lines.append(f"  {purpose + ':':{width}}  {(' ' if style == 'command' else ', ').join(spelled)}")
    return "\n".join(lines)


def _answers(checks: list[ShuffleCheck], has_copies: bool) -> list[Answer]:
    by_kind = {check.kind: check for check in checks}
    groups, row_number = by_kind.get("groups"), by_kind.get("row_number")
    time = by_kind.get("time") or row_number
    answers: list[Answer] = []
    if groups:
        answers.append(("new groups", {"groups": groups}))
    if time:
        answers.append(("later rows", {"time": time}))
    if groups and time:
        answers.append(("later rows of new groups", {"groups": groups, "time": time}))
    if row_number:
        answers.append(("rows without such a number", {"id": row_number}))
    if groups and has_copies:  # groups=False would also part the copies
        return [*answers, ("more rows of known groups, with copies kept together", {"time": None})]
    if groups:
        return [*answers, ("more rows of known groups", {"groups": None})]
    return [*answers, ("rows between known ones", {"time": None})]


def _spelled(key: str, check: ShuffleCheck | None, style: str) -> str:
    if style == "python":
        return f"{key}={check.argument if check else False}"
    value = _as_yaml(check.column) if check else "false"
    return f"{key}: {value}" if style == "file" else f"--set {shlex.quote(f'data.{key}={value}')}"


def _as_yaml(name: str) -> str:
    is_plain = re.fullmatch(r"\w[\w.]*", name) and name.lower() not in ("true", "false", "null")
    return name if is_plain else quoted(name)
