"""One contract for every way into MLflow."""

import uuid

import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from mlsel_plugin.tracking.layout.place import RunLocation
from mlsel_plugin.tracking.layout.runs import clean_params, clean_tags, killed, make_run
from mlsel_plugin.tracking.store.connection import quiet_mlflow
from mlsel_plugin.tracking.upload.writers import ClientWriter, RouteWriter, SqlWriter, best_writer
from tests.trees import runs_of


@pytest.fixture(scope="module")
def database(postgres):
    return postgres.new_database("writers")


@pytest.fixture(
    params=[
        ("uri", SqlWriter),
        ("database", SqlWriter),
        ("stock_server", ClientWriter),
        ("app_server", RouteWriter),
    ],
    ids=lambda each: each[0],
)
def writer(request):
    store, kind = request.getfixturevalue(request.param[0]), request.param[1]
    with quiet_mlflow():
        client = MlflowClient(getattr(store, "url", store))
        assert best_writer(client, pytest.fail) is kind
        yield kind(client, new_place(client))


def new_place(client):
    first, second = (client.create_experiment(uuid.uuid4().hex) for _ in range(2))
    study = client.create_run(first).info.run_id
    return RunLocation(study, first, second, "salt", {"mlsel.study": study, "mlflow.user": "ada"})


def sample():
    awkward = {"a[0]": "x" * 7000, "..": "nul\0 %s ? ' \ud800", "é": "", "k" * 300: None}
    level, odd = {"mlsel.level": "candidate"}, clean_tags({"mlsel.level": "fit", "note": "é" * 9000})
    done = make_run("/m", "m" * 300, "FINISHED", (1, 3), level | {"late": "tag"}, {"p": "1"}, {"score": 2})
    done["metrics"] += [("best", 0.1, 0), ("best", 1e-300, 7), ("best", 0.3, 2)]
    scores = {"p@5": 0.1 + 0.2, "nan": float("nan"), "huge": -1.7e308}
    return [
        make_run("/m", "m" * 300, "RUNNING", (1, None), level),
        make_run("/m/fit", "100%", "FAILED", (1, 2), odd, clean_params(awkward), scores),
        make_run("/n", "n", "RUNNING", (2, None), level),
        done,
    ]


def read_back(writer):
    client, place = writer.client, writer.place
    runs = runs_of(client, place.study)
    names = {place.study: "study", place.experiment: "first", place.trials_experiment: "second"}
    names |= {run.info.run_id: run.data.tags["mlsel.key"] for run in runs}
    found = []
    for run in runs:
        info = dict(run.info)
        location = client.get_experiment(info["experiment_id"]).artifact_location
        assert info.pop("artifact_uri") == f"{location}/{info['run_id']}/artifacts"
        info |= {name: names[info[name]] for name in ("run_id", "experiment_id")}
        tags = run.data.tags | {
            name: names[run.data.tags[name]] for name in ("mlflow.parentRunId", "mlsel.study")
        }
        history = {
            name: sorted(
                (m.step, m.timestamp, m.value) for m in client.get_metric_history(run.info.run_id, name)
            )
            for name in run.data.metrics
        }
        found.append((info, tags, run.data.params, run.data.metrics, history))
    return sorted(found, key=lambda run: run[0]["run_id"])


@pytest.mark.parametrize("at_once", [True, False])
def test_runs_read_back_as_the_public_clients_do(writer, at_once):
    reference = ClientWriter(writer.client, new_place(writer.client))
    reference.write(sample())
    for runs in [sample()] if at_once else [[run] for run in sample()]:
        writer.write(runs)
    candidate, fit, running = found = read_back(writer)
    assert found == read_back(reference)
    assert (candidate[3], running[0]["status"]) == ({"score": 2, "best": 1e-300}, "RUNNING")
    assert (fit[0]["experiment_id"], fit[1]["mlflow.parentRunId"], len(fit[2])) == ("second", "/m", 4)


def test_a_replay_changes_nothing_even_by_a_new_writer(writer):
    writer.write(sample())
    before = read_back(writer)
    writer.write(sample())
    for kind in (type(writer), ClientWriter):
        later = kind(writer.client, writer.place)
        later.look_up()
        later.write(sample())
    assert read_back(writer) == before


def test_it_takes_up_runs_that_the_client_began(writer):
    first, *rest = sample()
    ClientWriter(writer.client, writer.place).write([first, killed(first)])
    writer.look_up()
    writer.write(rest)
    assert [run[0]["status"] for run in read_back(writer)] == ["FINISHED", "FAILED", "RUNNING"]


@pytest.mark.parametrize("fault", ["deleted experiment", "deleted run", "changed param"])
def test_it_refuses_what_mlflow_refuses(writer, fault):
    run = sample()[-1]
    writer.write([run])
    if fault == "deleted experiment":
        writer.client.delete_experiment(writer.place.experiment)
    if fault == "deleted run":
        writer.client.delete_run(writer.id_of("/m"))
    with pytest.raises(MlflowException):
        writer.write([run | {"params": {"p": "2" if fault == "changed param" else "1", "new": "1"}}])
    assert writer.client.get_run(writer.id_of("/m")).data.params == {"p": "1"}
