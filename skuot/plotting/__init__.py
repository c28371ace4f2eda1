"""Pictures of fitted estimators. Needs the ``plot`` extra.

Each display is made by ``from_estimator``, keeps its data and artists as attributes,
and can be drawn again with ``plot``.
"""

from skuot.plotting.affinity import AffinityDisplay
from skuot.plotting.convergence import ConvergenceDisplay
from skuot.plotting.maps import MapDisplay
from skuot.plotting.path import PathDisplay
from skuot.plotting.potential import PotentialDisplay

__all__ = [
    "AffinityDisplay",
    "ConvergenceDisplay",
    "MapDisplay",
    "PathDisplay",
    "PotentialDisplay",
]
