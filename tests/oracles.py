"""Answers to the map estimators' problems from code that shares nothing with them."""

import cvxpy as cp
import numpy as np
from scipy.special import logsumexp, xlogy

RHOS = [(np.inf, np.inf), (1.0, np.inf), (np.inf, 0.7), (2.0, 0.5)]
TIGHT = {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10}


def q(points):
    return (np.asarray(points) ** 2).sum(axis=-1) / 2


def random_problem(seed, d, n=9, m=7):
    rng = np.random.default_rng(seed)
    X, Y = rng.normal(size=(n, d)), 0.5 + 1.3 * rng.normal(size=(m, d))
    return X, Y, rng.uniform(0.2, 1, n) / 4, rng.uniform(0.2, 1, m) / 3


def masses(a, b, rho):
    return (a / a.sum(), b / b.sum()) if min(rho) == np.inf else (a, b)


def conjugate_divergence(t, rho, divergence, module=np):
    if rho == np.inf:
        return t
    if divergence == "kl":
        return rho * (module.exp(t / rho) - 1)
    return rho / 2 * (module.square(module.maximum(1 + t / rho, 0)) - 1)


def semi_dual_of(model, X, Y, a, b, rho, divergence="kl"):
    """J, from the model's public potential and conjugate."""
    a, b = masses(a, b, rho)
    r, t = model.potential(X) - q(X), model.conjugate(Y) - q(Y)
    source = a @ conjugate_divergence(r, rho[0], divergence)
    return source + b @ conjugate_divergence(t, rho[1], divergence)


def semi_dual_cost(
    X,
    Y,
    a,
    b,
    rho,
    strength,
    *,
    epsilon=0,
    divergence="kl",
    smoothness=np.inf,
    lipschitz=np.inf,
):
    """Minus the least J over f = λq + pieces, with every pair imposed."""
    (n, d), m, (a, b) = X.shape, len(Y), masses(a, b, rho)
    z, c, u, v = cp.Variable((m, d)), cp.Variable(m), cp.Variable(n), cp.Variable(m)
    w = cp.Variable((n, d))
    constraints = [v >= cp.sum(cp.square(Y - z), axis=1) / (2 * strength) - c]
    for i in range(n):
        pieces = z @ X[i] + c
        if smoothness == strength:
            constraints += [z == np.ones((m, 1)) @ w[i : i + 1], c == c[0]]
        elif smoothness < np.inf:
            bends = cp.sum(cp.square(z - np.ones((m, 1)) @ w[i : i + 1]), axis=1)
            pieces = pieces + bends / (2 * (smoothness - strength))
        if epsilon:
            pieces = epsilon * cp.log_sum_exp(pieces / epsilon + np.log(b / b.sum()))
        constraints.append(u[i] >= pieces)
    if lipschitz < np.inf:
        constraints.append(cp.norm(z, axis=1) <= lipschitz)
    value = a @ conjugate_divergence(u + (strength - 1) * q(X), rho[0], divergence, cp)
    value += b @ conjugate_divergence(v - q(Y), rho[1], divergence, cp)
    return -cp.Problem(cp.Minimize(value), constraints).solve("CLARABEL", **TIGHT)


def interpolable(points, values, gradients, strength, smoothness):
    """Taylor, Hendrickx and Glineur's conditions on f itself, for every pair."""
    i, j = np.nonzero(~np.eye(len(points), dtype=bool))
    apart, turn = points[i] - points[j], gradients[i] - gradients[j]
    rise = cp.sum(cp.multiply(gradients[j], apart), axis=1) + strength * q(apart)
    if smoothness < np.inf:
        bend = cp.sum(cp.square(turn - strength * apart), axis=1)
        rise = rise + bend / (2 * (smoothness - strength))
    return [values[i] >= values[j] + rise]


def nearest_gradients(X, a, goals, strength, smoothness):
    """The gradients at X, of a function in the class, that are nearest to the goals."""
    values, gradients = cp.Variable(len(X)), cp.Variable(X.shape)
    distance = a @ cp.sum(cp.square(gradients - goals), axis=1)
    constraints = interpolable(X, values, gradients, strength, smoothness)
    cp.Problem(cp.Minimize(distance), constraints).solve("CLARABEL", **TIGHT)
    return gradients.value


def variable_metric_bound(model, X, Y, a, b):
    """The least of Vacher and Vialard's balanced bound on J around a fitted f."""
    (a, b), strength = masses(a, b, RHOS[0]), model.strong_convexity_
    points, n = np.r_[X, model.inverse_transform(Y)], len(X)
    values, gradients = cp.Variable(len(points)), cp.Variable(points.shape)
    change = np.r_[a, -b] @ (values - model.potential(points))
    change += b @ cp.sum(cp.square(gradients[n:] - Y), axis=1) / (2 * strength)
    constraints = interpolable(points, values, gradients, strength, model.smoothness)
    least = cp.Problem(cp.Minimize(change), constraints).solve("CLARABEL")
    return semi_dual_of(model, X, Y, a, b, RHOS[0]) + least


def entropic_plan(X, Y, a, b, rho, epsilon, divergence="kl"):
    """The primal problem's value and plan."""
    a, b = masses(a, b, rho)
    plan, constraints = cp.Variable((len(X), len(Y)), nonneg=True), []
    value = cp.sum(cp.multiply(plan, q(X[:, None] - Y)))
    value += epsilon * cp.sum(cp.kl_div(plan, np.outer(a, b)))
    for axis, weights, strength in ((1, a, rho[0]), (0, b, rho[1])):
        sums = cp.sum(plan, axis=axis)
        if strength == np.inf:
            constraints.append(sums == weights)
        elif divergence == "kl":
            value += strength * cp.sum(cp.kl_div(sums, weights))
        elif divergence == "chi2":
            value += strength * cp.sum(cp.square(sums - weights) / (2 * weights))
        else:
            value += strength * cp.norm1(sums - weights)
    problem = cp.Problem(cp.Minimize(value), constraints)
    return problem.solve("CLARABEL", **TIGHT), plan.value


def entropic_objective(plan, X, Y, a, b, rho, epsilon):
    def kl(p, reference):
        return (xlogy(p, p / reference) - p + reference).sum()

    a, b = masses(a, b, rho)
    value = (plan * q(X[:, None] - Y)).sum() + epsilon * kl(plan, np.outer(a, b))
    for axis, weights, strength in ((1, a, rho[0]), (0, b, rho[1])):
        if strength < np.inf:
            value += strength * kl(plan.sum(axis=axis), weights)
    return value


def plain_sinkhorn(X, Y, a, b, rho, epsilon):
    """The logarithm of the plan, by textbook iterations until nothing changes."""
    a, b = masses(a, b, rho)
    kernel = np.log(a)[:, None] + np.log(b) - q(X[:, None] - Y) / epsilon
    damp = [1 / (1 + epsilon / strength) for strength in rho]
    g = np.zeros(len(Y))
    for _ in range(200_000):
        f = damp[0] * (np.log(a) - logsumexp(kernel + g, axis=1))
        last, g = g, damp[1] * (np.log(b) - logsumexp(kernel + f[:, None], axis=0))
        if np.abs(g - last).max() < 1e-11:
            return kernel + f[:, None] + g
    raise AssertionError("The oracle did not converge.")
