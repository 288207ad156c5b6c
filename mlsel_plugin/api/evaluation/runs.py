"""Log an evaluation: a run with the answer, under it a run for each model, and a line on each version.

No run has the tag `mlsel.study`, which marks the runs that a study is made of.
"""

import hashlib
import json
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Run
from mlflow.tracking.fluent import _get_experiment_id

from mlsel_plugin.api.evaluation import wording
from mlsel_plugin.api.evaluation.answer import Answer, ModelScore
from mlsel_plugin.data.text import count, metric_name, number
from mlsel_plugin.errors import MlselError, without_secrets
from mlsel_plugin.features.calibration import CalibrationFeature
from mlsel_plugin.features.ranges import RangesFeature
from mlsel_plugin.report.wording import interval
from mlsel_plugin.tracking import registry
from mlsel_plugin.tracking.layout import runs as layout
from mlsel_plugin.tracking.layout.description import warning_lines
from mlsel_plugin.tracking.layout.links import LinkResolver, table_link
from mlsel_plugin.tracking.layout.markdown import (
    DESCRIPTION,
    anchor,
    anchors,
    labelled,
    markdown_text,
    paragraphs,
    table,
)
from mlsel_plugin.tracking.layout.place import is_hosted, link, search, tagged
from mlsel_plugin.tracking.layout.tree import estimate_metrics
from mlsel_plugin.tracking.layout.views import EVALUATED_AT, VERDICT, evaluations_view, save_views
from mlsel_plugin.tracking.models import StoredModel
from mlsel_plugin.tracking.reading import Store
from mlsel_plugin.tracking.store.artifacts import repository_at
from mlsel_plugin.tracking.store.connection import TO_WRITE, is_global_store
from mlsel_plugin.tracking.store.failures import if_possible
from mlsel_plugin.tracking.upload.opening import (
    context_tags,
    find_experiment,
    is_generated_name,
    surrounding_run,
)
from mlsel_plugin.tracking.upload.writers import fill

T = TypeVar("T")
ANSWER_FILE, REPORT_FILE = "evaluation.json", "report.html"


