"""InverseJKO's accuracy. Run as ``python bench_inverse_jko.py PART``.

The parts are recovery, growth, sparse, varying, static, left_out and cost.
"""

import sys

import numpy as np
import ot
from sklearn.model_selection import GridSearchCV, train_test_split
from timing import best_time, peak_memory

from skuot import InverseJKO
from skuot.datasets import fetch_embryoid, make_gradient_flow
from skuot.model_selection import SnapshotKFold

GRID = {"alpha": [1e-2, 1e-3, 1e-4, 1e-5], "epsilon": [0.1, 0.25]}
TERMS = {
    "quadratic": [[1, 0], [2, 0], [1, 1], [0, 2]],
    "double-well": [[2, 0], [0, 2], [4, 0]],
}


def error(model, n, potential, seed):
    """Of the gradient in relative L2, at the points of all but the first snapshot."""
    X, time, gradient = make_gradient_flow(n, potential=potential, random_state=seed)
    miss = (model.fit(X, time).potential_gradient(X) - gradient)[time > 0]
    return np.linalg.norm(miss) / np.linalg.norm(gradient[time > 0])


def recovery():
    for potential in TERMS:
        errors = [error(InverseJKO(), 2000, potential, seed) for seed in range(10, 20)]
        print(
            potential,
            f"mean {np.mean(errors):.3f}",
            np.sort(errors).round(3),
            flush=True,
        )


def growth():
    for potential in TERMS:
        for n in 500, 8000:
            errors = [error(InverseJKO(), n, potential, seed) for seed in (10, 11)]
            print(potential, n, np.round(errors, 3), flush=True)


def sparse():
    model = InverseJKO(basis="polynomial", penalty="l1")
    for potential, terms in TERMS.items():
        rows = []
        for seed in range(10, 20):
            miss, found = (
                error(model, 2000, potential, seed),
                model.powers_[model.coef_ != 0].tolist(),
            )
            rows.append(
                (found == terms, all(term in found for term in terms), len(found), miss)
            )
        print(
            potential, "exact, all found, terms, error:", np.mean(rows, axis=0).round(3)
        )


def splits():
    cells = fetch_embryoid()
    for seed in range(5):
        yield train_test_split(
            cells.data,
            cells.time,
            train_size=0.6,
            stratify=cells.time,
            random_state=seed,
        )


def tuned(time_varying):
    scores = []
    for X, test, time, test_time in splits():
        model = InverseJKO(bandwidth=1.5, time_varying=time_varying)
        search = GridSearchCV(model, GRID, cv=[next(SnapshotKFold(4).split(X, time))])
        scores.append(-search.fit(X, time).score(test, test_time))
        print(search.best_params_, f"{scores[-1]:.3f}", flush=True)
    print(f"one-step W1 {np.mean(scores):.3f} ± {np.std(scores):.3f}")


def varying():
    tuned(True)


def static():
    tuned(False)


def left_out():
    """Fit without a time, then move the test cells of the time before to it."""
    X, test, time, test_time = next(splits())
    for gap in 1, 2, 3:
        start, goal = test[test_time == gap - 1], test[test_time == gap]
        guesses = {"still": start}
        for name, alpha in ("varying", 1e-4), ("static", 1e-3):
            model = InverseJKO(
                alpha, bandwidth=1.5, epsilon=0.25, time_varying=name == "varying"
            )
            model.fit(X[time != gap], time[time != gap])
            guesses[name] = model.trajectory(start, [gap - 1, gap])[1]
        for name, guess in guesses.items():
            distance = ot.emd2([], [], ot.dist(guess, goal, "euclidean"), 1, 10**8)
            print(f"time {gap}, {name}: {distance:.3f}", flush=True)


def cost():
    X, test, time, test_time = next(splits())
    InverseJKO().fit(X[:200], time[:200])
    for options in {"alpha": 1e-4, "bandwidth": 1.5, "epsilon": 0.25}, {}:
        for time_varying in True, False:
            model = InverseJKO(time_varying=time_varying, **options)
            seconds = best_time(lambda: model.fit(X, time), 1)[0]  # noqa: B023
            print(
                model,
                f"{seconds:.1f} s, W1 {-model.score(test, test_time):.3f}",
                flush=True,
            )
    print(f"peak {peak_memory():.0f} MB")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
