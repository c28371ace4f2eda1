"""The inverse problem by other means: dense arrays, POT and CVXPY."""

import cvxpy as cp
import numpy as np
import ot

FEATURES = {
    "bilinear": lambda x, y: (x[..., None] * y[..., None, :]).reshape(
        *np.broadcast_shapes(x.shape[:-1], y.shape[:-1]), -1
    ),
    "squared-difference": lambda x, y: (x - y) ** 2,
    "absolute-difference": lambda x, y: np.abs(x - y),
}


def all_features(basis, x, y):
    """Of every pair, as an (n, m, p) array."""
    return FEATURES[basis](x[:, None], y[None])


def uniform(n):
    return np.full(n, 1 / n)


def plan(cost):
    """The entropic plan between uniform margins."""
    a, b = map(uniform, cost.shape)
    return ot.sinkhorn(a, b, cost, 1.0, stopThr=1e-14, numItermax=100_000)


def solve_dual(features, observed, a, b, rho=(np.inf, np.inf), penalty=None, base=0.0):
    """θ from the notes' joint problem in (θ, f, g), at the cost base + θ·features."""
    n, m, p = features.shape
    theta, f, g = cp.Variable(p), cp.Variable((n, 1)), cp.Variable((1, m))
    cost = base + cp.reshape(features.reshape(-1, p) @ theta, (n, m), order="C")
    objective = observed @ theta + cp.sum(cp.exp(f + g - cost + np.log(np.outer(a, b))))
    for weights, h, strength in (a, f[:, 0], rho[0]), (b, g[0], rho[1]):
        objective += weights @ (
            -h if strength == np.inf else strength * cp.exp(-h / strength)
        )
    if penalty is not None:
        objective += penalty(theta)
    cp.Problem(cp.Minimize(objective)).solve("CLARABEL", canon_backend="SCIPY")
    return theta.value


def unbalanced_counts(theta, rho, levels=3):
    """Types on a grid, their populations, and POT's unbalanced plan between them."""
    axis = np.linspace(-1, 1, levels)
    x = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    y = x + np.array([0.3, -0.2])
    a, b = np.exp(x[:, 0] / 2), np.exp(-(y**2).sum(axis=1) / 2)
    a, b = a / a.sum(), b / b.sum()
    cost = x @ theta @ y.T + 3.0
    masses = ot.unbalanced.sinkhorn_unbalanced(
        a, b, cost, 1.0, rho, reg_type="kl", stopThr=1e-14, numItermax=100_000
    )
    return x, y, a, b, masses


def outer_join(x, y, a, b, masses):
    """X, y and the weights of the pairs, the lone sources and the lone targets."""
    i, j = np.indices(masses.shape).reshape(2, -1)
    X = np.vstack([x[i], x, np.full_like(y, np.nan)])
    Y = np.vstack([y[j], np.full_like(x, np.nan), y])
    weights = np.r_[masses.ravel(), a - masses.sum(axis=1), b - masses.sum(axis=0)]
    assert weights.min() > -1e-12
    return X, Y, np.where(weights > 1e-12, weights, 0.0)


def choo_siow(cost, n, m):
    """The couples of each pair of types, by solving for each side's singles in turn."""
    kernel, roots = np.exp(-cost), np.sqrt(m)
    for _ in range(2000):
        pull = kernel @ roots / 2
        others = np.sqrt(n + pull**2) - pull
        pull = others @ kernel / 2
        roots = np.sqrt(m + pull**2) - pull
    return others[:, None] * kernel * roots
