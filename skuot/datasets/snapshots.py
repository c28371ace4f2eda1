"""Snapshots of a moving population: generated, and of differentiating cells."""

import os
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.utils import Bunch, check_array, check_random_state, check_scalar

from skuot._typing import Array
from skuot.datasets._files import RemoteFile
from skuot.inverse.jko.potential import Terms

_CELLS, _STAGES = (
    RemoteFile(
        "embryoid_body",
        "BasisResearch/wasserstein-residuals",
        "70e098c7250e1f8ff2994bbce750a449d932bc25",
        f"data/RNA_PCA_5/{name}",
        sha256,
    )
    for name, sha256 in (
        (
            "data.npy",
            "3d7b48827a12689f29dc41bbc4673430c8ee26431250ce20010bab1903c686de",
        ),
        (
            "sample_labels.npy",
            "8e97086b3b69aae3add4d72e1d9f69fc6d73c433c10c988ac7e794a339d4b7c4",
        ),
    )
)
_BLOOD, _EMT, _GENES = (
    RemoteFile(
        "deepruot_snapshots",
        "zhenyiizhang/DeepRUOT",
        "2289c81032010922aadd9f848db9ffb1a10efb48",
        f"data/{name}.csv",
        sha256,
    )
    for name, sha256 in (
        (
            "mouse_hematopoiesis",
            "be4360cd67e76205501de63124379be5c82506748e018197a3fdb4dbb1c7ca2f",
        ),
        ("emt", "820eca0ca6a9b8c5aba970dda04052b2e2ea4489b712b948559fe5cd185a8294"),
        (
            "simulation_gene_data",
            "d41e3bcd94ff55383264461f2eed048780dbea8faffb77011cff9b8dce231d10",
        ),
    )
)
_POTENTIALS: dict[str, dict[tuple[int, ...], float]] = {
    "quadratic": {(2, 0): 0.5, (1, 1): 0.3, (0, 2): 0.25, (1, 0): -0.5},
    "double-well": {(4, 0): 0.25, (2, 0): -0.5, (0, 2): 0.5},
}


def make_gradient_flow(
    n_samples: int | ArrayLike = 2000,
    *,
    potential: str | Mapping[tuple[int, ...], float] = "double-well",
    times: Any = (0.0, 0.25, 0.5, 0.75, 1.0),
    random_state: Any = None,
) -> tuple[Array, Array, Array]:
    """Independent snapshots of a standard Gaussian that descends a polynomial V.

    Between two times each point takes the proximal step argmin V(z) + ‖z - x‖² / 2τ.

    Parameters
    ----------
    n_samples : int or array-like of shape (n_times,), default=2000
        The size of each snapshot.
    potential : {"double-well", "quadratic"} or mapping, default="double-well"
        x⁴/4 - x²/2 + y²/2; or x²/2 + 0.3 xy + y²/4 - x/2; or a mapping from each
        monomial's powers to its coefficient, in any dimension.
    times : array-like, default=(0, 0.25, 0.5, 0.75, 1)
        Increasing.
    random_state : int, RandomState or None

    Returns
    -------
    X : ndarray of shape (n_points, n_features)
    time : ndarray of shape (n_points,)
    gradient : ndarray of shape (n_points, n_features)
        ∇V at each point.

    Examples
    --------
    >>> X, time, gradient = make_gradient_flow(3, potential={(2,): 0.5}, times=[0, 1])
    >>> time, bool((gradient == X).all())
    (array([0., 0., 0., 1., 1., 1.]), True)
    """
    if isinstance(potential, str) and potential not in _POTENTIALS:
        raise ValueError(f"potential must be a mapping or one of {list(_POTENTIALS)}.")
    monomials = _POTENTIALS[potential] if isinstance(potential, str) else potential
    times = check_array(times, dtype=float, ensure_2d=False, input_name="times")
    if (np.diff(times) <= 0).any():
        raise ValueError("times must increase.")
    powers, coef = np.array(list(monomials)), np.array(list(monomials.values()), float)
    d, degree = powers.shape[1], max(powers.sum(axis=1).max(), 1)
    factors = [
        np.repeat(np.arange(d + 1), [*row, degree - row.sum()]) for row in powers
    ]
    terms = Terms(np.array(factors), np.empty((0, d)))
    rng = check_random_state(random_state)
    sizes, snapshots = np.broadcast_to(n_samples, times.shape), []
    for k, size in enumerate(sizes):
        x = rng.normal(size=(check_scalar(size, "n_samples", Integral, min_val=1), d))
        for tau in np.diff(times[: k + 1]):
            x, values = terms.surface(tau * coef).descend(x, x)
            if np.isinf(values).any():
                raise ValueError(f"The potential falls too fast for a step of {tau:g}.")
        snapshots.append(x)
    points = np.vstack(snapshots)
    return points, np.repeat(times, sizes), terms.surface(coef).evaluate(points)[1]


