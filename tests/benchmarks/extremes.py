"""Generated problems, many of them extreme, and checks that do not trust the solver.

Each family has a function that poses a problem, and one that gives the largest error
in the optimality conditions, computed from what a fit publishes.
"""

import numpy as np

from tests.catalogue import BATCHES, COURSE, DOMAINS, FLOW, GRAVITY, MAP, MATCHING


def cloud(n, d, rng):
    """Gaussian, clustered, on a grid, flat or heavy-tailed."""
    X = rng.normal(size=(n, d))
    match rng.integers(5):
        case 1:
            X += 4 * rng.normal(size=(3, d))[rng.integers(3, size=n)]
        case 2:
            X = np.round(1.5 * X)
        case 3:
            X *= np.geomspace(1, 0.01, d)
        case 4:
            X = rng.standard_t(2, size=(n, d))
    return X * 10 ** rng.uniform(-0.5, 0.5) + rng.normal(size=d) / 2


def weights(n, rng):
    """None, uneven, spanning thirty decades, or counts with zeros."""
    counts = np.r_[1, rng.integers(0, 50, n - 1)]
    kinds = None, None, rng.uniform(0.1, 1, n), 10 ** rng.uniform(-30, 0, n), counts
    return kinds[rng.integers(5)]


def units(rng):
    """A scale and an origin."""
    scale = 10.0 ** rng.choice([0, 0, 0, -8, -3, 3, 8])
    return scale, scale * rng.choice([0, 0, 0, 1e5])


def pose_map(model, rng):
    d = rng.choice([1, 2, 3, 6, 20])
    n, m = rng.choice([1, 2, 5, 20, 60, 150], 2, p=[0.04, 0.06, 0.2, 0.3, 0.25, 0.15])
    n, m = (max(size, 2 * getattr(model, "cv", 0)) for size in (n, m))
    scale, origin = units(rng)
    X, y = scale * cloud(n, d, rng), scale * cloud(m, d, rng)
    cost = ((X[:, None] - y) ** 2).sum(axis=2).mean() / 2
    given, changes = model.get_params(), {}
    if given.get("epsilon"):
        changes["epsilon"] = cost * 10 ** rng.uniform(-5, 0)
    if given.get("rho", np.inf) not in (np.inf, "auto"):
        rho = cost * 10.0 ** rng.choice([-3, -2, -1, -1, 0, 0, 1, 3, 6], 2)
        pairs = rho[[0, 0]], rho, (rho[0], np.inf), (np.inf, rho[1])
        changes["rho"] = tuple(map(float, pairs[rng.integers(4)]))
        names = ["kl", "kl", "chi2"] + ["tv"] * ("strong_convexity" not in given)
        changes["divergence"] = str(rng.choice(names))
    if given.get("smoothness", np.inf) < np.inf:
        changes["strong_convexity"] = least = 10 ** rng.uniform(-1.5, 0)
        changes["smoothness"] = least * (1 + 10 ** rng.uniform(-1, 1.5))
    elif "strong_convexity" in given and rng.integers(2):
        changes["strong_convexity"] = 10 ** rng.uniform(-2, 0.7)
    if given.get("lipschitz", np.inf) < np.inf:
        changes["lipschitz"] = scale * 10 ** rng.uniform(-0.5, 1)
        origin = 0  # The bound is about the origin.
    if "debias" in given:
        changes["debias"] = bool(rng.integers(2))
    model.set_params(**changes)
    keywords = {"sample_weight": weights(n, rng), "target_weight": weights(m, rng)}
    return X + origin, y + origin, keywords


