"""Fetch a model by its study's run id or by any URI that MLflow loads, and predict with it."""

import os
import pickle
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from mlflow.models import Model
from sklearn.base import BaseEstimator

from mlsel_plugin.data.files.tables import Table
from mlsel_plugin.data.libraries import changed_versions
from mlsel_plugin.errors import MlselError, at, one_line
from mlsel_plugin.models.delivered import attach, inputs_of, ranges_of
from mlsel_plugin.models.inputs import InputDescription
from mlsel_plugin.models.preprocessing import Features
from mlsel_plugin.models.ranges import RangeRule
from mlsel_plugin.record.formats import models as formats
from mlsel_plugin.record.summary import Summary
from mlsel_plugin.stats.metrics.responses import METHODS, Array, gives
from mlsel_plugin.tracking.delivery import portable
from mlsel_plugin.tracking.delivery.new_rows import (
    NewRows,
    check_order,
    features_of,
    listed_features,
    only_columns,
    open_tables,
    with_pandas_cells,
)
from mlsel_plugin.tracking.delivery.profile import StudyNote, TrainingProfile
from mlsel_plugin.tracking.delivery.shipping import DATA_FOLDER, INPUTS_FILE, MODEL_FILE
from mlsel_plugin.tracking.foreign import Foreign
from mlsel_plugin.tracking.reading import LoggedStudy, Store
from mlsel_plugin.tracking.store.artifacts import ModelAddress, address_of, repository_at
from mlsel_plugin.tracking.store.connection import quiet_mlflow

CODE_SWITCHES = ("MLFLOW_ALLOW_MODEL_CODE_EXECUTION", "MLFLOW_ALLOW_PICKLE_DESERIALIZATION")


def check_may_unpickle() -> None:
    """Refuse to run logged code where MLflow's settings forbid that."""
    for name in CODE_SWITCHES:
        if os.environ.get(name, "").lower() in ("false", "0"):
            raise MlselError(
                f"Loading it runs the code that was logged with it, and {name} forbids that. If you trust "
                "the code, unset that variable."
            )


@dataclass(frozen=True, eq=False)
class Delivered:
    """A model that a study delivered, with what it carries."""

    estimator: BaseEstimator
    inputs: InputDescription
    profile: TrainingProfile | None
    note: StudyNote | None

    @property
    def task(self) -> str:
        """Either "classification" or "regression"."""
        if self.note:
            return self.note.task
        return "classification" if hasattr(self.estimator, "classes_") else "regression"

    @cached_property
    def classes(self) -> Array | None:
        """The labels that the model can predict. None unless it predicts one column of labels."""
        if self.task == "regression" or (self.note and not self.note.has_classes):
            return None
        return np.array(np.asarray(self.estimator.classes_).tolist())

    @property
    def feature_names(self) -> list[Any] | None:
        """The columns that it takes by name. None if it takes them by position."""
        return [column.name for column in self.inputs.columns] if self.inputs.has_names else None

    def features_of(self, table: Table, others: Sequence[str]) -> pd.DataFrame:
        """Return its columns of a table. Without names, it takes those that are not among the `others`."""
        return features_of(table, self.inputs, others)

    def respond(self, X: Features, kind: str) -> Array | None:
        """Return its "prediction", "proba" or "score" for new rows, or None if it gives no such thing."""
        if not gives(self.estimator, kind, self.classes):
            return None
        return formats.respond(self.estimator, METHODS[kind], X, self.inputs)


