"""How a ``GravityOT`` that skuot 0.1.0 pickled becomes one of today's."""

from typing import Any

import numpy as np

from skuot._typing import Array
from skuot.estimators._base.gravity import FittedGravity, title_of
from skuot.estimators._input.columns import Encoding
from skuot.estimators._input.tables import Layout
from skuot.inverse.estimates import Estimates
from skuot.inverse.gravity.fitted import FittedFlows
from skuot.inverse.gravity.observations import Observations

_PRIVATE = [
    "sides",
    "costs",
    "labels",
    "centre",
    "indices",
    "equilibrium",
    "refit",
    "stderr",
    "errors",
]


class Record:
    """The fields of a ``Pairs`` or an ``Equilibrium``."""


def upgrade(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes that give the same results."""
    state = dict(
        state, features=None, effects=None, offset=None, weight_type="sampling"
    )
    if isinstance(state["cluster"], list | tuple):
        state["cluster"] = [state["cluster"]]
    if "_equilibrium" not in state:
        return state
    old = {name: state.pop(f"_{name}") for name in _PRIVATE}
    del state["_blocs"]
    columns = [f"x{k}" for k in range(state["n_features_in_"])]
    cluster = old["errors"].partition(" by ")[2][:-1]
    layout = Layout(
        columns=list(state.get("feature_names_in_", columns)),
        effects=old["sides"],
        labels=list(old["labels"]),
        encoding=Encoding(old["costs"], [None] * len(old["costs"])),
        offset=None,
        clusters=[cluster] if cluster else [],
    )
    flows = _flows(old["equilibrium"], old["indices"], state["coef_"], old["centre"])
    n, m = old["equilibrium"].pairs.shape
    title = title_of(len(flows.costs), n, m)
    names, data = list(state["cost_features_"]), None
    if old["refit"] is None:
        covariance = np.full((len(names), len(names)), np.nan)
        np.fill_diagonal(covariance, old["stderr"] ** 2)
        estimates = Estimates(title, names, flows.coef, covariance, old["errors"])
    else:
        estimates, data = (
            Estimates(title, names, flows.coef),
            _data(old["refit"], flows),
        )
    state["omitted_"] = np.empty(0, object)
    return state | {"_fit": FittedGravity(layout, flows, estimates, data, False)}


def _flows(
    old: Any, indices: tuple[Array, Array], coef: Array, centre: Array
) -> FittedFlows:
    bounds = np.cumsum([0, *map(len, indices)])
    levels = np.flatnonzero(np.concatenate(indices) >= 0)
    totals, effects = np.zeros((2, bounds[-1]))
    totals[levels] = np.concatenate(old.totals)
    effects[levels] = np.concatenate([old.origins, old.destinations])
    codes = levels[[old.pairs.rows, old.pairs.columns + len(old.origins)]]
    return FittedFlows(
        codes=codes.astype(np.uint32),
        bounds=bounds,
        costs=old.costs,
        weights=None,
        totals=totals,
        effects=effects,
        coef=coef.copy(),
        centre=centre,
    )


def _data(refit: Any, flows: FittedFlows) -> Observations:
    (pairs, order, features, values), clusters, _ = refit
    codes = np.empty((2, len(order)), np.uint32)
    codes[:, order] = pairs.rows, pairs.columns + flows.bounds[1]
    return Observations(
        codes=codes,
        bounds=flows.bounds,
        features=features - flows.centre[:, None],
        centre=flows.centre,
        flows=values,
        clusters=() if clusters is None else (clusters.astype(np.uint32),),
        keep_singletons=True,
    )
