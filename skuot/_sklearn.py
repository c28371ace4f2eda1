"""The private names of scikit-learn that skuot uses. No other module imports any."""

from sklearn.utils import _safe_indexing as safe_indexing
from sklearn.utils._param_validation import Interval, StrOptions, validate_params
from sklearn.utils.validation import _check_feature_names as check_feature_names
from sklearn.utils.validation import _check_feature_names_in as check_feature_names_in
from sklearn.utils.validation import _check_n_features as check_n_features
from sklearn.utils.validation import _get_feature_names as get_feature_names
from sklearn.utils.validation import _num_samples as num_samples

__all__ = [
    "Interval",
    "StrOptions",
    "WeightedScorer",
    "check_feature_names",
    "check_feature_names_in",
    "check_n_features",
    "get_feature_names",
    "num_samples",
    "safe_indexing",
    "validate_params",
]


class WeightedScorer:
    """Among several scorers, one gets ``sample_weight`` only if it says that it may."""

    def _accept_sample_weight(self) -> bool:
        return True
