"""A primal-dual interior-point method for interpolation programs.

Each condition stays the concave quadratic that it is, with one multiplier, where a
general solver would make it a cone of d + 2. Newton's matrix then has one block a
pair of nodes. The steps are Mehrotra's, corrected also for the conditions' curvature.
"""

from typing import NamedTuple

import numpy as np

from skuot._typing import Array
from skuot.pairwise.simd import kernel
from skuot.pairwise.tiles import dot
from skuot.solvers.conditions import Conditions, add_gradients, along, evaluate
from skuot.solvers.interpolation import Answer, Program, ProgramError
from skuot.solvers.newton_system import NewtonSystem, newton_systems

_MOST_STEPS = 200
# Below this error, so many steps without progress are put down to rounding.
_LOOSEST = 1e-5
_PATIENCE = 10
OPT = dict(frac=0.99, reg=1e-12, init=1.0, second=1, refine=1, verbose=0, warm=0)
STAT = dict(steps=0, programs=0)


class _Point(NamedTuple):
    """An iterate, or a direction."""

    x: Array
    slacks: Array
    masses: Array

    def moved(self, direction: "_Point", length: float) -> "_Point":
        return _Point(*(a + length * b for a, b in zip(self, direction, strict=True)))

    def reach(self, direction: "_Point") -> float:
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
    for system in newton_systems(program, conditions):
        with np.errstate(all="ignore"):
            answer = _descend(program, conditions, system)
        if answer.error <= max(_LOOSEST * max(program.scale, 1), program.accuracy):
            return answer
    raise ProgramError(
        f"The interior-point method stalled at an error of {answer.error:.0e}."
    )


def _descend(program: Program, c: Conditions, system: NewtonSystem) -> Answer:
    (linear, curvature), count = program.model, len(c.room)
    x, bends = np.zeros(linear.shape), np.empty(c.bends.shape)
    values = evaluate(c, x, bends)
    scale = max(program.scale, -values.min() / 10) * OPT["init"]
    slacks = np.maximum(values, 0) + scale
    point = _Point(x, slacks, scale / slacks / count)
    best, idle = Answer(x, point.masses[: c.paired], np.inf), 0
    STAT["programs"] += 1
    for _ in range(_MOST_STEPS):
        STAT["steps"] += 1
        x, slacks, masses = point
        values = evaluate(c, x, bends)
        descent = add_gradients(c, bends, masses, -linear - curvature * x)
        excess = values - slacks
        errors = -values.min(), dot(abs(excess), masses), np.abs(descent).sum()
        error = float(np.max([point.gap, *errors]))
        if OPT["verbose"]:
            print(
                _,
                "%.1e %.1e %.1e %.1e" % (point.gap, *errors),
                _ and "%.2f %.2f" % (reach, length),
            )
        idle = 0 if error < 0.8 * best.error else idle + 1
        if error < best.error:
            best = Answer(x, masses[: c.paired], error)
        stalled = idle > _PATIENCE and best.error < _LOOSEST
        if stalled or not program.accuracy < error < np.inf:
            break
        # Capping the stiffness keeps the soft directions' digits in the factor.
        system.update(bends, masses, masses / (slacks + OPT["reg"] * count * masses))
        guess = _direction(system, point, descent, excess, np.zeros(count), True)
        reach = min(point.reach(guess), 1.0)
        shrink = point.moved(guess, reach).gap / point.gap
        centre = max(shrink**3 * point.gap, program.accuracy / 10) / count
        products = centre - reach * guess.slacks * guess.masses
        excess -= reach * along(c, bends, guess.x)[1]
        direction = _direction(system, point, descent, excess, products, False)
        length = min(OPT["frac"] * point.reach(direction), 1.0)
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
