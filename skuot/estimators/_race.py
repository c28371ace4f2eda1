"""Compare settings of a map fold by fold, and drop those that fall clearly behind."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from skuot.estimators._splits import Splits
from skuot.frame import Frame
from skuot.scoring import HeldOut
from skuot.solvers.folds import Estimate
from skuot.solvers.problem import Problem
from skuot.solvers.progress import Progress
from skuot.solvers.reweighting import entropic_masses

# In standard errors of the difference between two scores.
_CLEAR = 3.0


def folds(
    problem: Problem, frame: Frame, splits: tuple[Splits, Splits], device: str
) -> Iterator[tuple[Problem, HeldOut]]:
    """Each fold's problem, and what scores its solutions."""
    source, target = problem.source, problem.target
    for sources, targets in zip(*splits, strict=True):
        kept, held = (
            Problem(sources[k].side(source), targets[k].side(target)) for k in (0, 1)
        )
        a, b = entropic_masses(held, device)
        x, y = held.source.points, held.target.points
        yield kept, HeldOut(frame, x, a, y, b, source.hard and target.hard)


def _behind(scores: list[Estimate], leader: list[Estimate]) -> bool:
    pairs = list(zip(scores, leader, strict=True))
    noise = np.linalg.norm([own.noise(best) for own, best in pairs])
    return bool(sum(best.value - own.value for own, best in pairs) > _CLEAR * noise)


def _walk(path: list[Any], problem: Problem, held: HeldOut) -> list[Estimate]:
    """Score estimators of falling ε, each from the last one's solution.

    The walk ends once it is clearly past its peak, where fits are also the slowest.
    """
    scores, start = [], None
    for model in path:
        solution = model._solve(problem, held.frame, Progress(model.max_iter), start)[0]
        scores.append(held.score(solution.potential, model.device))
        if _behind(scores[-1:], [max(scores, key=lambda score: score.value)]):
            break
        start = solution.start
    return scores


def _survivors(scores: dict[Any, list[Estimate]]) -> list[Any]:
    """The candidates still in the race, with the one to choose now first.

    A network wins a tie. The score charges a map's roughness less than its true error
    does, so a maximum of pieces that only just leads is usually the worse map. Only the
    best network runs on: they are slow, and λ changes them either plainly or hardly.
    """
    ranked = sorted(scores, key=lambda model: -sum(s.value for s in scores[model]))
    close = [model for model in ranked if not _behind(scores[model], scores[ranked[0]])]
    networks = [model for model in close if model.model == "network"]
    if close[0] in networks:
        return close[:1]
    return networks[:1] + [model for model in close if model not in networks]


def race(
    paths: list[list[Any]],
    problems: Iterator[tuple[Problem, HeldOut]],
    n_jobs: int | None,
) -> tuple[Any, dict[Any, list[float]]]:
    """The winning estimator, and each one's scores on the folds that it ran."""
    scores: dict[Any, list[Estimate]] = {model: [] for path in paths for model in path}
    with Parallel(n_jobs) as parallel:
        for problem, held in problems:
            walks = parallel(delayed(_walk)(path, problem, held) for path in paths)
            running = {}
            for path, walk in zip(paths, walks, strict=True):
                for model, score in zip(path, walk, strict=False):
                    scores[model].append(score)
                    running[model] = scores[model]
            left = _survivors(running)
            if len(left) == 1:
                break
            paths = [[model for model in path if model in left] for path in paths]
    return left[0], {model: [s.value for s in own] for model, own in scores.items()}
