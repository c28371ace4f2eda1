"""TimeCourseUOT's accuracy and cost. Run as ``python bench_time_course.py PART``.

The parts are held_out, sampling, all_cells, left_out, growth, large and peer. The last
needs moscot.
"""

import sys

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split
from snapshots import REAL, distance, from_first, load, report_held_out
from timing import best_time, peak_memory

from skuot import SinkhornUOT, TimeCourseUOT
from skuot.datasets import make_branching


def held_out():
    for name in REAL:
        report_held_out(TimeCourseUOT(), name)


def sampling():
    """The gene network's error with every position right, and each lineage's growth
    read from the fitted cells' shares."""
    (cells, times), errors = load("gene network"), []
    kinds = (cells.sum(axis=1) > 1).astype(int)
    for seed in range(REAL["gene network"][1]):
        train, test = train_test_split(
            np.arange(len(times)), train_size=0.6, stratify=times, random_state=seed
        )
        seen, new = (np.bincount(kinds[r[times[r] == 0]]) for r in (train, test))
        for t in range(1, 5):
            i, j = train[times[train] == t], test[times[test] == t]
            errors.append(distance(cells[i], cells[j], (new / seen)[kinds[i]]))
    print(f"gene network, from sampling alone: {np.mean(errors):.3f}")


def all_cells():
    for name in REAL:
        X, time = load(name)
        print(
            f"{name}: {from_first(TimeCourseUOT().fit(X, time), X, time):.3f}",
            flush=True,
        )


def left_out():
    """Fit without a time, then move all cells of the time before to it."""
    for name in "EMT", "embryoid body":
        (X, time), found = load(name), []
        for gap in range(1, int(time.max())):
            model = TimeCourseUOT().fit(X[time != gap], time[time != gap])
            start, span = X[time == gap - 1], [gap - 1, gap]
            moved, masses = model.trajectory(start, span)[1], model.mass(start, span)[1]
            found.append(distance(moved, X[time == gap], masses))
        print(name, np.round(found, 3), f"mean {np.mean(found):.4f}", flush=True)


def tree(seed, d=10, scatter=0.12):
    """Cells that divide and die one by one, in two lineages that each fork at time 1.5.

    Returns the cells, their times, their true rates and their lineages.
    """
    rng = np.random.default_rng(seed)
    births, deaths = rng.uniform(0, 0.8, 6), rng.uniform(0, 0.4, 6)
    headings = (
        np.linalg.qr(rng.normal(size=(d, 6))).Q.T * np.repeat([0.7, 2], [2, 4])[:, None]
    )
    kind = np.arange(600) % 2
    path, x, snapshots = 2 * headings[kind], scatter * rng.normal(size=(600, d)), []
    for tick in range(81):
        if tick % 20 == 0:
            snapshots.append(
                (path + x, np.full(len(x), tick / 20), (births - deaths)[kind], kind)
            )
        if tick == 30:
            kind = 2 + 2 * kind + rng.integers(2, size=len(kind))
        born, dead = (
            rng.random((2, len(x))) < np.array([births[kind], deaths[kind]]) / 20
        )
        path, x, kind = (np.repeat(a, 1 + born - dead, axis=0) for a in (path, x, kind))
        path = path + headings[kind] / 20
        x = 0.95 * x + scatter * np.sqrt(1 - 0.95**2) * rng.normal(size=x.shape)
    return map(np.concatenate, zip(*snapshots, strict=True))


def growth():
    """With a flat prior, on the steps that have no fork, and then on all."""
    for scatter in 0.12, 0.25, 0.4:
        rows = []
        for seed in range(20, 30):
            X, time, truth, kind = tree(seed, scatter=scatter)
            model = TimeCourseUOT(use_counts=True).fit(X, time)
            parts = np.isin(time, [0, 2, 3]), time < 4
            found = [np.corrcoef(model.growth_[p], truth[p])[0, 1] for p in parts]
            rows.append([*found, np.diag(model.transitions(kind, 2, 4)).mean()])
        print(
            f"scatter {scatter}: correlations, right lineage",
            np.mean(rows, axis=0).round(3),
            flush=True,
        )


def large():
    cells = make_branching(20_000, n_features=30, random_state=0)
    TimeCourseUOT().fit(cells.data[::20], cells.time[::20])
    seconds, model = best_time(lambda: TimeCourseUOT().fit(cells.data, cells.time), 1)
    query = best_time(lambda: model.transitions(cells.cell_type, 0, 4), 1)[0]
    print(
        f"fit {seconds:.1f} s, transitions {query:.1f} s, peak {peak_memory():.0f} MB"
    )


def peer(n=3000, epsilon=0.1, tau=0.95):
    """A fit and one table of transitions, each timed on its second run."""
    from anndata import AnnData
    from moscot.problems.time import TemporalProblem

    cells = make_branching(n, n_features=30, random_state=0)
    labels = pd.DataFrame(
        {"time": cells.time, "type": cells.cell_type},
        index=np.arange(5 * n).astype(str),
    )
    data = AnnData(cells.data, labels.astype("category"), obsm={"pca": cells.data})

    def theirs():
        problem = TemporalProblem(data).prepare("time", joint_attr="pca")
        problem = problem.solve(epsilon=epsilon, tau_a=tau, scale_cost=1.0)
        return problem.cell_transition(
            1.0, 4.0, "type", "type", forward=True, key_added=None
        )

    def ours(transport):
        model = TimeCourseUOT(transport).fit(cells.data, cells.time)
        return model.transitions(cells.cell_type, 1, 4)

    # Its cost is twice ours, and its tau is rho / (rho + epsilon).
    matched = SinkhornUOT(
        epsilon / 2, rho=(epsilon / 2 * tau / (1 - tau), np.inf), debias=False, tol=1e-3
    )
    calls = {
        "moscot": theirs,
        "matched": lambda: ours(matched),
        "default": lambda: ours(None),
    }
    tables = {}
    for name, call in calls.items():
        first, tables[name] = best_time(call, 1)
        print(f"{name}: {best_time(call, 1)[0]:.2f} s, after {first:.2f} s", flush=True)
    print(
        "largest difference:",
        (tables["matched"] - tables["moscot"]).abs().max(axis=None),
    )


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
