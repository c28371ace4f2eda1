"""BatchAligner beside harmonypy.

From the repository's root: python -m tests.benchmarks.bench_aligner [part ...]

Mixing is the share of a cell's 30 neighbours from other batches, over that share among
all cells of its type: 1 is ideal. Structure is the share of its 30 neighbours within
its batch that it keeps. Purity is the share of its 30 neighbours that have its type.
"""

import sys
import time
from functools import partial

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.preprocessing import normalize

from skuot import BatchAligner, SinkhornUOT
from skuot.datasets import fetch_blood_cells, fetch_cell_lines, fetch_cytometry
from tests.benchmarks.isolation import isolated
from tests.benchmarks.timing import peak_memory


def harmony(X, batch):
    import harmonypy

    table = pd.DataFrame({"batch": batch.astype(str)})
    return harmonypy.run_harmony(X, table, "batch", verbose=False).Z_corr


METHODS = {
    "untouched": lambda X, batch: X,
    "harmonypy": harmony,
    "BatchAligner": lambda X, batch: BatchAligner().fit_transform(X, batch),
}


def neighbours(X):
    return NearestNeighbors(n_neighbors=30).fit(X).kneighbors(return_distance=False)


def measures(X, aligned, batch, types=None):
    near, kept = neighbours(aligned), []
    for label in np.unique(batch):
        before, after = (neighbours(rows[batch == label]) for rows in (X, aligned))
        kept.append((before[:, :, None] == after[:, None]).any(axis=2).mean())
    cells = pd.DataFrame({"batch": batch, "type": 0 if types is None else types})
    own = cells.groupby(["type", "batch"]).type.transform("size")
    ideal = 1 - (own / cells.groupby("type").type.transform("size")).mean()
    found = {
        "mixing": (batch[near] != batch[:, None]).mean() / ideal,
        "structure": np.mean(kept),
    }
    if types is not None:
        found["purity"] = (types[near] == types[:, None]).mean()
    return found


def cell_line_measures(cells, aligned):
    """The accuracy on the pure batches, and their neighbours from the mixed one."""
    mixed = cells.batch == "half"
    classifier = KNeighborsClassifier(15).fit(aligned[mixed], cells.cell_type[mixed])
    return {
        "accuracy": classifier.score(aligned[~mixed], cells.cell_type[~mixed]),
        "from mixed": mixed[neighbours(aligned)[~mixed]].mean(),
    }


def blood_components():
    cells = fetch_blood_cells()
    logs = np.log1p(1e4 * normalize(cells.counts, "l1").toarray())
    variable = logs[:, np.argsort(-logs.var(axis=0))[:1000]]
    return PCA(50, random_state=0).fit_transform(variable), cells.batch


def real():
    lines, labs, results = fetch_cell_lines(), fetch_cytometry(), {}
    stacked = np.vstack([labs.source[::10], labs.target[::10]])
    problems = {
        "cell lines": (lines.data, lines.batch, lines.cell_type),
        "blood cells": (*blood_components(), None),
        "cytometry": (
            stacked,
            1 * (np.arange(len(stacked)) >= len(labs.source[::10])),
            np.r_[labs.source_labels[::10], labs.target_labels[::10]],
        ),
    }
    for problem, (X, batch, types) in problems.items():
        for name, method in METHODS.items():
            aligned = method(X, batch)
            results[problem, name] = measures(X, aligned, batch, types)
            if problem == "cell lines":
                results[problem, name] |= cell_line_measures(lines, aligned)
    return pd.DataFrame(results).T


