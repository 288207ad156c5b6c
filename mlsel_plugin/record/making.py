"""Turn what a study found into its record."""

import numpy as np

from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.data.splitting.splits import held_group
from mlsel_plugin.errors import redact_error
from mlsel_plugin.record.storage import RawRecord
from mlsel_plugin.record.summary import Assessment, RawSummary, SearchNote, Setup
from mlsel_plugin.record.tables import tabulate
from mlsel_plugin.search.plan.estimators import is_bound
from mlsel_plugin.search.plan.jobs import Evidence, Outcome
from mlsel_plugin.search.plan.plan import Plan


def raw_record(name: str, plan: Plan, setup: Setup, findings: list[Finding], evidence: Evidence) -> RawRecord:
    """Return the study's observations as plain data, with nothing concluded yet."""
    searches = [
        SearchNote(
            candidate=s.candidate, fold=s.fold, sampler=s.sampler, trials=len(s.trials), stopped=s.stopped
        )
        for s in evidence.searches.values()
    ]
    facts = RawSummary(
        name=name,
        task=plan.data.task,
        setup=setup,
        findings=findings,
        searches=searches,
        analyses=[analysis.name for analysis in plan.analyses],
        assessment=_assessment(plan, evidence, setup.settings["log_rows"]),
    )
    return RawRecord(facts, tabulate(plan, evidence, setup.settings["log_rows"]).get, plan.data.index)


def _assessment(plan: Plan, evidence: Evidence, may_quote_rows: bool) -> Assessment:
    def scores(outcomes: list[Outcome]) -> dict[str, list[float | None]]:
        return {metric.name: [outcome.held[metric.name] for outcome in outcomes] for metric in plan.metrics}

    data = plan.data
    splits = plan.folding.assessed_splits
    rows = np.concatenate([split.held for split in splits])
    model = plan.recipes[evidence.delivered].model
    chosen = evidence.searches[evidence.delivered, plan.folding.delivering].chosen
    assert chosen is not None
    decision = chosen.decision
    error = next((outcome.error for outcome in evidence.baseline if outcome.error), None)
    return Assessment(
        winners=evidence.winners,
        scores=scores(evidence.procedure),
        draws={},
        held_share=len(rows) / sum(split.n_train for split in splits),
        units=len(np.unique(rows if data.clusters is None else data.clusters[rows])),
        assessed=list(evidence.assessed),
        baseline=None if error else scores(evidence.baseline),
        baseline_error=redact_error(error, may_quote_rows) if error and plan.baseline else None,
        permutations=[outcome.held.get(plan.metric.name) for outcome in evidence.permutations],
        groups=[held_group(data, split) if may_quote_rows else None for split in splits],
        thresholds_scores=decision is not None and decision.source == "score" and not decision.calibrates,
        thresholds_tie=decision is not None and decision.is_tied,
        at_bound=[name for name, value in chosen.theta.plain.items() if is_bound(model, name, value)],
    )
