"""Optimal designs for weighted least squares, as an OpenTURNS experiment."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import openturns as ot

from ot_ttn import regression, storage
from ot_ttn.arrays import Array, check_size, limit_blas_threads
from ot_ttn.bases import Marginal
from ot_ttn.plugin.active.simulator import create_input_sampler
from ot_ttn.plugin.copies import CopyMixin
from ot_ttn.plugin.functions import create_named_sample
from ot_ttn.plugin.inputs.arguments import read_count, read_seed
from ot_ttn.plugin.inputs.marginals import is_independent, tabulate_marginal, tabulate_marginals
from ot_ttn.plugin.metamodel.result import TreeTensorResult
from ot_ttn.sampling import (
    PooledSpace,
    ProductSpace,
    Space,
    UnivariateSpace,
    draw_boosted_design,
    draw_christoffel_design,
)

MAX_FUNCTION_COUNT = 2000
_MIN_POOL_SIZE = 10_000


class OptimalSamplingExperiment(CopyMixin, ot.WeightedExperimentImplementation):
    """Points and weights on which least squares in a given space is stable.

    The points follow the space's Christoffel density, and the weights are its inverse, with a sum of 1.

    Parameters
    ----------
    space : (orthogonal basis, int) or TreeTensorResult
        The first functions of an OpenTURNS basis, under its own measure. Or the tangent space of a fitted network:
        its directions that so many points can tell from noise, and at most `size / 2` of them.
    size : int
        The number of points. Three per function are enough for a boosted design.
    seed : int, optional
        With a seed, every call gives the same design. Without, each draws one from `ot.RandomGenerator`.
    boosted : bool
        Whether to draw many more points, and keep those that bring the Gram matrix nearest to the identity.
        Plain draws need of order m log m points for m functions, but their weighted sums are consistent quadratures.

    Examples
    --------
    >>> basis = ot.OrthogonalProductPolynomialFactory([ot.Uniform(), ot.Normal()])
    >>> experiment = OptimalSamplingExperiment((basis, 21), 63, seed=0)
    >>> points, weights = experiment.generateWithWeights()
    >>> max(abs(value - 1) for value in experiment.computeDesignEigenvalues()) < 0.9
    True
    """

    def __init__(self, space: Any, size: int, *, seed: int | None = None, boosted: bool = True) -> None:
        self._source: TreeTensorResult | tuple[ot.OrthogonalBasis, int]
        if isinstance(space, TreeTensorResult):
            self._source, self._distribution = space, space.getDistribution()
        else:
            self._source = _read_basis(space)
            self._distribution = self._source[0].getMeasure()
        if boosted not in (True, False):
            raise TypeError(f"boosted must be True or False, not {boosted!r}")
        self._seed, self._boosted = None if seed is None else read_seed(seed), boosted
        self.setSize(size)

    def setSize(self, size: int) -> None:
        """Set the number of points."""
        size = read_count(size, "size")
        function_count = 1 if isinstance(self._source, TreeTensorResult) else self._source[1]
        if self._boosted and size < function_count:
            raise ValueError(
                f"a boosted design for {function_count} functions needs at least as many points, not {size}"
            )
        check_size([size, max(function_count, self._distribution.getDimension())], "the design")
        self._size = size
        self._space: Space | None = None
        self._spectrum: Array | None = None
        self._reinitialize_base()

    def setDistribution(self, distribution: Any) -> None:
        raise ValueError("the distribution is that of the space: build a new experiment on another basis or result")

    def generate(self) -> ot.Sample:
        """The points alone. They do not follow the distribution: statistics and fits need their weights."""
        return self.generateWithWeights()[0]

    def generateWithWeights(self) -> tuple[ot.Sample, ot.Point]:
        """The points, and their weights."""
        rng = np.random.default_rng(read_seed(self._seed))
        with limit_blas_threads():
            draw_design = draw_boosted_design if self._boosted else draw_christoffel_design
            design = draw_design(self._get_space(), self._size, rng)
            self._spectrum = design.spectrum
        return create_named_sample(design.points, self._distribution.getDescription()), ot.Point(design.weights)

    def computeDesignEigenvalues(self) -> ot.Point:
        """The eigenvalues of the last design's weighted Gram matrix, in increasing order. All near 1 is stable."""
        if self._spectrum is None:
            raise RuntimeError("there is no design yet: call generateWithWeights() first")
        return ot.Point(self._spectrum)

    def getSpaceDimension(self) -> int:
        """The number of functions."""
        return self._get_space().dimension

    def hasUniformWeights(self) -> bool:
        return False

    def isRandom(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"OptimalSamplingExperiment(size={self._size}, boosted={self._boosted}, seed={self._seed})"

    __str__ = __repr__

    def _get_space(self) -> Space:
        if self._space is None:
            with limit_blas_threads():
                if isinstance(self._source, TreeTensorResult):
                    self._space = _create_tangent_space(self._source, self._size)
                else:
                    self._space = _create_basis_space(*self._source, self._size)
        return self._space

    def _initialize_base(self) -> None:
        ot.WeightedExperimentImplementation.__init__(self, self._distribution, self._size)

    def __reduce__(self) -> tuple[Any, ...]:
        content = {"size": self._size, "seed": self._seed, "boosted": self._boosted, "spectrum": self._spectrum}
        return storage.reduce_object("experiment", content, self._source)


@storage.register_reader("experiment")
def _unpickle(content: dict[str, Any], space: Any) -> OptimalSamplingExperiment:
    experiment = OptimalSamplingExperiment(space, content["size"], seed=content["seed"], boosted=content["boosted"])
    experiment._spectrum = content["spectrum"]
    return experiment


def _read_basis(space: Any) -> tuple[ot.OrthogonalBasis, int]:
    if not (isinstance(space, tuple | list) and len(space) == 2):
        raise TypeError(
            f"the space must be a result or a pair (orthogonal basis, number of functions), not {type(space).__name__}"
        )
    if not isinstance(space[0], ot.OrthogonalBasis | ot.OrthogonalFunctionFactory):
        raise TypeError(
            "the basis must be an OpenTURNS orthogonal basis, such as an OrthogonalProductPolynomialFactory, "
            f"not a {type(space[0]).__name__}"
        )
    basis = ot.OrthogonalBasis(space[0])
    count = read_count(space[1], "the number of functions", maximum=MAX_FUNCTION_COUNT)
    try:
        basis.build(count - 1)
    except (RuntimeError, TypeError, IndexError) as error:
        raise ValueError(f"the basis does not have {count} functions: {error}") from error
    return basis, count


def _create_basis_space(basis: ot.OrthogonalBasis, count: int, size: int) -> Space:
    distribution, factory = basis.getMeasure(), basis.getImplementation()
    if not (factory.isTensorProduct() and is_independent(distribution)):
        points, probabilities = _draw_pool(distribution, tabulate_marginals(distribution), count, size)
        return PooledSpace(points, probabilities, _evaluate_functions([basis.build(k) for k in range(count)], points))
    enumeration = basis.getEnumerateFunction()
    indices = np.array([list(enumeration(k)) for k in range(count)])
    factors = [
        _create_univariate_space(factory.getMarginal([k]), int(last) + 1) for k, last in enumerate(indices.max(axis=0))
    ]
    return ProductSpace(factors, indices)


def _create_univariate_space(basis: ot.OrthogonalBasis, count: int) -> UnivariateSpace:
    """Return the first functions of a basis of one variable, on cells fine enough to follow their oscillations."""
    functions = partial(_evaluate_functions, [basis.build(k) for k in range(count)])
    distribution = basis.getMeasure().getMarginal(0)
    marginal = tabulate_marginal(distribution)
    if marginal.is_discrete:
        return UnivariateSpace(functions, marginal.nodes, marginal.nodes, marginal.weights)
    panel_count = len(marginal.edges) - 1
    edges = np.interp(
        np.linspace(0, panel_count, panel_count * min(4 + 2 * count, 64) + 1), range(panel_count + 1), marginal.edges
    )
    densities = np.array(distribution.computePDF(ot.Sample((edges[1:, None] + edges[:-1, None]) / 2)))[:, 0]
    return UnivariateSpace(functions, edges[:-1], edges[1:], np.nan_to_num(densities, posinf=0) * np.diff(edges))


def _evaluate_functions(functions: Sequence[ot.Function], x: Array) -> Array:
    sample = ot.Sample(np.ascontiguousarray(x).reshape(len(x), -1))
    return np.array([np.array(function(sample))[:, 0] for function in functions])


def _create_tangent_space(result: TreeTensorResult, size: int) -> Space:
    data = result.training
    tangent = regression.build_tangent_space(data.build_problem(regression.Options()), result.fit)
    points, probabilities = _draw_pool(result.getDistribution(), data.marginals, len(tangent(data.x[:1])), size)
    return PooledSpace.from_principal_components(
        points, probabilities, tangent(points), max_count=max(1, size // 2), min_mean_square=1 / size
    )


def _draw_pool(
    distribution: ot.Distribution, marginals: tuple[Marginal, ...], function_count: int, size: int
) -> tuple[Array, Array]:
    count = max(_MIN_POOL_SIZE, 20 * size)
    check_size([count, max(function_count, len(marginals))], "the pool from which the design is drawn")
    return create_input_sampler(distribution, marginals).draw_pool(count, np.random.default_rng(0))
