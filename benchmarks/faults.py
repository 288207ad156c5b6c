"""Run studies under random kills and server faults, and compare each with the same study without faults.

python -m benchmarks.faults [STUDIES] [CLIENTS]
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
from pathlib import Path

import pandas as pd
from mlflow import MlflowClient
from mlflow.entities import Run

import mlsel_plugin as mlsel
from benchmarks.common import header, row, scratch
from tests.commands import call_json, finish, launch, write_study
from tests.servers import Postgres, Proxy, RateLimit, Server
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
AT_ONCE = 3
TIMEOUT_SECONDS = 3  # how long a client waits for a server that hangs
FLAWS = ("lost runs", "duplicates", "lost models", "different results")
EVENTS = ("kills", "outages", "hung requests", "429 replies", "dropped replies", "5xx replies")


def settings(name: str, seed: int) -> list[str]:
    return ["study.yaml", "--experiment", name, "--set", f"seed={seed}"]


def run_with_faults(server: Server, seed: int) -> tuple[str, Counter[str]]:
    """Run a study through faults, and resume it until it ends. Return its id and the faults that it met."""
    dice, events, name = random.Random(seed), Counter[str](), f"broken {seed}"
    kills_at = [dice.randrange(1, 40 if server.app else 120) for _ in range(dice.randint(1, 3))]
    # Each spell starts at a random request, and lasts a random time.
    starts = dict(zip(dice.sample(range(10, 50), 3), ("down", "hang", "limit"), strict=True))
    lengths, ends = {"down": (0.5, 4), "hang": (2, 8), "limit": (6, 12)}, Counter[str]()
    limit, process = RateLimit(requests=10, seconds=2), None

    def fault(method: str, path: str) -> object:
        now = time.monotonic()
        if spell := starts.pop(len(proxy.seen), None):
            ends[spell] = now + dice.uniform(*lengths[spell])
            events["outages"] += spell == "down"
        if kills_at and len(proxy.seen) - before >= kills_at[0] and process.poll() is None:
            process.kill()
        if now < ends["down"]:
            return "down"
        if now < ends["hang"]:
            events["hung requests"] += 1
            return "hang"
        if now < ends["limit"] and (refusal := limit(method, path)):
            events["429 replies"] += 1
            return refusal
        kind = dice.choices([None, "drop", "5xx"], [94, 3, 3])[0]
        events.update({"dropped replies": kind == "drop", "5xx replies": kind == "5xx"})
        return kind

    def study_run() -> Run | None:
        client = MlflowClient(server.store)
        experiment = client.get_experiment_by_name(name)
        found = experiment and client.search_runs([experiment.experiment_id], "tags.`mlsel.level` = 'study'")
        events["duplicates"] = max(0, len(found or []) - 1)
        return found[0] if found else None

    with Proxy(server) as proxy:
        proxy.fault, env = fault, {"MLFLOW_TRACKING_URI": proxy.url, "MLSEL_HOME": f"journals-{seed}"}
        env["MLFLOW_HTTP_REQUEST_TIMEOUT"] = str(TIMEOUT_SECONDS)
        for _ in range(20):
            run = study_run()
            if run and not Path(env["MLSEL_HOME"], run.data.tags["mlsel.journal"], "facts.json").exists():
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
    """Count how the study differs from the same one without faults."""
    twin = call_json("run", *settings("twins", seed), "--set", "n_jobs=1", "--set", "log_model=false")
    due, keys = (
        tree_of(client, twin["run_id"]),
        [run.data.tags["mlsel.key"] for run in runs_of(client, run_id)],
    )
    found = Counter({"lost runs": len(set(due) - set(keys)), "duplicates": len(keys) - len(set(keys))})
    loaded = mlsel.load(run_id, tracking_uri=server.url)
    result, models = loaded.to_dict(), len(client.get_run(run_id).outputs.model_outputs)
    found["lost models"] = not (loaded.model_uri and len(loaded.model.predict(pd.read_csv("table.csv"))))
    found["duplicates"] += max(0, models - 1)
    is_same = not +found and answer_of(result) == answer_of(twin) and tree_of(client, run_id) == due
    return found + Counter({"different results": not is_same})


def main(studies: int = 50, clients: int = 8) -> None:
    with scratch() as folder, Postgres() as postgres:
        write_study(STUDY)
        os.environ["MLFLOW_TRACKING_URI"] = store = postgres.new_database("faults")
        client = MlflowClient(store)
        with Server(folder, store) as stock, Server(folder, store, "mlsel") as app:
            header("Trial", "Studies", *EVENTS, *FLAWS)
            servers, total = [(stock, app)[seed % 2] for seed in range(studies)], Counter[str]()
            with ThreadPoolExecutor(AT_ONCE) as threads:
                for seed, (run_id, events) in enumerate(
                    threads.map(run_with_faults, servers, range(studies))
                ):
                    total += events + flaws(client, servers[seed], run_id, seed)
            row("Random faults", studies, *(total[key] for key in (*EVENTS, *FLAWS)))
            for server in (stock, app):
                name, env = f"crowd {server.app}", {"MLFLOW_TRACKING_URI": server.url}
                crowd = [launch("run", *settings(name, seed), "--json", env=env) for seed in range(clients)]
                ids = [json.loads(finish(process)[0])["run_id"] for process in crowd]
                total = sum(
                    (flaws(client, server, run_id, k) for k, run_id in enumerate(ids)), Counter[str]()
                )
                what = f"At once, {'`mlsel`' if server.app else 'stock'} server"
                row(what, clients, *(total[key] for key in (*EVENTS, *FLAWS)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