def map_error(model, X, y, sample_weight, target_weight):
    """The plan's marginals, and where it sends the sources on average."""
    if not hasattr(model, "plan_"):
        return 0.0
    plan, rho = model.plan_, np.broadcast_to(getattr(model, "rho_", np.inf), 2)
    a, b = (
        np.full(len(rows), 1 / len(rows)) if given is None else given
        for rows, given in ((X, sample_weight), (y, target_weight))
    )
    if min(rho) == np.inf:
        a, b = a / a.sum(), b / b.sum()
    a = a * b.sum() if sample_weight is None else a
    b = b * a.sum() if target_weight is None else b
    # Debiasing gives back the mass that the plan loses to sampling noise.
    refunded = getattr(model, "debias", False) and max(rho) < np.inf
    errors = [0.0 if refunded else np.abs(plan.sum(axis=1) - a * model.mass(X)).sum()]
    if rho[1] == np.inf:
        errors.append(np.abs(plan.sum(axis=0) - b).sum())
    return max(errors) / plan.sum()


def pose_matching(model, rng):
    n, (d, width) = rng.choice([10, 30, 100, 300]), rng.choice([1, 2, 3, 6], 2)
    width = width if model.basis == "bilinear" else d
    X, noise = cloud(n, d, rng), cloud(n, width, rng)
    y = X @ rng.normal(size=(d, width)) * 10 ** rng.uniform(-2, 0.7) + noise
    if model.basis == "bilinear":
        model.set_params(penalty=str(rng.choice(["l1", "l1", "group", "nuclear"])))
        X = X * 10.0 ** rng.choice([0, 0, -4, 4], d)
    if getattr(model, "alpha", 0) and rng.integers(2):
        model.set_params(alpha=10 ** rng.uniform(-3, 0.5))
    (scale, origin), given = units(rng), weights(n, rng)
    return scale * X + origin, scale * y + origin, {"sample_weight": given}


def matching_error(model, X, y, sample_weight):
    """With hard margins, the expected partners must average to the observed ones."""
    shares = np.ones(len(X)) if sample_weight is None else sample_weight
    shares = shares / shares.sum()
    x, centred = X - shares @ X, y - shares @ y
    misses = (model.transform(X) - y) / np.maximum(np.sqrt(shares @ centred**2), 1e-300)
    error = np.abs(shares @ misses).max()
    if model.basis == "bilinear" and model.penalty == "l1":
        x /= np.maximum(np.sqrt(shares @ x**2), 1e-300)
        pull = (x.T * shares) @ misses
        wanted = np.where(model.coef_, np.sign(model.coef_), np.nan) * model.alpha_
        excess = np.where(model.coef_, abs(pull - wanted), abs(pull) - model.alpha_)
        error = max(error, excess.max())
    return error


def pose_batches(model, rng):
    d, sizes = (
        rng.choice([1, 2, 3, 20]),
        rng.choice([2, 5, 30, 300], rng.integers(1, 6)),
    )
    batch = np.repeat(np.arange(len(sizes)), sizes)
    X = cloud(len(batch), d, rng)
    if rng.integers(2):
        X = np.vstack([cloud(n, d, rng) for n in sizes])
    X += rng.choice([0, 0.3, 5, 1000]) * rng.normal(size=(len(sizes), d))[batch]
    scale, origin = units(rng)
    return scale * X + origin, batch, {}


def batches_error(model, X, y):
    """The inverse must undo the alignment. A balanced map's is only approximate."""
    back = model.inverse_transform(model.transform(X, y), y)
    return 0.0 if model.transport else np.abs(back - X).max() / (np.ptp(X) or 1.0)


def pose_domains(model, rng):
    d, k = rng.choice([1, 2, 3, 20, 100]), rng.choice([2, 3, 10])
    n, m = rng.choice([2, 5, 30, 300]), rng.choice([0, 1, 2, 30, 300])
    classes = rng.choice(k, n + m, p=rng.dirichlet(np.ones(k)))
    X = cloud(n + m, d, rng) + rng.choice([0, 1, 10]) * rng.normal(size=(k, d))[classes]
    X[n:] += rng.choice([0, 0.3, 5, 1000]) * rng.normal(size=d)
    scale, origin = units(rng)
    return scale * X + origin, np.r_[classes[:n], np.full(m, -1)], {}


