"""The full-endowment equilibrium: prices adjust until each place sells its output.

With elasticity σ, a change of cost Δc and of prices p takes place j's spending on i's
goods to E_j p_j s_ij, where s_ij ∝ flow_ij exp(-Δc_ij) p_i^(1 - σ) sums to one over i.
Spending keeps its ratio to income, up to one factor that balances the world's books.
"""

import numpy as np
from scipy.special import logsumexp

from skuot._progress import Progress
from skuot._typing import Array

MOST_PLACES = 5000
COLUMNS = [
    "exports",
    "imports",
    "price",
    "outward_resistance",
    "inward_resistance",
    "welfare",
]


class Economy:
    """Places that trade, with their (origin, destination) flows before and after.

    The flows ``after`` have the new costs, at the old prices and resistances.
    """

    def __init__(self, before: Array, after: Array, elasticity: float) -> None:
        self._before, self._power = before / before.sum(), 1 - elasticity
        self._income, self._spending = (
            self._before.sum(axis=1),
            self._before.sum(axis=0),
        )
        with np.errstate(divide="ignore"):
            self._log_shares = np.log(after / before.sum(axis=0))

    def _trade(self, prices: Array) -> tuple[Array, Array, Array]:
        """At these log prices: the flows, log P^(1 - σ), and log(sales / income)."""
        logs = self._log_shares + self._power * prices[:, None]
        inward, growth = logsumexp(logs, axis=0), np.exp(prices)
        spending = self._spending * growth
        spending *= self._income @ growth / spending.sum()
        flows = np.exp(logs - inward) * spending
        return flows, inward, np.log(flows.sum(axis=1) / self._income) - prices

    def _newton_step(self, prices: Array, flows: Array, excess: Array) -> Array:
        sales, spending = flows.sum(axis=1), flows.sum(axis=0)
        markets, income = flows / sales[:, None], self._income * np.exp(prices)
        jacobian = markets - self._power * markets @ (flows / spending).T
        jacobian += (income - spending) / income.sum()
        jacobian[np.diag_indices(len(prices))] += self._power - 1
        # Only relative prices matter: this term holds their weighted mean.
        return -np.linalg.solve(jacobian - income / income.sum(), excess)

    def clear(self, tol: float, progress: Progress) -> tuple[Array, float]:
        """The log prices, and the largest relative excess of sales over income."""
        prices = np.zeros(len(self._income))
        flows, _, excess = self._trade(prices)
        while (error := np.abs(excess).max()) > tol and progress.left > 0:
            progress.record(error)
            step = self._newton_step(prices, flows, excess)
            step /= max(np.abs(self._power * step).max() / 4, 1.0)
            for _ in range(30):
                flows, _, trial = self._trade(prices + step)
                if trial @ trial < excess @ excess:
                    break
                step /= 2
            else:
                break
            prices, excess = prices + step, trial
        return prices, float(error)

    def changes(self, prices: Array, reference: int | None) -> Array:
        """Percentages, as (places, ``COLUMNS``).

        The unit holds the reference's inward resistance, or else the world's income.
        """
        level = np.log(self._income @ np.exp(prices))
        if reference is not None:
            level = self._trade(prices)[1][reference] / self._power
        prices = prices - level
        flows, inward, _ = self._trade(prices)
        inward, abroad = inward / self._power, ~np.eye(len(prices), dtype=bool)
        trade = [
            np.log(flows.sum(axis, where=abroad) + 1e-300)
            - np.log(self._before.sum(axis, where=abroad) + 1e-300)
            for axis in (1, 0)
        ]
        # A place's share of the world's income is proportional to (p Π)^(1 - σ).
        share = prices - np.log(self._income @ np.exp(prices))
        outward = share / self._power - prices
        logs = [*trade, prices, outward, inward, prices - inward]
        return 100 * np.expm1(np.column_stack(logs))
