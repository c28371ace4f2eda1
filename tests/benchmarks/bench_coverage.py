"""How often 95% intervals cover the truth: gravity with clusters, and Choo-Siow."""

import sys
from functools import partial

import numpy as np
import pandas as pd

from skuot import GravityOT, InverseOT

DRAWS = 2000
SIDES = {"origin": ["i", "t"], "destination": ["j", "t"]}


def panel(n, years, spread, rng):
    """International pairs, and the logarithm of their countries' sizes."""
    t, i, j = np.indices((years, n, n)).reshape(3, -1)
    t, i, j = t[i != j], i[i != j], j[i != j]
    sizes = spread * rng.normal(size=n) + 0.1 * rng.normal(size=(years, n))
    return t, i, j, sizes[t, i] + sizes[t, j]


def two_way(n, spread, rng):
    """Each exporter and each importer has its own response to x, of mean one."""
    t, i, j, sizes = panel(n, 3, spread, rng)
    x = (rng.normal(size=(n, n))[i, j] + 0.5 * rng.normal(size=len(i))) / 2
    slopes = 0.2 * (rng.normal(size=n)[i] + rng.normal(size=n)[j])
    errors = np.exp(slopes * x - 0.04 * x**2) * rng.gamma(4, 0.25, len(i))
    return pd.DataFrame({"i": i, "j": j, "t": t, "x": x}), np.exp(sizes - x) * errors


def with_pairs(n, spread, rng):
    """A third of the pairs sign an agreement, and each pair's errors persist."""
    t, i, j, sizes = panel(n, 5, spread, rng)
    x, shocks = (
        1.0 * (rng.integers(0, 12, (n, n))[i, j] < t),
        rng.normal(size=(5, n, n)),
    )
    for year in range(1, 5):
        shocks[year] = 0.6 * shocks[year - 1] + 0.8 * shocks[year]
    logs = sizes + rng.normal(size=(n, n))[i, j] / 2 - x + shocks[t, i, j] / 2
    return pd.DataFrame({"i": i, "j": j, "t": t, "x": x}), np.exp(logs)


def rate(model, draw, truth):
    tables = (
        model.fit(*draw(np.random.default_rng(seed))).summary().table
        for seed in range(DRAWS)
    )
    rates = np.mean([(table.low < truth) & (truth < table.high) for table in tables], 0)
    return ", ".join(f"{share:.1%}" for share in rates)


def gravity():
    ways = GravityOT(**SIDES, cluster=[["i"], ["j"]])
    pairs = GravityOT(**SIDES, cluster=[["i", "j"]])
    effects = GravityOT(**SIDES, effects=[["i", "j"]], cluster=[["i", "j"]])
    for name, model, draw, n, spread in (
        ("two-way", ways, two_way, 100, 0.5),
        ("two-way", ways, two_way, 50, 0.5),
        ("two-way", ways, two_way, 15, 0.5),
        ("two-way", ways, two_way, 50, 0.0),
        ("two-way", ways, two_way, 50, 1.5),
        ("the same errors, clustered by pair", pairs, two_way, 50, 0.5),
        ("pair effects", effects, with_pairs, 50, 0.5),
        ("pair effects", effects, with_pairs, 50, 1.5),
    ):
        share = rate(model, partial(draw, n, spread), 1.0)
        print(f"{name}, {n} countries, log sizes of spread {spread}: {share}")


def choo_siow():
    ages = np.linspace(0, 1, 8)
    x, y = np.meshgrid(ages, ages, indexing="ij")
    singles = np.exp(-ages), np.exp(-1.5 * ages)
    couples = np.sqrt(np.outer(*singles)) * np.exp(-1 - 6 * (x - y) ** 2 + 0.5 * x)
    shares, nobody = np.r_[couples.ravel(), singles[0], singles[1]], ages * np.nan
    men, women = np.r_[x.ravel(), ages, nobody][:, None], np.r_[y.ravel(), nobody, ages]
    model = InverseOT(
        0, unmatched="choo-siow", basis=lambda x, y: np.c_[(x - y) ** 2, x]
    )
    for n in 1000, 20_000:

        def draw(rng, n=n):
            return men, women, rng.multinomial(n, shares / shares.sum())

        print(f"Choo-Siow, {n:,} households: {rate(model, draw, [6, -0.5, 1])}")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["gravity", "choo_siow"]:
        globals()[part]()
