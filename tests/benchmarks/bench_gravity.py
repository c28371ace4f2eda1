"""GravityOT beside pyfixest's fepois, clustered errors included."""

import warnings

import numpy as np
import pandas as pd
import pyfixest
from timing import best_time

from skuot import GravityOT
from skuot.datasets import fetch_trade

FEATURES = ["log_distance", "contiguous", "common_language", "colony"]


def generated(countries, years):
    """A panel with unequal countries, overdispersed flows and many zeros."""
    rng = np.random.default_rng(0)
    year, i, j = np.indices((years, countries, countries)).reshape(3, -1)
    year, i, j = rng.permutation(np.c_[year, i, j][i != j]).T
    places, languages = rng.random((countries, 2)), rng.integers(0, 12, countries)
    distance = np.linalg.norm(places[i] - places[j], axis=1)
    names = np.array([f"C{k}" for k in range(countries)])
    X = pd.DataFrame({"exporter": names[i], "importer": names[j], "year": year}).assign(
        pair=np.minimum(i, j) * countries + np.maximum(i, j),
        log_distance=np.log(distance),
        contiguous=(distance < 0.06).astype(int),
        common_language=(languages[i] == languages[j]).astype(int),
        colony=((i * j) % 53 == 1).astype(int),
    )
    sizes = 1.5 * rng.normal(size=countries) + 0.2 * rng.normal(size=(years, countries))
    logs = sizes[year, i] + sizes[year, j] + X[FEATURES] @ [-0.9, 0.4, 0.25, -0.2]
    return X, rng.poisson(np.exp(logs) * rng.gamma(2, 0.5, len(X))).astype(float)


def compare(name, X, y):
    # pyfixest is given its fixed effects ready coded, which is its fastest form.
    table = X.assign(
        flow=y,
        origin=X.groupby(["exporter", "year"]).ngroup(),
        destination=X.groupby(["importer", "year"]).ngroup(),
    )
    formula = f"flow ~ {' + '.join(FEATURES)} | origin + destination"
    model = GravityOT(
        origin=["exporter", "year"], destination=["importer", "year"], cluster="pair"
    )
    fast, _ = best_time(lambda: model.fit(X, y), 5)
    slow, peer = best_time(
        lambda: pyfixest.fepois(formula, table, vcov={"CRV1": "pair"}), 5, 8
    )
    print(
        f"{name}, {len(X):,} rows: pyfixest {slow:.3f} s, GravityOT {fast:.3f} s, "
        f"{slow / fast:.1f}x; coefficients differ by "
        f"{np.abs(model.coef_ + peer.coef()).max():.0e}"
        f" and errors by {np.abs(model.stderr_ / peer.se() - 1).max():.3%}; "
        f"predict {best_time(lambda: model.predict(X.assign(colony=0)))[0]:.3f} s"
    )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="pyfixest")
    trade = fetch_trade()
    compare("warm-up", *generated(60, 2))
    compare("WTO", trade.data, trade.target)
    compare("generated", *generated(225, 20))
