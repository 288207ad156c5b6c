"""mlsel.compare."""

from collections.abc import Sequence

from mlsel_plugin.conclusions.comparing import compare_studies
from mlsel_plugin.errors import MlselError
from mlsel_plugin.stats.comparisons import Comparison
from mlsel_plugin.tracking.reading import LoggedStudy


def compare(
    run_ids: Sequence[str], metric: str | None = None, *, tracking_uri: str | None = None
) -> list[Comparison]:
    """Test each pair of logged studies against each other, on the held-out rows that they share.

    Parameters
    ----------
    run_ids
        The run ids of two studies or more, which have the same rows and outer splits.
    metric
        Any metric that all of them report. By default the first one that each pair shares.
    tracking_uri
        The MLflow tracking store. By default MLflow's own setting.

    Returns
    -------
    list of Comparison
        One for each pair. Its `a` and `b` are run ids, and its `difference` is a's score minus b's.

    Raises
    ------
    MlselError
        Two of the studies cannot be paired. The message says what differs.

    Examples
    --------
    >>> (pair,) = mlsel.compare([first.run_id, second.run_id], "roc_auc")  # doctest: +SKIP
    >>> pair.difference, pair.low, pair.high, pair.p_holm  # doctest: +SKIP
    """
    studies = find_studies([run_ids] if isinstance(run_ids, str) else run_ids, tracking_uri)
    paired, unpaired = compare_studies({name: each.record for name, each in studies.items()}, metric)
    if unpaired:
        raise MlselError(
            f"The studies {unpaired[0].a} and {unpaired[0].b} allow no paired test. They differ in: "
            f"{', '.join(unpaired[0].differs)}. Run them on the same data, with the same protocol and seed."
        )
    return paired


def find_studies(run_ids: Sequence[str], tracking_uri: str | None) -> dict[str, LoggedStudy]:
    """Return two logged studies or more, by their whole run ids."""
    found = [LoggedStudy.find(run_id, tracking_uri) for run_id in run_ids]
    if len(studies := {study.place.study: study for study in found}) < 2:
        raise MlselError("Give two different studies or more. `mlsel list` shows them.")
    return studies
