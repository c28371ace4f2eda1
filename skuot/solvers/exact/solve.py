"""The unsmoothed semi-dual, by any of its solvers."""

import numpy as np

from skuot._progress import Progress
from skuot.solvers.exact.translation import solve_translation
from skuot.solvers.exact.variable_metric import solve_by_descent
from skuot.solvers.exact.working_set import solve_on_working_set
from skuot.solvers.problem import Problem
from skuot.solvers.qp.program import ConvexClass
from skuot.solvers.solution import Solution, Start

# The default tolerance of each. The paper's two may converge as slowly as 1 / k.
SOLVERS = {"working-set": 1e-8, "variable-metric": 1e-4, "frank-wolfe": 1e-2}
_LEAST_CONIC_TOLERANCE = 1e-7


def default_tolerance(solver: str, function_class: ConvexClass) -> float:
    """The gap that a solver can be expected to reach."""
    return max(SOLVERS[solver], _LEAST_CONIC_TOLERANCE if function_class.conic else 0.0)


def solve_exact(
    problem: Problem,
    function_class: ConvexClass,
    tol: float,
    progress: Progress,
    *,
    solver: str = "working-set",
    qp_solver: str = "auto",
    start: Start | None = None,
) -> Solution:
    """Minimise the semi-dual. The error is the certified gap per unit of mass."""
    if solver == "frank-wolfe" and function_class.radius == np.inf:
        raise ValueError(
            "solver='frank-wolfe' needs a finite lipschitz: its linear programs are "
            "otherwise unbounded."
        )
    if function_class.conic and qp_solver == "osqp":
        raise ValueError(
            "A finite smoothness or lipschitz makes cone programs, which "
            "qp_solver='osqp' cannot solve."
        )
    given = problem, function_class, tol, progress
    if function_class.rigid:
        solution = solve_translation(*given)
    elif solver == "working-set":
        solution = solve_on_working_set(*given, qp_solver=qp_solver, start=start)
    else:
        metric = solver == "variable-metric"
        solution = solve_by_descent(*given, metric=metric, qp_solver=qp_solver)
    if not np.isfinite(solution.cost):
        raise ValueError(
            "The transported mass overflows: rho is too small for a class of "
            "potentials that fits the samples this badly. Raise rho, or loosen "
            "strong_convexity, smoothness or lipschitz."
        )
    return solution
