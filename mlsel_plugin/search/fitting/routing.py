"""Give each step the weights and fit_params that it asked for with scikit-learn's `set_fit_request`."""

from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, get_routing_for_object

from mlsel_plugin.search.plan.estimators import last_step

Params = dict[str, Any]


def has_requests(step: BaseEstimator) -> bool:
    """Say whether a `set_..._request` method was called on this very step."""
    return "_metadata_request" in getattr(step, "__dict__", ())


def requested_by(step: BaseEstimator, params: Params, weights: np.ndarray | None) -> Params:
    """Return the arguments for the step's `fit`: those that it, or a step inside it, asks for."""
    if not _is_routed(step):
        return {}
    offered = params | ({} if weights is None else {"sample_weight": weights.copy()})
    wanted = {name: offered[name] for name in _consumed(step, list(offered))}
    if not has_requests(step) or isinstance(get_routing_for_object(step), MetadataRouter):
        return wanted  # it routes them on to its own steps
    router = MetadataRouter(owner="mlsel").add(
        step=step, method_mapping=MethodMapping().add(caller="fit", callee="fit")
    )
    return dict(router.route_params(caller="fit", params=wanted)["step"]["fit"])


def for_last_step(
    model: BaseEstimator, params: Params, weights: np.ndarray | None, earlier: list[BaseEstimator]
) -> Params:
    """Return the arguments for the last step's `fit`. It gets the weights unless it has declined them."""
    taken = {name for step in earlier if _is_routed(step) for name in _consumed(step, list(params))}
    asked = requested_by(model, params, weights)
    used = taken | (_consumed(model, list(params)) if _is_routed(model) else set())
    arguments = {name: value for name, value in params.items() if name not in used} | asked
    prefix, final = last_step(model)
    if weights is not None and _weights_request(final) in (None, True):
        is_enabled = get_config()["enable_metadata_routing"]  # scikit-learn then takes no prefixes
        arguments["sample_weight" if is_enabled else f"{prefix}sample_weight"] = weights.copy()
    return arguments


def _is_routed(step: BaseEstimator) -> bool:
    return hasattr(step, "get_metadata_routing") and (
        has_requests(step) or get_config()["enable_metadata_routing"]
    )


def _consumed(step: BaseEstimator, names: list[str]) -> set[str]:
    routing = get_routing_for_object(step)
    methods = ["fit", "fit_transform"] if isinstance(routing, MetadataRouter) else ["fit"]
    return {name for method in methods for name in routing.consumes(method, names)}


def _weights_request(step: BaseEstimator) -> bool | str | None:
    """True, False or another name if the step has said what it wants for `sample_weight`, and else None."""
    if not has_requests(step):
        return None
    request: bool | str | None = step._metadata_request.fit.requests.get("sample_weight")
    return request
