"""The params of a study's run. Whatever makes two studies differ is one, so that Compare shows it."""

from collections.abc import Mapping
from typing import Any

from mlsel_plugin.config.planning import Study
from mlsel_plugin.data.fingerprints import fingerprint, label
from mlsel_plugin.record.summary import CandidateNote, Setup
from mlsel_plugin.search.plan.jobs import Evidence
from mlsel_plugin.search.plan.plan import Plan, Recipe
from mlsel_plugin.tracking.layout.runs import clean_key, clean_params

LONGEST_CANDIDATE = 150  # in a key, so that there is room for the setting's name
SHORT_DIGEST = 12


def study_params(study: Study, setup: Setup) -> dict[str, str]:
    """Return the params that the study's run has from its start: all that its setup holds for good."""
    plan = study.plan
    notes = setup.candidates.values()
    metric = study.settings.metric
    protocol = {"protocol" if key == "kind" else key: value for key, value in setup.protocol.items()}
    data = setup.data.model_dump(exclude={"name", "columns", "roles", "groups", "dropped"}) | {
        "data": setup.data.name,
        "task": plan.data.task,
        "columns": _listed([column["name"] for column in setup.data.columns]),
        "categorical": _listed([column["name"] for column in setup.data.columns if column["categorical"]]),
        "dropped_rows": len(setup.data.dropped) or None,
    }
    search = {
        "metric": setup.metrics[0].name,
        "metrics": _listed([metric.name for metric in setup.metrics]),
        "greater_is_better": setup.metrics[0].greater_is_better,
        "candidates": ", ".join(setup.candidates),
        "sampler": ", ".join(sorted({note.sampler for note in notes})),
        "scorer": None if isinstance(metric, str) else label(metric),
        "versions": ", ".join(map(" ".join, setup.versions.items())),
    }
    values = protocol | setup.settings | _given(data | search) | setup.data.roles
    params = clean_params(values, "mlsel.") | clean_params(_given(setup.digests), "mlsel.digest.")
    for name, note in setup.candidates.items():
        code = setup.contents and setup.contents.candidates[name].digest
        own = _candidate(note, plan.recipes[name])
        if code:
            own["code"] = code[:SHORT_DIGEST]
        params |= clean_params(own, _prefix(name))
    if setup.baseline and plan.baseline:
        own = {"name": setup.baseline.name, "digest": setup.baseline.fingerprint[:SHORT_DIGEST]}
        if plan.baseline.column is None:
            own["model"] = label(plan.baseline.model)
        params |= clean_params(own, "mlsel.baseline.")
    if not study.settings.time_budget:
        params |= trials_params(setup)
    return params


def trials_params(setup: Setup) -> dict[str, str]:
    """Return the numbers of trials. Under a time budget they are known only at the end."""
    params = {"mlsel.trials": str(max(note.trials for note in setup.candidates.values()))}
    return params | {f"{_prefix(name)}trials": str(note.trials) for name, note in setup.candidates.items()}


def asked_params(plan: Plan, evidence: Evidence) -> dict[str, str]:
    """Return what each space that is a function asked of Optuna, which is known only after the search."""
    params: dict[str, str] = {}
    for name, recipe in plan.recipes.items():
        if recipe.space.function:
            trials = evidence.searches[name, plan.folding.delivering].trials
            asked = {f"{key}: {own}" for trial in trials for key, own in trial.distributions.items()}
            params |= clean_params({"asked": "; ".join(sorted(asked))}, _prefix(name))
    return params


def _prefix(candidate: str) -> str:
    return f"mlsel.candidate.{clean_key(candidate, LONGEST_CANDIDATE)}."


def _candidate(note: CandidateNote, recipe: Recipe) -> dict[str, Any]:
    """Return a candidate's settings. Its digest also differs where no text does, as for two lambdas."""
    code = [getattr(each, "__code__", label(each)) for each in (recipe.space.function, recipe.sampler)]
    own = {
        "space": _space(note.space),
        "fit_params": _listed(sorted(recipe.fit_params)),
        "digest": fingerprint([note.fingerprint, *code])[:SHORT_DIGEST],
    }
    return _given(note.model_dump(exclude={"fingerprint", "trials"}) | own)


def _space(space: Any) -> str:
    """Write a space as `alpha: 0.1 to 10 (log); solver: [svd, lsqr]`, with OR between its branches."""
    if not isinstance(space, list):
        return f"the function {space}"
    branches = ("; ".join(f"{name}: {_dimension(own)}" for name, own in branch.items()) for branch in space)
    return "  OR  ".join(branch or "none" for branch in branches)


def _dimension(dimension: list[Any] | dict[str, Any]) -> str:
    if isinstance(dimension, list):
        return str(dimension)
    if "distribution" in dimension:
        return str(dimension["distribution"])
    text = f"{dimension['low']} to {dimension['high']}"
    if dimension["step"]:
        text += f", step {dimension['step']}"
    if dimension["log"]:
        text += " (log)"
    return text


def _listed(names: list[Any]) -> str:
    return ", ".join(map(str, names))


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value not in (None, "", [], {})}
