"""The singular directions of an affinity, and how many the data show."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from skuot._typing import Array
from skuot.inverse.curvature import invert


class Saliency(NamedTuple):
    """The singular value decomposition of an affinity between standardised traits.

    Attributes
    ----------
    singular_values : ndarray
    shares : ndarray
        Each singular value over their sum.
    source_loadings, target_loadings : pandas.DataFrame
        Column k weights the traits in the k-th pair of indices of attraction.

    Examples
    --------
    >>> from skuot import InverseOT
    >>> from skuot.datasets import make_gaussian_matches
    >>> X, y, _ = make_gaussian_matches(1000, 3, rank=1, random_state=0)
    >>> InverseOT(penalty="nuclear").fit(X, y).saliency().shares
    array([1., 0., 0.])
    """

    singular_values: Array
    shares: Array
    source_loadings: pd.DataFrame
    target_loadings: pd.DataFrame

    @classmethod
    def of(
        cls, affinity: Array, x_names: Sequence[str], y_names: Sequence[str]
    ) -> "Saliency":
        """Decompose it, with each index's largest source loading positive."""
        left, values, right = np.linalg.svd(affinity, full_matrices=False)
        values[values < 1e-13 * values[0]] = 0.0
        signs = np.sign(left[np.abs(left).argmax(axis=0), np.arange(len(values))])
        return cls(
            values,
            values / (values.sum() or 1.0),
            pd.DataFrame(left * signs, index=list(x_names)),
            pd.DataFrame(right.T * signs, index=list(y_names)),
        )


def rank_test(matrix: Array, covariance: Array) -> pd.DataFrame:
    """Wald tests that the block outside the first singular directions is zero."""
    left, _, right = np.linalg.svd(matrix)
    rotation = np.kron(left.T, right)
    rotated, covariance = rotation @ matrix.ravel(), rotation @ covariance @ rotation.T
    depth, rows = np.indices(matrix.shape).min(axis=0).ravel(), []
    for rank in range(min(matrix.shape)):
        tail = np.flatnonzero(depth >= rank)
        statistic = (
            rotated[tail] @ invert(covariance[np.ix_(tail, tail)]) @ rotated[tail]
        )
        rows.append((statistic, len(tail), chdtrc(len(tail), statistic)))
    return pd.DataFrame(rows, columns=["statistic", "df", "p"]).rename_axis("rank")
