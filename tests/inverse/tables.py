"""Tables of flows, and Poisson regression on dense dummies to check them by."""

import numpy as np
import pandas as pd
from scipy.optimize import linprog

SIDES = {"origin": ["o", "year"], "destination": ["d", "year"]}
PAIR = [["o", "d"]]


def panel(seed=0, n=8, kept=0.85, years=2):
    """With absent pairs and zero flows."""
    rng = np.random.default_rng(seed)
    rows = rng.random(years * n * n) < kept
    year, i, j = np.indices((years, n, n)).reshape(3, -1)[:, rows]
    X = pd.DataFrame(
        {"o": [f"c{k}" for k in i], "d": [f"c{k}" for k in j], "year": year}
    )
    X = X.assign(far=rng.normal(size=len(X)) + i / 4, near=rng.integers(0, 2, len(X)))
    return X, rng.poisson(np.exp(2 - X.far + 0.4 * X.near + j / 8)).astype(float)


def levels(X, effects=()):
    """Each row's level in every set of effects."""
    return [X.groupby(own).ngroup().to_numpy() for own in (*SIDES.values(), *effects)]


def dummies(X, effects=()):
    """The features, and then a column for every level."""
    groups = map(pd.get_dummies, levels(X, effects))
    return np.hstack([X.drop(columns=["o", "d", "year"]), *groups]).astype(float)


def poisson(design, y, weights=1.0, offset=0.0):
    """Newton's method; the fitted means and the coefficients."""
    mean = (y + y.mean()) / 2
    for _ in range(30):
        root = np.sqrt(weights * mean)
        target = root * (np.log(mean) - offset + y / mean - 1)
        beta = np.linalg.lstsq(design * root[:, None], target, rcond=1e-11)[0]
        mean = np.exp(design @ beta + offset)
    return mean, beta


def influence(design, y, mean, weights=1.0):
    """Each row's term in the error of the coefficients."""
    bread = np.linalg.pinv(design.T * (weights * mean) @ design, 1e-11)
    return (weights * (y - mean))[:, None] * design @ bread


def separated(design, y):
    """The zeros that some direction fits exactly, leaving the other flows alone."""
    zeros, p, mask = design[y == 0], design.shape[1], np.zeros(len(y), bool)
    eye, free = np.eye(len(zeros)), np.zeros(((y > 0).sum(), len(zeros)))
    best = linprog(
        np.r_[np.zeros(p), -eye.sum(0)],
        A_ub=np.c_[zeros, eye],
        b_ub=np.zeros(len(zeros)),
        A_eq=np.c_[design[y > 0], free],
        b_eq=y[y > 0] * 0,
        bounds=[(None, None)] * p + [(0, 1)] * len(zeros),
    )
    mask[y == 0] = best.x[p:] > 0.5
    return mask
