"""Delivered models, with or without a store, and rows to judge them on."""

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

import mlsel_plugin as mlsel
from mlsel_plugin.api.evaluation.choices import Request
from mlsel_plugin.api.evaluation.core import decide, in_deciding_order, judge
from mlsel_plugin.api.evaluation.rows import InMemory
from mlsel_plugin.api.evaluation.tracked import as_model
from mlsel_plugin.api.runner.core import run_study
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.tracking.delivery.profile import StudyNote, TrainingProfile
from mlsel_plugin.tracking.delivery.shipping import deliver
from mlsel_plugin.tracking.models import Delivered

QUICK = {"protocol": mlsel.Holdout(), "n_jobs": 1, "report": False, "detail": "fold"}


def table(seed, rows=200):
    """`y` is a number that depends on `a` and `b`, and `label` says whether it is above 0."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 2)), columns=["a", "b"])
    frame["y"] = frame["a"] + 2 * frame["b"] + random.normal(size=rows)
    return frame.assign(label=(frame["y"] > 0).astype(int), site=1000 * seed + np.arange(rows) // 5)


OLD, NEW, AB = table(0), table(1), ["a", "b"]


def two_studies(name="prices", **settings):
    """A weak model that is registered, and a good one that is not. The new rows are in june.csv."""
    NEW.to_csv("june.csv", index=False)
    settings |= QUICK | {"candidates": {"m": Ridge()}, "groups": OLD["site"]}
    weak = mlsel.run(OLD[["b"]], OLD["y"], register=name, **settings)
    return weak.run_id, mlsel.run(OLD[["a", "b"]], OLD["y"], **settings).run_id


def trained(name, estimator, X, y, **settings):
    study = study_of(
        X, y, **QUICK | {"candidates": {"m": mlsel.Candidate(estimator, preprocess="auto")}} | settings
    )
    done, data = run_study(study), study.plan.data
    model = deliver(done.evidence.model, data, done.record.summary)
    profile = TrainingProfile.learn(model.mlsel_inputs, data, study.settings.log_rows)
    loaded = Delivered(model, model.mlsel_inputs, profile, StudyNote.of(done.record.summary))
    return as_model(name, loaded, loaded)


def judged(
    models, X, y=None, groups=None, sample_weight=None, time=None, holder=None, features=None, **choices
):
    request = Request({"y": y, "groups": groups, "sample_weight": sample_weight, "time": time}, **choices)
    name = holder.name if holder else None
    given = InMemory(X, features).read(dict.fromkeys(in_deciding_order(models, name)), request, None)
    return judge(models, name, given, request)


def decision(holder, challengers, rows, **choices):
    found = judged([*challengers, holder] if holder else challengers, rows, holder=holder, **choices)
    return decide(found, holder.name if holder else None, [model.name for model in challengers])


def warnings_of(judgement):
    return {warning.code: warning.message for warning in judgement.answer.warnings}
