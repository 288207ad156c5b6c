"""Read a study's runs back through MLflow's public client."""


def runs_of(client, study):
    experiments, runs, token = [each.experiment_id for each in client.search_experiments()], [], None
    while True:
        runs += (page := client.search_runs(experiments, f"tags.`mlsel.study` = '{study}'", page_token=token))
        if not (token := page.token):
            return runs


def tree_of(client, study):
    """By key, all that a repeat of the study must have too. A run that is there twice fails."""
    runs = runs_of(client, study)
    keys = {run.info.run_id: run.data.tags["mlsel.key"] for run in runs}
    assert len(set(keys.values())) == len(runs), "A run is there twice."
    return {
        run.data.tags["mlsel.key"]: {
            "name": run.info.run_name,
            "level": run.data.tags["mlsel.level"],
            "status": run.info.status,
            "parent": keys.get(run.data.tags.get("mlflow.parentRunId")),
            "params": run.data.params,
            "metrics": {name: value for name, value in run.data.metrics.items() if name != "seconds"},
        }
        for run in runs
    }


def answer_of(result):
    """A result as JSON, without what says where it is."""
    return {
        key: value for key, value in result.items() if key not in ("run_id", "url", "model_uri", "uploaded")
    }
