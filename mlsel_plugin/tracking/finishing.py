"""A study's end: laid out in the journal first, and then sent in steps that are safe to repeat."""

import os
import shutil
from collections.abc import Callable
from typing import Any

from mlflow.exceptions import MlflowException

from mlsel_plugin.config.planning import Study
from mlsel_plugin.delivery import portable, shipping
from mlsel_plugin.errors import one_line
from mlsel_plugin.journal.facts import Ending
from mlsel_plugin.journal.journal import Journal, on_disk
from mlsel_plugin.layout.description import describe
from mlsel_plugin.layout.runs import clean_tags
from mlsel_plugin.layout.tree import study_ended
from mlsel_plugin.layout.views import save_views, views_of
from mlsel_plugin.logs import log_failure
from mlsel_plugin.plan.jobs import Evidence
from mlsel_plugin.record.record import Record
from mlsel_plugin.record.spreadsheet import write_csv
from mlsel_plugin.tracking import registry
from mlsel_plugin.tracking.connection import is_refusal, reason, retry
from mlsel_plugin.tracking.uploader import Uploader
from mlsel_plugin.tracking.writers import fill

RECORD_FOLDER, CANDIDATES_FILE = "mlsel", "candidates.pkl"
MOST_TRIALS_SHOWN = 5000
Note = Callable[[str], None]


def patience() -> float:
    return float(os.environ.get("MLSEL_PATIENCE", "30"))


def stage_artifacts(journal: Journal, study: Study, evidence: Evidence, record: Record, note: Note) -> None:
    settings, place = study.settings, journal.place
    artifacts, model, shared = journal.folder / "artifacts", journal.folder / "model", record.shared()

    def write_report() -> None:
        from mlsel_plugin.report.page import render  # matplotlib takes a second to load

        (artifacts / "report.html").write_text(render(shared), encoding="utf-8")

    def write_model() -> None:
        shipping.save_model(evidence.model, study.plan.data, record.summary, model)

    def write_candidates() -> None:
        (artifacts / RECORD_FOLDER / CANDIDATES_FILE).write_bytes(
            portable.dumps(_for_audits(study, evidence))[0]
        )

    def attempt(what: str, write: Callable[[], None]) -> bool:
        """Hours of fits must not be lost to an extra that cannot be made."""
        try:
            write()
        except OSError:
            raise
        except Exception as error:
            log_failure(f"{what} could not be saved.", error)
            note(f"{what} could not be saved: {one_line(error)}")
            return False
        return True

    with on_disk():
        for folder in (artifacts, model):
            shutil.rmtree(folder, ignore_errors=True)
        shared.save(artifacts / RECORD_FOLDER)
        shown = record.trials.head(MOST_TRIALS_SHOWN).drop(columns=["params", "asked", "complexity"])
        write_csv(shown, artifacts / "trials.csv")
        if settings.log_rows or not any(recipe.fit_params for recipe in study.plan.recipes.values()):
            attempt("The candidates, which `mlsel verify --data` fits again,", write_candidates)
        has_report = settings.report and attempt("The report", write_report)
        has_model = settings.log_model and evidence.model is not None and attempt("The model", write_model)
    run = study_ended(record.conclusions)
    run["tags"] |= clean_tags({"mlflow.note.content": describe(record, place, has_report)})
    name = study.name if settings.register_as is True else settings.register_as
    journal.note(
        ending=Ending(run=run, views=list(views_of(record, place)), model=has_model, register=name),
        undelivered=evidence.delivered if evidence.model is None else None,
    )


def local_record(journal: Journal) -> Record:
    folder = journal.folder / "artifacts" / RECORD_FOLDER
    return Record.open(lambda name: folder / name if (folder / name).exists() else None)


def publish(uploader: Uploader, progress: Callable[[int], None]) -> str | None:
    """Send all that is left, the study's own status last, and drop the journal. Returns the model's URI.

    The journal of a study whose last fit failed stays, so that resuming can repeat that fit.
    """
    journal, client, place = uploader.journal, uploader.client, uploader.place
    facts, tags = journal.facts, {}
    assert facts.ending is not None
    ending, run = facts.ending, facts.ending.run

    def retrying(step: Callable[..., Any], *arguments: Any) -> Any:
        return retry(lambda: step(*arguments), patience())

    uploader.drain(patience(), progress)
    if ending.model:
        summary = local_record(journal).summary
        model_id = retrying(registry.log_model, client, place, journal.folder / "model", summary, run)
        tags["mlsel.model_uri"] = f"models:/{model_id}"
        if name := ending.register_as:
            try:
                version = retrying(registry.register, client, name, place, model_id, summary)
                tags["mlsel.registered"] = f"models:/{name}/{version}"
            except MlflowException as error:
                if not is_refusal(error):
                    raise
                uploader.note(
                    f'The model is logged, but could not be registered as "{name}": {reason(error)}'
                )
    if run["status"] == "FINISHED":
        retrying(client.log_artifacts, place.study, str(journal.folder / "artifacts"))
    try:
        retrying(save_views, client, place, ending.views)
    except MlflowException as error:
        if not is_refusal(error):  # the right to add runs does not bring the right to add views
            raise
    metrics = [] if facts.estimate_logged else run["metrics"]
    retrying(fill, client, place.study, run | {"tags": run["tags"] | tags, "metrics": metrics})
    retrying(client.set_terminated, place.study, run["status"], run["end"])
    if facts.undelivered is None:
        journal.discard()
    else:
        journal.note(ending=None, estimate_logged=True)
    return tags.get("mlsel.model_uri")


def _for_audits(study: Study, evidence: Evidence) -> dict[str, Any]:
    """The user's own objects and plain values only, so that it does not depend on mlsel's classes."""
    candidates = {
        name: {"model": recipe.model, "preprocess": recipe.preprocess, "fit_params": recipe.fit_params}
        for name, recipe in study.plan.recipes.items()
    }
    unlabelled = {
        (search.candidate, search.fold, trial.number): trial.theta.values
        for search in evidence.searches.values()
        for trial in search.trials
        if any(trial.theta.plain[name] is not value for name, value in trial.theta.values.items())
    }
    return {
        "candidates": candidates,
        "thetas": unlabelled,
        "metric": study.plan.metric.source or study.settings.metric,
    }
