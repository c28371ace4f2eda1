"""Turn a ``cv`` argument into parts of the two samples' distinct points."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from skuot._sample import Sample
from skuot._typing import Array
from skuot._validation import check_domain
from skuot.estimators._input.misuse import check_fold
from skuot.model_selection import DomainKFold
from skuot.solvers.folds import Part, shuffled_split

Splits = list[tuple[Part, Part]]
"""One sample's training and held-out part in each fold."""


def read_splits(
    cv: Any, source: Sample, target: Sample, sample_domain: Any, drawn: bool, rng: Any
) -> tuple[Splits, Splits]:
    """The source's and the target's. A ``drawn`` target has no rows of the caller's."""
    if isinstance(cv, Integral):
        return shuffled_split(source, int(cv), rng), shuffled_split(
            target, int(cv), rng
        )
    cv, n, m = check_cv(cv), len(source.merge.index), len(target.merge.index)
    if sample_domain is not None:
        is_source = check_domain(sample_domain, n + m)
        domains = (
            {"sample_domain": sample_domain} if isinstance(cv, DomainKFold) else {}
        )
        masks = list(_masks(cv, n + m, **domains))
        return (
            _parts(source, [pair[:, is_source] for pair in masks]),
            _parts(target, [pair[:, ~is_source] for pair in masks]),
        )
    masks = list(_masks(cv, n))
    if drawn:
        return _parts(source, masks), shuffled_split(target, max(len(masks), 2), rng)[
            : len(masks)
        ]
    if n != m:
        raise ValueError(
            f"A splitter divides X and y alike, but they have {n} and {m} rows. Give "
            "cv as a number, or stack the samples and pass sample_domain."
        )
    rows = {
        "X": source.points[source.merge.index],
        "y": target.points[target.merge.index],
    }
    check_fold(np.flatnonzero(masks[0][1]) if masks else np.empty(0), rows)
    return _parts(source, masks), _parts(target, masks)


def _masks(cv: Any, n: int, **metadata: Any) -> Iterator[Array]:
    """For each fold, which rows are for training and which are held out."""
    for train, test in cv.split(np.empty((n, 1)), **metadata):
        masks = np.zeros((2, n), bool)
        masks[0, train] = masks[1, test] = True
        yield masks


def _parts(sample: Sample, masks: list[Array]) -> Splits:
    def part(mask: Array) -> Part:
        portions = np.bincount(sample.merge.index, sample.merge.shares * mask)
        if not portions.any():
            raise ValueError(
                "A fold of cv lacks source or target rows of positive weight. Split "
                "stacked samples with skuot.model_selection.DomainKFold."
            )
        return Part.holding(portions)

    if not masks:
        raise ValueError("cv gives no folds.")
    return [(part(train), part(test)) for train, test in masks]
