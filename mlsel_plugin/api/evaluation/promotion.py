"""Decide which challenger, if any, should take an alias from its holder."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mlsel_plugin.api.evaluation.checks import about_overlap
from mlsel_plugin.api.evaluation.core import Judgement
from mlsel_plugin.api.evaluation.model import Model
from mlsel_plugin.api.evaluation.scoring import assess, compare
from mlsel_plugin.data.dataset import Rows
from mlsel_plugin.report.wording import verdict

BLOCKING = ("missing_role", "one_class", "misaligned_index")  # after these, no test is to be trusted


@dataclass(frozen=True)
class Decision:
    """The model that should get the alias, or None, and why."""

    winner: Model | None
    reason: str


def decide(judged: Judgement, holder: Model | None, challengers: Sequence[Model]) -> Decision:
    """Return the best of the challengers that beat the holder. With no holder, return the best of all."""
    if not challengers:
        return Decision(None, "The model holds the alias already.")
    if blocking := [warning for warning in judged.answer.warnings if warning.code in BLOCKING]:
        return Decision(None, blocking[0].message)
    if holder and (obstacle := _obstacle(judged, holder)):
        return Decision(None, obstacle)
    values = {each.model: each.value for each in judged.answer.estimates if each.value is not None}
    best_first = sorted(
        challengers,
        key=lambda model: judged.metric.loss(values[model.name]) if model.name in values else np.inf,
    )
    decisions = [_challenge(judged, holder, challenger) for challenger in best_first]
    refusal = Decision(None, " ".join(decision.reason for decision in decisions))
    return next((decision for decision in decisions if decision.winner), refusal)


def _obstacle(judged: Judgement, model: Model) -> str | None:
    """Say why this model's score cannot decide a promotion."""
    overlap = judged.overlaps[model]
    if overlap is None or overlap.is_beyond_chance:
        return next(about_overlap(model, overlap, judged.rows)).message
    if any(each.model == model.name and each.value is None for each in judged.answer.estimates):
        return f"{model.name} has no {judged.metric.name} on these rows. Name another metric (--metric)."
    return None


def _challenge(judged: Judgement, holder: Model | None, challenger: Model) -> Decision:
    if obstacle := _obstacle(judged, challenger):
        return Decision(None, obstacle)
    if holder is None:
        return Decision(challenger, f"The alias had no holder, so {challenger.name} had no model to beat.")
    names = {holder.name, challenger.name}
    pair = next((each for each in judged.answer.comparisons if {each.a, each.b} == names), None)
    if pair is None:
        return Decision(None, "There are too few rows or groups for a paired test. Give more.")
    if pair.winner != challenger.name:
        return Decision(None, verdict(pair))
    if not _wins_without_matches(judged, holder, challenger):
        return Decision(
            None,
            f"{challenger.name} is not shown to be better without the rows that equal a training row. Give "
            "more new rows.",
        )
    if judged.is_copy.any() and not _wins_on(np.flatnonzero(~judged.is_copy), judged, holder, challenger):
        return Decision(
            None,
            f"{challenger.name} is not shown to be better once the rows that repeat are counted once. Give "
            "more new rows.",
        )
    return Decision(challenger, verdict(pair))


def _wins_without_matches(judged: Judgement, holder: Model, challenger: Model) -> bool:
    """Repeat the test without the rows that were put down to chance, since a few may be real copies.

    Where most rows match, the others are no fair sample, and the test is not repeated.
    """
    matches = [overlap.is_match for model in (holder, challenger) if (overlap := judged.overlaps[model])]
    others = np.flatnonzero(~np.any(matches, axis=0))
    if not len(judged.rows) / 2 <= len(others) < len(judged.rows):
        return True
    return _wins_on(others, judged, holder, challenger)


def _wins_on(rows: Rows, judged: Judgement, holder: Model, challenger: Model) -> bool:
    """Say whether the paired test on some of the rows shows the challenger to be better."""
    (assessor,) = assess([holder, challenger], judged.rows.at(rows), [judged.metric]).values()
    return any(pair.winner == challenger.name for pair in compare(assessor, holder))
