"""Check that each fold's weights follow from its inner predictions, and its blend from its members."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator

from mlsel_plugin.api.verify.problems import Problem
from mlsel_plugin.data.splitting.splits import FINAL
from mlsel_plugin.record.held_out import logged_metric, read_splits
from mlsel_plugin.record.searches import read_decisions
from mlsel_plugin.record.storage import Record
from mlsel_plugin.search.blending import Weighing, blended, pooled, share_of
from mlsel_plugin.search.plan.jobs import BLEND
from mlsel_plugin.stats.metrics.held_out import HeldOut, HeldSplit
from mlsel_plugin.stats.metrics.responses import agree
from mlsel_plugin.tracking.layout.runs import STUDY_KEY

TOLERANCE = 1e-6


def check_blends(record: Record, skip: Callable[[str], None]) -> Iterator[Problem]:
    """Yield a problem for each fold whose blend does not follow from the record."""
    assessment = record.summary.assessment
    folds = record.folding.folds if record.setup.settings["blend"] else []
    if [note.fold for note in assessment.blends] != folds:
        yield Problem(STUDY_KEY, "The study does not have the blend of each fold.")
        return
    if not folds:
        return
    if not record.setup.settings["log_rows"]:
        skip("The weights of the blend were not learned again: the record has no predictions.")
        return

    inner: dict[str, dict[str, list[HeldSplit]]] = defaultdict(lambda: defaultdict(list))
    for (name, fold, _), held in read_splits(record, "inner_predictions").items():
        if name != BLEND and (fold != FINAL or name in assessment.assessed):
            inner[fold][str(name)].append(held)
    tested = read_splits(record, "predictions")
    decisions = read_decisions(record)
    metric = logged_metric(record, record.setup.metrics[0])
    if not metric.needs:
        skip("The weights of the blend were not learned again: its metric needs the user's own code.")
    for note in assessment.blends:
        fold = str(note.fold)
        if not note.weights.keys() <= inner[fold].keys():
            yield Problem(STUDY_KEY, f"The inner predictions of the blend of fold {fold} are missing.")
            continue
        decision = decisions.get((BLEND, fold, 0))
        truth = HeldOut(inner[fold][next(iter(note.weights))]).truth
        responses = {
            name: pooled([each.responses.known for each in own]) for name, own in inner[fold].items()
        }
        weighing = Weighing(truth, responses, metric, has_decision=decision is not None)
        # Rounding may tip a step towards other weights that are just as good.
        logged_loss, least_loss = weighing.loss(note.weights), weighing.loss(weighing.best_weights())
        if metric.needs and not math.isclose(logged_loss, least_loss, rel_tol=TOLERANCE):
            yield Problem(STUDY_KEY, f"The weights of fold {fold} do not follow from its inner predictions.")

        for (name, place, split), logged in tested.items():
            if (name, place) != (BLEND, fold) or any((m, fold, split) not in tested for m in note.weights):
                continue
            shares = {
                member: share_of(
                    logged.truth, tested[member, fold, split].responses, weighing.sigmoids[member]
                )
                for member in note.weights
            }
            due = blended(logged.truth, shares, note.weights, decision)
            kind = "proba" if due.has("proba") else "prediction"
            if not agree(due[kind], logged.responses[kind]):
                yield Problem(STUDY_KEY, f"The predictions of the blend of fold {fold} are not its members'.")
