"""The iteration budget and record of one fit."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Progress:
    """Counts iterations across the stages of a solver, and reports each."""

    max_iter: int
    report: Callable[[float], object] | None = None
    history: list[float] = field(default_factory=list)

    def record(self, error: float) -> None:
        """Note one iteration and the error after it."""
        self.history.append(error)
        if self.report is not None:
            self.report(error)

    @property
    def left(self) -> int:
        """Iterations that remain."""
        return self.max_iter - len(self.history)
