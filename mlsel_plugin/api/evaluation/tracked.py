"""A whole evaluation: fetch the models, judge them, move the alias, and log the answer."""

import re
import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from mlflow.exceptions import MlflowException

from mlsel_plugin.api.evaluation.answer import Promotion
from mlsel_plugin.api.evaluation.choices import Request, check_same_task
from mlsel_plugin.api.evaluation.core import Judgement, judge, with_lead_first
from mlsel_plugin.api.evaluation.model import Model
from mlsel_plugin.api.evaluation.promotion import decide
from mlsel_plugin.api.evaluation.runs import EvaluationLog
from mlsel_plugin.api.evaluation.sources import Source
from mlsel_plugin.api.evaluation.wording import Evaluation
from mlsel_plugin.data.fingerprints import digest
from mlsel_plugin.errors import MlselError, at, log_failure
from mlsel_plugin.tracking.layout.place import link, url
from mlsel_plugin.tracking.models import DeliveredModel
from mlsel_plugin.tracking.reading import Store
from mlsel_plugin.tracking.registry import register
from mlsel_plugin.tracking.store.failures import is_absent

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


def _promote(alias: "Alias", judged: Judgement, models: Models, holder: Model | None) -> Promotion:
    challengers = [model for model in models if not (holder and _is_same(models[model], models[holder]))]
    decision = decide(judged, holder, challengers)
    if decision.winner is None:
        return alias.stays(decision.reason)
    return alias.move_to(models[decision.winner], decision.reason)


NAME_AT_ALIAS = re.compile(r"(?:models:/)?(?P<name>[^/@]+)@(?P<alias>[A-Za-z0-9_-]{1,255})")
RESERVED = re.compile(r"latest|v\d+", re.IGNORECASE)


class Alias:
    """An alias of a registered model. `holder` is the version that it pointed at when it was first read."""

    def __init__(self, store: Store, text: str) -> None:
        parts = NAME_AT_ALIAS.fullmatch(str(text))
        if not parts or RESERVED.fullmatch(parts["alias"]):
            raise MlselError(
                f'promote: "{text}" is no NAME@ALIAS, such as churn@champion. An alias has letters, digits, '
                '"-" and "_", and is neither "latest" nor a version such as "v2".'
            )
        self.store, self.name, self.alias = store, parts["name"], parts["alias"]
        self.holder = store.ask(self._read)

    def stays(self, reason: str) -> Promotion:
        """Return the outcome in which the alias was left alone."""
        return Promotion(
            alias=f"{self.name}@{self.alias}",
            promoted=False,
            reason=reason,
            before=self.holder,
            after=self.holder,
        )

    def move_to(self, model: DeliveredModel, reason: str) -> Promotion:
        """Point the alias at the model, which is registered first if need be. A failure is not raised."""
        ask, client = self.store.ask, self.store.client
        try:
            version = self._version_of(model)
            # The registry cannot compare and set in one step, so this check comes as late as it can.
            if (now := ask(self._read)) != self.holder:
                changed = f"Someone moved the alias to {now or 'no version'} meanwhile. Evaluate again."
                return self.stays(f"{reason} {changed}").model_copy(update={"after": now})
            ask(client.set_registered_model_alias, self.name, self.alias, version.rpartition("/")[2])
        except MlselError as error:
            failure = self.stays(f"{reason} But the move failed, so check the alias in MLflow. {error}")
            return failure.model_copy(update={"failed": True})
        return self.stays(reason).model_copy(update={"promoted": True, "after": version})

    def _read(self) -> str | None:
        try:
            aliases = self.store.client.get_registered_model(self.name).aliases
        except MlflowException as error:
            if not is_absent(error):
                raise
            raise MlselError(
                f'promote: The registry has no model "{self.name}". Check the name, or run a study with '
                "register set to it."
            ) from None
        version = aliases.get(self.alias)
        if version is None and (alike := [own for own in aliases if own.lower() == self.alias.lower()]):
            # Some registries ignore case, and would take the alias from its holder with no test.
            raise MlselError(f'promote: "{self.name}" has the alias "{alike[0]}". Write it in that case.')
        return None if version is None else f"models:/{self.name}/{version}"

    def _version_of(self, model: DeliveredModel) -> str:
        if model.version and model.version.name == self.name:
            return f"models:/{self.name}/{model.version.version}"
        if (study := model.study) is None or study.model_uri is None:
            raise MlselError(f'The study of the model is gone. Register the model as "{self.name}" yourself.')
        add = partial(
            register, self.store.client, self.name, study.place, study.model_uri, study.record.summary
        )
        return self.store.ask(add)
