"""Features that are products, φ(x, y) = x_k y_l, streamed through the primitive."""

import numpy as np

from skuot._typing import Array
from skuot.inverse.loss import Sums
from skuot.pairwise import open_stream, softmax_rows
from skuot.pairwise.products import inner, mix
from skuot.pairwise.stream import Stream
from skuot.plans import GibbsMatrix

_SMALLEST_FLOAT32 = 100_000


class Products:
    """Every product of a column of x with one of y; if ``diagonal``, only x_k y_k."""

    def __init__(self, x: Array, y: Array, diagonal: bool, device: str) -> None:
        # Columns of like size keep float32 in range, whatever their units.
        self._units = np.abs(x).max(axis=0)
        self._units[self._units == 0] = 1.0
        self._x, self._y = x / self._units, np.ascontiguousarray(y.T)
        self._spreads = np.sqrt(np.einsum("ik,ik->k", self._x, self._x) / len(x))
        self._diagonal, self._device = diagonal, device
        self._streams: dict[type, Stream] = {}
        self.size = x.shape[1] if diagonal else x.shape[1] * y.shape[1]

    def traits(self) -> tuple[Array, Array]:
        """x and y, with a row for each trait."""
        return np.ascontiguousarray((self._x * self._units).T), self._y

    def _slopes(self, coef: Array) -> Array:
        """v, for which the scaled x_i·v_j is -θ·φ_ij."""
        theta = coef[: self.size].reshape(len(self._units), -1) * -self._units[:, None]
        return (theta * self._y if self._diagonal else mix(theta, self._y)).T

    def sweep(
        self, coef: Array, bias: Array, log_weights: Array, tilt: float, accuracy: float
    ) -> Sums:
        v = self._slopes(coef)
        size = 2 + self._spreads @ np.sqrt(np.einsum("jk,jk->k", v, v) / len(v)) / 2
        size += np.sqrt(len(self._x)) / 50
        dtype: type = np.float32
        too_coarse = not size * np.finfo(np.float32).eps / 4 < accuracy
        if too_coarse or len(v) * len(self._x) < _SMALLEST_FLOAT32:
            dtype = np.float64
        if dtype in self._streams:
            self._streams[dtype].set_columns(v)
        else:
            self._streams[dtype] = open_stream(self._x, v, dtype, self._x, self._device)
        peak = bias.max()
        lse, sums = self._streams[dtype].sweep(bias - peak, log_weights, tilt)
        sums = np.ascontiguousarray(sums.T) / sums[:, 0].sum()
        if self._diagonal:
            moments = np.einsum("kj,kj->k", sums[1:], self._y) * self._units
        else:
            moments = (inner(sums[1:], self._y) * self._units[:, None]).ravel()
        noise = size * self._streams[dtype].rounding / 8
        return Sums(lse + peak, sums[0], moments, noise)

    def means(self, coef: Array, bias: Array, values: Array) -> Array:
        """Each row's mean of ``values`` under the softmax of bias_j - θ·φ_ij."""
        v = self._slopes(coef)
        return softmax_rows(self._x, v, bias, values, device=self._device)[1]

    def plan(self, coef: Array, row_bias: Array, column_bias: Array) -> GibbsMatrix:
        """The matrix exp(row_bias_i + column_bias_j - θ·φ_ij)."""
        return GibbsMatrix(self._x, self._slopes(coef), row_bias, column_bias)

    def second_moments(
        self, plan: GibbsMatrix, chosen: Array
    ) -> tuple[Array, Array, Array]:
        """For the ``chosen`` features, the row and column sums of π φ, and Σ π φ φᵀ."""
        width = len(self._y)
        of_x, of_y = (chosen, chosen) if self._diagonal else np.divmod(chosen, width)
        used, place = np.unique(of_y, return_inverse=True)
        x, y = self._x * self._units, self._y[used].T
        columns, x = (plan.T @ x)[:, of_x] * y[:, place], x[:, of_x]
        second = np.empty((len(chosen), len(chosen)))
        for k, trait in enumerate(y.T):
            spread = x * (plan @ (y * trait[:, None]))[:, place]
            second[place == k] = x[:, place == k].T @ spread
        return x * (plan @ y)[:, place], columns, second


def pair_products(x: Array, y: Array, diagonal: bool) -> Array:
    """The features of row i of x with row i of y."""
    return x * y if diagonal else (x[:, :, None] * y[:, None]).reshape(len(x), -1)
