"""Write a finished study's record, report and model into its journal, from where they are uploaded."""

import shutil
from collections.abc import Callable
from typing import Any

from mlsel_plugin.config.planning import Study
from mlsel_plugin.errors import log_failure, one_line
from mlsel_plugin.features.gate import has_passed
from mlsel_plugin.record.spreadsheet import write_csv
from mlsel_plugin.record.storage import Record
from mlsel_plugin.search.plan.jobs import Evidence
from mlsel_plugin.tracking.delivery import portable, shipping
from mlsel_plugin.tracking.facts import Ending
from mlsel_plugin.tracking.journal import Journal, on_disk
from mlsel_plugin.tracking.layout.description import describe
from mlsel_plugin.tracking.layout.links import Links
from mlsel_plugin.tracking.layout.markdown import DESCRIPTION
from mlsel_plugin.tracking.layout.params import asked_params, trials_params
from mlsel_plugin.tracking.layout.place import is_hosted
from mlsel_plugin.tracking.layout.tree import study_ended
from mlsel_plugin.tracking.layout.views import views_of
from mlsel_plugin.tracking.store.artifacts import RECEIPTS, RECORD_FOLDER
from mlsel_plugin.tracking.upload.opening import registered_name

CANDIDATES_FILE = "candidates.pkl"
MOST_TRIALS_SHOWN = 5000
Note = Callable[[str], None]


def stage_artifacts(
    journal: Journal, study: Study, evidence: Evidence, record: Record, links: Links, note: Note
) -> None:
    """Write the study's artifacts and model into the journal's folder, and note what is left to upload."""
    settings = study.settings
    artifacts = journal.folder / "artifacts"
    model = journal.folder / "model"
    shared = record.shared()

    def write_report() -> None:
        from mlsel_plugin.report.page import render  # matplotlib takes a second to load

        (artifacts / "report.html").write_text(render(shared), encoding="utf-8")

    def write_model() -> None:
        shipping.save_model(evidence.model, study.plan.data, record.summary, model)

    def write_candidates() -> None:
        pickled = portable.dumps(_for_audits(study, evidence))[0]
        (artifacts / RECORD_FOLDER / CANDIDATES_FILE).write_bytes(pickled)

    def attempt(what: str, write: Callable[[], None]) -> bool:
        """Return whether it was written. A failure is only noted, so that it cannot cost the study."""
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
        for folder in (journal.folder / RECEIPTS, artifacts, model):
            shutil.rmtree(folder, ignore_errors=True)
        shared.save(artifacts / RECORD_FOLDER)
        shown = record.trials.head(MOST_TRIALS_SHOWN).drop(columns=["params", "asked", "complexity", "key"])
        write_csv(shown, artifacts / "trials.csv")
        if settings.log_rows or not any(recipe.fit_params for recipe in study.plan.recipes.values()):
            attempt("The candidates, which `mlsel verify --data` fits again,", write_candidates)
        has_report = settings.report and attempt("The report", write_report)
        has_model = settings.log_model and evidence.model is not None and attempt("The model", write_model)
    run = study_ended(record.conclusions)
    to_deliver = how_to_resume(journal) if evidence.model is None else None
    run["tags"][DESCRIPTION] = describe(record, links, has_report, to_deliver)
    run["params"] |= asked_params(study.plan, evidence) | trials_params(record.setup)
    reuse = record.summary.reuse
    if reuse:
        run["tags"] |= {"mlsel.reused_study": reuse.study, "mlsel.reused_fits": str(reuse.fits)}
    saved = list(views_of(links, study.name)) if links.has_views else []
    views = [] if is_hosted(journal.facts.uri) else views_of(links, study.name, record)
    unsaved = [view for view in views if view not in saved]
    register_as = registered_name(study)
    if register_as and has_passed(record.conclusions) is False:
        note(f'The model does not meet `require`, so it is not registered as "{register_as}".')
        register_as = None
    journal.note(
        ending=Ending(run=run, views=unsaved, model=has_model, register=register_as),
        undelivered=evidence.undelivered.candidate if evidence.undelivered else None,
    )


def how_to_resume(journal: Journal) -> str:
    """Return the command or the call that resumes a study."""
    if journal.facts.origin:
        return f"mlsel resume {journal.run_id}"
    return f"mlsel.resume({journal.run_id!r}, X, y, candidates=...)"


def local_record(journal: Journal) -> Record:
    """Return the record that `stage_artifacts` wrote."""
    folder = journal.folder / "artifacts" / RECORD_FOLDER
    return Record.open(lambda name: folder / name if (folder / name).exists() else None)


def _for_audits(study: Study, evidence: Evidence) -> dict[str, Any]:
    """Return what `verify --data` needs to fit again. It holds none of mlsel's classes, which may change."""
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
