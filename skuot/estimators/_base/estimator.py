"""What every estimator adds to scikit-learn's base class."""

from typing import Any, ClassVar

from sklearn.base import BaseEstimator


class Estimator(BaseEstimator):
    """An estimator that is cheap to show, and that opens earlier releases' pickles."""

    _absent_when_stored: ClassVar[dict[str, Any]] = {}
    """Attributes that an older pickle lacks, at values that give its results."""

    def __dir__(self) -> list[str]:
        # scikit-learn's dir and HTML repr read all that is listed; a property computes.
        return [
            name
            for name in object.__dir__(self)
            if not _is_our_property(getattr(type(self), name, None))
            and hasattr(self, name)
        ]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(self._absent_when_stored | state)


def _is_our_property(member: Any) -> bool:
    return isinstance(member, property) and member.fget.__module__.startswith("skuot.")
