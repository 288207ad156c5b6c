"""All the checks of `mlsel verify`."""

import warnings
from dataclasses import dataclass, field

from mlflow.entities import ViewType
from sklearn.exceptions import InconsistentVersionWarning

from mlsel_plugin.api.verify.blends import check_blends
from mlsel_plugin.api.verify.choices import check_analyses, check_choices, check_splits
from mlsel_plugin.api.verify.conclusions import check_conclusions
from mlsel_plugin.api.verify.problems import Problem
from mlsel_plugin.api.verify.ranges import check_ranges
from mlsel_plugin.api.verify.refits import check_data, check_fits, check_side_columns, read_data, sample_fits
from mlsel_plugin.api.verify.runs import check_runs, with_run_ids
from mlsel_plugin.config.files.studyfile import Origin
from mlsel_plugin.data.dataset import Dataset
from mlsel_plugin.data.libraries import changed_versions
from mlsel_plugin.errors import at, one_line
from mlsel_plugin.tracking.layout.runs import STUDY_KEY
from mlsel_plugin.tracking.models import check_may_unpickle
from mlsel_plugin.tracking.reading import LoggedStudy
from mlsel_plugin.tracking.store.connection import quiet_mlflow
from mlsel_plugin.tracking.upload.finishing import CANDIDATES_FILE


@dataclass
class Verdict:
    """What was checked, what was wrong, and what could not be checked."""

    run_id: str
    runs: int = 0
    fits_repeated: int = 0
    problems: list[Problem] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


def verify(study: LoggedStudy, source: Origin | None, sample: int) -> Verdict:
    """Check a study. Given its data as `source`, also make `sample` of its fits again."""
    record = study.record
    runs = study.runs(ViewType.ALL)
    active = [run for run in runs if run.info.lifecycle_stage == "active"]
    verdict = Verdict(study.place.study, len(active))
    lost = [name for name in ("splits", "trials", "fits") if record.table(name) is None]
    if lost:
        verdict.problems = [
            Problem(STUDY_KEY, f"The table of {name} is missing.", verdict.run_id) for name in lost
        ]
        return verdict
    problems = [*check_splits(record), *check_choices(record), *check_analyses(record)]
    if not problems:  # else the tables are no ground for conclusions
        problems += check_conclusions(record, verdict.skipped.append)
        problems += check_blends(record, verdict.skipped.append)
    problems += check_runs(record, runs)
    if record.setup.settings["log_rows"] and record.predictions is None:
        problems.append(Problem(STUDY_KEY, "The table of predictions is missing."))
    if source:
        inputs, data = read_data(record, source)
        differences = list(check_data(record, data))
        if not differences:
            differences = list(check_side_columns(record, inputs, data, verdict.skipped.append))
        problems += differences or _repeat_fits(study, data, sample, verdict)
    verdict.problems = with_run_ids(problems, runs)
    return verdict


def _repeat_fits(study: LoggedStudy, data: Dataset, sample: int, verdict: Verdict) -> list[Problem]:
    """Return the fits that come out differently. Under other library versions, that proves nothing."""
    record = study.record
    candidates = study.file(CANDIDATES_FILE)
    if candidates is None:
        verdict.skipped.append("No fit was repeated: the study did not log its candidates.")
        return []
    with at("--data"):
        check_may_unpickle()
    fits = sample_fits(record, sample)
    changed = changed_versions(record.setup.versions)
    try:
        with quiet_mlflow(), warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
            problems = list(check_fits(record, data, candidates, fits))
            problems += check_ranges(record, data, verdict.skipped.append)
    except Exception as error:  # a pickle from other versions can raise anything
        if not changed:
            raise
        problems = [Problem(STUDY_KEY, f"The candidates cannot be loaded ({one_line(error)}).")]
    if problems and changed:
        verdict.skipped.append(
            f"The fits could not be repeated, and the versions differ: the study ran with "
            f"{', '.join(changed)}. Install those to check its fits. At {problems[0].key}: "
            f"{problems[0].message}"
        )
        return []
    verdict.fits_repeated = len(fits)
    return problems
