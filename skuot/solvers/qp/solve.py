"""Which method solves an interpolation program, and how large one may be."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from skuot._typing import Array
from skuot.solvers.qp import external
from skuot.solvers.qp.interior_point import interior_point
from skuot.solvers.qp.program import (
    Answer,
    Program,
    ProgramError,
    WorkingSet,
    slacks,
)

QP_SOLVERS = ("auto", "osqp", "clarabel", "interior-point")
MAX_NODES = 20_000
MAX_NONZEROS = 50_000_000
# The pairs that a node gains in one round. More of them mostly add to the factor.
MOST_ADDED = 6
_FIRST_NEIGHBOURS = 12
_OSQP_PATIENCE = 1000
_MOST_ROUNDS = 100


def require_room(nodes: int, d: int, remedy: str) -> None:
    """Refuse more nodes than the interior-point method has the memory for."""
    most = min(MAX_NODES, MAX_NONZEROS // (d + 1) ** 2)
    if nodes > most:
        raise ValueError(
            f"{nodes:,} distinct points are past this solver's limit of {most:,} in "
            f"{d} dimensions. {remedy}"
        )


class ProgramSolver:
    """Solves a sequence of similar programs with one of ``QP_SOLVERS``.

    "auto" starts with the method that ``suits`` them. From OSQP or Clarabel it moves
    for good to a more careful one when a program is not solved.
    """

    def __init__(self, name: str, suits: str = "interior-point") -> None:
        clarabel = [
            partial(external.solve_clarabel, careful=care) for care in (False, True)
        ]
        methods: dict[str, list[Callable[[Program], Answer]]] = {
            "osqp": [partial(external.solve_osqp, most_iterations=200_000)],
            "clarabel": [*clarabel],
            "interior-point": [interior_point],
        }
        if name == "auto":
            hasty = partial(external.solve_osqp, most_iterations=_OSQP_PATIENCE)
            name, methods["osqp"] = suits, [hasty, *clarabel]
        self._methods = methods[name]

    def solve(self, program: Program) -> Answer:
        """The solution, or a ``ProgramError``."""
        count, width = len(program.pairs), program.model.linear.shape[1]
        if (
            count * (4 if program.function_class.softness else 1) * (width + 1)
            > MAX_NONZEROS
        ):
            raise ValueError(
                f"The fit needs {count:,} constraints in {width - 1} dimensions, past "
                f"the limit of {MAX_NONZEROS:,} nonzeros. Use fewer points or columns, "
                "or SemiDualUOT with epsilon > 0."
            )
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


def solve_all_pairs(
    program: Program, solver: ProgramSolver
) -> tuple[Array, WorkingSet, float]:
    """Meet every pair's condition, imposing more of them as they are violated.

    The lower nodes must be upper ones too. Each program is solved only as accurately as
    the last violation warrants. Returns the step, the pairs that it rests on, and the
    error.
    """
    goal, step = program.accuracy, np.zeros(program.model.linear.shape)
    k = MOST_ADDED if program.pairs.size else _FIRST_NEIGHBOURS
    near = program.tightest_pairs(k, np.inf)
    working = program.working.including(np.r_[near, program.central_pairs()])
    program = replace(program, working=working, accuracy=max(program.scale / 100, goal))
    for _ in range(_MOST_ROUNDS):
        answer = solver.solve(program)
        program, step = program.after(answer), step + answer.step
        fresh = np.setdiff1d(program.tightest_pairs(2), program.pairs)
        room = slacks(
            program.upper, program.lower, fresh, program.function_class.softness
        )
        worst = -float(room.min(initial=0.0))
        if worst <= 10 * goal and program.accuracy <= goal:
            working = program.working.pruned(len(program.lower.points))
            return step, working, max(answer.error, worst)
        near = program.tightest_pairs(MOST_ADDED, np.inf)
        program = replace(
            program,
            working=program.working.including(near),
            scale=max(worst / 10, program.accuracy, 1e-7),
            accuracy=max(min(program.accuracy, worst / 100), goal),
        )
    raise ProgramError(f"Conditions were still violated after {_MOST_ROUNDS} programs.")
