"""Reading a long table of flows, whose columns hold labels or cost features."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import validate_data

from skuot._sklearn import get_feature_names
from skuot._typing import Array
from skuot._validation import check_aligned, check_weights, feature_names
from skuot.estimators._input.columns import Columns, Encoding, refuse_row_numbers
from skuot.inverse.gravity.observations import Observations
from skuot.inverse.gravity.table import combine
from skuot.inverse.metric import listing

MOST_FEATURES = 10_000
MOST_GROUPINGS = 8


class TableParameters(Protocol):
    """Those of an estimator that say what its table holds."""

    origin: Any
    destination: Any
    effects: Any
    features: Any
    offset: Any
    cluster: Any
    weight_type: str


@dataclass(frozen=True)
class Labels:
    """Distinct combinations of labels, as an array for each column."""

    levels: list[Array]

    def __len__(self) -> int:
        return len(self.levels[0])

    def name(self, code: int) -> str:
        """One of them, for a message."""
        parts = [level[code : code + 1].tolist()[0] for level in self.levels]
        return repr(parts[0] if len(parts) == 1 else tuple(parts))

    def index(self, names: Sequence[str]) -> pd.Index:
        """All of them, under their columns' names."""
        index = pd.MultiIndex.from_arrays(self.levels, names=names)
        return index if len(names) > 1 else index.get_level_values(0)

    def find(self, others: "Labels") -> Array:
        """The code here of each of ``others``, or -1."""
        if len(self.levels) != len(others.levels):
            return np.full(len(others), -1)
        known, wanted = (pd.MultiIndex.from_arrays(x.levels) for x in (self, others))
        return known.get_indexer(wanted)


@dataclass(frozen=True)
class Layout:
    """Which of a table's columns are what, and the labels seen in ``fit``."""

    columns: list[str]
    effects: list[list[int]]
    """The columns of the origins, the destinations, and each further set of effects."""
    labels: list[Labels]
    encoding: Encoding
    offset: int | None
    clusters: list[str]

    @property
    def effect_names(self) -> list[str]:
        """Each set's columns, as one name."""
        return [_join(self.columns, own) for own in self.effects]

    @property
    def roles(self) -> list[str]:
        """What each set of effects is called."""
        return ["origin", "destination", *self.effect_names[2:]]

    @property
    def feature_names(self) -> Array:
        """Of the cost features."""
        return np.array(self.encoding.names(self.columns), dtype=object)

    def read(self, table: Columns) -> tuple[Array, Array, Array | None]:
        """Another table's levels, features and offset."""
        features, start = self.encoding.read(table), 0
        table.factorize_together(_leading(self.effects))
        codes = np.empty((len(self.effects), table.n_rows), np.uint32)
        for k, (positions, known) in enumerate(
            zip(self.effects, self.labels, strict=True)
        ):
            own, labels = _labels(table, positions)
            found = known.find(labels)
            if len(unseen := np.flatnonzero(found < 0)):
                raise ValueError(
                    f"{len(unseen)} {self.roles[k]}(s) not seen in fit, such as "
                    f"{labels.name(unseen[0])}: the fit has no effect for them."
                )
            codes[k], start = (found + start)[own], start + len(known)
        return codes, features, _offset(table, self.offset)


def open_table(estimator: BaseEstimator, X: Any, reset: bool) -> Columns:
    """X under the names of ``fit``. If both have names, columns are found by them."""
    if not hasattr(X, "columns"):
        mixed = object if isinstance(X, list | tuple) else None
        X = check_array(X, dtype=mixed, ensure_all_finite=False, estimator=estimator)
    if not X.shape[0]:
        raise ValueError("X has no rows.")
    if not reset and hasattr(estimator, "feature_names_in_"):
        given, names = get_feature_names(X), feature_names(estimator)
        if given is not None:
            places = {name: place for place, name in enumerate(given)}
            return Columns(X, names, [places.get(name, -1) for name in names])
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    return Columns(X, feature_names(estimator), learning=reset)


def read_table(
    estimator: TableParameters, X: Any, y: ArrayLike, sample_weight: Any
) -> tuple[Layout, Observations]:
    """The table of a fit."""
    table = open_table(estimator, X, reset=True)
    flows, weights = read_flows(X, y, sample_weight, table.n_rows)
    effects = [
        _positions(table, estimator.origin, "origin"),
        _positions(table, estimator.destination, "destination"),
        *_groupings(table, estimator.effects, "effects"),
    ]
    clusters = _groupings(table, estimator.cluster, "cluster")
    offset = None
    if estimator.offset is not None:
        (offset,) = _positions(table, estimator.offset, "offset")
    if estimator.features is None:
        named = {offset}.union(*effects, *clusters)
        chosen = [k for k in range(len(table.names)) if k not in named]
        refuse_row_numbers(
            [table.names[k] for k in chosen],
            "Drop it, or list the cost's columns in `features`.",
        )
    else:
        chosen = _positions(table, estimator.features, "features")
    encoding = Encoding.of(table, chosen)
    if sum(encoding.widths) > MOST_FEATURES:
        raise ValueError(
            f"X has {sum(encoding.widths):,} cost features, counting dummies, which is "
            f"past the limit of {MOST_FEATURES:,}. Give many levels in `effects`."
        )
    features = encoding.read(table)
    _refuse_the_flow(features, flows, encoding.names(table.names))
    heaviest = (flows if weights is None else flows * weights).argmax()
    centre = features[:, heaviest].copy()
    features -= centre[:, None]

    table.factorize_together(_leading(effects))
    codes = np.empty((len(effects), table.n_rows), np.uint32)
    labels, bounds = [], [0]
    for row, positions in zip(codes, effects, strict=True):
        row[:], own = _labels(table, positions)
        row += bounds[-1]
        labels.append(own)
        bounds.append(bounds[-1] + len(own))
    names = [_join(table.names, own) for own in clusters]
    layout = Layout(list(table.names), effects, labels, encoding, offset, names)
    return layout, Observations(
        codes=codes,
        bounds=np.array(bounds),
        features=features,
        centre=centre,
        flows=flows,
        offset=_offset(table, offset),
        weights=weights,
        frequency=estimator.weight_type == "frequency",
        clusters=tuple(_labels(table, own)[0].astype(np.uint32) for own in clusters),
    )