def domains_error(model, X, y):
    """Each row must be sent whole to the classes."""
    shares = model.predict_proba(X)
    return max(np.abs(shares.sum(axis=1) - 1).max(), -shares.min())


def pose_gravity(model, rng):
    (n, m), d = rng.choice([2, 3, 8, 30], 2), rng.choice([1, 2, 5])
    i, j = np.nonzero(rng.random((n, m)) < rng.choice([0.3, 0.8, 1, 1]) + np.eye(n, m))
    features, spread = cloud(len(i), d, rng), rng.choice([0, 1, 1, 4])
    costs = np.clip(features @ rng.normal(size=d), -10, 10)
    logs = spread * (rng.normal(size=n)[i] + rng.normal(size=m)[j]) - costs
    flows = np.exp(logs + rng.normal(size=len(i)) / 2)
    flows *= rng.random(len(i)) < rng.choice([0.5, 0.9, 1])
    if getattr(model, "alpha", 0):
        model.set_params(alpha=10 ** rng.uniform(-4, 0))
    scale, origin = units(rng)
    return np.c_[i, j, scale * features + origin], flows * units(rng)[0], {}


def gravity_error(model, X, y):
    """The totals and, without a penalty, the flow-weighted features."""
    misses = (model.predict(X) - y) / y.sum()
    errors = [np.abs(np.bincount(side, misses)).sum() for side in X.T[:2].astype(int)]
    if hasattr(model, "stderr_"):
        features = X[:, 2:] - X[:, 2:].mean(axis=0)
        errors.extend(np.abs(misses @ features) / np.abs(features).max(axis=0))
    return max(errors)


def pose_flow(model, rng):
    d, sizes = rng.choice([1, 2, 3, 6]), rng.choice([5, 20, 100], rng.integers(2, 5))
    times = np.cumsum(10 ** rng.uniform(-1, 1, len(sizes))) * units(rng)[0]
    X, step = cloud(sizes.sum(), d, rng), np.repeat(np.arange(len(sizes)), sizes)
    X = X * rng.choice([0.3, 0.8, 1, 1.5]) ** step[:, None]
    X += rng.choice([0, 0.3, 5]) * step[:, None]
    if hasattr(model, "time_varying"):
        model.set_params(time_varying=bool(rng.integers(2)), n_centres=40)
    if getattr(model, "alpha", 0):
        model.set_params(penalty=str(rng.choice(["ridge", "ridge", "l1"])))
    scale, origin = units(rng)
    return scale * X + origin, times[step], {"sample_weight": weights(len(X), rng)}


def flow_error(model, X, y, sample_weight):
    """A proximal step must end where the potential's gradient says it came from."""
    if model.diffusion:  # That step is several, with noise between them.
        return 0.0
    (start, stop), before = model.times_[:2], X[y == model.times_[0]]
    after = model.transform(before, start)
    miss = after + (stop - start) * model.potential_gradient(after, start) - before
    return np.abs(miss).max() / np.ptp(X, axis=0).max()


def course_error(model, X, y, sample_weight):
    """The first cells' descendants must be the last snapshot, less any stray cells."""
    first, last = model.times_[[0, -1]]
    shares = np.ones(len(X)) if sample_weight is None else sample_weight
    found = model.push(shares, first, last)
    wanted = np.where(found > 0, shares[y == last], 0)
    if (wanted != shares[y == last]).sum() > 0.2 * len(wanted):
        wanted = shares[y == last]
    return np.abs(found / found.sum() - wanted / wanted.sum()).sum()


PROBLEMS = {
    MAP: (pose_map, map_error),
    MATCHING: (pose_matching, matching_error),
    BATCHES: (pose_batches, batches_error),
    DOMAINS: (pose_domains, domains_error),
    GRAVITY: (pose_gravity, gravity_error),
    FLOW: (pose_flow, flow_error),
    COURSE: (pose_flow, course_error),
}
