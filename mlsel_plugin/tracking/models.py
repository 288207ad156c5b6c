"""Fetch a delivered model by its study's run id or by a `models:/` URI, and predict with it."""

import pickle
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from mlflow.entities.model_registry import ModelVersion
from sklearn.base import BaseEstimator

from mlsel_plugin.data.libraries import changed_versions
from mlsel_plugin.errors import MlselError, at, one_line
from mlsel_plugin.models.delivered import attach, inputs_of
from mlsel_plugin.models.inputs import InputDescription
from mlsel_plugin.models.preprocessing import Features
from mlsel_plugin.record.formats import models as formats
from mlsel_plugin.record.summary import Summary
from mlsel_plugin.tracking.delivery import portable
from mlsel_plugin.tracking.delivery.new_rows import NewRows, features_of, open_tables
from mlsel_plugin.tracking.delivery.profile import TrainingProfile
from mlsel_plugin.tracking.delivery.shipping import DATA_FOLDER, INPUTS_FILE, MODEL_FILE
from mlsel_plugin.tracking.reading import LoggedStudy, Store
from mlsel_plugin.tracking.store.artifacts import repository_at

MODEL_URI = re.compile(r"models:/(?P<name>[^/@]+)(?:/(?P<version>[^/@]+)|@(?P<alias>[^/@]+))?/?")


