"""Log an evaluation in MLflow: one run with the answer, and under it one run for each model.

No run has the tag `mlsel.study`, which marks the runs that a study is made of.
"""

import json
import tempfile
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Run
from mlflow.tracking.fluent import _get_experiment_id

from mlsel_plugin.api.evaluation import wording
from mlsel_plugin.api.evaluation.answer import Answer, ModelScore
from mlsel_plugin.api.evaluation.wording import render
from mlsel_plugin.data.text import metric_name
from mlsel_plugin.errors import MlselError
from mlsel_plugin.report.wording import with_interval
from mlsel_plugin.tracking.layout import runs as layout
from mlsel_plugin.tracking.layout.links import BY_NAME
from mlsel_plugin.tracking.layout.markdown import markdown_text, table
from mlsel_plugin.tracking.layout.place import is_hosted, link, search, tagged
from mlsel_plugin.tracking.models import DeliveredModel
from mlsel_plugin.tracking.reading import Store
from mlsel_plugin.tracking.store.artifacts import repository_at
from mlsel_plugin.tracking.store.connection import is_global_store
from mlsel_plugin.tracking.store.failures import if_possible
from mlsel_plugin.tracking.upload.opening import (
    context_tags,
    find_experiment,
    is_generated_name,
    surrounding_run,
)
from mlsel_plugin.tracking.upload.writers import fill

ANSWER_FILE, REPORT_FILE = "evaluation.json", "report.html"


@dataclass
class EvaluationLog:
    """Writes one evaluation. Each step is safe to repeat. `run` is set as soon as there is one."""

    store: Store
    answer: Answer
    models: Sequence[DeliveredModel]  # in the order of the answer's estimates
    digest: str  # of the new rows
    started: float
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    run: Run | None = None

    def write(self, experiment: str | None, takes_over: bool) -> None:
        """Log everything, or raise. With `takes_over`, the run of `mlflow run` becomes the evaluation's."""
        ask = self.store.ask
        run = self.run = ask(self._open, experiment, takes_over)
        try:
            ask(self._fill, run)
            for position in range(len(self.models)):
                ask(self._add_model, run, position)
            ask(self._upload, run)
            ask(self.store.client.set_terminated, run.info.run_id)
        except BaseException:
            with suppress(MlselError):
                ask(self.store.client.set_terminated, run.info.run_id, "FAILED")
            raise

    def _open(self, experiment: str | None, takes_over: bool) -> Run:
        client, name = (
            self.store.client,
            layout.clean_text(f"evaluate {self.answer.name}", layout.LONGEST_NAME),
        )
        outer = surrounding_run(client)
        if outer and takes_over and "mlsel.level" not in outer.data.tags:
            if is_generated_name(outer.info.run_name):
                client.update_run(outer.info.run_id, name=name)
            return outer
        study = next((model.study for model in self.models if model.study), None)
        has_active = is_global_store(client) and _get_experiment_id() not in (None, "0")
        if outer and not experiment:
            home = outer.info.experiment_id
        elif study and not (experiment or has_active):
            home = study.place.experiment
        else:
            home = find_experiment(client, experiment).experiment_id
        return self._create(home, name, self.token, outer)

    def _create(self, experiment: str, name: str, key: str, parent: Run | None) -> Run:
        """Create a run, unless an earlier attempt did so and its reply was lost."""
        client = self.store.client
        tags = context_tags(client, None) | {"mlsel.evaluation": key}
        if parent:
            tags["mlflow.parentRunId"] = parent.info.run_id
        made = next(search(client, [experiment], tagged(evaluation=key)), None)
        return made or client.create_run(experiment, int(self.started * 1000), tags, name)

    def _fill(self, run: Run) -> None:
        answer, promotion = self.answer, self.answer.promotion
        tags = {
            "mlsel.level": "evaluation",
            "mlsel.studies": ",".join(own.study for own in answer.estimates if own.study),
            "mlsel.models": ",".join(own.version or own.model for own in answer.estimates),
            "mlsel.warnings": ",".join(dict.fromkeys(warning.code for warning in answer.warnings)) or None,
            "mlsel.alias": promotion and promotion.alias,
            "mlsel.promoted": promotion and str(promotion.promoted).lower(),
            "mlflow.note.content": describe(
                answer, self.models, run, REPORT_FILE, has_links=not is_hosted(self.store.uri)
            ),
        }
        fill(self.store.client, run.info.run_id, self._content(tags, answer.estimates[0]))

    def _add_model(self, parent: Run, position: int) -> None:
        client, own, model = self.store.client, self.answer.estimates[position], self.models[position]
        name = layout.clean_text(f"{self.answer.name}: {own.version or own.model}", layout.LONGEST_NAME)
        run_id = self._create(parent.info.experiment_id, name, f"{self.token}-{position}", parent).info.run_id
        tags = {
            "mlsel.level": "evaluated_model",
            "mlsel.evaluated": own.study,
            "mlsel.model_version": own.version,
            "mlsel.model_uri": model.uri,
            "mlsel.agrees": None if own.agrees is None else str(own.agrees).lower(),
        }
        fill(client, run_id, content := self._content(tags, own))
        self._link(run_id, model, content)
        client.set_terminated(run_id)

    def _content(self, tags: Mapping[str, object], own: ModelScore) -> layout.Run:
        answer = self.answer
        params = {"data": answer.name, "metric": answer.metric, "rows": answer.rows}
        if answer.period:
            params["period"] = " to ".join(answer.period)
        metrics = {
            f"new_{name}{end}": value
            for name, score in own.metrics.items()
            for end, value in (("", score.value), ("_low", score.low), ("_high", score.high))
        }
        span = self.started, time.time()
        return layout.make_run(
            "", "", "FINISHED", span, layout.clean_tags(tags), layout.clean_params(params, "mlsel."), metrics
        )

    def _link(self, run_id: str, model: DeliveredModel, content: layout.Run) -> None:
        """Name the data set, and put the scores on the logged model's page, where the store has these."""
        client, name = self.store.client, layout.clean_text(self.answer.name, layout.LONGEST_NAME)
        profile = json.dumps({"num_rows": self.answer.rows})
        data = Dataset(name, self.digest, "code", json.dumps({"tags": {}}), profile=profile)
        if_possible(
            client.log_inputs, run_id, [DatasetInput(data, [InputTag("mlflow.data.context", "eval")])]
        )
        uri = (model.study and model.study.model_uri) or model.uri
        if uri.startswith("models:/m-"):
            owner = {
                "model_id": uri.removeprefix("models:/"),
                "dataset_name": name,
                "dataset_digest": self.digest,
            }
            scores = [
                Metric(key, value, content["end"] or 0, step, **owner)
                for key, value, step in content["metrics"]
            ]
            if_possible(lambda: client.log_batch(run_id, scores, synchronous=True))

    def _upload(self, run: Run) -> None:
        repository = repository_at(self.store.client, run.info.artifact_uri)
        files = {ANSWER_FILE: self.answer.model_dump_json(indent=1), REPORT_FILE: render(self.answer)}
        with tempfile.TemporaryDirectory(prefix="mlsel-") as folder:
            for name, text in files.items():
                Path(folder, name).write_text(text, encoding="utf-8")
                repository.log_artifact(str(Path(folder, name)))


