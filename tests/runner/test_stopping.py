"""A signal stops a study whatever its estimators do, and a closed pipe does not."""

import os
import signal
import sys
from contextlib import suppress

import pytest
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor

from mlsel_plugin import Holdout
from mlsel_plugin.api.runner.core import run_study
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.search.engine import Observer
from mlsel_plugin.search.stopping import interruptible
from tests.commands import SMALL, call_json, launch, write_study
from tests.support import linear_data


class Witness(Observer):
    def __init__(self):
        self.outcomes = []

    def jobs_ended(self, ended):
        self.outcomes += ended


class Signalled(MLPRegressor):
    """Gets a signal inside the loop where scikit-learn catches KeyboardInterrupt."""

    number = None

    def _backprop(self, *arguments):
        signal.raise_signal(self.number)
        return super()._backprop(*arguments)


class Chatty(Ridge):
    def fit(self, X, y):
        print("Fitting.", flush=True)
        return super().fit(X, y)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_fit_that_caught_the_signal_is_not_recorded(number, monkeypatch):
    monkeypatch.setattr(Signalled, "number", number)
    study, witness = (
        study_of(*linear_data(), candidates={"m": Signalled()}, protocol=Holdout(), n_jobs=1),
        Witness(),
    )
    with pytest.raises(KeyboardInterrupt):
        run_study(study, witness)
    assert witness.outcomes == []
    assert run_study(study_of(*linear_data(), candidates={"r": Ridge()}, protocol=Holdout(), n_jobs=1)).record


def test_a_later_signal_acts_unless_the_first_is_being_handled():
    with interruptible():
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt) as caught:
            try:
                signal.raise_signal(signal.SIGINT)
            finally:
                signal.raise_signal(signal.SIGTERM)
    assert caught.value.__context__ is None


def test_the_programs_own_handler_decides_and_is_put_back():
    def leave(*_):
        sys.exit(7)

    before = signal.signal(signal.SIGTERM, leave)
    try:
        with pytest.raises(SystemExit), interruptible():
            signal.raise_signal(signal.SIGTERM)
    finally:
        assert signal.signal(signal.SIGTERM, before) is leave


@pytest.mark.slow
def test_a_study_finishes_when_nobody_reads_its_output(uri):
    write_study(SMALL.replace("sklearn.linear_model.Ridge", f"{__name__}.Chatty") + "log_model: false")
    reading, writing = os.pipe()
    os.close(reading)
    process = launch("run", "study.yaml", stdout=writing, stderr=writing)
    os.close(writing)
    assert process.wait(300) == 0
    assert [study["status"] for study in call_json("list")] == ["FINISHED"]
