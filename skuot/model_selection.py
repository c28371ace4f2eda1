"""Cross-validation for samples that are stacked in one table."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import BaseCrossValidator, KFold, StratifiedKFold

from skuot._sklearn import num_samples
from skuot._typing import Array
from skuot._validation import check_domain, check_times

__all__ = ["DomainKFold", "SnapshotKFold"]


class DomainKFold(BaseCrossValidator):
    """K-fold splits that hold out the same share of the source and of the target.

    It asks for ``sample_domain`` through scikit-learn's metadata routing.

    Parameters
    ----------
    n_splits : int, default=5
        The number of folds. Each side needs at least this many rows.
    shuffle : bool, default=True
        Shuffle each side first. Rows are often sorted by type or batch, and a fold
        must be a fair sample of its side.
    random_state : int, RandomState or None, default=0
        Seeds the shuffle.

    Examples
    --------
    >>> import numpy as np
    >>> from skuot.model_selection import DomainKFold
    >>> domain = np.array([1, 1, 1, 1, -1, -1])
    >>> for _, test in DomainKFold(2).split(np.zeros((6, 1)), sample_domain=domain):
    ...     print(domain[test])
    [ 1  1 -1]
    [ 1  1 -1]
    """

    __metadata_request__split: ClassVar = {"sample_domain": True}

    def __init__(
        self, n_splits: int = 5, *, shuffle: bool = True, random_state: Any = 0
    ) -> None:
        self.n_splits = n_splits
        self.shuffle = shuffle
        self.random_state = random_state

    def split(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        sample_domain: ArrayLike | None = None,
    ) -> Iterator[tuple[Array, Array]]:
        """Yield the training and test rows of each fold.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The stacked samples.
        y, groups : ignored
            Present for scikit-learn's interface.
        sample_domain : array-like of shape (n_samples,)
            At least 0 for source rows, negative for target rows.

        Yields
        ------
        train, test : ndarray
            Row numbers.
        """
        if sample_domain is None:
            raise ValueError(
                "DomainKFold needs sample_domain. Pass it to the search's fit, after "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        is_source = check_domain(sample_domain, num_samples(X))
        seed = self.random_state if self.shuffle else None
        splitter = KFold(self.n_splits, shuffle=self.shuffle, random_state=seed)
        folds = np.empty(len(is_source), int)
        for side, mask in (("source", is_source), ("target", ~is_source)):
            rows = np.flatnonzero(mask)
            if len(rows) < self.n_splits:
                raise ValueError(
                    f"sample_domain marks {len(rows)} {side} rows, fewer than "
                    f"n_splits={self.n_splits}."
                )
            for fold, (_, test) in enumerate(splitter.split(rows)):
                folds[rows[test]] = fold
        for fold in range(self.n_splits):
            yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)

    def get_n_splits(
        self,
        X: ArrayLike | None = None,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        sample_domain: ArrayLike | None = None,
    ) -> int:
        """The number of folds.

        Parameters
        ----------
        X, y, groups, sample_domain : ignored
            Present for scikit-learn's interface.

        Returns
        -------
        int
        """
        return self.n_splits


class SnapshotKFold(StratifiedKFold):
    """K-fold splits that hold out the same share of every snapshot.

    Parameters
    ----------
    n_splits : int, default=5
        The number of folds. Each time needs at least this many rows.
    shuffle : bool, default=True
        Shuffle each snapshot first, so that a fold is a fair sample of it.
    random_state : int, RandomState or None, default=0
        Seeds the shuffle.

    Examples
    --------
    >>> import numpy as np
    >>> from skuot.model_selection import SnapshotKFold
    >>> time = np.array([0.5, 0.5, 0.5, 0.5, 2.5, 2.5])
    >>> for _, test in SnapshotKFold(2).split(np.zeros((6, 1)), time):
    ...     print(time[test])
    [0.5 0.5 2.5]
    [0.5 0.5 2.5]
    """

    def __init__(
        self, n_splits: int = 5, *, shuffle: bool = True, random_state: Any = 0
    ) -> None:
        seed = random_state if shuffle else None
        super().__init__(n_splits, shuffle=shuffle, random_state=seed)

    def split(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None
    ) -> Iterator[tuple[Array, Array]]:
        """Yield the training and test rows of each fold.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The stacked snapshots.
        y : array-like of shape (n_samples,)
            The time of each row.
        groups : ignored
            Present for scikit-learn's interface.

        Returns
        -------
        iterator of (train, test)
            Row numbers.
        """
        times, codes, counts = np.unique(
            check_times(y, "y").ravel(), return_inverse=True, return_counts=True
        )
        if counts.min() < self.n_splits:
            raise ValueError(
                f"Time {times[counts.argmin()]:g} has {counts.min()} rows, fewer than "
                f"n_splits={self.n_splits}."
            )
        return super().split(X, codes)
