"""What the estimators of a cost report about their coefficients."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from skuot._typing import Array
from skuot.estimators._base.estimator import Estimator
from skuot.inverse.estimates import NO_COVARIANCE, Estimates
from skuot.inverse.summary import Summary

_PENALISED = (
    "The estimates are shrunk and selected, so the usual standard errors do not apply "
    "and none are shown."
)
_REFIT_HINT = " summary(refit=True) refits the nonzero ones without the penalty."
_REFITTED = (
    "These are not the penalised estimates: the selected coefficients were fitted "
    "again without the penalty. Errors and p-values take the selection as given, and "
    "are too optimistic if the same data could have selected others."
)
_NO_ERRORS = (
    "A penalised fit has no valid standard errors. Use alpha=0, or "
    "summary(refit=True) for a refit on the support."
)


class CostEstimator(Estimator, ABC):
    """An estimator of a linear cost, with or without a penalty."""

    coef_: Array

    @abstractmethod
    def _estimates(self) -> Estimates:
        """Those of the fit, ``coef_`` first. After a penalty they have no errors."""

    @abstractmethod
    def _refit(self, support: Array) -> Estimates:
        """Those of an unpenalised fit of these entries of ``coef_`` alone."""

    def _has_support(self) -> bool:
        return True

    def _covariance(self) -> Array:
        check_is_fitted(self)
        if (covariance := self._estimates().covariance) is None:
            raise AttributeError(_NO_ERRORS)
        return covariance[: self.coef_.size, : self.coef_.size]

    @property
    def stderr_(self) -> Array:
        """The standard errors of ``coef_``."""
        return np.sqrt(np.diag(self._covariance())).reshape(self.coef_.shape)

    @property
    def covariance_(self) -> Array:
        """The covariance of ``coef_.ravel()``."""
        if np.isnan(covariance := self._covariance()).any():
            raise AttributeError(NO_COVARIANCE)
        return covariance.copy()

    def _combined(self, combinations: Any) -> Estimates:
        check_is_fitted(self)
        if (estimates := self._estimates()).covariance is None:
            raise ValueError(_NO_ERRORS)
        return estimates.combined(combinations)

    def linear_combination(self, combinations: Any) -> Summary:
        """Weighted sums of the coefficients, with their errors. It needs ``alpha=0``.

        Parameters
        ----------
        combinations : dict, array-like, or list of them
            Each is a dict from the coefficients' names to their weights, such as
            ``{"rta": 1, "rta_lag4": 1}``, or a weight for each coefficient.

        Returns
        -------
        Summary
            With a row for each combination.
        """
        return self._combined(combinations).summary()

    def wald_test(self, hypotheses: Any, value: Any = 0.0) -> pd.Series:
        """Test several coefficients, or sums of them, at once. It needs ``alpha=0``.

        Parameters
        ----------
        hypotheses : str, dict, array-like, or list of them
            Each is a coefficient's name, a dict from names to weights, or a weight for
            each coefficient.
        value : float or array-like, default=0.0
            What each equals under the null hypothesis.

        Returns
        -------
        pandas.Series
            The Wald ``statistic``, its ``df`` and ``p``. The statistic is χ², or with
            G clusters ``df`` times F(``df``, G - 1).
        """
        return self._combined(hypotheses).wald_test(value)

    def summary(self, *, refit: bool = False) -> Summary:
        """A table of the cost's coefficients, with errors where they are valid.

        Parameters
        ----------
        refit : bool, default=False
            After a penalised fit, fit the nonzero coefficients again without the
            penalty and report those, with errors that take the selection as given.

        Returns
        -------
        Summary
            It prints as a table, and its ``table`` is a DataFrame.
        """
        check_is_fitted(self)
        estimates = self._estimates()
        if estimates.covariance is not None:
            return estimates.summary()
        if not refit:
            note = _PENALISED + _REFIT_HINT * self._has_support()
            return estimates.summary(estimates.coef != 0, note)
        if not self._has_support():
            raise ValueError(
                "penalty='nuclear' selects a rank, not a support to refit. Fit with "
                "alpha=0 and use rank_test()."
            )
        estimates = self._refit(self.coef_.ravel() != 0)
        title = f"{estimates.title}, refitted on the support"
        return replace(estimates, title=title).summary(note=_REFITTED)
