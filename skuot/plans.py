"""Transport plans that are never stored dense."""

from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array

from skuot._typing import Array
from skuot.pairwise import softmax_rows

MAX_DENSE_ENTRIES = 10**9


class Matrix(Protocol):
    """A plan between distinct points."""

    @property
    def T(self) -> "Matrix":
        """Its transpose."""

    def __matmul__(self, values: Array) -> Array:
        """Its product with a matrix."""

    def take(self, rows: Array, columns: Array) -> Array:
        """The dense matrix of these rows and columns."""


@dataclass(frozen=True)
class GibbsMatrix:
    """The matrix exp(u_i·v_j + row_bias_i + column_bias_j)."""

    u: Array
    v: Array
    row_bias: Array
    column_bias: Array

    @property
    def T(self) -> "GibbsMatrix":
        return GibbsMatrix(self.v, self.u, self.column_bias, self.row_bias)

    def __matmul__(self, values: Array) -> Array:
        lse, means = softmax_rows(self.u, self.v, self.column_bias, values)
        return np.exp(lse + self.row_bias)[:, None] * means

    def take(self, rows: Array, columns: Array) -> Array:
        dense = self.u[rows] @ self.v[columns].T
        dense += self.row_bias[rows, None]
        dense += self.column_bias[columns]
        return np.exp(dense, out=dense)


@dataclass(frozen=True)
class SparseMatrix:
    """A matrix given by its nonzero entries."""

    rows: Array
    columns: Array
    entries: Array
    shape: tuple[int, int]

    @property
    def T(self) -> "SparseMatrix":
        return SparseMatrix(self.columns, self.rows, self.entries, self.shape[::-1])

    def _scipy(self) -> Any:
        return coo_array((self.entries, (self.rows, self.columns)), self.shape).tocsr()

    def __matmul__(self, values: Array) -> Array:
        return self._scipy() @ values

    def take(self, rows: Array, columns: Array) -> Array:
        return self._scipy()[rows].toarray()[:, columns]


@dataclass(frozen=True)
class Merge:
    """How the caller's rows relate to the distinct points that were solved."""

    index: Array
    """The point of each row; arbitrary for a row of weight zero."""
    shares: Array
    """The row's share of its point's weight."""

    def collect(self, values: Array) -> Array:
        """The weighted mean of the rows' ``values`` at each point."""
        rows = np.flatnonzero(self.shares)
        return (
            coo_array(
                (self.shares[rows], (self.index[rows], rows)),
                (self.index.max() + 1, len(self.index)),
            ).tocsr()
            @ values
        )


@dataclass(frozen=True, repr=False)
class Plan:
    """The mass sent from each source row to each target row, in the caller's order.

    It supports ``plan @ values``, ``values @ plan``, ``T``, ``shape``, ``sum`` and
    ``toarray``.

    Examples
    --------
    >>> from skuot import SinkhornUOT
    >>> plan = SinkhornUOT(0.01).fit([[0], [1]], [[3], [2]]).plan_
    >>> plan.toarray().round(2)
    array([[0. , 0.5],
           [0.5, 0. ]])
    >>> (plan @ [10, 20]).round(2)
    array([10.,  5.])
    """

    _matrix: Matrix
    _rows: Merge
    _columns: Merge

    # Makes NumPy hand ``array @ plan`` to ``__rmatmul__``.
    __array_ufunc__: ClassVar[None] = None

    @property
    def shape(self) -> tuple[int, int]:
        """(n_source, n_target)."""
        return len(self._rows.index), len(self._columns.index)

    @property
    def T(self) -> "Plan":
        """The plan from target to source."""
        return Plan(self._matrix.T, self._columns, self._rows)

    def __repr__(self) -> str:
        return f"<Plan of shape {self.shape}>"

    def __matmul__(self, values: ArrayLike) -> Array:
        right = np.asarray(values, dtype=float)
        if right.ndim not in (1, 2) or len(right) != self.shape[1]:
            raise ValueError(
                f"Cannot multiply a plan of shape {self.shape} by an array of shape "
                f"{right.shape}."
            )
        merged = self._matrix @ self._columns.collect(right.reshape(len(right), -1))
        product = merged[self._rows.index] * self._rows.shares[:, None]
        return product.reshape(self.shape[:1] + right.shape[1:])

    def __rmatmul__(self, values: ArrayLike) -> Array:
        return (self.T @ np.asarray(values).T).T

    def sum(self, axis: int | None = None) -> Any:
        """The mass that leaves each source (axis 1), reaches each target, or both.

        Parameters
        ----------
        axis : {0, 1, None}, default=None
            The axis to sum over; both if None.

        Returns
        -------
        ndarray or float
        """
        if axis in (0, -2):
            return self.T.sum(axis=1)
        if axis not in (1, -1, None):
            raise ValueError(f"axis must be 0, 1 or None, got {axis!r}.")
        sums = self @ np.ones(self.shape[1])
        return sums.sum() if axis is None else sums

    def toarray(self) -> Array:
        """The dense matrix, of at most a billion entries.

        Returns
        -------
        ndarray of shape (n_source, n_target)
        """
        if self.shape[0] * self.shape[1] > MAX_DENSE_ENTRIES:
            raise ValueError(
                f"A dense plan of shape {self.shape} is past the limit of "
                f"{MAX_DENSE_ENTRIES:,} entries. Use `plan @ values` instead."
            )
        dense = self._matrix.take(self._rows.index, self._columns.index)
        dense *= self._rows.shares[:, None]
        dense *= self._columns.shares
        return dense
