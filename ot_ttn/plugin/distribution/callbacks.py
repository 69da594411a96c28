"""Array functions of a learned density, and the adapter through which OpenTURNS' algorithms call them."""

import itertools
import threading
import warnings
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import openturns as ot
from scipy.special import ndtri

from ot_ttn import storage
from ot_ttn.arrays import Array, check_size, limit_blas_threads
from ot_ttn.density import Density
from ot_ttn.density.model import moments, rosenblatt
from ot_ttn.plugin.functions import create_named_sample
from ot_ttn.plugin.inputs.marginals import get_class_name

_RANGE_SCORE = 7.65  # an unbounded end of the range excludes 1e-14 of the mass, as in OpenTURNS' distributions
_last_called = threading.local()
_SLOW_CALL_COUNT = 1000
_SLOW_CALL_WARNING = (
    "OpenTURNS is calling a TreeTensorDistribution one point at a time, which is slow. For FORM, SORM and subset "
    "sampling, use its getRandomVector(); for a design, getSampleByLHS or getSampleByQMC; otherwise, its own methods"
)


@dataclass(frozen=True, eq=False)
class DensityFunction:
    """`function(density, points)` as a picklable function of the points."""

    function: Callable[[Density, Array], Array]
    density: Density

    def __call__(self, points: Array) -> Array:
        return self.function(self.density, points).reshape(len(points), -1)

    def __reduce__(self) -> tuple[Any, ...]:
        name = next(name for name, function in _STORED_MAPS.items() if function is self.function)
        return storage.reduce_object("density map", (name, self.density))


def compute_pdf(density: Density, points: Array) -> Array:
    return np.exp(density.compute_log_density(points))


def compute_cdf(density: Density, points: Array) -> Array:
    return density.compute_probability(np.full(points.shape, -np.inf), points)


def compute_survival(density: Density, points: Array) -> Array:
    return density.compute_probability(points, np.full(points.shape, np.inf))


def compute_complementary_cdf(density: Density, points: Array) -> Array:
    return compute_survival(density, points) if density.dimension == 1 else 1 - compute_cdf(density, points)


def compute_finite_scores(density: Density, points: Array) -> Array:
    """Return the Rosenblatt map, clipped where the probabilities underflow."""
    return rosenblatt.to_normal(density, points).clip(-35, 35)


def read_interval_bounds(interval: Any, label: str) -> Array:
    """Return the bounds of an `ot.Interval`, of shape (2, dimension); those flagged as not finite are infinite."""
    if not isinstance(interval, ot.Interval):
        raise TypeError(f"{label} must be an ot.Interval, not a {type(interval).__name__}")
    lower = np.where(list(interval.getFiniteLowerBound()), interval.getLowerBound(), -np.inf)
    upper = np.where(list(interval.getFiniteUpperBound()), interval.getUpperBound(), np.inf)
    return np.array([lower, upper])


def compute_normal_scores(probabilities: Any) -> Array:
    levels = np.asarray(probabilities, dtype=float)
    if not ((levels >= 0) & (levels <= 1)).all():
        raise ValueError(f"a probability must be between 0 and 1, not {levels[~((levels >= 0) & (levels <= 1))][0]}")
    return np.where(levels % 1 == 0, np.sign(levels - 0.5) * _RANGE_SCORE, ndtri(levels))


