"""Refuse the uses of a map in scikit-learn's tools that would be silently wrong."""

import numpy as np
from scipy.special import fdtrc
from sklearn import get_config

from skuot._sklearn import held_out_rows, runs_after_other_steps
from skuot._typing import Array

_BLOCKS, _SURPRISE, _LEAST_SHARE = 4, 1e-9, 0.1


def check_caller(estimator: object, samples: dict[str, Array], weighted: bool) -> None:
    """For a fit to X and y. ``weighted`` says whether it has ``target_weight``."""
    if runs_after_other_steps(estimator):
        raise ValueError(
            "A Pipeline passes X through its earlier steps but not y, so the map would "
            "join samples in different units. Use skuot.pipeline.make_map_pipeline."
        )
    if (test := held_out_rows(estimator)) is None:
        return
    if weighted and not get_config()["enable_metadata_routing"]:
        raise ValueError(
            "In a search, target_weight needs metadata routing, or it would reach "
            "fit but "
            "not score. Call sklearn.set_config(enable_metadata_routing=True)."
        )
    check_fold(test, samples)


def check_fold(test: Array, samples: dict[str, Array]) -> None:
    """Refuse a fold of consecutive rows, if the rows are sorted."""
    if len(test) < 2 or (np.diff(test) != 1).any():
        return
    for name, rows in samples.items():
        if _is_sorted(rows):
            raise ValueError(
                f"The rows of {name} are sorted, and this fold holds out consecutive "
                "ones, which are no fair sample. Shuffle the rows, or pass "
                "cv=KFold(shuffle=True)."
            )


def _is_sorted(rows: Array) -> bool:
    """Whether a column's mean differs, much and beyond doubt, between runs of rows."""
    if (n := len(rows)) < 3 * _BLOCKS:
        return False
    blocks = np.array_split(rows, _BLOCKS)
    within = np.sum([len(block) * block.var(axis=0) for block in blocks], axis=0)
    total = n * rows.var(axis=0)
    # A column that is constant but for rounding shows nothing.
    varies = total > n * (1e-12 * np.abs(rows).max(axis=0)) ** 2
    share = np.max(1 - within[varies] / total[varies], initial=0.0)
    ratio = share / max(1 - share, 1e-15) * (n - _BLOCKS) / (_BLOCKS - 1)
    chance = fdtrc(_BLOCKS - 1, n - _BLOCKS, ratio) * rows.shape[1]
    return bool(share > _LEAST_SHARE and chance < _SURPRISE)
