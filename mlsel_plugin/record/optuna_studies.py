"""A logged search, as an Optuna study again."""

import json

import optuna
from optuna.distributions import json_to_distribution

from mlsel_plugin.errors import MlselError, suggest
from mlsel_plugin.record.record import Record
from mlsel_plugin.search.samplers import direction, quiet_optuna
from mlsel_plugin.search.searcher import STATES
from mlsel_plugin.splitting.splits import Fold


def optuna_study(record: Record, candidate: str, fold: Fold) -> optuna.Study:
    """Return one search's trials as an Optuna study in memory."""
    trials = record.trials
    for what, wanted in (("candidate", candidate), ("fold", fold)):
        if str(wanted) not in (known := trials[what].astype(str)).to_numpy():
            raise MlselError(f'The study has no {what} "{wanted}". {suggest(wanted, known.unique())}')
        trials = trials[known == str(wanted)]
    with quiet_optuna():
        study = optuna.create_study(
            study_name=f"{candidate}/{fold}", direction=direction(record.conclusions.greater_is_better)
        )
    for trial in trials.itertuples():
        asked = {name: (json_to_distribution(kind), v) for name, (kind, v) in json.loads(trial.asked).items()}
        study.add_trial(
            optuna.trial.create_trial(
                state=STATES[trial.status],
                value=trial.validation if trial.status == "complete" else None,
                params={name: kind.to_external_repr(value) for name, (kind, value) in asked.items()},
                distributions={name: kind for name, (kind, _) in asked.items()},
                user_attrs={"train": trial.train},
            )
        )
    return study
