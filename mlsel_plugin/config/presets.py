"""The candidates of a study that names none."""

from mlsel_plugin.config.built_in import default_candidates
from mlsel_plugin.config.candidates import Candidate
from mlsel_plugin.data.dataset import Dataset


def preset_candidates(preset: str, data: Dataset, trials: int | None) -> dict[str, Candidate]:
    """Return the candidates of the preset "quick" or "thorough"."""
    return default_candidates(data, trials)
