"""mlsel.evaluate."""

from collections.abc import Mapping, Sequence

from mlsel_plugin.api.console import tell
from mlsel_plugin.api.evaluation.choices import Request
from mlsel_plugin.api.evaluation.model import Label
from mlsel_plugin.api.evaluation.rows import InMemory
from mlsel_plugin.api.evaluation.tracked import run_evaluation
from mlsel_plugin.api.evaluation.wording import Evaluation
from mlsel_plugin.data.dataset import Column, Features
from mlsel_plugin.errors import MlselError
from mlsel_plugin.features.gate import bounds_of


def evaluate(
    models: str | Sequence[str],
    X: Features,
    y: Column = None,
    *,
    groups: Column = None,
    time: Column = None,
    sample_weight: Column = None,
    metric: object = None,
    positive: Label | None = None,
    classes: Sequence[Label] | None = None,
    features: Sequence[str] | None = None,
    drop_missing_target: bool = False,
    require: bool | Mapping[str, float] | None = None,
    assume_new: bool = False,
    promote: str | None = None,
    name: str | None = None,
    experiment: str | None = None,
    tracking_uri: str | None = None,
) -> Evaluation:
    """Score models on new labelled rows, compare them, and log the answer in MLflow.

    The models are not fitted again. Loading them runs the code that was logged with them.

    Parameters
    ----------
    models
        One model or several. Each is a study's run id, or a URI that MLflow loads, such as
        `models:/churn@champion`. Any tool may have logged it.
    X
        The new rows, in the form that the models were trained on. Extra columns are ignored.
    y
        The target of each row, or the name of a column of `X`. By default the study's target column.
    groups
        Rows of one group count as one unit in the intervals and tests. Given like `y`, or False for none.
    time
        Rows in time order get intervals that are marked approximate, and must not be older than a model's
        last training row. Given like `groups`.
    sample_weight
        The weight of each row in the scores. Given like `groups`.
    metric
        The metric to compare by: a name or a scorer. By default that of the first model's study, or with
        `promote` that of the holder's study. The studies' other metrics are reported too.
    positive
        The positive one of two classes. By default that of the same study.
    classes
        For another tool's model that does not name its classes: the label for each of its columns of
        probabilities, or for each of its numbers 0, 1 and so on. One probability is of the last label.
    features
        For a model that does not name its columns: those of `X`, in the order in which it was fitted.
    drop_missing_target
        Leave out the rows that have no target. That is also done if the study left such rows out.
    require
        True, or a bound for each metric, such as `{"roc_auc": 0.8}`. The first model has `passed` if it beats
        the best constant, and each whole interval is on the good side of its bound.
    assume_new
        Vouch that no model whose training rows are unknown was trained on these rows. That is logged.
    promote
        "NAME@ALIAS". Move this alias of the registry to a model that is shown to beat its holder and the best
        constant, on rows that are new to it, and that meets `require`. The holder is evaluated too.
    name
        What to call these rows in MLflow, such as "2025-06".
    experiment
        The experiment to log in. By default the active one, or else that of the first study.
    tracking_uri
        The MLflow tracking store. By default MLflow's own setting.

    Returns
    -------
    Evaluation
        It has `estimates` in the order given, `baseline`, `comparisons`, `warnings`, `passed`, `unmet`,
        `promoted`, `promotion`, `run_id` and `to_dict()`. It is returned even if the store fails after
        the models were scored.

    Raises
    ------
    MlselError
        A model cannot be found, or the rows cannot be scored. Nothing was logged or moved.

    Examples
    --------
    >>> result = mlsel.evaluate(["models:/churn/2"], X, y, promote="churn@champion")  # doctest: +SKIP
    >>> result.estimates[0].value, result.estimates[0].agrees, result.promoted  # doctest: +SKIP
    """
    names = [models] if isinstance(models, str) else models
    if not isinstance(names, Sequence) or not names or not all(isinstance(each, str) for each in names):
        raise MlselError("models: Give one or more run ids, such as result.run_id, or models:/ URIs.")
    roles = {"y": y, "groups": groups, "time": time, "sample_weight": sample_weight}
    if isinstance(classes, str):
        raise MlselError('classes: Give a list of labels, such as ["no", "yes"].')
    in_order = None if classes is None else list(classes)
    request = Request(roles, metric, positive, drop_missing_target, in_order, bounds_of(require), assume_new)
    result = run_evaluation(
        names,
        InMemory(X, [features] if isinstance(features, str) else features),
        request,
        promote=promote,
        name=name,
        experiment=experiment,
        tracking_uri=tracking_uri,
    )
    for warning in result.warnings:
        tell(f"Warning ({warning.code}): {warning.message}")
    if result.promotion and result.promotion.failed:
        tell(result.promotion.reason)
    if result.log_error:
        tell(result.log_error)
    return result
