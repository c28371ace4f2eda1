"""Any scikit-learn classifier, refitted to the labels that a transport gives."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn import clone

from skuot._typing import Array

_FOLDS = 3


def _scores(classifier: Any, rows: Array) -> Array:
    """Probabilities, or what stands for them in a classifier that has none."""
    if hasattr(classifier, "predict_proba"):
        return classifier.predict_proba(rows)
    if not hasattr(classifier, "decision_function"):
        return np.eye(len(classifier.classes_))[classifier.predict(rows)]
    margins = classifier.decision_function(rows)
    return softmax(np.c_[-margins, margins] if margins.ndim == 1 else margins, axis=1)


class Committee(NamedTuple):
    """Classifiers whose scores are averaged."""

    members: tuple[Any, ...]

    def predict_proba(self, rows: Array) -> Array:
        """A score for each row and class."""
        return np.mean([_scores(member, rows) for member in self.members], axis=0)


class CrossFitLearner:
    """Scores each row by a fit that did not see it. Rows come shuffled.

    The fit to the source alone keeps half of the say, because a refit to guessed labels
    also learns their mistakes.
    """

    def __init__(
        self, estimator: Any, source: Array, codes: Array, target: Array
    ) -> None:
        self._estimator, self._target = estimator, target
        self._source, self._codes = source, codes
        self.base = Committee((clone(estimator).fit(source, codes),))

    def _refit(self, labels: Array, kept: Array | slice) -> Any:
        rows = np.vstack([self._source, self._target[kept]])
        codes = np.r_[self._codes, labels[kept].argmax(axis=1)]
        return clone(self._estimator).fit(rows, codes)

    def fit(self, labels: Array) -> Committee:
        """The fit to the source, and to the target's rows with these probabilities."""
        return Committee((*self.base.members, self._refit(labels, slice(None))))

    def source_scores(self, count: int) -> Array:
        """The scores of the first source rows, from fits to the other folds."""
        codes = self._codes
        scores = np.empty((min(count, len(codes)), codes.max() + 1))
        for test in _folds(len(scores)):
            # Each fit must see every class.
            firsts = np.unique(codes, return_index=True)[1]
            kept = np.union1d(np.delete(np.arange(len(codes)), test), firsts)
            fitted = clone(self._estimator).fit(self._source[kept], codes[kept])
            scores[test] = _scores(fitted, self._source[test])
        return scores

    def target_scores(self, labels: Array) -> Array:
        """The scores of the target's rows, from fits to the source and other folds."""
        scores = np.empty_like(labels)
        for test in _folds(len(labels)):
            fitted = self._refit(labels, np.delete(np.arange(len(labels)), test))
            scores[test] = _scores(fitted, self._target[test])
        return (scores + self._first_scores) / 2

    @cached_property
    def _first_scores(self) -> Array:
        return self.base.predict_proba(self._target)


def _folds(n: int) -> list[Array]:
    return np.array_split(np.arange(n), min(_FOLDS, n))