@dataclass
class EvaluationLog:
    """Writes one evaluation. Each step is safe to repeat. `run` is set as soon as there is one."""

    store: Store
    answer: Answer
    models: Sequence[StoredModel]  # in the order of the answer's estimates
    digest: str  # of the new rows
    started: float
    experiment: str | None
    takes_over: bool  # whether the run of `mlflow run` becomes the evaluation's
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    run: Run | None = None

    def write_answer(self) -> Run:
        """Log the answer as it now stands, or raise."""
        run = self.run = self.run or self._ask(self._open)
        with self._failing(run):
            self._ask(self._describe, run)
            self._ask(self._upload, run)
        return run

    def write_all(self) -> None:
        """Log the answer and each model's scores, tell the registry, and end the run. Raise if that fails."""
        run = self.write_answer()
        with self._failing(run):
            self._ask(self._score, run)
            for position, (own, model) in enumerate(zip(self.answer.estimates, self.models, strict=True)):
                self._ask(self._add_model, run, own, model, f"{self.token}-{position}")
                self._ask(self._tell_versions, run, own, model)
            self._ask(self.store.client.set_terminated, run.info.run_id)

    def _ask(self, step: Callable[..., T], *arguments: object) -> T:
        return self.store.ask(step, *arguments, if_denied=TO_WRITE)

    @contextmanager
    def _failing(self, run: Run) -> Iterator[None]:
        try:
            yield
        except BaseException:
            with suppress(MlselError):
                self._ask(self.store.client.set_terminated, run.info.run_id, "FAILED")
            raise

    def _open(self) -> Run:
        client, experiment = self.store.client, self.experiment
        name = layout.clean_text(f"evaluate {self.answer.name}", layout.LONGEST_NAME)
        outer = surrounding_run(client)
        if outer and self.takes_over and "mlsel.level" not in outer.data.tags:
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

    def _describe(self, run: Run) -> None:
        answer, promotion = self.answer, self.answer.promotion
        tags = {
            "mlsel.level": "evaluation",
            "mlsel.studies": ",".join(own.study for own in answer.estimates if own.study) or None,
            "mlsel.models": ",".join(own.version or own.model for own in answer.estimates),
            "mlsel.warnings": ",".join(dict.fromkeys(warning.code for warning in answer.warnings)) or None,
            "mlsel.passed": _flag(answer.passed),
            "mlsel.assumed_new": _flag(answer.assumed_new or None),
            DESCRIPTION: LinkResolver(self.store.uri, str)(self._description(run)),
        }
        if promotion:
            tags["mlsel.alias"] = promotion.alias
            tags["mlsel.promoted"] = "pending" if promotion.pending else _flag(promotion.promoted)
        fill(self.store.client, run.info.run_id, self._content(tags, None))

    def _description(self, run: Run) -> str:
        answer, home = self.answer, run.info.experiment_id
        report = anchor("Report", link(home, run.info.run_id, f"/artifacts/{REPORT_FILE}"))
        first = [f"{report} · {markdown_text(wording.heading(answer))}", labelled(wording.decisions(answer))]
        first += [markdown_text(own.verdict) for own in answer.estimates]
        header, *rows = ([markdown_text(cell, 120) for cell in row] for row in wording.table(answer))
        models = []
        for own, model in zip(answer.estimates, self.models, strict=True):
            study = link(model.study.place.experiment, own.study) if model.study else None
            links = anchors({"its study": study, "all its evaluations": self._table_link(home, own, model)})
            models.append(f"- {markdown_text(', '.join(filter(None, [own.model, own.about])))}: {links}")
        return paragraphs(
            "  \n".join(filter(None, first)),
            "\n".join(models),
            table(header, rows),
            "  \n".join(map(markdown_text, wording.remarks(answer))),
            "\n".join(warning_lines(answer.warnings)),
        )

    def _table_link(self, experiment: str, own: ModelScore, model: StoredModel) -> str:
        """Save the view of a model's evaluations if the store can, and return the link to them."""
        runs, view = evaluations_view(
            experiment, _identity(model), own.version or own.model, self.answer.metric
        )

        def save() -> bool:
            save_views(self.store.client, [view])
            return True

        return table_link(runs, has_views=not is_hosted(self.store.uri) and bool(if_possible(save)))

    def _score(self, run: Run) -> None:
        """Give the evaluation's own run the scores of the model that was promoted, or else of the first."""
        promotion, own = self.answer.promotion, self.answer.estimates[0]
        if promotion and promotion.promoted:
            own = next(each for each in self.answer.estimates if each.model == promotion.winner)
        fill(self.store.client, run.info.run_id, self._content({"mlsel.scores_of": own.model}, own))

    def _add_model(self, parent: Run, own: ModelScore, model: StoredModel, key: str) -> None:
        client = self.store.client
        name = layout.clean_text(f"{self.answer.name}: {own.version or own.model}", layout.LONGEST_NAME)
        run_id = self._create(parent.info.experiment_id, name, key, parent).info.run_id
        tags = {
            "mlsel.level": "evaluated_model",
            "mlsel.evaluated": _identity(model),
            "mlsel.model_version": own.version,
            "mlsel.model_uri": without_secrets(model.uri),
            "mlsel.agrees": _flag(own.agrees),
            VERDICT: own.standing,
            EVALUATED_AT: f"{datetime.fromtimestamp(self.started, UTC):%Y-%m-%d %H:%M:%S}",
            DESCRIPTION: markdown_text(own.verdict),
        }
        content = self._content(tags, own)
        fill(client, run_id, content)
        self._link(run_id, model, content)
        client.set_terminated(run_id)

    def _content(self, tags: Mapping[str, object], own: ModelScore | None) -> layout.Run:
        answer = self.answer
        params = {"data": answer.name, "metric": answer.metric, "rows": answer.rows}
        if answer.period:
            params["period"] = " to ".join(answer.period)
        metrics = {}
        if own:
            metrics = estimate_metrics("new", own.metrics)
            metrics[f"baseline_{answer.metric}"] = answer.baseline.value if answer.baseline else None
            more = CalibrationFeature().run_metrics(own.calibration)
            if own.ranges:
                more |= RangesFeature().run_metrics(own.ranges)
            metrics |= {f"new_{key}": value for key, value in more.items()}
        span = self.started, time.time()
        return layout.make_run(
            "", "", "FINISHED", span, layout.clean_tags(tags), layout.clean_params(params, "mlsel."), metrics
        )

    def _link(self, run_id: str, model: StoredModel, content: layout.Run) -> None:
        """Name the data set, and put the scores on the logged model's page, where the store has these."""
        client, name = self.store.client, layout.clean_text(self.answer.name, layout.LONGEST_NAME)
        profile = json.dumps({"num_rows": self.answer.rows})
        data = Dataset(name, self.digest, "code", json.dumps({"tags": {}}), profile=profile)
        inputs = [DatasetInput(data, [InputTag("mlflow.data.context", "eval")])]
        if_possible(client.log_inputs, run_id, inputs)
        if model.address.model_id:
            owner = {"model_id": model.address.model_id, "dataset_name": name, "dataset_digest": self.digest}
            scores = [
                Metric(key, value, content["end"] or 0, step, **owner)
                for key, value, step in content["metrics"]
            ]
            if_possible(lambda: client.log_batch(run_id, scores, synchronous=True))

    def _tell_versions(self, run: Run, own: ModelScore, model: StoredModel) -> None:
        """Add the evaluation to the page of each version that is this model, where the user may do that."""
        client, answer = self.store.client, self.answer
        page = registry.link_from_registry(client, link(run.info.experiment_id, run.info.run_id))
        score = f"{metric_name(answer.metric)} {number(own.value)} ({interval(own)})"
        event = f"{anchor(answer.name, page)}: " + markdown_text(
            f"{score} on {count(answer.rows, 'row')}, {own.standing}."
        )
        tags = {VERDICT: own.standing, "mlsel.evaluation": run.info.run_id}
        for version in registry.versions_of_model(client, model.address):
            line = " ".join([event, *_decisions_about(answer, own, registry.version_uri(version))])
            if_possible(registry.add_event, client, version, line, tags)

    def _upload(self, run: Run) -> None:
        repository = repository_at(self.store.client, run.info.artifact_uri)
        files = {ANSWER_FILE: self.answer.model_dump_json(indent=1), REPORT_FILE: wording.render(self.answer)}
        with tempfile.TemporaryDirectory(prefix="mlsel-") as folder:
            for name, text in files.items():
                Path(folder, name).write_text(text, encoding="utf-8")
                repository.log_artifact(str(Path(folder, name)))


def _decisions_about(answer: Answer, own: ModelScore, version: str) -> Iterator[str]:
    """Yield what an evaluation decided of one version, in Markdown."""
    if own.unmet:
        yield "It failed what was required."
    promotion = answer.promotion
    if promotion is None:
        return
    alias = markdown_text(promotion.alias)
    if promotion.promoted and version == promotion.after:
        yield f"**Promoted to {alias}.**"
        if own.matched_rows is None:
            yield "The rows were assumed to be new."
    elif promotion.promoted and version == promotion.before:
        yield f"**Lost {alias}** to version {str(promotion.after).rpartition('/')[2]}."
    elif version != promotion.before and not (promotion.promoted and own.model == promotion.winner):
        yield f"Not promoted to {alias}."


def _identity(model: StoredModel) -> str:
    """Return what all evaluations of one model have in common, whatever they called it."""
    if model.study:
        return model.study.place.study
    return hashlib.sha256(model.address.location.encode()).hexdigest()[:32]


def _flag(value: bool | None) -> str | None:
    return None if value is None else str(value).lower()
