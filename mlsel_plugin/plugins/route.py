"""Serve the bulk route, which writes many runs of one experiment in one request and one transaction."""

from functools import cache
from typing import Annotated, Literal

from flask import Response, g, jsonify, request
from mlflow.exceptions import MlflowException
from mlflow.server.handlers import _disable_if_artifacts_only, _get_tracking_store, catch_mlflow_exception
from mlflow.utils.validation import _validate_metric_name, _validate_param_name, _validate_tag_name
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from mlsel_plugin.tracking.layout.runs import LONGEST_NAME, LONGEST_PARAM, LONGEST_TAG
from mlsel_plugin.tracking.upload import bulk

MOST_BYTES = 16 * 2**20
NO_NUL = r"^[^\x00]*$"
Key = Annotated[str, Field(max_length=LONGEST_NAME)]
Long = Annotated[int, Field(ge=0, lt=2**63)]


class Strict(BaseModel):
    """A model that converts no value and takes no unknown field."""

    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)


class Entry(Strict):
    """One run in a request."""

    run_id: str = Field(pattern="^[0-9a-f]{32}$")
    name: str = Field(min_length=1, max_length=LONGEST_NAME, pattern=NO_NUL)
    status: Literal["RUNNING", "FINISHED", "FAILED", "KILLED"]
    start_time: Long
    end_time: Long | None
    tags: dict[Key, Annotated[str, Field(max_length=LONGEST_TAG, pattern=NO_NUL)]]
    params: dict[Key, Annotated[str, Field(max_length=LONGEST_PARAM, pattern=NO_NUL)]]
    metrics: list[tuple[Key, float, Long]]


class Batch(Strict):
    """The body of a request."""

    experiment_id: str = Field(pattern="^[0-9]{1,9}$")
    runs: list[Entry] = Field(min_length=1, max_length=bulk.MOST_RUNS)


def batch() -> Batch:
    """Return the request's body. It is read once, so the permission check and the write see the same runs."""
    if "mlsel_batch" not in g:
        request.max_content_length = MOST_BYTES
        # Insisting on JSON's content type keeps other sites' forms from posting with a browser's login.
        body = request.get_data() if request.is_json else b""
        try:
            g.mlsel_batch = Batch.model_validate_json(body)
        except ValidationError as error:
            problem = error.errors(include_input=False)[0]
            place = str(problem["loc"])[:300]
            raise MlflowException.invalid_parameter_value(f"{place}: {problem['msg']}") from None
    found: Batch = g.mlsel_batch
    return found


def is_supported() -> bool:
    """Return whether this server's store can be written in bulk."""
    return _takes_bulk_writes(_get_tracking_store())


@cache
def _takes_bulk_writes(store: bulk.SqlStore) -> bool:
    return bulk.is_database(store) and bulk.has_expected_tables(store)


@catch_mlflow_exception
@_disable_if_artifacts_only
def answer() -> Response | tuple[Response, int]:
    """Answer a GET with the route's version, and a POST by writing its runs."""
    if not is_supported():
        return jsonify(message="This server's store is not one that mlsel can write in bulk."), 501
    if request.method != "POST":
        return jsonify(mlsel_bulk_version=1)
    runs = batch().runs
    _check_runs(runs)
    bulk.write_runs(_get_tracking_store(), batch().experiment_id, [vars(run) for run in runs])
    return jsonify(written=len(runs))


def _check_runs(runs: list[Entry]) -> None:
    """Refuse a repeated run, and any key that MLflow's own routes would refuse."""
    if len({run.run_id for run in runs}) < len(runs):
        raise MlflowException.invalid_parameter_value("A run stands twice in the batch.")
    for key in {key for run in runs for key in run.tags}:
        _validate_tag_name(key)
    for key in {key for run in runs for key in run.params}:
        _validate_param_name(key)
    for key in {key for run in runs for key, _, _ in run.metrics}:
        _validate_metric_name(key)
