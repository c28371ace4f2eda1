"""The affinities along a regularisation path."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar

from skuot._typing import Array
from skuot.estimators.inverse_ot_cv import InverseOTCV, inverse_ot_path
from skuot.inverse.summary import pair_label
from skuot.plotting._base import Display, fitted


class PathDisplay(Display):
    """Each entry of the affinity against the strength of the penalty.

    Parameters
    ----------
    alphas : ndarray of shape (n_alphas,)
        The strengths. The scale is logarithmic, so 0 is not drawn.
    affinities : ndarray of shape (n_alphas, n_coefficients)
        Minus the coefficients at each.
    names : list of str
        Of the coefficients.
    alpha : float, default=None
        A strength to mark.

    Attributes
    ----------
    lines_, mark_ : Matplotlib artists
        A line for each coefficient, and the vertical one at ``alpha`` or None.
    ax_, figure_ : Matplotlib axes and figure
        Where they are.

    Examples
    --------
    >>> from skuot import InverseOT
    >>> from skuot.datasets import make_gaussian_matches
    >>> from skuot.plotting import PathDisplay
    >>> X, y, _ = make_gaussian_matches(300, 3, random_state=0)
    >>> PathDisplay.from_estimator(InverseOT().fit(X, y), X, y).affinities.shape
    (30, 9)
    """

    def __init__(
        self,
        alphas: Array,
        affinities: Array,
        names: Sequence[str],
        *,
        alpha: float | None = None,
    ) -> None:
        self.alphas, self.affinities = alphas, affinities
        self.names, self.alpha = names, alpha

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: ArrayLike,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        alphas: Any = None,
        **options: Any,
    ) -> Self:
        """Compute the path with an estimator's parameters, and mark its ``alpha_``.

        Parameters
        ----------
        estimator : fitted InverseOT or InverseOTCV, or a search over one
            It is not changed.
        X, y, sample_weight : array-like
            As given to its ``fit``.
        alphas : int or array-like, default=None
            As in :class:`~skuot.InverseOTCV`; by default its ``alphas_``, or 30.
        **options
            Passed to :meth:`plot`.

        Returns
        -------
        PathDisplay
            Already drawn.
        """
        estimator = fitted(estimator, "affinity_", "InverseOT or InverseOTCV")
        estimator._read_sides(X, y, gaps=True)
        own = estimator.get_params(deep=False)
        shared = {k: own[k] for k in own.keys() & InverseOTCV().get_params().keys()}
        shared["alphas"] = (
            getattr(estimator, "alphas_", 30) if alphas is None else alphas
        )
        alphas, coefs = inverse_ot_path(X, y, sample_weight=sample_weight, **shared)
        names = [pair_label(name) for name in estimator._coef_names()]
        affinities = 0.0 - coefs.reshape(len(alphas), -1)
        return cls(alphas, affinities, names, alpha=estimator.alpha_).plot(**options)

    def plot(self, ax: Any = None, *, n_named: int = 6) -> Self:
        """Draw it.

        Parameters
        ----------
        ax : Matplotlib axes, default=None
            By default those of a new figure.
        n_named : int, default=6
            How many of the first coefficients to enter get a colour and a name.

        Returns
        -------
        self
            With its artists.
        """
        check_scalar(n_named, "n_named", Integral, min_val=0)
        ax, shown = self._open(ax), self.alphas > 0
        alphas, paths = self.alphas[shown], self.affinities[shown]
        self.lines_ = ax.semilogx(alphas, paths, color="0.75", linewidth=0.7)
        sizes = np.abs(paths).sum(axis=0)
        order = np.lexsort((-sizes, -np.count_nonzero(paths, axis=0)))
        named = [self.lines_[k] for k in order[:n_named]]
        for rank, (line, k) in enumerate(zip(named, order, strict=False)):
            line.set(color=f"C{rank}", linewidth=1.8, label=self.names[k], zorder=3)
        self.mark_ = None
        if self.alpha:
            label = f"alpha = {self.alpha:.2g}"
            self.mark_ = ax.axvline(self.alpha, color="k", linestyle="--", label=label)
            named.append(self.mark_)
        if named:
            self._legend(named, fontsize="small")
        ax.set(xlabel="alpha", ylabel="affinity")
        return self
