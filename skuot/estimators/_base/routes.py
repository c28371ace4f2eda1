"""Which of ``SemiDualUOT``'s parameters each of its models takes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

_PIECEWISE = {"exact": "epsilon=0", "smoothed": "epsilon > 0"}


class _Rule(NamedTuple):
    default: Any
    users: str
    refused_as: str | None = None
    """If ignoring it would mislead, its name in the error. Grids cross the others."""


_RULES = {
    "epsilon": _Rule(0, "smoothed radial", "epsilon > 0"),
    "smoothness": _Rule(np.inf, "exact", "a finite smoothness or lipschitz"),
    "lipschitz": _Rule(np.inf, "exact", "a finite smoothness or lipschitz"),
    "solver": _Rule("working-set", "exact", "solver={!r}"),
    "device": _Rule("cpu", "smoothed", "device={!r}"),
    "qp_solver": _Rule("auto", "exact"),
    "n_components": _Rule(None, "network radial"),
    "warm_start": _Rule(False, "exact smoothed"),
    "tol": _Rule("auto", "exact smoothed network radial"),
}


def check_route(parameters: Mapping[str, Any]) -> str:
    """The route that these parameters ask for, if they agree with it."""
    route = parameters["model"]
    if route == "max-affine":
        route = "smoothed" if parameters["epsilon"] else "exact"
    for name, rule in _RULES.items():
        users, value = rule.users.split(), parameters[name]
        if rule.refused_as and route not in users and value != rule.default:
            given = rule.refused_as.format(value)
            if route in _PIECEWISE:
                raise ValueError(f"{given} needs {_PIECEWISE[users[0]]}.")
            raise ValueError(f"model={route!r} does not support {given}.")
    if parameters["solver"] != "working-set" and parameters["warm_start"]:
        raise ValueError(f"solver={parameters['solver']!r} needs warm_start=False.")
    return route


def describe_routes() -> str:
    """The same rules, as a table for a docstring."""
    rows = [
        (
            f"``{name}``",
            rule.users.replace(" ", ", "),
            "refuse" if rule.refused_as else "ignore",
        )
        for name, rule in _RULES.items()
    ]
    line = "=" * 16, "=" * 34, "=" * 10
    rows = [line, ("Parameter", "Used by", "The others"), line, *rows, line]
    return "\n".join(f"{name:<18}{users:<36}{rest}" for name, users, rest in rows)
