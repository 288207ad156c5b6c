"""Where a study's runs live: their workspace, experiments, ids and links. MLflow is imported on use."""

import hashlib
import heapq
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import quote, urlencode

from mlsel_plugin.errors import without_secrets
from mlsel_plugin.tracking.layout.runs import STUDY_KEY, Run
from mlsel_plugin.tracking.state import ui_port

if TYPE_CHECKING:
    from mlflow import MlflowClient, entities
    from mlflow.store.entities.paged_list import PagedList

T = TypeVar("T")
LOCAL_HOST = "127.0.0.1"
MOST_EXPERIMENTS = 100  # in one search, on Databricks
ACTIVE_ONLY = 1  # MLflow's ViewType.ACTIVE_ONLY
DEEP_LEVELS = ("trial", "fit")


@dataclass(frozen=True)
class RunLocation:
    """The ids of a study's own run and of its experiments."""

    study: str
    experiment: str
    trials_experiment: str
    salt: str  # kept off the server, so that nobody can take a run's id before it is written
    tags: dict[str, str]  # for every run

    @property
    def experiments(self) -> list[str]:
        """The one or two experiments that hold the study's runs."""
        return list(dict.fromkeys([self.experiment, self.trials_experiment]))

    def experiment_of(self, run: Run) -> str:
        """Return the experiment that this run belongs in."""
        return self.trials_experiment if run["tags"].get("mlsel.level") in DEEP_LEVELS else self.experiment

    def id_of(self, key: str) -> str:
        """Return the id that a bulk writer gives the run with this key. It is the same in every replay."""
        if key == STUDY_KEY:
            return self.study
        # The ids of one batch start alike, so that a write touches few pages of each index.
        hundred_trials = key.partition("/split-")[0][:-2]
        return self.study[:10] + self._digest(hundred_trials)[:4] + self._digest(key)[:18]

    def _digest(self, text: str) -> str:
        return hashlib.sha256(f"{self.salt}{text}".encode()).hexdigest()


def all_pages(fetch: Callable[..., "PagedList[T]"], *arguments: object) -> Iterator[T]:
    """Yield all results of one of the client's searches. Pages are fetched as they are needed."""
    page = fetch(*arguments)
    yield from page
    while page.token:
        page = fetch(*arguments, page_token=page.token)
        yield from page


def search(
    client: "MlflowClient", experiments: list[str], condition: str, run_view_type: int = ACTIVE_ONLY
) -> Iterator["entities.Run"]:
    """Yield the runs that match, newest first."""
    parts = [
        all_pages(client.search_runs, experiments[start : start + MOST_EXPERIMENTS], condition, run_view_type)
        for start in range(0, len(experiments), MOST_EXPERIMENTS)
    ]
    return heapq.merge(*parts, key=lambda run: run.info.start_time or 0, reverse=True)


def tagged(**values: str | None) -> str:
    """Return a filter for the runs with these `mlsel.` tags, in the plain form that Azure ML takes."""
    return " AND ".join(f"tags.mlsel.{name} = '{value}'" for name, value in values.items() if value)


def of_study(run_id: str, level: str | None = None) -> str:
    """Return a filter for a study's runs, or for those of one level."""
    return tagged(study=run_id, level=level)


def is_served(uri: str) -> bool:
    """Return whether the store has web pages of its own, so that `mlsel ui` is not needed."""
    return uri.startswith(("http://", "https://")) or is_hosted(uri)


def is_hosted(uri: str) -> bool:
    """Return whether the store is on Databricks or Azure ML, whose pages are not MLflow's."""
    return uri.partition(":")[0] in ("databricks", "azureml")


def link(experiment: str, run_id: str | None = None, page: str = "", **query: str) -> str:
    """Return the link to an experiment or a run, relative to MLflow's start page."""
    path = f"#/experiments/{experiment}/runs" + (f"/{run_id}{page}" if run_id else "")
    # A fresh browser opens the GenAI pages unless it is told the workflow.
    return f"{path}?{urlencode({'workflowType': 'machine_learning'} | query, quote_via=quote)}"


def url(uri: str, fragment: str) -> str:
    """Return the full address of a `link` in this store."""
    return addresses(uri)(fragment)


def addresses(uri: str) -> Callable[[str], str]:
    """Return a function that turns a `link` into its full address in this store."""
    if not is_hosted(uri):
        start = without_secrets(uri).rstrip("/") if is_served(uri) else f"http://{LOCAL_HOST}:{ui_port(uri)}"
        return lambda fragment: f"{start}/{fragment}"
    if uri.startswith("azureml"):
        return partial(_azure_url, uri)
    from mlflow.utils.databricks_utils import get_databricks_host_creds, get_workspace_url

    # Inside a notebook, the credentials name an internal host that no browser can open.
    own = get_workspace_url() if uri == "databricks" else None
    host = own or get_databricks_host_creds(uri).host
    return partial(_databricks_url, without_secrets(host).rstrip("/"))


def _databricks_url(host: str, fragment: str) -> str:
    path, _, query = fragment.removeprefix("#/").partition("?")
    return f"{host}/ml/{path.removesuffix('/runs')}?{query}"


def _azure_url(uri: str, fragment: str) -> str:
    """Return the page of a run or an experiment in Azure ML studio, which has no filters or views."""
    _, _, experiment, _, *run = fragment.partition("?")[0].split("/")
    page = f"runs/{run[0]}" if run else f"experiments/id/{experiment}"
    workspace = re.search(r"/subscriptions/[^?]*", uri)
    return f"https://ml.azure.com/{page}" + (f"?wsid={workspace[0].rstrip('/')}" if workspace else "")


def active_workspace() -> str:
    """Return the MLflow workspace that requests go to, or "" if there is none. Older MLflow has none."""
    try:
        from mlflow.utils.workspace_context import get_request_workspace
    except ImportError:
        return ""
    return get_request_workspace() or ""


def in_workspace(name: str | None) -> AbstractContextManager[object]:
    """Send requests to this MLflow workspace while inside. With None, stay in the active one."""
    if name is None or name == active_workspace():
        return nullcontext()
    from mlflow.utils.workspace_context import WorkspaceContext

    return WorkspaceContext(name or None)
