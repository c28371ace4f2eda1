"""The affinity of a fitted cost, as a heat map."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.special import stdtrit
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar

from skuot._typing import Array
from skuot.plotting._base import LITERAL, Display, fitted


class AffinityDisplay(Display):
    """Minus the coefficients of a cost, with a dot on those that are significant.

    Red cells attract and blue ones repel. A penalised fit has no standard errors, and
    so no dots; the entries that it sets to zero are grey.

    Parameters
    ----------
    affinity : ndarray of shape (n_rows, n_columns)
        The values.
    rows, columns : list of str
        Their names.
    significant : bool ndarray of shape (n_rows, n_columns), default=None
        Where to put dots.

    Attributes
    ----------
    image_, dots_ : Matplotlib artists
        The cells, and the marks on the significant ones or None.
    ax_, figure_ : Matplotlib axes and figure
        Where they are.

    Examples
    --------
    >>> from skuot import InverseOT
    >>> from skuot.datasets import make_gaussian_matches
    >>> from skuot.plotting import AffinityDisplay
    >>> X, y, _ = make_gaussian_matches(500, coef=[[-1, 0], [0, 0]], random_state=0)
    >>> model = InverseOT(alpha=0).fit(X, y)
    >>> AffinityDisplay.from_estimator(model, level=0.001).significant
    array([[ True, False],
           [False, False]])
    """

    def __init__(
        self,
        affinity: Array,
        rows: Sequence[str],
        columns: Sequence[str],
        *,
        significant: Array | None = None,
    ) -> None:
        self.affinity, self.rows, self.columns = affinity, rows, columns
        self.significant = significant

    @classmethod
    def from_estimator(
        cls, estimator: BaseEstimator, *, level: float = 0.05, **options: Any
    ) -> Self:
        """Draw a fitted cost, in the data's units.

        Standardise the traits before the fit if the cells are to be compared.

        Parameters
        ----------
        estimator : fitted InverseOT, GravityOT or their CV forms, or a search over one
            A vector of coefficients is drawn as one row.
        level : float, default=0.05
            Of the two-sided test of each entry, with no correction for their number.
        **options
            Passed to :meth:`plot`.

        Returns
        -------
        AffinityDisplay
            Already drawn.
        """
        bounds = {"min_val": 0, "max_val": 1, "include_boundaries": "neither"}
        check_scalar(level, "level", Real, **bounds)
        estimator = fitted(estimator, "summary", "an estimator of a cost")
        affinity, names = 0.0 - np.atleast_2d(estimator.coef_), estimator._coef_names()
        rows, columns, significant = [""], names, None
        if estimator.coef_.ndim == 2:
            width = affinity.shape[1]
            rows, columns = (
                [x for x, _ in names[::width]],
                [y for _, y in names[:width]],
            )
        if hasattr(estimator, "stderr_"):
            critical = -stdtrit(estimator._estimates().df, level / 2)
            significant = np.abs(affinity) > critical * estimator.stderr_
        return cls(affinity, rows, columns, significant=significant).plot(**options)

    def plot(
        self, ax: Any = None, *, limit: float | None = None, colorbar: bool = True
    ) -> Self:
        """Draw it.

        Parameters
        ----------
        ax : Matplotlib axes, default=None
            By default those of a new figure.
        limit : float, default=None
            The colours run from minus this to this; by default they span the entries.
        colorbar : bool, default=True
            Show their scale.

        Returns
        -------
        self
            With its artists.
        """
        from matplotlib import colormaps

        largest = np.abs(self.affinity).max()
        if limit is None:
            limit = largest or 1.0
        check_scalar(limit, "limit", Real, min_val=0, include_boundaries="neither")
        ax, colours = self._open(ax), colormaps["RdBu_r"].with_extremes(bad="0.85")
        cells = np.ma.masked_equal(self.affinity, 0)
        self.image_ = ax.imshow(cells, colours, vmin=-limit, vmax=limit)
        slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        ax.set_xticks(range(len(self.columns)), self.columns, **slanted, **LITERAL)
        ax.set_yticks(range(len(self.rows)), self.rows, **LITERAL)
        self.dots_ = None
        if self.significant is not None:
            rows, columns = self.significant.nonzero()
            self.dots_ = ax.scatter(columns, rows, 16, "black", edgecolors="white")
        if colorbar:
            extend = "both" if largest > limit else "neither"
            self.figure_.colorbar(self.image_, ax=ax, label="affinity", extend=extend)
        return self