def make_batches(n_batches, n, d, seed, effect=0.4, n_types=6):
    """Rows, their batches and types, and the rows without the batches' effects.

    A batch lacks a third of the types, and has the rest in uneven shares. Its effect is
    a shift, ``effect`` times the types' spread, plus 0.4 of that for each type.
    """
    rng = np.random.default_rng(seed)
    size = 8 / np.sqrt(min(d, 10))
    decay = np.minimum(1, 5 / np.arange(1, d + 1))
    centres = size * decay * rng.normal(size=(n_types, d))
    widths = rng.uniform(0.6, 1.3, (n_types, d)) * np.sqrt(decay)
    batch, types = np.repeat(np.arange(n_batches), n), []
    for _ in range(n_batches):
        present = rng.permutation(n_types)[n_types // 3 :]
        types.append(rng.choice(present, n, p=rng.dirichlet([2] * len(present))))
    types = np.concatenate(types)
    clean = centres[types] + widths[types] * rng.normal(size=(len(types), d))
    effects = rng.normal(size=(n_batches, 1, d))
    effects = effects + 0.4 * rng.normal(size=(n_batches, n_types, d))
    return clean + effect * size * decay * effects[batch, types], batch, types, clean


def effect_left(X, aligned, types, clean):
    """The root mean square of the effect that is left, over that of the whole effect.

    What all batches of a type have in common is no batch effect.
    """
    errors = (pd.DataFrame(rows - clean) for rows in (aligned, X))
    left, whole = (
        np.linalg.norm(error - error.groupby(types).transform("mean"))
        for error in errors
    )
    return left / whole


def generated(seeds=range(100, 105)):
    """The defaults were chosen on seeds 0 to 4."""
    results = {}
    for shape in (
        (2, 1000, 20, 0.4),
        (5, 600, 30, 0.4),
        (5, 600, 30, 1),
        (4, 600, 5, 0.2),
    ):
        for seed in seeds:
            X, batch, types, clean = make_batches(*shape[:3], seed, shape[3])
            for name, method in METHODS.items():
                aligned = method(X, batch)
                results[str(shape), name, seed] = measures(X, aligned, batch, types) | {
                    "effect left": effect_left(X, aligned, types, clean)
                }
    return pd.DataFrame(results).T.groupby(level=[0, 1], sort=False).mean()


def make_groups(n, d, rng):
    """Three groups that differ in mean, spread and skew."""
    group = rng.integers(3, size=n)
    X = rng.gamma(np.array([2, 5, 20])[group, None], size=(n, d))
    X = (X - X.mean(axis=0)) / np.array([1, 2, 8])[group, None]
    return X + 0.3 * group[:, None] * X[:, :1], group


def fairness():
    """The accuracy with which boosted trees recover the group. Chance is 1/3."""
    results, rng = {}, np.random.default_rng(0)
    for d in 2, 5, 20:
        train, test = make_groups(4500, d, rng), make_groups(4500, d, rng)
        aligner = BatchAligner(SinkhornUOT()).fit(*train)
        results[d] = {
            name: cross_val_score(HistGradientBoostingClassifier(), X, y, cv=3).mean()
            for name, (X, y) in {
                "untouched": test,
                "fitted rows": (aligner.transform(*train), train[1]),
                "new rows": (aligner.transform(*test), test[1]),
            }.items()
        }
    return pd.DataFrame(results).T


def _timed(method, n_batches):
    X, batch = make_batches(n_batches, 5000, 50, 100, n_types=12)[:2]
    start = time.perf_counter()
    method(X, batch)
    yield time.perf_counter() - start, peak_memory()


def speed():
    """Batches of 5,000 × 50. The memory is the whole process's."""
    results = {}
    BatchAligner().fit_transform(*make_batches(2, 5000, 50, 0)[:2])
    for n_batches in 5, 10, 20, 40:
        for name in "harmonypy", "BatchAligner":
            [found] = isolated(partial(_timed, METHODS[name], n_batches), 600)
            results[n_batches, name] = dict(zip(("s", "MB"), found, strict=True))
    return pd.DataFrame(results).T


if __name__ == "__main__":
    # Timings come first, while the process is small and has started no threads.
    for part in speed, real, generated, fairness:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(f"{part.__name__}\n{part().round(3).to_string()}\n", flush=True)
