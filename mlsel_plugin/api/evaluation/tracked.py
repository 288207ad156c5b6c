"""A whole evaluation: fetch the models, judge them, log the answer, and move the alias."""

import re
import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mlflow.exceptions import MlflowException

from mlsel_plugin.api.evaluation.answer import ModelScore, Promotion
from mlsel_plugin.api.evaluation.choices import Request
from mlsel_plugin.api.evaluation.core import Decision, decide, in_deciding_order, judge
from mlsel_plugin.api.evaluation.model import Model, Predictor
from mlsel_plugin.api.evaluation.rows import Source
from mlsel_plugin.api.evaluation.runs import EvaluationLog
from mlsel_plugin.api.evaluation.wording import Evaluation
from mlsel_plugin.data.fingerprints import digest
from mlsel_plugin.errors import MlselError, at, log_failure, without_secrets
from mlsel_plugin.models.delivered import ranges_of
from mlsel_plugin.tracking import registry
from mlsel_plugin.tracking.foreign import Foreign
from mlsel_plugin.tracking.layout.place import link, url
from mlsel_plugin.tracking.models import Delivered, StoredModel
from mlsel_plugin.tracking.reading import Store, is_deleted
from mlsel_plugin.tracking.store.failures import is_absent

NAME_AT_ALIAS = re.compile(r"(?:models:/)?(?P<name>[^/@]+)@(?P<alias>[A-Za-z0-9_-]{1,255})")
RESERVED = re.compile(r"latest|v\d+", re.IGNORECASE)
SETTLING_SECONDS = 0.5


def run_evaluation(
    names: Sequence[str],
    source: Source,
    request: Request,
    *,
    promote: str | None,
    name: str | None,
    experiment: str | None,
    tracking_uri: str | None,
    takes_over: bool = False,
) -> Evaluation:
    """Evaluate the named models, and move the alias. If the store fails after that, the result says so."""
    started, store = time.time(), Store(tracking_uri)
    alias = Alias(store, promote) if promote else None
    stored: dict[str, StoredModel] = {}
    for each in names:
        label = without_secrets(each)
        stored[f"{label} ({len(stored) + 1})" if label in stored else label] = StoredModel.find(
            each, store.uri
        )
    holders = _find_holders(stored, alias.holder, store) if alias and alias.holder else []
    holder = holders[0] if holders else None
    models = []
    for label, own in stored.items():
        with at(label):
            models.append(as_model(label, own, own.loaded))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No value of .* was seen in training")  # the answer says so itself
        given = source.read({m: stored[m.name] for m in in_deciding_order(models, holder)}, request, name)
        judgement = judge(models, holder, given, request)
        challengers = [label for label in stored if label not in holders]
        decision = decide(judgement, holder, challengers) if alias else None
    estimates = [_with_origin(own, stored[own.model]) for own in judgement.answer.estimates]
    answer = judgement.answer.model_copy(update={"estimates": estimates})
    rows_digest = digest([judgement.rows.truth.y.ravel()])
    log = EvaluationLog(store, answer, [*stored.values()], rows_digest, started, experiment, takes_over)
    if alias and decision:
        log.answer = answer.model_copy(update={"promotion": _promote(alias, decision, stored, log)})
    return _logged(log)


def as_model(name: str, predictor: Predictor, loaded: Delivered | Foreign) -> Model:
    """Return a loaded model as an evaluation takes it."""
    model = Model(name, predictor, loaded.task, loaded.feature_names)
    if isinstance(loaded, Foreign):
        return model
    return replace(
        model,
        estimator=loaded.estimator,
        inputs=loaded.inputs,
        profile=loaded.profile,
        study=loaded.note,
        ranges=ranges_of(loaded.estimator),
    )


def _find_holders(stored: dict[str, StoredModel], uri: str, store: Store) -> list[str]:
    """Return the names under which the user listed the holder. If there is none, the holder is added."""
    holder = StoredModel.find(uri, store.uri)
    listed = [name for name, model in stored.items() if model.address.location == holder.address.location]
    if not listed:
        stored[uri] = holder
    return listed or [uri]


