"""scikit-learn estimators for unbalanced and inverse optimal transport."""

from importlib.metadata import version

from skuot import _stored  # noqa: F401
from skuot.estimators.batch_aligner import BatchAligner
from skuot.estimators.gravity import GravityOT
from skuot.estimators.gravity_cv import GravityOTCV
from skuot.estimators.inverse_jko import InverseJKO
from skuot.estimators.inverse_ot import InverseOT
from skuot.estimators.inverse_ot_cv import InverseOTCV, inverse_ot_path
from skuot.estimators.semi_dual import SemiDualUOT
from skuot.estimators.semi_dual_cv import SemiDualUOTCV
from skuot.estimators.sinkhorn import SinkhornUOT
from skuot.estimators.ssnb import SSNB
from skuot.estimators.time_course import TimeCourseUOT
from skuot.estimators.transport_classifier import TransportClassifier
from skuot.inverse.comparison import compare_models

__version__ = version("skuot")
__all__ = [
    "SSNB",
    "BatchAligner",
    "GravityOT",
    "GravityOTCV",
    "InverseJKO",
    "InverseOT",
    "InverseOTCV",
    "SemiDualUOT",
    "SemiDualUOTCV",
    "SinkhornUOT",
    "TimeCourseUOT",
    "TransportClassifier",
    "compare_models",
    "inverse_ot_path",
]