class Callbacks(ot.PythonDistribution):
    """The methods that OpenTURNS calls, one point at a time. It is immutable, so copies share it and its caches."""

    def __init__(self, density: Density, names: Sequence[str]) -> None:
        super().__init__(density.dimension)
        self.density, self.names = density, tuple(names)
        self._calls = itertools.count()

    def __deepcopy__(self, memo: Any) -> Callbacks:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.reduce_object("distribution callbacks", (self.density, self.names))

    def __str__(self) -> str:
        return f"TreeTensorDistribution({', '.join(self.names)})"

    def computePDF(self, x: Any) -> float:
        return self._evaluate_point(compute_pdf, x)

    def computeLogPDF(self, x: Any) -> float:
        return self._evaluate_point(Density.compute_log_density, x)

    def computeCDF(self, x: Any) -> float:
        return self._evaluate_point(compute_cdf, x)

    def computeComplementaryCDF(self, x: Any) -> float:
        return self._evaluate_point(compute_complementary_cdf, x)

    def computeScalarQuantile(self, probability: float, tail: bool = False) -> float:
        return self._evaluate_point(rosenblatt.from_normal, compute_normal_scores([probability]) * (-1 if tail else 1))

    def getRealization(self) -> list[float]:
        return self.density.draw_sample(1, _create_generator())[0].tolist()

    def getSample(self, size: int) -> ot.Sample:
        with limit_blas_threads():
            return create_named_sample(self.density.draw_sample(size, _create_generator()), self.names)

    def getMarginal(self, indices: Any) -> ot.Distribution:
        marginal = ot.Distribution(self.get_marginal_callbacks(np.atleast_1d(indices).tolist()))
        marginal.setDescription([self.names[k] for k in np.atleast_1d(indices)])
        return marginal

    def getRange(self) -> ot.Interval:
        return ot.Interval(*self._range.tolist(), *np.isfinite(self.density.bounds).tolist())

    def getMean(self) -> list[float]:
        return self.mean.tolist()

    def getStandardDeviation(self) -> list[float]:
        return self.std.tolist()

    def getSkewness(self) -> list[float]:
        return self._compute_standardized_moment(3)

    def getKurtosis(self) -> list[float]:
        return self._compute_standardized_moment(4)

    def getMoment(self, order: int) -> list[float]:
        return moments.compute_moments(self.density, order).tolist()

    def getCentralMoment(self, order: int) -> list[float]:
        return moments.compute_moments(self.density, order, self.mean).tolist()

    def getSupport(self, interval: Any = None) -> ot.Sample:
        levels = [column_levels for column_levels in self.density.levels if column_levels is not None]
        if len(levels) < self.density.dimension:
            raise ValueError("only a distribution whose columns are all discrete has a finite support")
        check_size([len(levels), *map(len, levels)], "the support")
        points = np.stack(np.meshgrid(*levels, indexing="ij"), axis=-1).reshape(-1, len(levels))
        if interval is not None:
            lower, upper = read_interval_bounds(interval, "the interval")
            points = points[((points >= lower) & (points <= upper)).all(axis=1)]
        return create_named_sample(points, self.names)

    def isContinuous(self) -> bool:
        return not self.density.atoms and all(levels is None for levels in self.density.levels)

    def isDiscrete(self) -> bool:
        return all(levels is not None for levels in self.density.levels)

    def isIntegral(self) -> bool:
        return all(levels is not None and bool((levels % 1 == 0).all()) for levels in self.density.levels)

    def isCopula(self) -> bool:
        _last_called.reference = weakref.ref(self)
        return False

    def isElliptical(self) -> bool:
        return False

    def hasIndependentCopula(self) -> bool:
        return len(self.density.blocks) == self.density.dimension

    hasEllipticalCopula = hasIndependentCopula

    def get_marginal_callbacks(self, columns: Sequence[int]) -> Callbacks:
        if tuple(columns) not in self._marginals:
            self._marginals[tuple(columns)] = Callbacks(
                self.density.reduce_to_columns(columns), [self.names[k] for k in columns]
            )
        return self._marginals[tuple(columns)]

    @cached_property
    def mean(self) -> Array:
        return moments.compute_moments(self.density, 1)

    @cached_property
    def std(self) -> Array:
        return np.sqrt(moments.compute_moments(self.density, 2, self.mean))

    @cached_property
    def covariance(self) -> Array:
        with limit_blas_threads():
            return moments.compute_covariance(self.density, self.mean)

    @cached_property
    def _marginals(self) -> dict[tuple[int, ...], Callbacks]:
        return {tuple(range(self.density.dimension)): self}

    @cached_property
    def _range(self) -> Array:
        scores = np.array([[-_RANGE_SCORE], [_RANGE_SCORE]])
        extreme_quantiles = np.hstack(
            [
                rosenblatt.from_normal(self.get_marginal_callbacks([k]).density, scores)
                for k in range(self.density.dimension)
            ]
        )
        return np.where(np.isfinite(self.density.bounds), self.density.bounds, extreme_quantiles)

    def _evaluate_point(self, function: Callable[[Density, Array], Array], x: Any) -> float:
        if next(self._calls) == _SLOW_CALL_COUNT:
            warnings.warn(_SLOW_CALL_WARNING, stacklevel=2)
        return function(self.density, np.asarray(x, dtype=float).reshape(1, -1)).item()

    def _compute_standardized_moment(self, order: int) -> list[float]:
        scale = np.where(self.std > 0, self.std, np.nan)
        return moments.compute_moments(self.density, order, self.mean, scale).tolist()


def _create_generator() -> np.random.Generator:
    """Return a generator seeded from `ot.RandomGenerator`, so that `SetSeed` controls the draws."""
    return np.random.default_rng(list(ot.RandomGenerator.IntegerGenerate(3, 2**31)))


def find_callbacks(distribution: ot.Distribution) -> Callbacks | None:
    """Return the `Callbacks` of a learned `distribution`, or None for any other.

    The C++ wrapper does not expose its Python object, so `isCopula` records the instance that it is called on.
    """
    _last_called.reference = lambda: None
    if not get_class_name(distribution.getImplementation()):
        distribution.isCopula()
    return _last_called.reference()


_STORED_MAPS: dict[str, Any] = {
    "density": compute_pdf,
    "finite_scores": compute_finite_scores,
    "from_normal": rosenblatt.from_normal,
}
storage.register_reader("density map")(lambda content: DensityFunction(_STORED_MAPS[content[0]], content[1]))
storage.register_reader("distribution callbacks")(lambda content: Callbacks(*content))
