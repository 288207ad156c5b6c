"""A whole evaluation: fetch the models, judge them, move the alias, and log the answer."""

import time
import warnings
from collections.abc import Sequence
from contextlib import suppress

from mlsel_plugin.api.evaluation.alias import Alias
from mlsel_plugin.api.evaluation.answer import Promotion
from mlsel_plugin.api.evaluation.choices import Request, check_same_task
from mlsel_plugin.api.evaluation.core import Judgement, judge, with_lead_first
from mlsel_plugin.api.evaluation.model import Model
from mlsel_plugin.api.evaluation.promotion import decide
from mlsel_plugin.api.evaluation.result import Evaluation
from mlsel_plugin.api.evaluation.runs import EvaluationLog
from mlsel_plugin.api.evaluation.sources import Source
from mlsel_plugin.data.fingerprints import digest
from mlsel_plugin.errors import MlselError, at, log_failure
from mlsel_plugin.tracking.layout.place import link, url
from mlsel_plugin.tracking.models import DeliveredModel
from mlsel_plugin.tracking.reading import Store

Models = dict[Model, DeliveredModel]


def run_evaluation(
    names: Sequence[str],
    source: Source,
    request: Request,
    *,
    promote: str | None,
    name: str | None,
    tracking_uri: str | None,
) -> EvaluationLog:
    """Evaluate the named models, and move the alias. The answer can be shown before it is logged."""
    started, store = time.time(), Store(tracking_uri)
    alias = Alias(store, promote) if promote else None
    models: Models = {}
    for each in names:
        _add(models, each, DeliveredModel.find(each, store.uri))
    holder = _find_holder(models, alias.holder, store) if alias and alias.holder else None
    lead = holder or next(iter(models))
    ranked = with_lead_first([*models], lead)
    check_same_task(ranked)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No value of .* was seen in training")  # the answer says so itself
        given = source.read({model: models[model] for model in ranked}, request, name)
        judged = judge([*models], lead, given, request)
        promotion = _promote(alias, judged, models, holder) if alias else None
    answer = judged.answer.model_copy(update={"promotion": promotion})
    return EvaluationLog(store, answer, [*models.values()], digest([judged.rows.truth.y.ravel()]), started)


def log_evaluation(log: EvaluationLog, experiment: str | None, takes_over: bool = False) -> Evaluation:
    """Log the answer, and return the result. If the store fails, the result says so."""
    failure = None
    try:
        log.write(experiment, takes_over)
    except MlselError as error:
        log_failure("The evaluation could not be logged.", error)
        failure = f"The evaluation was not logged whole. {error}"
    info = log.run.info if log.run else None
    address = url(log.store.uri, link(info.experiment_id, info.run_id)) if info else None
    return Evaluation(
        **dict(log.answer), run_id=info.run_id if info else None, url=address, log_error=failure
    )


def _add(models: Models, name: str, delivered: DeliveredModel) -> Model:
    """Fetch a model's files and its study, and add it under a name that no other model has."""
    if name in [model.name for model in models]:
        name = f"{name} ({len(models) + 1})"
    with at(name):
        _ = delivered.inputs  # refuses a model that is not mlsel's
    study, version, summary = delivered.study, delivered.version, None
    with suppress(MlselError):  # the study's artifacts may be gone
        summary = study.record.summary if study else None
    model = Model(
        name,
        delivered,
        summary,
        study.place.study if study else None,
        f"models:/{version.name}/{version.version}" if version else None,
    )
    models[model] = delivered
    return model


def _find_holder(models: Models, uri: str, store: Store) -> Model:
    """Return the model that holds the alias. It is added if the user did not list it."""
    holder = DeliveredModel.find(uri, store.uri)
    listed = [model for model, delivered in models.items() if _is_same(delivered, holder)]
    return listed[0] if listed else _add(models, uri, holder)


def _is_same(a: DeliveredModel, b: DeliveredModel) -> bool:
    """A study delivers one model, whatever names it has."""
    return a.uri == b.uri or bool(a.study and b.study and a.study.place.study == b.study.place.study)


def _promote(alias: Alias, judged: Judgement, models: Models, holder: Model | None) -> Promotion:
    challengers = [model for model in models if not (holder and _is_same(models[model], models[holder]))]
    decision = decide(judged, holder, challengers)
    if decision.winner is None:
        return alias.stays(decision.reason)
    return alias.move_to(models[decision.winner], decision.reason)
