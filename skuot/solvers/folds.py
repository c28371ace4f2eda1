"""Hold out part of a weighted sample, and estimate a mean on it."""

from typing import Any, NamedTuple

import numpy as np

from skuot._sample import Sample, deal, effective_size
from skuot._typing import Array
from skuot.solvers.problem import Side

# Without a point of more than this share, the rest would be another law.
_HEAVY = 0.06
# With this share, a point seen once for each fold is a value that new rows will take
# too.
_ATOM = 0.02


class Part(NamedTuple):
    """Some rows of a sample, and how much of each."""

    rows: Array
    portions: Array

    @classmethod
    def holding(cls, portions: Array) -> "Part":
        """From a portion for every row."""
        return cls(np.flatnonzero(portions), portions[portions > 0])

    def of(self, weights: Array) -> Array:
        """This part's weights, scaled to the sum of them all."""
        own = weights[self.rows] * self.portions
        return own * (weights.sum() / own.sum())

    def side(self, whole: Side) -> Side:
        """This part as a sample of the whole one's mass."""
        return whole.take(self.rows, self.of(whole.weights))


def split(
    weights: Array, dealt: Array, count: int, repeats: float
) -> list[tuple[Part, Part]]:
    """The training and held-out part of each fold that ``dealt`` numbers rows with.

    Heavy points are shared among the folds, as are all if they are fewer than those.
    """
    shares = weights / weights.sum()
    if repeats >= 2:
        heavy = shares > max(_ATOM, count / repeats / effective_size(weights))
    else:  # In a small sample every share is large.
        heavy = shares > max(_HEAVY, 3 / len(weights))
    heavy |= len(weights) < count
    held = (np.where(heavy, 1 / count, dealt == k) for k in range(count))
    return [(Part.holding(1 - portions), Part.holding(portions)) for portions in held]


def shuffled_split(
    sample: Sample | Side, count: int, rng: Any
) -> list[tuple[Part, Part]]:
    """Random folds, which depend on neither the points' order nor the axes."""
    return split(
        sample.weights,
        deal(sample.points, sample.weights, count, rng),
        count,
        sample.repeats,
    )


def _kept(weights: Array) -> float:
    """The share of their spread that terms keep about their own mean."""
    return float(np.sqrt(max(1 - 1 / effective_size(weights), 0.1)))


class HeldOutMean(NamedTuple):
    """A sum of weighted means over held-out points."""

    value: float
    deviations: Array
    """Each point's part in the sampling error of the value."""

    @classmethod
    def of(cls, *samples: tuple[Array, Array]) -> "HeldOutMean":
        """From the terms and the weights of each mean."""
        means = [
            float((terms * weights).sum() / weights.sum()) for terms, weights in samples
        ]
        deviations = [
            (terms - mean) * weights / weights.sum() / _kept(weights)
            for (terms, weights), mean in zip(samples, means, strict=True)
        ]
        return cls(sum(means), np.concatenate(deviations))

    def noise(self, other: "HeldOutMean") -> float:
        """The standard error of the difference from an estimate on the same points."""
        return float(np.linalg.norm(self.deviations - other.deviations))


def standard_errors(usual: float, size: float) -> float:
    """How many make a difference clear. Few points have heavy tails, and need more."""
    return usual * (1 + 10 / size)
