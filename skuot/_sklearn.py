"""The private names of scikit-learn that skuot uses. No other module imports any."""

import sys
from collections.abc import Iterator
from traceback import walk_stack
from typing import Any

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
    "held_out_rows",
    "num_samples",
    "runs_after_other_steps",
    "safe_indexing",
    "validate_params",
]


class WeightedScorer:
    """Among several scorers, one gets ``sample_weight`` only if it says that it may."""

    def _accept_sample_weight(self) -> bool:
        return True


def _callers(module: str, *functions: str) -> Iterator[dict[str, Any]]:
    """The variables of each such call in progress, of which no hook tells."""
    for frame, _ in walk_stack(sys._getframe()):
        if frame.f_code.co_name in functions and frame.f_globals["__name__"] == module:
            yield frame.f_locals


def held_out_rows(estimator: object) -> Any:
    """If a search is fitting it, or a pipeline that ends in it, the test rows."""
    for call in _callers("sklearn.model_selection._validation", "_fit_and_score"):
        fitted = call.get("estimator")
        if getattr(fitted, "steps", [("", fitted)])[-1][1] is estimator:
            return call.get("test")
    return None


def runs_after_other_steps(estimator: object) -> bool:
    """Whether a Pipeline is fitting it as its last step, after others."""
    for call in _callers("sklearn.pipeline", "fit", "fit_transform"):
        steps = [step for _, step in getattr(call.get("self"), "steps", ())]
        if steps and steps[-1] is estimator:
            return any(step not in (None, "passthrough") for step in steps[:-1])
    return False
