"""Searches and transforms on a Dask cluster. Needs the ``dask`` extra."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from skuot._typing import Array

__all__ = ["dask_backend", "transform_blocks"]


def dask_backend(**options: Any) -> Any:
    """joblib's Dask back end, changed so that a search outlives a worker.

    joblib parks each large argument on one worker, and the search is cancelled if that
    one dies. Here arguments travel with their task, which the scheduler can rerun.
    A task that keeps killing its workers raises Dask's ``KilledWorker``.

    Parameters
    ----------
    **options
        As for joblib's: ``client``, or ``scatter=[X]`` to send large data to every
        worker once.

    Returns
    -------
    back end
        For :func:`joblib.parallel_config`.

    Examples
    --------
    >>> import joblib
    >>> from skuot.distributed import dask_backend
    >>> with joblib.parallel_config(dask_backend(scatter=[X])):  # doctest: +SKIP
    ...     search.fit(X, y)
    """
    from joblib._dask import DaskDistributedBackend

    class Backend(DaskDistributedBackend):
        def start_call(self) -> None:
            super().start_call()
            self.call_data_futures: Any = None

        def stop_call(self) -> None:
            self.call_data_futures = {}
            super().stop_call()

        def submit(self, func: Any, callback: Any = None) -> Any:
            # joblib never hears of a task that the scheduler gives up, and would wait.
            def report(done: Any) -> None:
                if error := done.exception():
                    callback(error)

            future = super().submit(func, callback)
            future.add_done_callback(report)
            return future

    return Backend(**options)


def transform_blocks(
    estimator: BaseEstimator, X: Any, *, method: str = "transform", **arguments: Any
) -> Any:
    """Call a fitted estimator on each block of rows, lazily.

    A worker holds the estimator and one block at a time. Calling ``transform`` on the
    collection itself would load all of it.

    Parameters
    ----------
    estimator : fitted estimator or pipeline
        It is sent to the workers once.
    X : dask.array.Array or dask.dataframe.DataFrame
        The points, one a row.
    method : str, default="transform"
        Any method that treats rows separately, such as "mass" or "inverse_transform".
    **arguments
        Passed with every block; ``sample_domain=1``, say.

    Returns
    -------
    dask array, DataFrame or Series
        The same kind as X, with its blocks and its index. Nothing is computed yet.

    Examples
    --------
    >>> import dask.array as da
    >>> from skuot import SinkhornUOT
    >>> from skuot.distributed import transform_blocks
    >>> model = SinkhornUOT(0.01).fit([[0], [1]], [[5], [7]])
    >>> transform_blocks(model, da.ones((4, 1), chunks=2)).compute().ravel()
    array([7., 7., 7., 7.])
    """
    import dask.array
    import pandas as pd

    is_array = isinstance(X, dask.array.Array)
    if not (
        hasattr(X, "columns") or (is_array and X.ndim == 2)
    ) or not dask.is_dask_collection(X):
        raise TypeError(f"X must be a 2-D Dask array or a Dask DataFrame, got {X!r}.")
    # One row shows the output's shape, and raises now what every block would later.
    row = np.ones((1, X.shape[1]))
    probe = row if is_array else pd.DataFrame(row, columns=X.columns)
    empty = np.asarray(getattr(estimator, method)(probe, **arguments))[:0]
    shared = dask.delayed(estimator, traverse=False)

    def on_rows(block: Any, fitted: Any) -> Array:
        return (
            np.asarray(getattr(fitted, method)(block, **arguments))
            if len(block)
            else empty
        )

    if is_array:
        rows = X.rechunk({1: -1})
        chunks = (rows.chunks[0], *empty.shape[1:])
        dropped = [1] if empty.ndim == 1 else []
        return rows.map_blocks(
            on_rows, shared, chunks=chunks, drop_axis=dropped, meta=empty
        )

    names = None
    if method == "transform" and hasattr(estimator, "get_feature_names_out"):
        names = estimator.get_feature_names_out()
    elif empty.shape[1:] == row.shape[1:]:
        names = X.columns

    def on_frame(block: Any, fitted: Any) -> Any:
        values = on_rows(block, fitted)
        if values.ndim == 1:
            return pd.Series(values, block.index, name=method)
        return pd.DataFrame(values, block.index, names)

    return X.map_partitions(on_frame, shared, meta=on_frame(X._meta, None))
