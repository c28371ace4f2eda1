"""The semi-dual map whose model, λ and ε are chosen on held-out points."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state
from sklearn.utils.parallel import Parallel, delayed
from tqdm import tqdm

from skuot._progress import Progress
from skuot._sample import Sample
from skuot._validation import AUTO, check_rho
from skuot.estimators._base.convex_map import ConvexMap
from skuot.estimators._base.map import BaseMap
from skuot.estimators._input.splits import Splits, read_splits
from skuot.estimators.semi_dual import MOST_FEATURES, SemiDualUOT
from skuot.solvers.entropic.reweighting import entropic_masses
from skuot.solvers.folds import HeldOutMean
from skuot.solvers.frame import Frame
from skuot.solvers.parametric import least_stretch
from skuot.solvers.problem import Problem
from skuot.solvers.scoring import HeldOut
from skuot.solvers.solution import Solution

_SHARED = ("rho", "divergence", "max_iter", "random_state")
_EPSILONS = 0.1 * 3.0 ** -np.arange(5)
_STRETCH_SHARES = (0.1, 0.4, 0.8)
# A score is flat at the optimum, so rough fits rank as exact ones do.
_ROUGH = 1e-3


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


def _behind(scores: list[HeldOutMean], leader: list[HeldOutMean]) -> bool:
    pairs = list(zip(scores, leader, strict=True))
    noise = np.linalg.norm([own.noise(best) for own, best in pairs])
    return bool(sum(best.value - own.value for own, best in pairs) > _CLEAR * noise)


def _walk(path: list[Any], problem: Problem, held: HeldOut) -> list[HeldOutMean]:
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


def _survivors(scores: dict[Any, list[HeldOutMean]]) -> list[Any]:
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
    scores: dict[Any, list[HeldOutMean]] = {
        model: [] for path in paths for model in path
    }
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


def _is_auto(grid: Any) -> bool:
    return isinstance(grid, str) and grid == "auto"


class SemiDualUOTCV(ConvexMap):
    """:class:`SemiDualUOT`, with its model, λ and ε chosen by cross-validation.

    It maximises :meth:`score` on held-out parts of both samples, and then refits on all
    the points. Along ε each fit starts from the last, and a setting leaves the race
    once it is three standard errors behind the leader. A network wins a tie.

    Parameters
    ----------
    strong_convexities : array-like or "auto", default="auto"
        The values of λ. "auto" is 0.1, 0.4 and 0.8 times the least stretch of the
        linear map between the samples for "max-affine", and other models' own default.
    epsilons : array-like or "auto", default="auto"
        The values of ε, which "network" does without. "auto" is five values from 0.1
        to 0.0012 times the product of the samples' spreads, or the radial default.
    models : sequence of {"max-affine", "network", "radial"} or "auto", default="auto"
        The families of potentials. "auto" is "max-affine" and, for up to 1,000
        columns, "network".
    cv : int, splitter or iterable of (train, test) rows, default=5
        A number of folds shuffles and splits each sample apart, so their sizes may
        differ. The others divide the rows of X, and those of y alike.
    rho, divergence, reference, max_iter
        As in :class:`SemiDualUOT`.
    n_jobs : int, default=None
        How many pairs of a model and λ joblib runs at once. Each fit has threads of its
        own, so this is for clusters and large machines.
    random_state : int, RandomState or None, default=0
        Seeds the folds, the networks and the draw of ``reference``.
    verbose : bool, default=False
        Show progress bars.
    device : {"cpu", "cuda"}, default="cpu"
        Where the smoothed model's passes run.

    Attributes
    ----------
    best_params_ : dict
        The winning ``model``, ``strong_convexity`` and ``epsilon``, as
        :class:`SemiDualUOT` takes them.
    best_score_ : float
        Its mean score over the folds that were run.
    cv_results_ : dict of lists
        The ``params`` of each setting, and its ``scores``: one for each fold that it
        ran. Compare scores only within a fold.
    plan_, cost_, n_iter_, residuals_, strong_convexity_, epsilon_
        Those of the final fit. See :class:`SemiDualUOT`.
    n_features_in_ : int
        The number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had any.

    Examples
    --------
    >>> from skuot import SemiDualUOTCV
    >>> from skuot.datasets import make_transport
    >>> from skuot.metrics import map_error
    >>> data = make_transport(600, 10, random_state=0)
    >>> model = SemiDualUOTCV().fit(data.source, data.target)
    >>> model.best_params_["model"]
    'network'
    >>> map_error(data.transport(data.source), model.transform(data.source)) < 5
    True
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseMap._parameter_constraints,
        **{n: SemiDualUOT._parameter_constraints[n] for n in (*_SHARED, "device")},
        **{
            n: ["array-like", AUTO]
            for n in ("strong_convexities", "epsilons", "models")
        },
        "cv": ["cv_object"],
        "n_jobs": [Integral, None],
    }

    def __init__(
        self,
        strong_convexities: ArrayLike | str = "auto",
        *,
        epsilons: ArrayLike | str = "auto",
        models: Any = "auto",
        cv: Any = 5,
        rho: float | tuple[float, float] = np.inf,
        divergence: str = "kl",
        reference: str | None = None,
        max_iter: int = 100_000,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
        device: str = "cpu",
    ) -> None:
        self.strong_convexities = strong_convexities
        self.epsilons = epsilons
        self.models = models
        self.cv = cv
        self.rho = rho
        self.divergence = divergence
        self.reference = reference
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.device = device

    def _prepare(
        self, source: Sample, target: Sample, sample_domain: Any
    ) -> tuple[Splits, Splits]:
        rng, drawn = check_random_state(self.random_state), self.reference is not None
        cv = 5 if self.cv is None else self.cv
        return read_splits(cv, source, target, sample_domain, drawn, rng)

    def _penalties(self) -> tuple[str, tuple[float, float]]:
        return self.divergence, check_rho(self.rho)

    def _values(self, name: str, default: Any) -> list[Any]:
        grid = getattr(self, name)
        values = np.asarray(default if _is_auto(grid) else grid, dtype=object)
        if values.ndim != 1 or not values.size:
            raise ValueError(f"{name} must be a flat list of at least one value.")
        return values.tolist()

    def _candidate(
        self, model: str, strong_convexity: Any, epsilon: Any
    ) -> SemiDualUOT:
        shared = {name: getattr(self, name) for name in _SHARED}
        candidate = SemiDualUOT(
            strong_convexity, epsilon=epsilon, model=model, **shared
        )
        candidate._validate_params()
        if model == "max-affine":
            device = self.device if epsilon else "cpu"
            candidate.set_params(tol=_ROUGH if epsilon else _ROUGH**2, device=device)
        return candidate

    def _paths(self, problem: Problem, frame: Frame) -> list[list[SemiDualUOT]]:
        """For each model and λ, the candidates by falling ε."""
        narrow = problem.source.points.shape[1] <= MOST_FEATURES["network"]
        stretch, paths = frame.slope * max(least_stretch(problem), 0.04), []
        for model in self._values("models", ["max-affine"] + ["network"] * narrow):
            pieces = model == "max-affine"
            strong_convexities = [share * stretch for share in _STRETCH_SHARES]
            epsilons = self._values(
                "epsilons", frame.unit * _EPSILONS if pieces else [0.0]
            )
            for strong_convexity in self._values(
                "strong_convexities", strong_convexities if pieces else ["auto"]
            ):
                path = [
                    self._candidate(model, strong_convexity, epsilon)
                    for epsilon in ([0.0] if model == "network" else epsilons)
                ]
                paths.append(sorted(path, key=lambda candidate: -candidate.epsilon))
        return paths

    def _solve(
        self,
        problem: Problem,
        frame: Frame,
        progress: Progress,
        splits: tuple[Splits, Splits],
    ) -> tuple[Solution, float]:
        paths = self._paths(problem, frame)
        problems = folds(problem, frame, splits, self.device)
        with tqdm(problems, "folds", len(splits[0]), disable=not self.verbose) as bar:
            best, scores = race(paths, iter(bar), self.n_jobs)

        def settings(candidate: SemiDualUOT) -> dict[str, Any]:
            names = "model", "strong_convexity", "epsilon"
            return {name: getattr(candidate, name) for name in names}

        self.cv_results_ = {
            "params": [*map(settings, scores)],
            "scores": [*scores.values()],
        }
        self.best_params_ = settings(best)
        self.best_score_ = float(np.mean(scores[best]))
        answer = best.set_params(tol="auto")._solve(problem, frame, progress, None)
        self.strong_convexity_, self.epsilon_ = best.strong_convexity_, best.epsilon_
        return answer