def _with_origin(score: ModelScore, model: StoredModel) -> ModelScore:
    version, study, about = model.address.version, model.study, score.about
    if about and (study is None or is_deleted(study.run)):
        about += ", which is deleted" if study else ", which is deleted or out of reach"
    origin = {"study": study.place.study if study else None, "about": about}
    return score.model_copy(update=origin | {"version": registry.version_uri(version) if version else None})


def _promote(
    alias: "Alias", decision: Decision, stored: dict[str, StoredModel], log: EvaluationLog
) -> Promotion:
    """Log why the alias will move before it does, so that a kill cannot leave a move without its reason."""
    if decision.winner is None:
        return alias.outcome(decision)
    log.answer = log.answer.model_copy(update={"promotion": alias.outcome(decision, pending=True)})
    try:
        log.write_answer()
    except MlselError as error:
        failure = f"But no alias is moved without a record of why, and that could not be logged. {error}"
        return alias.outcome(decision, failure, failed=True)
    try:
        return alias.move_to(stored[decision.winner], decision)
    except MlselError as error:
        failure = f"But the move failed, so check the alias in MLflow. {error}"
        return alias.outcome(decision, failure, failed=True)


def _logged(log: EvaluationLog) -> Evaluation:
    failure = None
    try:
        log.write_all()
    except MlselError as error:
        log_failure("The evaluation could not be logged.", error)
        failure = f"The evaluation was not logged whole. {error}"
    if log.run is None:
        return Evaluation(**dict(log.answer), run_id=None, url=None, log_error=failure)
    info = log.run.info
    address = url(log.store.uri, link(info.experiment_id, info.run_id))
    return Evaluation(**dict(log.answer), run_id=info.run_id, url=address, log_error=failure)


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
        with at("promote"):
            store.ask(registry.refuse_anothers, store.client, self.name)
            self.holder = store.ask(self._read)

    def outcome(self, decision: Decision, remark: str = "", **changes: Any) -> Promotion:
        """Return the outcome in which the alias was left alone, but for these changes."""
        promotion = Promotion(
            alias=f"{self.name}@{self.alias}",
            promoted=False,
            reason=f"{decision.reason} {remark}".strip(),
            before=self.holder,
            after=self.holder,
            winner=decision.winner,
        )
        return promotion.model_copy(update=changes)

    def move_to(self, model: StoredModel, decision: Decision) -> Promotion:
        """Point the alias at the model, which is registered first if need be.

        The registry cannot compare and set in one step. So the alias is read just before the move, and again
        when anyone else who read it then has had the time to move it too.
        """
        ask, client = self.store.ask, self.store.client
        about: tuple[dict[str, str], str | None] = {}, None
        if model.study and model.summary:
            about = registry.about_study(client, model.study.place, model.summary)
        version = ask(registry.register, client, self.name, model.address, *about)
        model.address = replace(model.address, version=version)
        began = time.monotonic()
        ask(self._move_unless_moved, version.version)
        time.sleep(SETTLING_SECONDS + 2 * (time.monotonic() - began))
        now = ask(self._read)
        if now == registry.version_uri(version):
            return self.outcome(decision, promoted=True, after=now)
        remark = f"Someone moved the alias to {now or 'no version'} meanwhile. Evaluate again."
        return self.outcome(decision, remark, after=now)

    def _move_unless_moved(self, version: str) -> None:
        """A move that clashes with another one is tried again, and must then look again too."""
        if self._read() == self.holder:
            self.store.client.set_registered_model_alias(self.name, self.alias, version)

    def _read(self) -> str | None:
        try:
            model = self.store.client.get_registered_model(self.name)
        except MlflowException as error:
            if not is_absent(error):
                raise
            raise MlselError(
                f'The registry has no model "{self.name}". Check the name, or run a study with register set '
                "to it."
            ) from None
        self.name = model.name  # MySQL finds it in any case
        if self.alias in model.aliases:
            return f"models:/{self.name}/{model.aliases[self.alias]}"
        for own in model.aliases:
            # Some registries ignore case, and would take the alias from its holder with no test.
            if own.lower() == self.alias.lower():
                raise MlselError(f'"{self.name}" has the alias "{own}". Write it in that case.')
        return None
