"""A solver's progress."""

from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar

from skuot._typing import Array
from skuot.plotting._base import Display, fitted


class ConvergenceDisplay(Display):
    """A solver's error after each iteration, on a logarithmic scale.

    The error rises wherever a solver moves on to a harder stage, as annealing does.

    Parameters
    ----------
    errors : ndarray of shape (n_iter,)
        Those that are not positive are not drawn.
    name : str, default=None
        For the legend.
    quantity : str, default="error"
        For the vertical axis.

    Attributes
    ----------
    line_ : Matplotlib artist
        The curve.
    ax_, figure_ : Matplotlib axes and figure
        Where it is.

    Examples
    --------
    >>> from skuot import SinkhornUOT
    >>> from skuot.datasets import make_transport
    >>> from skuot.plotting import ConvergenceDisplay
    >>> data = make_transport(200, random_state=0)
    >>> model = SinkhornUOT(tol=1e-8).fit(data.source, data.target)
    >>> bool(ConvergenceDisplay.from_estimator(model).errors[-1] <= 1e-8)
    True
    """

    def __init__(
        self, errors: Array, *, name: str | None = None, quantity: str = "error"
    ) -> None:
        self.errors, self.name, self.quantity = errors, name, quantity

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        *,
        optimum: float | None = None,
        name: str | None = None,
        **options: Any,
    ) -> Self:
        """Draw an estimator's ``residuals_``, the error that ``tol`` bounds.

        Parameters
        ----------
        estimator : any fitted estimator of this package, or a search over one
            Its fit.
        optimum : float, default=None
            Draw the objective, ``history_``, less this instead.
        name : str, default=None
            For the legend; by default the estimator's class.
        **options
            Passed to :meth:`plot`.

        Returns
        -------
        ConvergenceDisplay
            Already drawn.
        """
        name = type(estimator).__name__ if name is None else name
        if optimum is None:
            errors = fitted(estimator, "residuals_", "a skuot estimator").residuals_
            return cls(errors.copy(), name=name).plot(**options)
        check_scalar(optimum, "optimum", Real)
        history = fitted(estimator, "history_", "an estimator with history_").history_
        quantity = "objective above the optimum"
        return cls(history - optimum, name=name, quantity=quantity).plot(**options)

    def plot(self, ax: Any = None, **style: Any) -> Self:
        """Draw it. Several displays can share their axes.

        Parameters
        ----------
        ax : Matplotlib axes, default=None
            By default those of a new figure.
        **style
            Properties of the line.

        Returns
        -------
        self
            With its artists.
        """
        from matplotlib.ticker import MaxNLocator

        ax, iterations = self._open(ax), np.arange(1, len(self.errors) + 1)
        errors = np.where(self.errors > 0, self.errors, np.nan)
        style = {"marker": "." if len(errors) < 30 else "", **style}
        (self.line_,) = ax.plot(iterations, errors, **style)
        ax.set(xlabel="iteration", ylabel=self.quantity)
        if np.isfinite(errors).any():
            ax.set_yscale("log")
        if ax.get_xscale() == "linear":
            ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        if self.name is not None:
            self.line_.set_label(self.name)
            # Matplotlib's own name for a line that has none starts like this.
            lines = [x for x in ax.lines if not x.get_label().startswith("_child")]
            self._legend(lines)
        return self
