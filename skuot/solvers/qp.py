"""One front for OSQP and Clarabel."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from skuot._typing import Array

QP_SOLVERS = ("auto", "osqp", "clarabel")
_ACCURACY = 1e-8
_LOOSEST = 1e-4
_OSQP_PATIENCE = 1000


@dataclass(frozen=True)
class Program:
    """Minimise Σ curvature x² / 2 + linear·x, subject to bounds - matrix @ x in a cone.

    The last rows form second-order cones of the sizes in ``cones``; the rest are
    inequalities.
    """

    curvature: Array
    linear: Array
    matrix: Any
    bounds: Array
    cones: tuple[int, ...] = ()


class Answer(NamedTuple):
    """A program's solution and multipliers."""

    x: Array
    multipliers: Array


class ProgramError(RuntimeError):
    """A quadratic program was not solved."""


def _osqp(program: Program, most_iterations: int) -> Answer:
    import osqp  # Deferred, to keep `import skuot` quick.

    solver = osqp.OSQP(algebra="builtin")
    solver.setup(
        sparse.diags(program.curvature, format="csc"),
        program.linear,
        sparse.csc_matrix(program.matrix),
        np.full(len(program.bounds), -np.inf),
        program.bounds,
        eps_abs=_ACCURACY,
        eps_rel=0.0,
        eps_dual_inf=1e-14,
        eps_prim_inf=1e-14,
        max_iter=most_iterations,
        verbose=False,
    )
    result = solver.solve(raise_error=False)
    if result.info.status_val == osqp.SolverStatus.OSQP_SIGINT:
        raise KeyboardInterrupt
    if result.info.status_val != osqp.SolverStatus.OSQP_SOLVED:
        raise ProgramError(
            f"OSQP stopped with status {result.info.status!r}. qp_solver='auto' hands "
            "such programs to Clarabel."
        )
    return Answer(result.x, result.y)


def _clarabel(program: Program, careful: bool) -> Answer:
    import clarabel

    settings = clarabel.DefaultSettings()
    # Its threads and its refinement each cost more time than they save.
    settings.verbose, settings.max_threads = False, 1
    settings.iterative_refinement_enable = careful
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = _ACCURACY / 10
    cones = [clarabel.NonnegativeConeT(len(program.bounds) - sum(program.cones))]
    cones += [clarabel.SecondOrderConeT(size) for size in program.cones]
    result = clarabel.DefaultSolver(
        sparse.diags_array(program.curvature, format="csc"),
        program.linear,
        sparse.csc_array(program.matrix),
        program.bounds,
        cones,
        settings,
    ).solve()
    # Callers check each answer themselves, so a last resort may stop short of the end.
    close = careful and max(result.r_prim, result.r_dual) < _LOOSEST
    if str(result.status) != "Solved" and not close:
        raise ProgramError(f"Clarabel stopped with status {result.status}.")
    return Answer(np.array(result.x), np.array(result.z))


class ProgramSolver:
    """Solves a sequence of similar programs with "osqp", "clarabel" or "auto".

    "auto" starts with the quickest method that suits, and moves for good to a more
    careful one when a program is not solved.
    """

    def __init__(self, name: str, suits_osqp: bool) -> None:
        self._methods = [partial(_clarabel, careful=care) for care in (False, True)]
        if name == "osqp":
            self._methods = [partial(_osqp, most_iterations=200_000)]
        elif name == "auto" and suits_osqp:
            self._methods.insert(0, partial(_osqp, most_iterations=_OSQP_PATIENCE))

    def solve(self, program: Program) -> Answer:
        """The solution, or a ``ProgramError``."""
        while True:
            try:
                return self._methods[0](program)
            except ProgramError:
                if not self.escalate():
                    raise

    def escalate(self) -> bool:
        """Move to a more careful method, if there is one."""
        if len(self._methods) == 1:
            return False
        del self._methods[0]
        return True
