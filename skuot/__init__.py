"""scikit-learn estimators for unbalanced and inverse optimal transport."""

from importlib.metadata import version

from skuot.estimators.semi_dual import SemiDualUOT
from skuot.estimators.sinkhorn import SinkhornUOT

__version__ = version("skuot")
__all__ = ["SemiDualUOT", "SinkhornUOT"]
