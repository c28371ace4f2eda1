"""Which method solves an interpolation program, and how large one may be."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from skuot._typing import Array
from skuot.solvers import qp
from skuot.solvers.interior_point import interior_point
from skuot.solvers.interpolation import (
    Answer,
    Program,
    ProgramError,
    loaded_pairs,
    slacks,
)

QP_SOLVERS = ("auto", "osqp", "clarabel", "interior-point")
MAX_NODES = 20_000
MAX_NONZEROS = 50_000_000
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
        clarabel = [partial(qp.solve_clarabel, careful=care) for care in (False, True)]
        methods: dict[str, list[Callable[[Program], Answer]]] = {
            "osqp": [partial(qp.solve_osqp, most_iterations=200_000)],
            "clarabel": [*clarabel],
            "interior-point": [interior_point],
        }
        if name == "auto":
            hasty = partial(qp.solve_osqp, most_iterations=_OSQP_PATIENCE)
            name, methods["osqp"] = suits, [hasty, *clarabel]
        self._methods = methods[name]

    def solve(self, program: Program) -> Answer:
        """The solution, or a ``ProgramError``."""
        count, width = len(program.pairs), program.model.linear.shape[1]
        if count * (4 if program.shape.softness else 1) * (width + 1) > MAX_NONZEROS:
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
) -> tuple[Array, Array, float]:
    """Meet every pair's condition, adding to the program's pairs as they are violated.

    Returns the step, pairs from which to start a similar program, and the error.
    """
    goal, total = program.accuracy, np.zeros(program.model.linear.shape)
    m, k = len(program.lower.points), min(program.model.linear.shape[1] + 2, O["k"])
    accuracy, least = max(program.scale * O["a0"], goal), np.inf
    base = program
    for _ in range(_MOST_ROUNDS):
        answer = solver.solve(replace(program, accuracy=accuracy))
        moved = program.after(answer.step)
        if O["rebase"]:
            total += answer.step
        else:
            total = answer.step
        room = partial(slacks, moved.upper, moved.lower, softness=moved.shape.softness)
        fresh = np.setdiff1d(moved.tightest_pairs(2), program.pairs)
        worst = -room(fresh).min(initial=0.0)
        if V[0]:
            print("worst %.1e" % worst, len(fresh))
        done = worst <= 10 * goal and accuracy <= goal
        pairs = program.pairs
        if done or (O["prune"] and worst < least):
            pairs = pairs[
                loaded_pairs(pairs, answer.multipliers, m)
                | (room(pairs) < O["keep"] * worst)
            ]
        pairs = np.union1d(pairs, moved.tightest_pairs(k, O["margin"]))
        if done:
            return total, pairs, max(answer.error, worst)
        least, accuracy = min(least, worst), max(min(accuracy, worst * O["acc"]), goal)
        program = (
            replace(moved, pairs=pairs, scale=max(worst * O["sc"], O["floor"]))
            if O["rebase"]
            else replace(program, pairs=pairs)
        )
    raise ProgramError(f"Conditions were still violated after {_MOST_ROUNDS} programs.")


O = dict(
    k=6, a0=1e-3, rebase=1, prune=0, keep=1, margin=np.inf, acc=1e-4, sc=0.1, floor=1e-5
)
V = [0]
