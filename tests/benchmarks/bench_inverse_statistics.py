"""Simulations of InverseOT's inference. Name the parts to run, or none for all."""

import sys
from itertools import product

import numpy as np
from sklearn.covariance import graphical_lasso
from sklearn.linear_model import Lasso

from skuot import InverseOT
from skuot.datasets import make_gaussian_matches
from skuot.diagnostics import gaussian_certificate
from skuot.inverse.gaussian import joint_covariance

THETA = np.array([[-0.8, 0.3, 0], [0, -0.5, 0], [0.2, 0, 0]])
COVARIANCE = 0.4 ** np.abs(np.subtract.outer(range(3), range(3)))


def draw(n, coef, seed, **options):
    options = {"x_covariance": COVARIANCE} | options
    return make_gaussian_matches(n, coef=coef, random_state=seed, **options)[:2]


def unbalanced(n, seed):
    """Matches at cost -0.9 xy + 3 and rho 1 between standard normal populations."""
    grid = np.linspace(-2, 2, 41)
    a = np.exp(-(grid**2) / 2) / np.exp(-(grid**2) / 2).sum()
    kernel, u = np.exp(0.9 * np.outer(grid, grid) - 3), np.ones(41)
    for _ in range(100):
        u = (u * (kernel @ (a * u)) ** -0.5) ** 0.5
    plan = kernel * np.outer(a * u, a * u)
    weights = np.r_[plan.ravel(), a - plan.sum(axis=1), a - plan.sum(axis=0)]
    X = np.r_[grid.repeat(41), grid, grid * np.nan][:, None]
    y = np.r_[np.tile(grid, 41), grid * np.nan, grid]
    return X, y, np.random.default_rng(seed).multinomial(n, weights / weights.sum())


def coverage():
    for name, model, sample, theta in (
        ("Hessian", InverseOT(0), lambda s: draw(500, THETA, s), THETA),
        ("sandwich", InverseOT(0, robust=True), lambda s: draw(500, THETA, s), THETA),
        ("rho=1", InverseOT(0, rho=1.0), lambda s: unbalanced(5000, s), -0.9),
    ):
        fits = (model.fit(*sample(seed)) for seed in range(2000))
        rates = np.mean(
            [abs(fit.coef_ - theta) < 1.96 * fit.stderr_ for fit in fits], 0
        )
        print(f"{name}: {rates.mean():.1%} ({rates.min():.1%} to {rates.max():.1%})")


def rank():
    for true in 0, 1, 2:
        theta = -np.diag([0.8, 0.5, 0]) * (np.arange(3) < true)
        fits = (InverseOT(0).fit(*draw(500, theta, seed)) for seed in range(1000))
        rejected = np.mean([fit.rank_test().p < 0.05 for fit in fits], axis=0)
        print(f"true rank {true}: each rank is rejected at 5% in", rejected)


def rate():
    sizes, errors = [250, 1000, 4000, 16_000], []
    for n in sizes:
        fits = (InverseOT(0, tol=1e-5).fit(*draw(n, THETA, seed)) for seed in range(20))
        errors.append(
            np.sqrt(np.mean([((fit.coef_ - THETA) ** 2).sum() for fit in fits]))
        )
    slope = np.polyfit(np.log(sizes), np.log(errors), 1)[0]
    print("error at", sizes, np.round(errors, 3), f"slope {slope:.2f}")


def support():
    theta = np.array([[-0.4], [-0.4], [0]])
    for link, alpha in product((0.3, 0.65), ("auto", 0.1)):
        covariance, rates = np.array([[1, 0, link], [0, 1, link], [link, link, 1]]), {}
        for n in 100, 300, 1000, 3000, 10_000:
            samples = (draw(n, theta, s, x_covariance=covariance) for s in range(50))
            fits = (InverseOT(alpha, tol=1e-5).fit(*sample) for sample in samples)
            rates[n] = np.mean(
                [(np.sign(f.coef_) == np.sign(theta)).all() for f in fits]
            ).item()
        print(
            f"margin {gaussian_certificate(theta, covariance).margin:.2f}:",
            alpha,
            rates,
        )


def exact_sample(theta, epsilon, x_covariance):
    """Pairs whose second moments are the population's, to take out sampling noise."""
    options = {"epsilon": epsilon, "x_covariance": x_covariance}
    pairs = np.hstack(draw(4000, theta, 0, **options))
    pairs -= pairs.mean(axis=0)
    white = np.linalg.solve(np.linalg.cholesky(np.cov(pairs.T, bias=True)), pairs.T)
    covariance = joint_covariance(theta / epsilon, x_covariance, None)
    return np.hsplit((np.linalg.cholesky(covariance) @ white).T, 2)


def limits():
    root = np.kron(np.linalg.cholesky(COVARIANCE).T, np.eye(3))
    lasso = Lasso(0.15 / 9, fit_intercept=False, tol=1e-12).fit(
        root, root @ THETA.ravel()
    )
    for epsilon in 1, 3, 10, 30:
        model = InverseOT(0.15 / epsilon, epsilon=epsilon, standardize=False)
        coef = model.fit(*exact_sample(THETA, epsilon, COVARIANCE)).coef_.ravel()
        print(
            f"epsilon {epsilon}: {np.abs(coef - lasso.coef_).max():.4f} from the Lasso"
        )
    affinity = np.array([[1, 0.4, 0], [0.4, 1, 0.1], [0, 0.1, 1]])
    # The loss tends to half the graphical lasso's, with the diagonal penalised too.
    limit = graphical_lasso(
        np.linalg.inv(affinity) + 0.2 * np.eye(3), 0.2, tol=1e-9, enet_tol=1e-12
    )[1]
    for epsilon in 1, 0.3, 0.1, 0.03:
        model = InverseOT(0.1 * epsilon, epsilon=epsilon, standardize=False, tol=1e-5)
        found = model.fit(*exact_sample(-affinity, epsilon, None)).affinity_
        print(
            f"epsilon {epsilon}: {np.abs(found - limit).max():.4f} from the graphical"
            " lasso"
        )


if __name__ == "__main__":
    for name in sys.argv[1:] or ["coverage", "rank", "rate", "support", "limits"]:
        globals()[name]()
