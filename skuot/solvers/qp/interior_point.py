"""A primal-dual interior-point method for interpolation programs.

Each condition stays the concave quadratic that it is, with one multiplier, where a
general solver would make it a cone of d + 2. Newton's matrix then has one block a
pair of nodes. The steps are Mehrotra's, corrected also for the conditions' curvature.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skuot._typing import Array
from skuot.pairwise.compiler import kernel
from skuot.pairwise.tiles import dot
from skuot.solvers.qp.conditions import Conditions, add_gradients, along, evaluate
from skuot.solvers.qp.newton_system import NewtonSystem
from skuot.solvers.qp.program import Answer, Program, ProgramError, WorkingSet

_MOST_STEPS = 200
# Below this error, so many steps without progress are put down to rounding.
_LOOSEST = 1e-5
_PATIENCE = 10
# The least slack a multiplier of average size is taken to have, in Newton's matrix.
_COMPLIANCE = 1e-12


class _Point(NamedTuple):
    """An iterate, or a direction."""

    x: Array
    slacks: Array
    masses: Array

    def moved(self, direction: "_Point", length: float) -> "_Point":
        return _Point(*(a + length * b for a, b in zip(self, direction, strict=True)))

    def longest_step(self, direction: "_Point") -> float:
        """The length at which a slack or a multiplier first comes to zero."""
        return 1 / max(
            _fastest_fall(self.slacks, direction.slacks),
            _fastest_fall(self.masses, direction.masses),
        )

    @property
    def gap(self) -> float:
        return dot(self.slacks, self.masses)


@kernel
def _fastest_fall(values: Array, changes: Array) -> float:
    fastest = 1e-300
    for k in range(len(values)):
        fastest = max(fastest, -changes[k] / values[k])
    return fastest


def interior_point(program: Program) -> Answer:
    """Solve the program to its accuracy, or as nearly as rounding allows."""
    conditions = Conditions.of(program)
    enough = max(_LOOSEST * max(program.scale, 1), program.accuracy)
    # A start that expects too little change can jam. One that expects much is slower.
    cold, large = WorkingSet().including(program.pairs), max(1e3 * program.scale, 10.0)
    for attempt in (program, replace(program, working=cold, scale=large)):
        with np.errstate(all="ignore"):
            answer = _descend(attempt, conditions, NewtonSystem(program, conditions))
        if answer.error <= enough:
            return answer
    raise ProgramError(
        f"The interior-point method stalled at an error of {answer.error:.0e}."
    )


def _start(program: Program, values: Array) -> _Point:
    """No step, and equal products of slack and multiplier.

    Where a multiplier's guess is large it is nearly kept; elsewhere the slack is.
    """
    scale, guess = max(program.scale, -values.min() / 10), program.working.multipliers
    share = 3 / len(values)
    lean = values / scale
    lean[: len(guess)] -= guess / share
    ratios = np.exp(np.arcsinh(lean / 2))
    return _Point(np.zeros(program.model.linear.shape), scale * ratios, share / ratios)


def _descend(program: Program, c: Conditions, system: NewtonSystem) -> Answer:
    (linear, curvature), count = program.model, len(c.room)
    x, slope_gaps = np.zeros(linear.shape), np.empty(c.slope_gaps.shape)
    evaluate(c, x, values := np.empty(count), slope_gaps)
    point = _start(program, values)
    best, idle = Answer(x, point.masses[: c.paired], np.inf), 0
    for _ in range(_MOST_STEPS):
        x, slacks, masses = point
        evaluate(c, x, values, slope_gaps)
        descent = -linear - curvature * x
        add_gradients(c, slope_gaps, masses, descent)
        excess = values - slacks
        errors = -values.min(), dot(abs(excess), masses), np.abs(descent).sum()
        error = float(np.max([point.gap, *errors]))
        idle = 0 if error < 0.8 * best.error else idle + 1
        if error < best.error:
            best = Answer(x, masses[: c.paired], error)
        stalled = idle > _PATIENCE * (1 if best.error < _LOOSEST else 3)
        if stalled or not program.accuracy < error < np.inf:
            break
        # Capping the stiffness keeps the soft directions' digits in the factor.
        system.update(
            slope_gaps, masses, masses / (slacks + _COMPLIANCE * count * masses)
        )
        guess = _direction(system, point, descent, excess, np.zeros(count), True)
        longest_step = min(point.longest_step(guess), 1.0)
        shrink = point.moved(guess, longest_step).gap / point.gap
        centre = max(shrink**3 * point.gap, program.accuracy / 10) / count
        products = centre - longest_step * guess.slacks * guess.masses
        excess -= longest_step * along(c, slope_gaps, guess.x)[1]
        direction = _direction(system, point, descent, excess, products, False)
        length = min(0.99 * point.longest_step(direction), 1.0)
        point = point.moved(direction, length)
    return best


def _direction(
    system: NewtonSystem,
    point: _Point,
    descent: Array,
    excess: Array,
    products: Array,
    rough: bool,
) -> _Point:
    """Newton's step to no residuals, with these products of slack and multiplier."""
    d_slacks = products / point.masses - point.slacks
    step, d_masses = system.solve(descent, d_slacks - excess, rough)
    return _Point(step, d_slacks - point.slacks / point.masses * d_masses, d_masses)
