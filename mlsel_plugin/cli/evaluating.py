"""mlsel evaluate: score models on a table of new labelled rows."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mlsel_plugin.cli.common import (
    Bounds,
    json_option,
    require_option,
    say,
    say_json,
    stdout_kept_clear,
    store_option,
)
from mlsel_plugin.cli.running import as_the_caller_meant, set_option
from mlsel_plugin.errors import FAILED, NOT_UPLOADED, UNMET, MlselError, suggest

if TYPE_CHECKING:
    from mlsel_plugin.api.evaluation.choices import Request

DATA_KEYS = ("target", "groups", "time", "weight", "positive", "read", "features")
OF_THE_FILE = ("data.read", "data.features")
OTHER_KEYS = ("metric", "drop_missing_target", "assume_new")


@click.command()
@click.argument("names", metavar="MODEL...", nargs=-1, required=True)
@click.argument("data", metavar="DATA.csv")
@click.option("--promote", metavar="NAME@ALIAS", help="Move this alias to a model that beats its holder.")
@require_option
@click.option("--assume-new", is_flag=True, help="No model with unknown training rows has seen these rows.")
@click.option("--metric", metavar="NAME", help="The metric to compare by.")
@click.option("--target", metavar="COLUMN", help="The column with the true values.")
@click.option("--groups", metavar="COLUMN", help="Rows of one group count as one unit.")
@click.option("--time", metavar="COLUMN", help="The column that puts the rows in time order.")
@click.option("--weight", metavar="COLUMN", help="Weighs each row in the scores.")
@click.option("--positive", metavar="CLASS", help="The positive one of two classes.")
@click.option(
    "--classes", metavar="A,B,C", help="The classes of a model that does not name them, in its order."
)
@click.option("--drop-missing-target", is_flag=True, help="Leave out the rows that have no target.")
@set_option
@click.option("--name", metavar="NAME", help="What to call these rows. By default the file's name.")
@click.option("--experiment", metavar="NAME", help="By default the active one, or else the study's.")
@store_option
@json_option
@click.option("--caller", hidden=True, help="The folder in which `mlflow run` was called.")
def evaluate(
    names: tuple[str, ...],
    data: str,
    promote: str | None,
    required: Bounds | None,
    overrides: tuple[str, ...],
    name: str | None,
    experiment: str | None,
    tracking_uri: str | None,
    as_json: bool,
    caller: str | None,
    **flags: Any,
) -> None:
    """Score models on new rows, compare them, and promote one.

    MODEL is a study's run id, or a URI that MLflow loads, of a model of any tool. Nothing is fitted. The
    columns, the metric and the way to read the table are the study's, unless you give them. To use no groups:
    --set data.groups=false
    """
    from mlsel_plugin.api.console import tell
    from mlsel_plugin.api.evaluation.rows import InFile
    from mlsel_plugin.api.evaluation.tracked import run_evaluation
    from mlsel_plugin.api.evaluation.wording import as_text

    request = _request(overrides, required, flags)
    path = as_the_caller_meant(data, Path(caller)) if caller else data
    source = InFile(path, [each for each in overrides if each.strip().startswith(OF_THE_FILE)])
    with stdout_kept_clear(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*keep_default_na")  # here no "NA" was taken for a gap
        result = run_evaluation(
            names,
            source,
            request,
            promote=promote,
            name=name,
            experiment=experiment,
            tracking_uri=tracking_uri,
            takes_over=True,
        )
    if as_json:
        say_json(result.to_dict())
    else:
        say(as_text(result))
        if result.run_id:
            say(f"\nRun {result.run_id}\n{result.url}")
    if result.log_error:
        tell(result.log_error)
    if result.passed is False:
        raise SystemExit(UNMET)
    if result.promotion and result.promotion.failed:
        raise SystemExit(FAILED)
    if result.log_error:
        raise SystemExit(NOT_UPLOADED)


def _request(overrides: tuple[str, ...], required: Bounds | None, flags: dict[str, Any]) -> "Request":
    """Return what the flags and --set ask for. A key that an evaluation does not use is refused."""
    from mlsel_plugin.api.evaluation.choices import KEYS, Request
    from mlsel_plugin.config.files.document import override
    from mlsel_plugin.config.files.schema import StudyFile
    from mlsel_plugin.config.settings import checked
    from mlsel_plugin.features.gate import bounds_of, with_bounds

    known = [*OTHER_KEYS, "require", *(f"data.{key}" for key in DATA_KEYS)]
    for assignment in filter(None, overrides):
        key = ".".join(assignment.partition("=")[0].strip().split(".")[:2])
        if key not in known and not key.startswith("require."):
            raise MlselError(f"--set {key}: An evaluation has no such key. {suggest(key, known)}")
    document = override({"data": {"path": "-"}}, overrides)
    document |= {key: flags[key] for key in OTHER_KEYS if flags[key]}
    document["data"] |= {key: flags[key] for key in DATA_KEYS if flags.get(key)}
    require, assume_new = bounds_of(document.pop("require", None)), document.pop("assume_new", False)
    if required is not None:
        require = with_bounds(require, required)
    if not isinstance(assume_new, bool):
        raise MlselError("assume_new: Give true or false.")
    file = checked(StudyFile, document)
    roles = {role: getattr(file.data, key) or False for role, key in KEYS.items() if key in document["data"]}
    classes = [label.strip() for label in flags["classes"].split(",")] if flags["classes"] else None
    return Request(
        roles, file.metric, file.data.positive, file.drop_missing_target, classes, require, assume_new
    )
