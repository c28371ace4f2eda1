"""The Hessian of the loss in θ, once the potentials have adjusted."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skuot._typing import Array
from skuot.inverse.loss import DualState, Market

MOST_COEFFICIENTS = 10_000
_COLUMNS_AT_ONCE = 32


def conjugate_gradients(
    times: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    residuals: Array,
    errors: Array,
) -> Array:
    """Solve a semi-definite system for each row of ``residuals``, to its error."""
    solutions, rows = np.zeros_like(residuals), np.arange(len(residuals))
    directions = precondition(residuals)
    energies = np.einsum("kj,kj->k", residuals, directions)
    for _ in range(10 * residuals.shape[1] + 100):
        if not (active := energies > errors[rows] ** 2).all():
            rows, energies = rows[active], energies[active]
            residuals, directions = residuals[active], directions[active]
        if not len(rows):
            return solutions
        images = times(directions)
        curvatures = np.einsum("kj,kj->k", directions, images)
        lengths = energies / np.where(curvatures > 0, curvatures, np.inf)
        solutions[rows] += lengths[:, None] * directions
        residuals = residuals - lengths[:, None] * images
        before, steepest = energies, precondition(residuals)
        energies = np.einsum("kj,kj->k", residuals, steepest) * (curvatures > 0)
        directions = steepest + (energies / before)[:, None] * directions
    warnings.warn(
        "The effects of the marginals did not converge: the plan is nearly "
        "disconnected, and standard errors may be wrong.",
        ConvergenceWarning,
        stacklevel=2,
    )
    return solutions


def two_way_effects(
    plan: Any,
    masses: tuple[Array, Array],
    sums: tuple[Array, Array],
    errors: Array,
) -> tuple[Array, Array]:
    """Solve masses[0] u + π v = sums[0] and πᵀ u + masses[1] v = sums[1].

    With the plan's own masses and sums of π φ, u_i + v_j is the least-squares fit of
    φ_ij. Conjugate gradients stop when each feature's residual is within ``errors``.
    """
    rows, columns = (np.maximum(side, 1e-300)[:, None] for side in masses)
    u, v, transposed = np.empty_like(sums[0]), np.empty_like(sums[1]), plan.T

    def times(directions: Array) -> Array:
        replies = plan @ directions.T / rows
        return (columns * directions.T - transposed @ replies).T

    for start in range(0, len(errors), _COLUMNS_AT_ONCE):
        part = slice(start, start + _COLUMNS_AT_ONCE)
        residuals = sums[1][:, part] - transposed @ (sums[0][:, part] / rows)
        v[:, part] = conjugate_gradients(
            times, lambda own: own / columns.T, residuals.T, errors[part]
        ).T
        u[:, part] = (sums[0][:, part] - plan @ v[:, part]) / rows
    return u, v


def invert(hessian: Array) -> Array:
    """The inverse, whatever the units of the features."""
    scale = np.sqrt(np.abs(np.outer(np.diag(hessian), np.diag(hessian))))
    return np.linalg.inv(hessian / scale) / scale


def check_hessian_size(free: Array) -> int:
    """The number of ``free`` coefficients, if their Hessian is within the limit."""
    if (size := int(free.sum())) > MOST_COEFFICIENTS:
        raise ValueError(
            f"The Hessian of {size:,} coefficients is past the limit of "
            f"{MOST_COEFFICIENTS:,}."
        )
    return size


class Profile(NamedTuple):
    """Second derivatives of a market's loss."""

    hessian: Array
    row_pull: Array
    """How the plan's mean of the features follows each row's log weight."""
    column_pull: Array

    @classmethod
    def of(cls, market: Market, dual: DualState, free: Array) -> "Profile":
        """At a cleared market, in the coefficients that are ``free``."""
        size, pairs = check_hessian_size(free), market.interaction
        plan = pairs.plan(dual.coef, dual.row_bias, dual.column_bias)
        chosen = np.flatnonzero(free[: pairs.size])
        *sums, second = pairs.second_moments(plan, chosen)
        mean, extra = dual.sums.moments[chosen], size - len(chosen)
        hessian = np.pad(second - np.outer(mean, mean), (0, extra))
        populations = market.rows, market.columns
        masses, stiff, effects = (dual.row_masses, dual.sums.columns), [], []
        for side, (population, mass) in enumerate(
            zip(populations, masses, strict=True)
        ):
            sums[side] -= np.outer(mass, mean)
            sums[side] = np.pad(sums[side], ((0, 0), (0, extra)))
            alone = population.effects[free[len(free) - len(population.effects) :]]
            own, centred = slice(size - len(alone), None), alone.T - alone @ mass
            weighted = centred * (mass / population.rho)[:, None]
            sums[side][:, own] -= weighted
            hessian[own, own] += centred.T @ weighted
            stiff.append(mass * (1 + 1 / population.rho))
            effects.append((own, centred))
        errors = 1e-7 * np.sqrt(np.maximum(np.diag(hessian), 0))
        responses = two_way_effects(
            plan, (stiff[0], stiff[1]), (sums[0], sums[1]), errors
        )
        for response, total, mass, (own, centred) in zip(
            responses, sums, stiff, effects, strict=True
        ):
            hessian -= total.T @ response
            response[:, own] += centred
            response *= mass[:, None]
        return cls((hessian + hessian.T) / 2, *responses)