class DeliveredModel:
    """A model that a study logged. Its code runs when `estimator` is first read, and not before."""

    def __init__(
        self, store: Store, uri: str, run_id: str | None, version: ModelVersion | None = None
    ) -> None:
        self.store = store
        self.uri = uri  # of the logged model, or of its files
        self.run_id = run_id  # of its study
        self.version = version  # if it was found in the registry

    @classmethod
    def find(cls, name: str, tracking_uri: str | None) -> Self:
        """Find the model of a run id, `models:/ID`, `models:/NAME/VERSION` or `models:/NAME@ALIAS`."""
        if name.startswith("runs:/"):
            name = name.split("/")[1]
        if not name.startswith("models:"):
            return cls.of_study(LoggedStudy.find(name, tracking_uri))
        if not (parts := MODEL_URI.fullmatch(name)) or not (
            parts["version"] or parts["alias"] or parts["name"].startswith("m-")
        ):
            raise MlselError(
                f'"{name}" names no model. Give models:/ID, models:/NAME/1 or models:/NAME@ALIAS.'
            )
        store = Store(tracking_uri)
        with at(name):
            if parts["version"] or parts["alias"]:
                version = _registered(store, parts["name"], parts["version"], parts["alias"])
                return cls(store, str(version.source), version.run_id or None, version)
            logged = store.ask(store.client.get_logged_model, parts["name"])
        return cls(store, f"models:/{logged.model_id}", logged.source_run_id)

    @classmethod
    def of_study(cls, study: LoggedStudy) -> Self:
        """Return the model that a study delivered."""
        if study.model_uri is None:
            _ = study.record  # raises for a study that has not finished
            cause = (
                study.run.data.tags.get("mlsel.notes")
                or "Either log_model was off, or it could not be saved."
            )
            raise MlselError(f"The study logged no model. {cause}")
        model = cls(study.store, study.model_uri, study.place.study)
        model.study = study
        return model

    @cached_property
    def study(self) -> LoggedStudy | None:
        """The study that delivered the model, or None if the store no longer has it."""
        with suppress(MlselError):
            if run_id := self.run_id or self._logged_run_id():
                return LoggedStudy(self.store, self.store.study_run(run_id))
        return None

    @cached_property
    def estimator(self) -> BaseEstimator:
        """The fitted scikit-learn estimator."""
        content = (self._folder / DATA_FOLDER / MODEL_FILE).read_bytes()
        try:
            model = pickle.loads(content)
        except Exception as error:  # each library has errors of its own
            remedy = self._version_remedy() or "Its file may be damaged. Run its study again."
            raise MlselError(f"The model cannot be loaded ({one_line(error)}). {remedy}") from error
        return attach(model, inputs_of(model), portable.to_bytes)

    @cached_property
    def inputs(self) -> InputDescription:
        """The description of the model's input."""
        return formats.stored_inputs(self.estimator, self._folder, self._facts, lambda: self._summary)

    @cached_property
    def profile(self) -> TrainingProfile | None:
        """A summary of the training rows."""
        return TrainingProfile.load(self._folder / DATA_FOLDER)

    @property
    def id_column(self) -> str | None:
        """The name of the study's `id` column."""
        name: str | None = self._facts.get("id")
        return name

    def read(
        self, path: str, overrides: Iterable[str] = (), others: Sequence[str] = (), rows: int | None = None
    ) -> Iterator[NewRows]:
        """Yield a file in chunks of `rows` rows, or as one. It is read as the study's file was.

        `others` names the columns that the caller wants besides the features, such as the target.
        """
        for table in open_tables(path, self._facts["read"], overrides, rows):
            with at(path):
                yield NewRows(features_of(table, self.inputs, others), table)

    def respond(self, X: Features, method: str = "predict") -> np.ndarray:
        """Call `predict`, `predict_proba` or `decision_function` on new rows."""
        estimator, inputs = self.estimator, self.inputs
        with self._refusing_rows():
            return formats.respond(estimator, method, X, inputs)

    def unseen(self, X: Features) -> dict[str, list[Any]]:
        """Return, by column, the categories in new rows that training never saw."""
        inputs = self.inputs
        with self._refusing_rows():
            found = inputs.unseen(inputs.typed_frame(X)) if inputs.columns else {}
        return {str(name): values for name, values in found.items()}

    @contextmanager
    def _refusing_rows(self) -> Iterator[None]:
        try:
            yield
        except MlselError:
            raise
        except Exception as error:  # each library has errors of its own
            remedy = self._version_remedy() or "Mend them."
            raise MlselError(f"The model cannot use these rows ({one_line(error)}). {remedy}") from None

    def _version_remedy(self) -> str | None:
        """Say which versions the model needs, if the installed ones are others."""
        files = (self._folder / name for name in ("python_env.yaml", "requirements.txt"))
        text = "\n".join(file.read_text("utf-8") for file in files if file.exists())
        pins = re.findall(r"^(python|[\w.-]+(?===))(?:: |==)([\w.+]+)", text, re.MULTILINE)
        if not (changed := changed_versions(dict(pins))):
            return None
        return f"It was saved with {', '.join(changed)}. Install those versions, or run its study again here."

    @cached_property
    def _summary(self) -> Summary | None:
        with suppress(MlselError):
            return self.study.record.summary if self.study else None
        return None

    @cached_property
    def _facts(self) -> dict[str, Any]:
        return formats.stored_facts(self._folder / DATA_FOLDER / INPUTS_FILE, lambda: self._summary)

    @cached_property
    def _folder(self) -> Path:
        """A local copy of the model's files, which is deleted with this object."""
        self._scratch = tempfile.TemporaryDirectory(prefix="mlsel-")
        repository = self.store.ask(repository_at, self.store.client, self._location(self.uri))
        folder = Path(self.store.ask(repository.download_artifacts, "", self._scratch.name))
        if not all((folder / DATA_FOLDER / name).exists() for name in (MODEL_FILE, INPUTS_FILE)):
            raise MlselError(
                f"{self.uri} is no model of mlsel's, or its files are gone. Load other models with MLflow."
            )
        return folder

    def _location(self, uri: str) -> str:
        """Where the files are. MLflow itself would look these URIs up in its global store."""
        if uri.startswith("runs:/"):
            _, run_id, path = uri.split("/", 2)
            return f"{self.store.ask(self.store.client.get_run, run_id).info.artifact_uri}/{path}"
        if not (parts := MODEL_URI.fullmatch(uri)):
            return uri
        if parts["version"] or parts["alias"]:  # a version that was copied from another
            return self._location(str(_registered(self.store, *parts.groups()).source))
        return str(self.store.ask(self.store.client.get_logged_model, parts["name"]).artifact_location)

    def _logged_run_id(self) -> str | None:
        """The run that the model's own files name. A version that was registered by hand may name none."""
        found = re.search(r"^run_id: '?([\w-]+)", (self._folder / "MLmodel").read_text("utf-8"), re.MULTILINE)
        return found[1] if found else None


def _registered(store: Store, name: str, version: str | None, alias: str | None) -> ModelVersion:
    client = store.client
    if alias:
        found: ModelVersion = store.ask(client.get_model_version_by_alias, name, alias)
    elif version == "latest":
        quoted = f'"{name}"' if "'" in name else f"'{name}'"
        if not (versions := store.ask(client.search_model_versions, f"name={quoted}")):
            raise MlselError(f'The registry has no version of "{name}". Check the name.')
        found = max(versions, key=lambda each: int(each.version))
    else:
        found = store.ask(client.get_model_version, name, version)
    return found