class StoredModel:
    """A model in MLflow, of a study or of any other tool. Its code runs when `loaded` is first read."""

    def __init__(self, store: Store, uri: str) -> None:
        self.store, self.uri = store, uri

    @classmethod
    def find(cls, name: str, tracking_uri: str | None) -> Self:
        """Find the model of a study's run id, or of a URI. Raise if there is none."""
        is_run = name.startswith("runs:/") and "/" not in name.removeprefix("runs:/").strip("/")
        if is_run or not (":/" in name or Path(name, "MLmodel").is_file()):
            return cls.of_study(LoggedStudy.find(name.removeprefix("runs:/").strip("/"), tracking_uri))
        model = cls(Store(tracking_uri), name if ":/" in name else str(Path(name).absolute()))
        with at(name):
            _ = model.address
        return model

    @classmethod
    def of_study(cls, study: LoggedStudy) -> Self:
        """Return the model that a study delivered."""
        if study.model_uri is None:
            _ = study.record  # raises for a study that has not finished
            usual_cause = "Either log_model was off, or it could not be saved."
            raise MlselError(
                f"The study logged no model. {study.run.data.tags.get('mlsel.notes', usual_cause)}"
            )
        model = cls(study.store, study.model_uri)
        model.study = study
        return model

    @cached_property
    def address(self) -> ModelAddress:
        """Where its files are."""
        return self.store.ask(address_of, self.store.client, self.uri)

    @cached_property
    def study(self) -> LoggedStudy | None:
        """The study that delivered the model. None if there was none, or the store does not show it."""
        if not self._is_delivered:
            return None
        # The run of a version or of a URI may only have held a copy.
        run_id = Model.load(self._folder).run_id
        with suppress(MlselError):
            return LoggedStudy(self.store, self.store.study_run(run_id)) if run_id else None
        return None

    @cached_property
    def loaded(self) -> Delivered | Foreign:
        """The model itself."""
        if not self._is_delivered:
            with (
                quiet_mlflow(),
                self._refusing("The model cannot be loaded", "Check that MLflow loads it here."),
            ):
                return Foreign(self._folder)
        check_may_unpickle()
        with self._refusing("The model cannot be loaded", "Its file may be damaged. Run its study again."):
            model = pickle.loads((self._folder / DATA_FOLDER / MODEL_FILE).read_bytes())
        estimator = attach(model, inputs_of(model), portable.to_bytes)
        inputs = formats.stored_inputs(estimator, self._folder, self._facts, lambda: self.summary)
        return Delivered(estimator, inputs, TrainingProfile.load(self._folder / DATA_FOLDER), self._note())

    @property
    def estimator(self) -> BaseEstimator:
        """The fitted scikit-learn estimator of a study."""
        assert isinstance(self.loaded, Delivered)
        return self.loaded.estimator

    @property
    def classes(self) -> Array | None:
        """The labels that it predicts, if they are known."""
        return self.loaded.classes

    @property
    def inputs(self) -> InputDescription:
        """What is known of its input in training. Of another tool's model, that is nothing."""
        return self.loaded.inputs if isinstance(self.loaded, Delivered) else InputDescription("other")

    @property
    def ranges(self) -> RangeRule | None:
        """The rule of its ranges, if its study asked for them."""
        return ranges_of(self.loaded.estimator) if isinstance(self.loaded, Delivered) else None

    @property
    def id_column(self) -> str | None:
        """The name of the study's `id` column."""
        name: str | None = self._facts["id"]
        return name

    @cached_property
    def summary(self) -> Summary | None:
        """Its study's summary, if that is still there."""
        with suppress(MlselError):
            return self.study.record.summary if self.study else None
        return None

    def read(
        self, path: str, overrides: Sequence[str] = (), others: Sequence[str] = (), rows: int | None = None
    ) -> Iterator[NewRows]:
        """Yield a file in chunks of `rows` rows, or as one. It is read as the study's file was.

        `others` names the columns that the caller wants besides the features, such as the target. The
        override `data.features` lists the columns of a model that does not name its own.
        """
        loaded = self.loaded
        tables = open_tables(path, self._facts["read"], overrides, rows)
        if isinstance(loaded, Foreign):  # it knows text as its author's pandas gave it
            pairs = with_pandas_cells(tables, path)
        else:
            pairs = ((table, table) for table in tables)
        in_order = listed_features(overrides) if loaded.feature_names is None else None
        may_be_misread = isinstance(loaded, Foreign) and loaded.feature_names is None and not in_order
        for number, (table, for_model) in enumerate(pairs):
            with at(path):
                if in_order:
                    features = loaded.features_of(only_columns(for_model, in_order), [])
                else:
                    features = loaded.features_of(for_model, others)
                if may_be_misread and number == 0:
                    check_order(self.respond, features)
                yield NewRows(features, table)

    def respond(self, X: Features, kind: str = "prediction") -> Array | None:
        """Return its "prediction", "proba" or "score" for new rows, or None if it gives no such thing."""
        loaded = self.loaded
        with self._refusing("The model cannot use these rows", "Mend them."):
            return loaded.respond(X, kind)

    def _note(self) -> StudyNote | None:
        if self._facts["study"]:
            return StudyNote.model_validate(self._facts["study"])
        return StudyNote.of(self.summary) if self.summary else None

    @contextmanager
    def _refusing(self, failure: str, remedy: str) -> Iterator[None]:
        try:
            yield
        except MlselError:
            raise
        except Exception as error:  # each library has errors of its own
            raise MlselError(f"{failure} ({one_line(error)}). {self._version_remedy() or remedy}") from error

    def _version_remedy(self) -> str | None:
        """Say which versions the model needs, if the installed ones are others."""
        files = (self._folder / name for name in ("python_env.yaml", "requirements.txt"))
        text = "\n".join(file.read_text("utf-8") for file in files if file.exists())
        pins = re.findall(r"^(python|[\w.-]+(?===))(?:: |==)([\w.+]+)", text, re.MULTILINE)
        changed = changed_versions(dict(pins))
        if not changed:
            return None
        return f"It was saved with {', '.join(changed)}. Install those versions, or train it again here."

    @property
    def _is_delivered(self) -> bool:
        return all((self._folder / DATA_FOLDER / name).exists() for name in (MODEL_FILE, INPUTS_FILE))

    @cached_property
    def _facts(self) -> dict[str, Any]:
        if not self._is_delivered:
            return {"read": {}, "id": None}
        return formats.stored_facts(self._folder / DATA_FOLDER / INPUTS_FILE, lambda: self.summary)

    @cached_property
    def _folder(self) -> Path:
        """A local copy of the model's files, which is deleted with this object."""
        self._scratch = tempfile.TemporaryDirectory(prefix="mlsel-")
        repository = self.store.ask(repository_at, self.store.client, self.address.location)
        if "MLmodel" not in [Path(file.path).name for file in self.store.ask(repository.list_artifacts, "")]:
            raise MlselError(f"There is no MLflow model at {self.address.location}. Check the URI.")
        return Path(self.store.ask(repository.download_artifacts, "", self._scratch.name))
