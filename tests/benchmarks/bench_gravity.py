"""GravityOT beside fereg and pyfixest, clustered errors included.

Name the parts to run: guide and million (the default), pyfixest, memory, search.
"""

import sys
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV, KFold
from timing import best_time, peak_memory

from skuot import GravityOT, GravityOTCV
from skuot.datasets import fetch_trade_agreements

SIDES = {"origin": ["exporter", "year"], "destination": ["importer", "year"]}
GEOGRAPHY = ["log_distance", "contiguous", "common_language", "colony"]
LAGS = ["rta", "rta_lag4", "rta_lag8", "rta_lag12"]


def generated(countries, years, domestic=False, seed=0):
    """A shuffled panel with unequal countries, overdispersed flows and many zeros."""
    rng = np.random.default_rng(seed)
    rows = np.indices((years, countries, countries), np.int32).reshape(3, -1)
    rows = rows[:, domestic | (rows[1] != rows[2])]
    year, i, j = rows[:, rng.permutation(rows.shape[1])]
    places, languages = rng.random((countries, 2)), rng.integers(0, 12, countries)
    distance = (np.linalg.norm(places[:, None] - places, axis=2) + 0.01)[i, j]
    names = pd.array([f"C{k}" for k in range(countries)], dtype="str")
    pair = np.minimum(i, j) * countries + np.maximum(i, j)
    X = pd.DataFrame({"exporter": names[i], "importer": names[j], "year": year}).assign(
        pair=pair,
        log_distance=np.log(distance),
        contiguous=distance < 0.07,
        common_language=languages[i] == languages[j],
        colony=(i * j) % 53 == 1,
        rta=(rng.integers(-years, 4 * years, countries**2)[pair] < year) & (i != j),
    )
    sizes = 1.5 * rng.normal(size=countries) + 0.2 * rng.normal(size=(years, countries))
    logs = sizes[year, i] + sizes[year, j] + 5.0 * (i == j)
    for name, slope in zip(
        [*GEOGRAPHY, "rta"], [-0.9, 0.4, 0.25, -0.2, 0.3], strict=True
    ):
        logs += slope * X[name].to_numpy()
    return X, rng.poisson(np.exp(logs) * rng.gamma(2, 0.5, len(X))).astype(float)


def compare(peer, name, X, y, features, effects=None):
    # The peer is given numbers, and its effects ready coded, which is its fastest form.
    table = X[["pair"]].assign(
        flow=y,
        origin=X.groupby(["exporter", "year"]).ngroup(),
        destination=X.groupby(["importer", "year"]).ngroup(),
        **X[features].astype(float),
    )
    formula = f"flow ~ {' + '.join(features)} | origin + destination"
    formula += " + pair" * bool(effects)
    model = GravityOT(**SIDES, features=features, effects=effects, cluster="pair")
    ours = partial(model.fit, X, y)
    theirs = partial(peer.fepois, formula, table, vcov={"CRV1": "pair"})
    # Taking turns exposes both to the same state of the machine.
    rounds = [[best_time(call, 10, 0.4) for call in (ours, theirs)] for _ in range(4)]
    fast, slow = (min(time for time, _ in own) for own in zip(*rounds, strict=True))
    fit, changed = rounds[0][1][1], X.assign(rta=0)
    print(
        f"{name}, {len(X):,} rows: {peer.__name__} {slow:.3f} s, "
        f"GravityOT {fast:.4f} s, {slow / fast:.1f}x; coefficients differ by "
        f"{np.abs(model.coef_ + fit.coef()).max():.0e} and errors by "
        f"{np.abs(model.stderr_ / fit.se() - 1).max():.2%}; "
        f"predict {best_time(lambda: model.predict(changed))[0]:.3f} s"
    )


def guide(peer="fereg"):
    run, trade = partial(compare, __import__(peer)), fetch_trade_agreements()
    X, y = trade.data, trade.target
    borders = {f"b{t}": X.international * (X.year == t) for t in range(1986, 2006, 4)}
    abroad = X.international == 1
    run("column 2", X[abroad], y[abroad], [*GEOGRAPHY, "rta"])
    run("column 4", X, y, ["rta"], "pair")
    run("column 6", X, y, LAGS, "pair")
    run("column 7", X.assign(**borders), y, [*LAGS, *borders], "pair")


def million(peer="fereg"):
    run, (X, y) = partial(compare, __import__(peer)), generated(225, 20, seed=1)
    run("two sets", X, y, [*GEOGRAPHY, "rta"])
    run("three sets", X, y, ["rta"], "pair")
    run("three sets, domestic flows", *generated(225, 20, True, 1), ["rta"], "pair")


def pyfixest():
    guide("pyfixest")


def memory():
    X, y = generated(500, 40, domestic=True)
    print(f"{len(X):,} rows: {peak_memory():,.0f} MB to generate")
    for features, effects in (["rta"], "pair"), ([*GEOGRAPHY, "rta"], None):
        start = time.perf_counter()
        GravityOT(**SIDES, features=features, effects=effects, cluster="pair").fit(X, y)
        print(
            f"{2 + bool(effects)} sets: {time.perf_counter() - start:.1f} s, and "
            f"{peak_memory():,.0f} MB for the whole process"
        )


def search():
    trade, rng = fetch_trade_agreements(domestic=False), np.random.default_rng(0)
    X, y = trade.data, trade.target
    noise = {f"noise{k}": rng.normal(size=len(X)) for k in range(20)}
    X, options = X.assign(**noise), SIDES | {"features": [*GEOGRAPHY, *LAGS, *noise]}
    fast, model = best_time(lambda: GravityOTCV(**options).fit(X, y))
    cv = KFold(5, shuffle=True, random_state=0)
    grid = GridSearchCV(GravityOT(**options), {"alpha": model.alphas_}, cv=cv)
    slow, _ = best_time(lambda: grid.fit(X, y), 1)
    print(
        f"GravityOTCV {fast:.2f} s, alpha {model.alpha_:.2g}; "
        f"GridSearchCV {slow:.1f} s, alpha {grid.best_params_['alpha']:.2g}; "
        f"the largest false coefficient is {np.abs(model.coef_[8:]).max():.3f}"
    )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="pyfixest|fereg")
    for part in sys.argv[1:] or ["guide", "million"]:
        globals()[part]()
