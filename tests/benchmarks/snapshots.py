"""The published time courses, and the protocol of their held-out cells."""

import numpy as np
import ot
from sklearn.model_selection import train_test_split

from skuot import datasets

# Each loader, and how many splits to average. The gene network is the noisiest.
REAL = {
    "gene network": ("fetch_gene_network", 20),
    "EMT": ("fetch_emt", 5),
    "embryoid body": ("fetch_embryoid", 3),
}


def load(name):
    cells = getattr(datasets, REAL[name][0])()
    return cells.data, cells.time


def distance(x, y, masses=None):
    """The exact W1."""
    a = [] if masses is None else masses / masses.sum()
    return ot.emd2(a, [], ot.dist(x, y, "euclidean"), numItermax=10**9)


def from_first(model, X, time):
    """The mean W1 at the later times, of the first snapshot moved and weighted."""
    path, masses = model.trajectory(X[time == 0]), model.mass(X[time == 0])
    return np.mean(
        [distance(path[t], X[time == t], masses[t]) for t in range(1, len(path))]
    )


def report_held_out(model, name):
    """Fit 60% of each snapshot. The floor is the W1 from those cells to the rest."""
    rows, (cells, times) = [], load(name)
    for seed in range(REAL[name][1]):
        X, test, time, when = train_test_split(
            cells, times, train_size=0.6, stratify=times, random_state=seed
        )
        model.fit(X, time)
        floor = np.mean(
            [distance(X[time == t], test[when == t]) for t in np.unique(time)[1:]]
        )
        last = model.trajectory(test[when == 0])[-1]
        weights = model.mass(test[when == 0])[-1]
        spread = (
            np.trace(np.cov(last.T, aweights=weights))
            / test[when == when.max()].var(axis=0).sum()
        )
        rows.append(
            (
                from_first(model, test, when),
                -model.score(test, when),
                floor,
                spread**0.5,
            )
        )
    first, step, floor, spread = np.mean(rows, axis=0)
    print(
        f"{name}: from the first time {first:.3f} ± {np.std(rows, axis=0)[0]:.3f}, "
        f"one step {step:.3f}, floor {floor:.3f}, "
        f"last spread over the cells' {spread:.2f}",
        flush=True,
    )