def make_branching(
    n_samples: int = 1000,
    *,
    n_features: int = 2,
    rates: Any = (0.4, 0.0, -0.3),
    noise: float = 0.15,
    random_state: Any = None,
) -> Bunch:
    """Independent snapshots, at times 0 to 4, of stem cells that branch and multiply.

    All cells advance along the first column at unit speed. At time 0.5 each commits to
    a branch, with equal chances, and turns towards it. From then on it divides or dies
    at its branch's rate. Noise scatters each cell about its branch's path.

    Parameters
    ----------
    n_samples : int, default=1000
        The size of each snapshot.
    n_features : int, default=2
        The number of columns, at least 2. Those after the second are only noise.
    rates : array-like of shape (n_branches,), default=(0.4, 0.0, -0.3)
        Births less deaths in each branch, per cell and unit of time.
    noise : float, default=0.15
        The standard deviation of the scatter. Neighbouring branches part at unit speed.
    random_state : int, RandomState or None
        Seeds the draw.

    Returns
    -------
    Bunch
        ``data`` of shape (5 * n_samples, n_features), and for each row its ``time``,
        ``cell_type`` ("stem", "branch 0" and so on) and true ``growth`` rate.

    Examples
    --------
    >>> cells = make_branching(100, random_state=0)
    >>> cells.data.shape, str(cells.cell_type[0])
    ((500, 2), 'stem')
    """
    check_scalar(n_samples, "n_samples", Integral, min_val=1)
    check_scalar(n_features, "n_features", Integral, min_val=2)
    check_scalar(noise, "noise", Real, min_val=0)
    rates = check_array(rates, dtype=float, ensure_2d=False, input_name="rates")
    rng, times = check_random_state(random_state), np.arange(5.0)
    shares = softmax(np.outer(np.maximum(times - 0.5, 0), rates), axis=1)
    branch = np.concatenate([rng.choice(len(rates), n_samples, p=p) for p in shares])
    time = np.repeat(times, n_samples)
    data = noise * rng.normal(size=(len(time), n_features))
    data[:, 0] += time
    data[:, 1] += np.maximum(time - 0.5, 0) * (branch - (len(rates) - 1) / 2)
    names = np.array([f"branch {k}" for k in range(len(rates))])
    return Bunch(
        data=data,
        time=time,
        cell_type=np.where(time > 0, names[branch], "stem"),
        growth=np.where(time > 0, rates[branch], 0.0),
    )


def fetch_embryoid(*, data_home: str | os.PathLike[str] | None = None) -> Bunch:
    """16,819 human embryoid-body cells at five times, in five principal components.

    From Moon et al., Nature Biotechnology 37, 2019, as prepared by Tong et al. 2020,
    under non-commercial terms.

    Parameters
    ----------
    data_home : path, optional
        The cache. By default ``$SKUOT_DATA``, or a folder in scikit-learn's.

    Returns
    -------
    Bunch
        ``data`` of shape (16819, 5), and ``time``, from 0 to 4.

    Examples
    --------
    >>> fetch_embryoid().data.shape  # doctest: +SKIP
    (16819, 5)
    """
    data, time = (np.load(file.fetch(data_home)) for file in (_CELLS, _STAGES))
    return Bunch(data=data, time=time)


def fetch_haematopoiesis(*, data_home: str | os.PathLike[str] | None = None) -> Bunch:
    """A growing population of mouse blood cells at three times, in two coordinates.

    As prepared by Zhang, Li and Zhou, ICLR 2025 (MIT licence).

    Parameters
    ----------
    data_home : path, optional
        The cache. By default ``$SKUOT_DATA``, or a folder in scikit-learn's.

    Returns
    -------
    Bunch
        ``data`` of shape (10998, 2), and ``time``: 1,429, 3,781 and 5,788 cells at 0,
        1 and 2.

    Examples
    --------
    >>> fetch_haematopoiesis().data.shape  # doctest: +SKIP
    (10998, 2)
    """
    return _read_table(_BLOOD, data_home)


def fetch_emt(*, data_home: str | os.PathLike[str] | None = None) -> Bunch:
    """Cells in the epithelial-mesenchymal transition at four times, in ten coordinates.

    As prepared by Zhang, Li and Zhou, ICLR 2025 (MIT licence).

    Parameters
    ----------
    data_home : path, optional
        The cache. By default ``$SKUOT_DATA``, or a folder in scikit-learn's.

    Returns
    -------
    Bunch
        ``data`` of shape (3133, 10), between 0 and 1, and ``time``, from 0 to 3.

    Examples
    --------
    >>> fetch_emt().data.shape  # doctest: +SKIP
    (3133, 10)
    """
    return _read_table(_EMT, data_home)


def fetch_gene_network(*, data_home: str | os.PathLike[str] | None = None) -> Bunch:
    """A simulated gene network, in which one group of cells rests and another grows.

    From Zhang, Li and Zhou, ICLR 2025 (MIT licence).

    Parameters
    ----------
    data_home : path, optional
        The cache. By default ``$SKUOT_DATA``, or a folder in scikit-learn's.

    Returns
    -------
    Bunch
        ``data`` of shape (3031, 2), the levels of two genes, and ``time``, from 0 to
        4. The snapshots are the whole population, which grows from 400 cells to 969.

    Examples
    --------
    >>> fetch_gene_network().data.shape  # doctest: +SKIP
    (3031, 2)
    """
    return _read_table(_GENES, data_home)


def _read_table(file: RemoteFile, data_home: str | os.PathLike[str] | None) -> Bunch:
    table = np.loadtxt(file.fetch(data_home), delimiter=",", skiprows=1)
    return Bunch(data=table[:, 1:].copy(), time=table[:, 0].copy())
