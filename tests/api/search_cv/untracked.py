"""NestedSearchCV without MLflow, for the many fits that are about numbers."""

from mlsel_plugin import NestedSearchCV, Result
from mlsel_plugin.api.runner.core import run_study
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.tracking.delivery.shipping import deliver


class Untracked(NestedSearchCV):
    def _run(self, X, y, **keywords):
        study = study_of(X, y, **keywords)
        done = run_study(study)
        last = done.evidence.searches[done.evidence.delivered, study.plan.folding.delivering]
        result = Result("untracked", "", None, False, done.record, None, last.chosen.theta.values)
        result.model = deliver(done.evidence.model, study.plan.data, done.record.summary)
        return result
