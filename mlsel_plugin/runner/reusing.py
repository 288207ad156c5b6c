"""Fetch the earlier study that the setting `reuse` names."""

from collections.abc import Callable

from mlsel_plugin.config.planning import Study
from mlsel_plugin.errors import MlselError, at
from mlsel_plugin.record.reuse import EarlierFits
from mlsel_plugin.record.summary import Setup
from mlsel_plugin.tracking.reading import LoggedStudy


def earlier_fits(
    study: Study, setup: Setup, uri: str, note: Callable[[str], None], is_resumed: bool
) -> EarlierFits | None:
    """Return the fits to reuse. A study that is under way goes on without them if they cannot be read."""
    if study.settings.reuse is None:
        return None
    try:
        with at("reuse"):
            logged = LoggedStudy.find(study.settings.reuse, uri)
            earlier = EarlierFits(logged.place.study, logged.record, study.plan, setup)
    except MlselError as error:
        if not is_resumed:
            raise
        note(f"The study goes on with its own fits. {error}")
        return None
    if not earlier.names:
        note(earlier.describe())  # before the fits, so that the user can stop and mend the cause
    return earlier
