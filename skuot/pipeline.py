"""Pipelines that prepare both samples before a map is fitted between them."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping

from skuot._sklearn import get_feature_names
from skuot._typing import Array
from skuot.estimators._base.fitting import all_or_nothing

__all__ = ["MapPipeline", "make_map_pipeline"]


def make_map_pipeline(*steps: Any) -> "MapPipeline":
    """Chain transformers and a map, so that the target ``y`` is transformed as X is.

    scikit-learn's own pipeline hands ``y`` to its last step untouched, which would ask
    for a map between samples in different units.

    Parameters
    ----------
    *steps : transformers, and last a map
        Each is named after its class, in lower case.

    Returns
    -------
    MapPipeline

    Examples
    --------
    >>> from sklearn.decomposition import PCA
    >>> from skuot import SinkhornUOT
    >>> from skuot.datasets import make_transport
    >>> from skuot.pipeline import make_map_pipeline
    >>> data = make_transport(300, 5, n_target=200, random_state=0)
    >>> pipeline = make_map_pipeline(PCA(3), SinkhornUOT())
    >>> pipeline.fit(data.source, data.target).transform(data.source).shape
    (300, 3)
    """
    return MapPipeline(make_pipeline(*steps).steps)


class MapPipeline(Pipeline):
    """A pipeline whose ``y`` is a second sample. See :func:`make_map_pipeline`.

    The earlier steps are fitted on the rows of both samples together, without weights.
    ``transform`` gives points in the last of their spaces, and ``inverse_transform``
    takes such points back through the map and every step.

    Parameters
    ----------
    steps : list of (name, estimator)
        Transformers, and last a map.

    Examples
    --------
    >>> from sklearn.preprocessing import StandardScaler
    >>> from skuot import SinkhornUOT
    >>> from skuot.pipeline import MapPipeline
    >>> pipeline = MapPipeline([("scale", StandardScaler()), ("map", SinkhornUOT())])
    >>> pipeline.fit_transform([[0], [10]], [[0], [10]]).round(1)
    array([[-1.],
           [ 1.]])
    """

    steps: list[tuple[str, Any]]

    def __init__(self, steps: list[tuple[str, Any]]) -> None:
        super().__init__(steps)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            whole = self.steps[index][-1:] == self.steps[-1:]
            return (MapPipeline if whole else Pipeline)(self.steps[index])
        return super().__getitem__(index)

    def _prepared(self, sample: Any) -> Any:
        if sample is None or len(self.steps) == 1:
            return sample
        return self[:-1].transform(sample)

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Fit the earlier steps on both samples, and then the map between them.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The source, or both samples stacked if ``sample_domain`` is given.
        y : array-like of shape (n_target, n_features), default=None
            The target. Ignored with ``sample_domain``, or the map's ``reference``.
        **params
            The map's ``sample_weight``, ``target_weight`` and ``sample_domain``.

        Returns
        -------
        self
        """
        y = self._target(y, params)
        fresh = clone(Pipeline([*self.steps[:-1], ("_", "passthrough")]))
        fresh.fit(X if y is None else _stack(X, y))
        self.steps = [*fresh.steps[:-1], self.steps[-1]]
        self[-1].fit(self._prepared(X), self._prepared(y), **params)
        return self

    def _target(self, y: Any, params: dict[str, Any]) -> Any:
        drawn = getattr(self[-1], "reference", None) is not None
        return None if drawn or params.get("sample_domain") is not None else y

    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Fit, and then move the source rows of X.

        Parameters
        ----------
        X, y, **params
            As in :meth:`fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
        """
        domains = {key: params[key] for key in params.keys() & {"sample_domain"}}
        return self.fit(X, y, **params)[-1].transform(self._prepared(X), **domains)

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any
    ) -> float:
        """The map's score on held-out samples, once the earlier steps have seen both.

        Parameters
        ----------
        X, y, sample_weight, **params
            As in :meth:`fit`.

        Returns
        -------
        float
            Higher is better. It does not compare across settings of the earlier steps.
        """
        if sample_weight is not None:
            params["sample_weight"] = sample_weight
        samples = self._prepared(X), self._prepared(self._target(y, params))
        return self[-1].score(*samples, **params)

    def mass(self, X: Any) -> Array:
        """The mass that the map transports from each point, over what it was given.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Any source points.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self[-1].mass(self._prepared(X))

    def transfer(self, X: Any, values: Any) -> Any:
        """Carry values from the target's rows to any source points.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Any source points.
        values : array-like of n_target rows
            Numbers or labels for each target row of the fit, in its order.

        Returns
        -------
        ndarray or pandas.DataFrame, of n_samples rows
        """
        return self[-1].transfer(self._prepared(X), values)

    def inverse_transfer(self, X: Any, values: Any) -> Any:
        """Carry values from the source's rows to any target points.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Any points on the target's side, with the columns of ``fit``.
        values : array-like of n_source rows
            Numbers or labels for each source row of the fit, in its order.

        Returns
        -------
        ndarray or pandas.DataFrame, of n_samples rows
        """
        return self[-1].inverse_transfer(self._prepared(X), values)

    def get_metadata_routing(self) -> MetadataRouter:
        """Weights and domains go to the map alone.

        Returns
        -------
        MetadataRouter
        """
        methods, earlier = (
            MethodMapping().add(caller="fit_transform", callee="fit"),
            MethodMapping(),
        )
        for name in "fit", "score", "transform", "inverse_transform":
            methods.add(caller=name, callee=name)
        for name in "transform", "inverse_transform":
            earlier.add(caller=name, callee=name)
        router = MetadataRouter(owner=type(self).__name__)
        for name, step in self.steps[:-1]:
            router.add(**{name: step}, method_mapping=earlier)
        return router.add(**dict(self.steps[-1:]), method_mapping=methods)


def _stack(X: Any, y: Any) -> Any:
    """The rows of both samples, in the kind of table that X is."""
    if np.ndim(y) != 2 or np.shape(y)[1:] != np.shape(X)[1:]:
        raise ValueError(
            f"y must be a second sample with the columns of X, of shape {np.shape(X)}; "
            f"got shape {np.shape(y)}."
        )
    names = [get_feature_names(sample) for sample in (X, y)]
    if not np.array_equal(names[0], names[1]):
        raise ValueError(
            f"The feature names of y, {names[1]}, must be those of X in the same "
            f"order, {names[0]}."
        )
    if isinstance(X, pd.DataFrame):
        return pd.concat([X, pd.DataFrame(y, columns=X.columns)], ignore_index=True)
    if names[0] is not None:
        import polars

        return polars.concat([X, y], how="vertical_relaxed")
    return sparse.vstack([X, y], "csr") if sparse.issparse(X) else np.vstack([X, y])