def read_flows(
    X: Any, y: ArrayLike, sample_weight: Any, n_rows: int
) -> tuple[Array, Array | None]:
    """Copies of the flows, and of any weights."""
    check_aligned(X, y=y, sample_weight=sample_weight)
    check_aligned(y, sample_weight=sample_weight)
    plain = isinstance(y, pd.Series) and y.dtype == np.float64
    flows = np.array(y if plain else column_or_1d(y, dtype=np.float64, warn=True))
    if len(flows) != n_rows:
        raise ValueError(f"X has {n_rows} rows and y has {len(flows)} flows.")
    if not (finite := np.isfinite(flows)).all():
        raise ValueError(
            f"y contains NaN or infinity, first in row {finite.argmin()}. Write a zero "
            "flow as 0, and leave out a row whose flow is unknown."
        )
    if flows.min() < 0:
        raise ValueError(
            f"Negative values in y, as in row {np.argmax(flows < 0)}: flows are masses."
        )
    weights = None
    if sample_weight is not None:
        weights = check_weights(sample_weight, n_rows, "sample_weight").copy()
    if not (flows if weights is None else flows * weights).any():
        raise ValueError("Every flow in y is zero, or has a weight of zero.")
    return flows, weights


def _positions(table: Columns, keys: Any, role: str) -> list[int]:
    """Of the columns that a parameter names."""
    keys, width = [keys] if np.isscalar(keys) else list(keys), len(table.names)
    for key in keys:
        if not (
            -width <= int(key) < width
            if isinstance(key, Integral)
            else key in table.names
        ):
            raise ValueError(
                f"{role}={key!r} is not among the {width} feature(s) of X: "
                f"{listing(table.names)}."
            )
    if not keys and role != "features":
        raise ValueError(f"{role} must name at least one column.")
    return [
        int(k) % width if isinstance(k, Integral) else table.names.index(k)
        for k in keys
    ]


def _groupings(table: Columns, keys: Any, role: str) -> list[list[int]]:
    keys = [] if keys is None else [keys] if np.isscalar(keys) else list(keys)
    if len(keys) > 1 and all(map(np.isscalar, keys)):
        raise ValueError(
            f"{role}={keys!r} can mean two things. Write {[[key] for key in keys]!r} "
            f"for a grouping by each column, or {[keys]!r} for their combination."
        )
    if role == "cluster" and len(keys) > MOST_GROUPINGS:
        raise ValueError(f"cluster is past the limit of {MOST_GROUPINGS} groupings.")
    return [_positions(table, key, role) for key in keys]


def _leading(effects: list[list[int]]) -> list[int]:
    """The columns that name the places, which are usually text and so slow to read."""
    return [effects[0][0], effects[1][0]]


def _join(names: Sequence[str], positions: Sequence[int]) -> str:
    return " × ".join(names[k] for k in positions)


def _labels(table: Columns, positions: Sequence[int]) -> tuple[Array, Labels]:
    """A code for each row's combination of these columns, and what each code is."""
    codes, values = table.factorize(positions[0])
    levels = [np.asarray(values)]
    for position in positions[1:]:
        own, values = table.factorize(position)
        codes, earlier, latest = combine(codes, own)
        levels = [level[earlier] for level in levels] + [np.asarray(values)[latest]]
    return codes, Labels(levels)


def _offset(table: Columns, position: int | None) -> Array | None:
    return None if position is None else Encoding([position], [None]).read(table)[0]


def _refuse_the_flow(features: Array, flows: Array, names: Sequence[str]) -> None:
    """Refuse a feature that is y, in any unit."""
    largest = flows.argmax()
    ratios = features[:, largest] / flows[largest]
    for rows in slice(64), slice(None):
        own = np.flatnonzero(ratios)
        scaled = ratios[own, None] * flows[rows]
        same = np.abs(features[own, rows] - scaled) <= 1e-6 * np.abs(scaled)
        ratios[own[~same.all(axis=1)]] = 0.0
    if ratios.any() and np.ptp(flows):
        raise ValueError(
            f"Column {names[np.flatnonzero(ratios)[0]]!r} is the flow itself, which "
            "cannot be its own cost. Drop it, or list the cost's columns in `features`."
        )