def describe(answer: Answer, models: Sequence[DeliveredModel], run: Run, report: str, has_links: bool) -> str:
    """Return the answer, with links to the report, the studies and each model's other evaluations."""
    home = run.info.experiment_id
    lines = [f"[Report]({link(home, run.info.run_id, f'/artifacts/{report}')})  "] if has_links else []
    scores = "; ".join(with_interval(own).replace("   ", ", ") for own in answer.estimates)
    lines += [f"**{markdown_text(wording.heading(answer))}**  "]
    lines += [markdown_text(f"{metric_name(answer.metric)} {scores}"), ""]
    if promotion := answer.promotion:
        lines += [f"**{markdown_text(wording.outcome(promotion))}** {markdown_text(promotion.reason)}", ""]
    if has_links:
        for own, model in zip(answer.estimates, models, strict=True):
            if model.study:
                study = link(model.study.place.experiment, own.study)
                others = link(home, searchFilter=tagged(evaluated=own.study), orderByKey=BY_NAME)
                named = f"{markdown_text(own.model)}: [study]({study}) {markdown_text(own.about or '')}"
                lines.append(f"- {named}, [all its evaluations]({others})")
    header, *rows = ([markdown_text(cell, 120) for cell in row] for row in wording.table(answer))
    lines += ["", table(header, rows), ""]
    lines += [f"{markdown_text(line)}  " for line in wording.verdicts(answer)]
    lines += [f"- **Warning** `{each.code}` {markdown_text(each.message, 300)}" for each in answer.warnings]
    return "\n".join(lines)
