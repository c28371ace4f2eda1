"""What every ``fit`` does around its solver."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, Protocol, TypeVar, cast

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

from skuot._progress import Progress
from skuot._typing import Array

Method = TypeVar("Method", bound=Callable[..., Any])


class Iterative(Protocol):
    """An estimator that reports its solver's progress."""

    verbose: bool
    residuals_: Array
    n_iter_: int


def all_or_nothing(fit: Method) -> Method:
    """Validate the parameters first, and undo a fit that raises or is interrupted."""

    @wraps(fit)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        self._validate_params()
        before = dict(vars(self))
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            vars(self).clear()
            vars(self).update(before)
            raise

    return cast(Method, guarded)


@contextmanager
def track(estimator: Iterative, max_iter: int) -> Iterator[Progress]:
    """A solver's budget. Its record becomes ``residuals_`` and ``n_iter_``."""
    with _progress(estimator, max_iter) as progress:
        yield progress
    estimator.residuals_ = np.array(progress.history)
    estimator.n_iter_ = len(progress.history)


@contextmanager
def _progress(estimator: Iterative, max_iter: int) -> Iterator[Progress]:
    if not estimator.verbose:
        yield Progress(max_iter)
        return
    with tqdm(desc=type(estimator).__name__) as bar:

        def report(error: float) -> None:
            bar.set_postfix_str(f"error {error:.1e}", refresh=False)
            bar.update()

        yield Progress(max_iter, report)


def warn_if_unconverged(
    estimator: object, error: float, tol: float, progress: Progress, hint: str = ""
) -> None:
    """Warn, with the remedy, if a solver stopped above its tolerance."""
    if error <= tol:
        return
    remedy = "Raise max_iter" if progress.left <= 0 else "It has stalled: raise tol"
    if progress.left > 0 and error == np.inf:
        remedy = "It has broken down: try milder parameters, or another model"
    warnings.warn(
        f"{type(estimator).__name__} stopped after {len(progress.history)} iterations "
        f"with an error of {error:.2g}, above tol={tol:.2g}. {remedy}.{hint}",
        ConvergenceWarning,
        stacklevel=4,
    )
