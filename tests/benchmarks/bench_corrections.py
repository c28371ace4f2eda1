"""What debiasing costs, and how well a map to the normal law is calibrated.

Usage: debias | quantiles
"""

import sys
from functools import partial

import numpy as np
from problems import mixtures
from scipy.stats import chi2
from timing import best_time

from skuot import SemiDualUOT, SinkhornUOT


def debias():
    """Milliseconds without and with it."""
    for n, d in (1000, 2), (1000, 50), (10_000, 10):
        X, Y = mixtures(n, d)
        calls = []
        for rho, on in (
            (np.inf, False),
            (np.inf, True),
            (5.0 * d, False),
            (5.0 * d, True),
        ):
            model = SinkhornUOT(rho=rho, debias=on).fit(X, Y)
            calls.append((partial(model.fit, X, Y), partial(model.transform, X)))
        times = np.array([[1e3 * best_time(call)[0] for call in own] for own in calls])
        print(
            f"n={n}, d={d}: fit {times[:2, 0].round(1)}, unbalanced "
            f"{times[2:, 0].round(1)}, transform {times[:2, 1].round(1)}"
        )


def quantiles():
    """The percentage of 10,000 new points in the 50% and 90% regions, from 1,000."""
    rng = np.random.default_rng(3)
    for d in 2, 20, 50:
        for name, draw in (
            ("normal", rng.normal),
            ("log-normal", partial(rng.lognormal, 0, 0.7)),
        ):
            X, new = (draw(size=(n, d)) for n in (1000, 10_000))
            line = f"{name:<11}d={d:<3}"
            for model in (
                SinkhornUOT(reference="normal"),
                SemiDualUOT(reference="normal"),
            ):
                seconds = best_time(partial(model.fit, X), 1)[0]
                levels = chi2.cdf((model.transform(new) ** 2).sum(axis=1), d)
                shares = (100 * np.mean(levels < level) for level in (0.5, 0.9))
                line += "  {:.0f} {:.0f} ({:.1f} s)".format(*shares, seconds)
            print(line, flush=True)


if __name__ == "__main__":
    {"debias": debias, "quantiles": quantiles}[sys.argv[1]]()
