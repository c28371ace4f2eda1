"""The landscape of a fitted potential."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar

from skuot._typing import Array
from skuot.plotting._base import (
    LITERAL,
    Display,
    as_fitted,
    choose_features,
    fitted,
    read_points,
)


class PotentialDisplay(Display):
    """The contours of a potential over two features, or its graph over one.

    Parameters
    ----------
    grid : list of one or two ndarrays
        The values of each feature.
    values : ndarray of shape (len(grid[0]),) or (len(grid[1]), len(grid[0]))
        The potential there.
    points : ndarray of shape (n_samples, len(grid)), default=None
        Data to draw over the contours. A potential is only known near its data, so
        the colours span its values at these points.
    names : list of str, default=("x0", "x1")
        Of the features.

    Attributes
    ----------
    surface_, points_ : Matplotlib artists
        The contours or the curve, and the data or None.
    ax_, figure_ : Matplotlib axes and figure
        Where they are.

    Examples
    --------
    >>> from skuot import InverseJKO
    >>> from skuot.datasets import make_gradient_flow
    >>> from skuot.plotting import PotentialDisplay
    >>> X, time, _ = make_gradient_flow(200, potential="quadratic", random_state=0)
    >>> model = InverseJKO(basis="quadratic").fit(X, time)
    >>> PotentialDisplay.from_estimator(model, X, resolution=50).values.shape
    (50, 50)
    """

    def __init__(
        self,
        grid: Sequence[Array],
        values: Array,
        *,
        points: Array | None = None,
        names: Sequence[str] = ("x0", "x1"),
    ) -> None:
        self.grid, self.values, self.points, self.names = grid, values, points, names

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: ArrayLike,
        *,
        time: float | None = None,
        features: Any = None,
        resolution: int = 100,
        **options: Any,
    ) -> Self:
        """Draw an estimator's ``potential`` over the range of some points.

        Parameters
        ----------
        estimator : fitted InverseJKO or map estimator, or a search over one
            The potential.
        X : array-like of shape (n_samples, n_features)
            The points. Features that are not shown are held at their means.
        time : float, default=None
            For a time-varying :class:`~skuot.InverseJKO`.
        features : one or two names or positions, default=None
            The columns to show; by default the first two.
        resolution : int, default=100
            The number of values of each.
        **options
            Passed to :meth:`plot`.

        Returns
        -------
        PotentialDisplay
            Already drawn.
        """
        estimator = fitted(estimator, "potential", "an estimator with a potential")
        check_scalar(resolution, "resolution", Integral, min_val=2)
        shown, names = choose_features(estimator, features)
        points = read_points(estimator, X, "X")
        grid = []
        for column in points[:, shown].T:
            padding = np.ptp(column) / 20 or 1.0
            grid.append(
                np.linspace(min(column) - padding, max(column) + padding, resolution)
            )
        mesh = np.meshgrid(*grid)
        nodes = np.tile(points.mean(axis=0), (mesh[0].size, 1))
        nodes[:, shown] = np.column_stack([axis.ravel() for axis in mesh])
        when = {} if time is None else {"time": time}
        values = estimator.potential(as_fitted(estimator, nodes), **when)
        values = values.reshape(mesh[0].shape)
        return cls(grid, values, points=points[:, shown], names=names).plot(**options)

    def plot(
        self, ax: Any = None, *, show_points: bool = True, colorbar: bool = True
    ) -> Self:
        """Draw it.

        Parameters
        ----------
        ax : Matplotlib axes, default=None
            By default those of a new figure.
        show_points : bool, default=True
            Draw the data over the contours.
        colorbar : bool, default=True
            Show their scale.

        Returns
        -------
        self
            With its artists.
        """
        ax, self.points_ = self._open(ax), None
        ax.set_xlabel(self.names[0], **LITERAL)
        if len(self.grid) == 1:
            (self.surface_,) = ax.plot(self.grid[0], self.values)
            ax.set_ylabel("potential")
            return self
        levels = self._levels()
        self.surface_ = ax.contourf(*self.grid, self.values, levels, extend="both")
        if show_points and self.points is not None:
            size = float(np.clip(2000 / len(self.points), 0.5, 8))
            dots = {"color": "white", "alpha": 0.5, "linewidths": 0}
            self.points_ = ax.scatter(*self.points.T, size, **dots)
        if colorbar:
            self.figure_.colorbar(self.surface_, ax=ax, label="potential")
        ax.set_ylabel(self.names[1], **LITERAL)
        return self

    def _levels(self) -> Array:
        from matplotlib.ticker import MaxNLocator

        heights = self.values
        if self.points is not None and len(self.points) > 1:
            columns, rows = (
                np.searchsorted(axis[:-1], values)
                for axis, values in zip(self.grid, self.points.T, strict=True)
            )
            heights = heights[rows, columns]
        return np.asarray(MaxNLocator(20).tick_values(*np.quantile(heights, [0, 0.98])))
