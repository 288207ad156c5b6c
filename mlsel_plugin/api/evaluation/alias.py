"""Read and move an alias of the model registry."""

import re
from functools import partial

from mlflow.exceptions import MlflowException

from mlsel_plugin.api.evaluation.answer import Promotion
from mlsel_plugin.errors import MlselError
from mlsel_plugin.tracking.models import DeliveredModel
from mlsel_plugin.tracking.reading import Store
from mlsel_plugin.tracking.registry import register
from mlsel_plugin.tracking.store.failures import is_absent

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
