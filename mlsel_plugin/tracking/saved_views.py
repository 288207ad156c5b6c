"""Keep a study's views as tags of its experiments, for as long as the study is there."""

import re
import time
from collections.abc import Iterable

from mlflow import MlflowClient

from mlsel_plugin.tracking.layout.links import OURS, STUDIES_VIEW
from mlsel_plugin.tracking.layout.views import TAG, View, as_tag


def save_views(client: MlflowClient, views: Iterable[View]) -> None:
    """Save these views. That of all studies keeps its columns, since studies differ in their metric."""
    for experiment, key, content in views:
        before = client.get_experiment(experiment).tags.get(TAG + key, "") if key == STUDIES_VIEW else ""
        client.set_experiment_tag(experiment, TAG + key, as_tag(content, int(time.time() * 1000), before))


def remove_views(client: MlflowClient, experiment: str, study: str) -> None:
    """Remove one study's views from an experiment."""
    for key in client.get_experiment(experiment).tags:
        if re.fullmatch(rf"{re.escape(TAG + OURS + study[:12])}-\w+", key):
            client.delete_experiment_tag(experiment, key)
