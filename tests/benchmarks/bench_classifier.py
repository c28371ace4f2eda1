"""TransportClassifier's accuracy, beside its base classifier and the same rounds alone.

From the repository's root: python -m tests.benchmarks.bench_classifier [part ...]
"""

import sys
import time
from itertools import permutations
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy import ndimage
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import normalize, scale

from skuot import SinkhornUOT, TransportClassifier
from skuot.datasets import fetch_cytometry, fetch_office_caltech

# The pairs on which the defaults were chosen.
TUNING = [
    ("amazon", "webcam"),
    ("caltech", "amazon"),
    ("webcam", "dslr"),
    ("dslr", "caltech"),
]


def adapt(source, labels, target, **parameters):
    """The classes given to the target's rows."""
    X, y = np.vstack([source, target]), np.r_[labels, np.full(len(target), -1)]
    return TransportClassifier(**parameters).fit(X, y).transduction_[len(source) :]


def adapt_without_transport(source, labels, target):
    """The same rounds, in which each row just follows its own scores."""
    free = SinkhornUOT(0.4, rho=(np.inf, 1e-6), debias=False)
    even = np.ones(len(np.unique(labels)))
    name = "skuot.estimators.transport_classifier.class_weights"
    with patch(name, return_value=even):
        return adapt(source, labels, target, transport=free)


def compare(source, labels, target, truth):
    guesses = {
        "base": TransportClassifier().fit(source, labels).predict(target),
        "no transport": adapt_without_transport(source, labels, target),
        "default": adapt(source, labels, target),
    }
    return {name: 100 * np.mean(guess == truth) for name, guess in guesses.items()}


def office_domains():
    office = fetch_office_caltech()
    rows = normalize(office.data, "l1")
    masks = {str(name): office.domain == name for name in np.unique(office.domain)}
    return {name: (scale(rows[m]), office.labels[m]) for name, m in masks.items()}


def thin(rows, labels, kind):
    """The sample with half of its classes missing, or with shares from 1 to 1/10."""
    rng = np.random.default_rng(0)
    classes, codes = np.unique(labels, return_inverse=True)
    rank = rng.permutation(len(classes)) / (len(classes) - 1)
    chance = {"whole": 1 + 0 * rank, "uneven": 0.1**rank, "half": rank < 0.5}[kind]
    kept = rng.random(len(rows)) < chance[codes]
    return rows[kept], labels[kept]


def office():
    domains, results = office_domains(), {}
    for source, target in permutations(domains, 2):
        part = "tuning" if (source, target) in TUNING else "other"
        both = domains[source], domains[target]
        for name, samples in {
            "as published": both,
            "uneven source": (thin(*both[0], "uneven"), both[1]),
            "uneven target": (both[0], thin(*both[1], "uneven")),
            "half missing": (both[0], thin(*both[1], "half")),
        }.items():
            results[name, part, source, target] = compare(*samples[0], *samples[1])
    table = pd.DataFrame(results).T
    print(table.loc["as published"].groupby(level=0).mean().round(1))
    return table.groupby(level=0).mean()


def cytometry():
    cells, results = fetch_cytometry(), {}
    labs = {
        "Yale": (cells.source, cells.source_labels),
        "Stanford": (cells.target, cells.target_labels),
    }
    for pair in permutations(labs):
        (source, labels), (target, truth) = (labs[name] for name in pair)
        neighbours = KNeighborsClassifier(15).fit(source - source.mean(axis=0), labels)
        start = time.perf_counter()
        guesses = {"default": adapt(source, labels, target)}
        print(f"{' to '.join(pair)}: {time.perf_counter() - start:.1f} s")
        guesses["15 neighbours, centred"] = neighbours.predict(
            target - target.mean(axis=0)
        )
        guesses["15 neighbours"] = neighbours.predict(target - source.mean(axis=0))
        guesses["base"] = TransportClassifier().fit(source, labels).predict(target)
        for name, guess in guesses.items():
            results[*pair, name] = {
                "accuracy": 100 * np.mean(guess == truth),
                "balanced": 100 * balanced_accuracy_score(truth, guess),
            }
    return pd.DataFrame(results).T


def halves(X, y):
    source, target, labels, truth = train_test_split(
        X, y, test_size=0.5, random_state=0, stratify=y
    )
    return source, labels, target, truth


def no_shift():
    cancer, wine = datasets.load_breast_cancer(), datasets.load_wine()
    cells = fetch_cytometry()
    problems = {
        "digits": datasets.load_digits(return_X_y=True),
        "breast cancer": (scale(cancer.data), cancer.target),
        "wine": (scale(wine.data), wine.target),
        "iris": datasets.load_iris(return_X_y=True),
        "circles": datasets.make_circles(1000, noise=0.1, factor=0.6, random_state=0),
        "rare class": datasets.make_classification(
            3000, n_informative=5, weights=[0.93], random_state=0
        ),
        "cytometry": (cells.source[::5], cells.source_labels[::5]),
        "amazon": office_domains()["amazon"],
        "caltech": office_domains()["caltech"],
    }
    results, logistic = {}, LogisticRegression(max_iter=1000)
    for name, (X, y) in problems.items():
        source, labels, target, truth = halves(X / X.std(), y)
        guess = adapt(source, labels, target, estimator=logistic)
        results[name] = compare(source, labels, target, truth) | {
            "logistic": 100 * logistic.fit(source, labels).score(target, truth),
            "adapted logistic": 100 * np.mean(guess == truth),
        }
    return pd.DataFrame(results).T


def digits():
    """Altered digits, as pixels and in the last layer of a network of the source's."""
    source, labels, target, truth = halves(*datasets.load_digits(return_X_y=True))
    network = MLPClassifier((256, 256), random_state=0).fit(source, labels)

    def hidden(rows):
        for weights, bias in zip(network.coefs_[:2], network.intercepts_, strict=False):
            rows = np.maximum(rows @ weights + bias, 0)
        return rows

    images, results = target.reshape(-1, 8, 8), {}
    noise = np.random.default_rng(0).normal(0, 3, images.shape)
    shear = [[1, 0, 0], [0, 1, 0], [0, 0.3, 1]]
    # The defaults were chosen on other changes: a rotation, a shift and a blur.
    changes = {
        "sheared": ndimage.affine_transform(images, shear, (0, 0, -1), order=1),
        "thickened": ndimage.grey_dilation(images, (1, 1, 2)),
        "faint and noisy": 0.6 * images + noise,
    }
    for change, altered in changes.items():
        for kind in "whole", "uneven", "half":
            rows, classes = thin(altered.reshape(-1, 64), truth, kind)
            results["pixels", kind, change] = compare(source, labels, rows, classes)
            results["network", kind, change] = compare(
                hidden(source), labels, hidden(rows), classes
            )
    return pd.DataFrame(results).T.groupby(level=[0, 1]).mean()


if __name__ == "__main__":
    for part in office, cytometry, no_shift, digits:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(f"{part.__name__}\n{part().round(1).to_string()}\n", flush=True)
