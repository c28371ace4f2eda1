"""The mixes of terms that a fit solves for, and how strongly a ridge holds each."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from skuot._typing import Array
from skuot.inverse.jko.custom import CustomTerms
from skuot.inverse.jko.potential import Terms
from skuot.inverse.jko.snapshots import principal_axes

_MONOMIAL_RIDGE = 0.1
_SMALLEST_EIGENVALUE = 1e-11
# Beside bumps, the quadratic mixes only so many principal axes freely.
_MOST_AXES = 20
_BLOCK_VALUES = 2**21


class Basis(NamedTuple):
    """The features ``transform @ terms``, under the penalty α Σ ridge θ² / 2."""

    terms: Terms | CustomTerms
    transform: Array
    ridge: Array
    n_bumps: int = 0
    origin: Array | float = 0.0
    """The terms' coefficients at θ = 0."""
    floor: Array | float = 0.0
    """A ridge that applies whatever alpha is."""

    @classmethod
    def plain(cls, terms: Terms | CustomTerms) -> "Basis":
        """The terms themselves."""
        return cls(terms, np.eye(terms.size), np.full(terms.size, _MONOMIAL_RIDGE))

    def features(self, x: Array) -> Array:
        """Of shape (size, len(x))."""
        blocks = np.array_split(x, -(-len(x) * self.terms.size // _BLOCK_VALUES))
        return np.hstack([self.transform @ self.terms.features(b) for b in blocks])

    def slopes(self, x: Array, directions: Array) -> Array:
        """Their derivatives at each point along its direction."""
        count = -(-len(x) * self.terms.size // _BLOCK_VALUES)
        blocks = np.array_split(x, count), np.array_split(directions, count)
        return np.hstack([self.transform @ s for s in map(self.terms.slopes, *blocks)])


class Prior(NamedTuple):
    """The quadratic x·Qx / 2 + drift·x towards which a ridge shrinks V.

    The loss is nearly blind along an axis whose variance is far below ε. There the
    prior is held firmly, however weak the ridge.
    """

    hessian: Array
    drift: Array
    axes: Array
    """The principal axes of the lineages, as rows, the widest first."""
    variances: Array
    firmness: Array

    @classmethod
    def flat(cls, points: Array, weights: Array) -> "Prior":
        """Zero, and held no more firmly along one axis than another."""
        d, axes = points.shape[1], principal_axes(points, weights).T
        return cls(np.zeros((d, d)), np.zeros(d), axes, np.ones(d), np.zeros(d))

    def __call__(self, x: Array) -> Array:
        return x @ self.drift + np.einsum("ij,ij->i", x @ self.hessian, x) / 2


def ridge_basis(terms: Terms, points: Array, prior: Prior) -> Basis:
    """Under the kernel's norm of the bumps; a constant drift is free."""
    values, vectors = np.linalg.eigh(terms.bumps(terms.centres))
    kept = values > _SMALLEST_EIGENVALUE * values.max(initial=0.0)
    whitening = (vectors[:, kept] / np.sqrt(values[kept])).T
    d, (span, firmness) = points.shape[1], _nonlinear_span(terms, points, prior)
    origin, (i, j) = np.zeros(terms.size), np.triu_indices(d)
    if len(span):
        origin[: d + len(i)] = np.r_[prior.drift, prior.hessian[i, j] / (1 + (i == j))]
    return Basis(
        terms=terms,
        transform=block_diag(prior.axes, span, whitening),
        ridge=np.repeat([0, _MONOMIAL_RIDGE, 1], [d, len(span), len(whitening)]),
        n_bumps=len(whitening),
        origin=origin,
        floor=np.r_[prior.firmness, firmness, np.zeros(len(whitening))],
    )


def _nonlinear_span(terms: Terms, points: Array, prior: Prior) -> tuple[Array, Array]:
    """Mixes of the nonlinear monomials, and how firmly the prior holds each.

    There are no more than points: a ridge fit lies in the span of their features.
    """
    d, count = points.shape[1], len(terms.factors) - points.shape[1]
    if not count or (count > len(points) and not len(terms.centres)):
        span = np.linalg.qr(terms.features(points)[d : d + count]).Q.T
        return span, np.zeros(len(span))
    k, m = np.triu_indices(min(d, _MOST_AXES) if len(terms.centres) else d)
    (i, j), first, second = np.triu_indices(d), prior.axes[k], prior.axes[m]
    products = (first[:, i] * second[:, j] + first[:, j] * second[:, i]) / (
        1 + (i == j)
    )
    firmness = np.outer(prior.firmness, prior.variances)
    higher = count - len(i)
    return block_diag(products, np.eye(higher)), np.r_[
        (firmness + firmness.T)[k, m], np.zeros(higher)
    ]
