"""Where a study's runs live: their experiments, ids and links."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from mlsel_plugin.layout.runs import STUDY_KEY, Run
from mlsel_plugin.text import without_secrets

if TYPE_CHECKING:
    from mlflow import MlflowClient

LOCAL_UI = "http://127.0.0.1:5000"
DEEP_LEVELS = ("trial", "fit")


@dataclass(frozen=True)
class Place:
    study: str
    experiment: str
    trials_experiment: str
    salt: str  # kept off the server, so that nobody can take a run's id before it is written
    tags: dict[str, str]  # for every run

    @property
    def experiments(self) -> list[str]:
        return list(dict.fromkeys([self.experiment, self.trials_experiment]))

    def experiment_of(self, run: Run) -> str:
        return self.trials_experiment if run["tags"].get("mlsel.level") in DEEP_LEVELS else self.experiment

    def id_of(self, key: str) -> str:
        """The same in every replay. Runs of one batch start alike, so they share pages of each index."""
        if key == STUDY_KEY:
            return self.study
        hundred_trials = key.partition("/split-")[0][:-2]
        return self.study[:10] + self._digest(hundred_trials)[:4] + self._digest(key)[:18]

    def _digest(self, text: str) -> str:
        return hashlib.sha256(f"{self.salt}{text}".encode()).hexdigest()


def search(client: "MlflowClient", experiments: list[str], condition: str, **options: Any) -> Iterator[Any]:
    token = None
    while True:
        page = client.search_runs(experiments, condition, page_token=token, **options)
        yield from page
        if not (token := page.token):
            return


def of_study(run_id: str, level: str | None = None) -> str:
    return f"tags.`mlsel.study` = '{run_id}'" + (f" AND tags.`mlsel.level` = '{level}'" if level else "")


def is_served(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def link(experiment: str, run_id: str | None = None, page: str = "", **query: str) -> str:
    """A fresh browser opens the GenAI pages unless it is told the workflow."""
    path = f"#/experiments/{experiment}/runs" + (f"/{run_id}{page}" if run_id else "")
    return f"{path}?{urlencode({'workflowType': 'machine_learning'} | query, quote_via=quote)}"


def url(uri: str, fragment: str) -> str:
    return f"{without_secrets(uri).rstrip('/') if is_served(uri) else LOCAL_UI}/{fragment}"
