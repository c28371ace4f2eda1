"""The shift and the change of scale from a labelled sample to an unlabelled one."""

from typing import NamedTuple

import numpy as np
from scipy.stats import entropy

from skuot._typing import Array
from skuot.pairwise import nearest
from skuot.tasks.translation import Clusters, cluster, find_shift

_FEWEST_ROWS, _CLASS_ROWS, _TARGET_ROWS = 20, 500, 2000
_CENTRES, _STEPS = 60, 8
# A richer model must lower the cost to this share of a simpler one's.
_CLEARLY = 0.9


class _Fit(NamedTuple):
    """target ≈ shift + scale × the centre that ``match`` names."""

    shift: Array
    scale: float
    match: Array
    misses: Array

    @property
    def cost(self) -> float:
        return float((self.misses**2).sum(axis=1).mean())


def _fit(target: Array, centres: Array, shift: Array, scale: float = 1.0) -> _Fit:
    match = nearest((target - shift) / scale, centres)
    return _Fit(shift, scale, match, target - shift - scale * centres[match])


def _refine(target: Array, centres: Array, fit: _Fit, rescale: bool) -> _Fit:
    for _ in range(_STEPS):
        mean, scale = centres[fit.match].mean(axis=0), fit.scale
        matched = centres[fit.match] - mean
        if rescale and np.ptp(fit.match) and (along := (matched * target).sum()) > 0:
            scale = along / (matched**2).sum()
        fit = _fit(target, centres, target.mean(axis=0) - scale * mean, scale)
    return fit


def find_similarity(
    source: Array, codes: Array, target: Array, rng: np.random.RandomState
) -> tuple[Array, float]:
    """A shift and a scale with target ≈ shift + scale × source. Rows come shuffled.

    They are 0 and 1 unless the target clearly misses the source's classes, and they
    clearly mend that. The classes' shares may differ.
    """
    zero, target = np.zeros(source.shape[1]), target[:_TARGET_ROWS]
    if len(target) < _FEWEST_ROWS or not source.var(axis=0).any():
        return zero, 1.0
    origin, (classes, counts) = source.mean(axis=0), np.unique_counts(codes)
    parts = [source[codes == k][:_CLASS_ROWS] - origin for k in classes]
    sketches = [cluster(rows, max(_CENTRES // len(parts), 1), rng) for rows in parts]
    centres = np.vstack([sketch.centres for sketch in sketches])
    target = target - origin

    own, unmoved = _fit(np.vstack(parts), centres, zero), _fit(target, centres, zero)
    totals = np.bincount(own.match, (own.misses**2).sum(axis=1), len(centres))
    usual = totals / np.maximum(np.bincount(own.match, minlength=len(centres)), 1)
    margin = (1 + 3 / np.sqrt(len(target))) / _CLEARLY
    if unmoved.cost <= margin * usual[unmoved.match].mean():
        return zero, 1.0

    shares = [n * sketch.shares for n, sketch in zip(counts, sketches, strict=True)]
    fixed = Clusters(centres, np.concatenate(shares) / len(source))
    mean = target.mean(axis=0)
    starts = mean, find_shift(cluster(target, _CENTRES, rng), fixed)
    fits = [_refine(target, centres, _fit(target, centres, s), False) for s in starts]
    best, scale = min(fits, key=lambda fit: fit.cost), 1.0
    if spread := target.var(axis=0).sum():
        start = _fit(target, centres, mean, np.sqrt(spread / source.var(axis=0).sum()))
        scaled = _refine(target, centres, start, True)
        # Any sample is nearer to more centres, the more so in few dimensions.
        variances = np.linalg.svdvals(own.misses[:: len(own.misses) // 500 + 1]) ** 2
        rate = 2 * ((variances / (variances.sum() or 1.0)) ** 2).sum()
        used = [entropy(np.bincount(fit.match)) for fit in (best, scaled)]
        if scaled.cost * np.exp(rate * (used[1] - used[0])) < _CLEARLY * best.cost:
            # Regression shrinks the scale by all that the centres do not explain.
            expected = centres[scaled.match].var(axis=0).sum()
            expected += usual[scaled.match].mean()
            best, scale = scaled, float(np.sqrt(spread / expected)) if expected else 1.0
    if margin * best.cost >= unmoved.cost:
        return zero, 1.0
    matched = origin + centres[best.match].mean(axis=0)
    return origin + mean - scale * matched, scale
