"""Delivered models, with or without a store, and rows to judge them on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

import mlsel_plugin as mlsel
from mlsel_plugin.api.evaluation.choices import Request
from mlsel_plugin.api.evaluation.core import judge
from mlsel_plugin.api.evaluation.model import Model
from mlsel_plugin.api.evaluation.sources import InMemory
from mlsel_plugin.api.runner.core import run_study
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.tracking.delivery.profile import TrainingProfile
from mlsel_plugin.tracking.delivery.shipping import deliver
from mlsel_plugin.tracking.models import DeliveredModel

QUICK = {"protocol": mlsel.Holdout(), "n_jobs": 1, "report": False, "detail": "fold"}


def table(seed, rows=200):
    """`y` is a number that depends on `a` and `b`, and `label` says whether it is above 0."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 2)), columns=["a", "b"])
    frame["y"] = frame["a"] + 2 * frame["b"] + random.normal(size=rows)
    return frame.assign(label=(frame["y"] > 0).astype(int), site=np.arange(rows) // 5)


OLD, NEW, AB = table(0), table(1), ["a", "b"]


def two_studies(name="prices", **settings):
    """A weak model that is registered, and a good one that is not. The new rows are in june.csv."""
    NEW.to_csv("june.csv", index=False)
    settings |= QUICK | {"candidates": {"m": Ridge()}, "groups": OLD["site"]}
    weak = mlsel.run(OLD[["a"]], OLD["y"], register=name, **settings)
    return weak.run_id, mlsel.run(OLD[["a", "b"]], OLD["y"], **settings).run_id


@dataclass
class Unlogged:
    """What `DeliveredModel` reads from a model's files, taken from the study itself."""

    estimator: object
    inputs: object
    profile: object
    respond, unseen = DeliveredModel.respond, DeliveredModel.unseen
    _refusing_rows = DeliveredModel._refusing_rows

    def _version_remedy(self):
        return None  # it was fitted in this process


def trained(name, estimator, X, y, **settings):
    study = study_of(
        X, y, **QUICK | {"candidates": {"m": mlsel.Candidate(estimator, preprocess="auto")}} | settings
    )
    done, data = run_study(study), study.plan.data
    model = deliver(done.evidence.model, data, done.record.summary)
    profile = TrainingProfile.learn(model.mlsel_inputs, data, study.settings.log_rows)
    return Model(name, Unlogged(model, model.mlsel_inputs, profile), done.record.summary)


def judged(models, X, y=None, groups=None, sample_weight=None, time=None, **choices):
    request = Request({"y": y, "groups": groups, "sample_weight": sample_weight, "time": time}, **choices)
    return judge(models, models[0], InMemory(X).read(dict.fromkeys(models), request, None), request)


def warnings_of(judgement):
    return {warning.code: warning.message for warning in judgement.answer.warnings}
