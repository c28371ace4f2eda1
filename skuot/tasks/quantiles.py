"""Match each column's distribution, which a map of many columns does only roughly."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from skuot._typing import Array


class Quantiles(NamedTuple):
    """An increasing, piecewise linear map of each column, and a shift past its ends."""

    own: Array
    common: Array

    def transform(self, x: Array) -> Array:
        """The rows with the common quantiles."""
        return _interpolate(x, self.own, self.common)

    def inverse_transform(self, y: Array) -> Array:
        """The rows with their batch's quantiles."""
        return _interpolate(y, self.common, self.own)


def _interpolate(x: Array, start: Array, end: Array) -> Array:
    columns = zip(x.T, start.T, (end - start).T, strict=True)
    return x + np.transpose([np.interp(*column) for column in columns])


def match_quantiles(batches: list[Array], reference: int | None) -> list[Quantiles]:
    """Send each batch's quantiles to the reference's, or to their mean."""
    sizes = [len(rows) for rows in batches]
    # Finer levels would copy each batch's sampling noise into its new rows.
    reach = -ndtri(min(5 / min(sizes), 0.25))
    levels = ndtr(np.linspace(-reach, reach, 2 + int(np.cbrt(min(sizes)))))
    own = [np.quantile(rows, levels, axis=0) for rows in batches]
    common = np.average(own, 0, sizes) if reference is None else own[reference]
    return [Quantiles(quantiles, common) for quantiles in own]
