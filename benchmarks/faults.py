"""Studies under random kills, outages and dropped replies, each beside its unbroken twin.

python -m benchmarks.faults [STUDIES]
"""

import json
import os
import random
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from mlflow import MlflowClient

import mlsel_plugin as mlsel
from benchmarks.common import header, row, scratch
from tests.commands import call_json, finish, launch, write_study
from tests.servers import Postgres, Proxy, Server
from tests.trees import answer_of, runs_of, tree_of

STUDY = """
data: {path: table.csv, target: y}
protocol: {outer: 2, inner: 2}
report: false
batch: 2
trials: 4
n_jobs: 2
candidates:
  ridge:
    model: tests.estimators.Moody
    params: {seconds: 0.1}
    space: {alpha: {low: 0.01, high: 100, log: true}}
"""
CLIENTS, AT_ONCE = 8, 3
FLAWS = ("lost runs", "duplicates", "different results")
EVENTS = ("kills", "outages", "dropped replies", "5xx replies")


def settings(name: str, seed: int) -> list[str]:
    return ["study.yaml", "--experiment", name, "--set", f"seed={seed}"]


def suffer(server: Server, seed: int) -> tuple[str, Counter[str]]:
    """Run a study to its end, as a user would who is killed up to three times. Returns its id."""
    dice, events, name = random.Random(seed), Counter[str](), f"broken {seed}"
    kills_at = [dice.randrange(1, 40 if server.app else 120) for _ in range(dice.randint(1, 3))]
    outage_at, down_until, process = dice.randrange(10, 50), 0.0, None

    def fault(method: str, path: str) -> str | None:
        nonlocal down_until
        if len(proxy.seen) == outage_at:
            down_until = time.monotonic() + dice.uniform(0.5, 4)
            events["outages"] += 1
        if kills_at and len(proxy.seen) - before >= kills_at[0] and process.poll() is None:
            process.kill()
        if time.monotonic() < down_until:
            return "down"
        kind = dice.choices([None, "drop", "5xx"], [94, 3, 3])[0]
        events.update({"dropped replies": kind == "drop", "5xx replies": kind == "5xx"})
        return kind

    def study_run() -> Any:
        client = MlflowClient(server.store)
        experiment = client.get_experiment_by_name(name)
        found = experiment and client.search_runs([experiment.experiment_id], "tags.`mlsel.level` = 'study'")
        events["duplicates"] = max(0, len(found or []) - 1)
        return found[0] if found else None

    with Proxy(server) as proxy:
        proxy.fault, env = fault, {"MLFLOW_TRACKING_URI": proxy.url, "MLSEL_HOME": f"journals-{seed}"}
        for _ in range(20):
            if (run := study_run()) and run.info.status == "FINISHED":
                return run.info.run_id, events
            before = len(proxy.seen)
            command = ["resume", run.info.run_id] if run else ["run", *settings(name, seed)]
            process = launch(*command, env=env)
            if kills_at and dice.random() < 0.3:  # some kills come by the clock, between two requests
                with suppress(subprocess.TimeoutExpired):
                    process.wait(dice.uniform(2, 12))
                process.kill()
            said = process.communicate()[1]
            if process.returncode < 0:
                events["kills"] += 1
                del kills_at[:1]
                time.sleep(1)  # its last request may still be on its way
    raise RuntimeError(f"The study with seed {seed} did not end: {said}")


def flaws(client: MlflowClient, server: Server, run_id: str, seed: int) -> Counter[str]:
    twin = call_json("run", *settings("twins", seed), "--set", "n_jobs=1", "--set", "log_model=false")
    due, keys = (
        tree_of(client, twin["run_id"]),
        [run.data.tags["mlsel.key"] for run in runs_of(client, run_id)],
    )
    found = Counter({"lost runs": len(set(due) - set(keys)), "duplicates": len(keys) - len(set(keys))})
    result = mlsel.load(run_id, tracking_uri=server.url).to_dict()
    is_same = not +found and answer_of(result) == answer_of(twin) and tree_of(client, run_id) == due
    return found + Counter({"different results": not is_same})


def main(studies: int) -> None:
    with scratch() as folder, Postgres() as postgres:
        write_study(STUDY)
        os.environ["MLFLOW_TRACKING_URI"] = store = postgres.new_database("faults")
        client = MlflowClient(store)
        with Server(folder, store) as stock, Server(folder, store, "mlsel") as app:
            header("Trial", "Studies", *EVENTS, *FLAWS)
            servers, total = [(stock, app)[seed % 2] for seed in range(studies)], Counter[str]()
            with ThreadPoolExecutor(AT_ONCE) as threads:
                for seed, (run_id, events) in enumerate(threads.map(suffer, servers, range(studies))):
                    total += events + flaws(client, servers[seed], run_id, seed)
            row("Random faults", studies, *(total[key] for key in (*EVENTS, *FLAWS)))
            for server in (stock, app):
                name, env = f"crowd {server.app}", {"MLFLOW_TRACKING_URI": server.url}
                crowd = [launch("run", *settings(name, seed), "--json", env=env) for seed in range(CLIENTS)]
                ids = [json.loads(finish(process)[0])["run_id"] for process in crowd]
                total = sum(
                    (flaws(client, server, run_id, k) for k, run_id in enumerate(ids)), Counter[str]()
                )
                what = f"At once, {'`mlsel`' if server.app else 'stock'} server"
                row(what, CLIENTS, *(total[key] for key in (*EVENTS, *FLAWS)))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50)
