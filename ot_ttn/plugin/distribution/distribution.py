"""The learned distribution, as an OpenTURNS distribution."""

import html
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import openturns as ot
from scipy.special import ndtr

from ot_ttn import storage
from ot_ttn.arrays import Array, limit_blas_threads
from ot_ttn.density import Density
from ot_ttn.density.model import rosenblatt
from ot_ttn.plugin.copies import CopyMixin
from ot_ttn.plugin.distribution import callbacks, graphs
from ot_ttn.plugin.distribution.callbacks import Callbacks, DensityFunction, compute_normal_scores, read_interval_bounds
from ot_ttn.plugin.distribution.regions import Regions
from ot_ttn.plugin.functions import ArrayFunction, create_named_sample, is_point, read_rows
from ot_ttn.plugin.inputs.arguments import read_count, read_indices
from ot_ttn.plugin.inputs.frames import Frame, convert_frame
from ot_ttn.plugin.inputs.labels import Labels, encode_labels, get_labels_by_name, select_labels
from ot_ttn.plugin.inputs.tables import Table, check_finite, get_table_shape, match_columns, read_table

_MONTE_CARLO_SIZE = 200_000  # for the statistics that have no closed form


class TreeTensorDistribution(CopyMixin, Regions, ot.Distribution):
    """A mixture of non-negative tree tensor networks, as `TreeTensorDistributionFactory` builds it.

    The density is with respect to Lebesgue measure on continuous columns and counting measure on discrete ones; an atom
    in a continuous column appears in it as a narrow spike. Methods take a point, or a sample in any form, whose named
    columns are matched by name. They are exact unless documented otherwise.

    OpenTURNS' own algorithms call the distribution one point at a time. Monte Carlo is fast that way, but for FORM,
    subset sampling or SORM use `getRandomVector()`, and for a design `getSampleByLHS` or `getSampleByQMC`.
    """

    def __init__(self, law: Density, names: Sequence[str], labels: Labels | None = None) -> None:
        self._callbacks, self.labels = Callbacks(law, names), labels
        self._initialize_base()

    @property
    def law(self) -> Density:  # type: ignore[override]
        """The mixtures of networks that define the distribution."""
        return self._callbacks.density

    def computePDF(self, x: Any, *grid: Any) -> Any:
        """Return the density at a point, or at each row of a sample."""
        return super().computePDF(x, *grid) if grid else self._evaluate(callbacks.compute_pdf, x)

    def computeLogPDF(self, x: Any, *grid: Any) -> Any:
        """Return the log-density. It is finite everywhere within the bounds and on the levels of discrete columns."""
        return super().computeLogPDF(x, *grid) if grid else self._evaluate(Density.compute_log_density, x)

    def computeCDF(self, x: Any, *grid: Any) -> Any:
        """Return P(X <= x). Numerical only where `computeProbability` is."""
        return super().computeCDF(x, *grid) if grid else self._evaluate(callbacks.compute_cdf, x)

    def computeComplementaryCDF(self, x: Any, *grid: Any) -> Any:
        """Return 1 - P(X <= x). Numerical only where `computeProbability` is."""
        return (
            super().computeComplementaryCDF(x, *grid)
            if grid
            else self._evaluate(callbacks.compute_complementary_cdf, x)
        )

    def computeSurvivalFunction(self, x: Any) -> Any:
        """Return P(X > x) in every component. Numerical only where `computeProbability` is."""
        return self._evaluate(callbacks.compute_survival, x)

    def computeProbability(self, interval: ot.Interval) -> float:
        """Return the mass of a closed interval.

        It is numerical where the interval limits three or more columns of one Gaussian leaf: these are integrated
        on fixed quasi-random points, to about 1e-4.
        """
        lower, upper = read_interval_bounds(interval, "the interval")
        if len(lower) != self.law.dimension:
            raise ValueError(
                f"the interval has dimension {len(lower)}, but the distribution has dimension {self.law.dimension}"
            )
        return self.law.compute_probability(lower[None], upper[None], closed=True).item()

    def computeQuantile(self, probability: Any, *options: Any) -> Any:
        """Return the quantile of a probability, or of each of several; with `True` after it, that of its complement.

        In more than one dimension, all its components are marginal quantiles of one level.
        """
        if len(options) > 1 or (self.law.dimension > 1 and (np.ndim(probability) or not 0 < probability < 1)):
            return super().computeQuantile(probability, *options)
        if self.law.dimension > 1:
            return self.computeUnilateralConfidenceInterval(
                1 - probability if any(options) else probability
            ).getUpperBound()
        scores = compute_normal_scores(probability).reshape(-1, 1) * (-1 if options and options[0] else 1)
        quantiles = rosenblatt.from_normal(self.law, scores)
        return create_named_sample(quantiles, self._names) if np.ndim(probability) else ot.Point(quantiles[0])

    def computeConditionalPDF(self, x: Any, given: Any) -> Any:
        """Return the PDF at `x` of the column after those `given`: a number and a point, or a point and a sample."""
        return self._evaluate_conditional(
            x, given, lambda p, _: np.exp(rosenblatt.compute_conditional_log_densities(self.law, p))
        )

    def computeConditionalCDF(self, x: Any, given: Any) -> Any:
        """Return the distribution function at x of the column that follows those `given`."""
        return self._evaluate_conditional(x, given, lambda p, last: ndtr(rosenblatt.to_normal(self.law, p, last, True)))

    def computeConditionalQuantile(self, probability: Any, given: Any) -> Any:
        """Return the quantile of the column that follows those `given`."""
        return self._evaluate_conditional(
            compute_normal_scores(probability), given, lambda p, last: rosenblatt.from_normal(self.law, p, last)
        )

    def computeSequentialConditionalPDF(self, x: Any, ordering: Any = None) -> Any:
        """Return the density of each column given the earlier ones, at a point or at each row of a sample."""
        return self._evaluate_sequential(
            x, ordering, lambda density, p: np.exp(rosenblatt.compute_conditional_log_densities(density, p))
        )

    def computeSequentialConditionalCDF(self, x: Any, ordering: Any = None) -> Any:
        """Return the distribution function of each column given the earlier ones."""
        return self._evaluate_sequential(
            x, ordering, lambda density, p: ndtr(rosenblatt.to_normal(density, p, inclusive=True))
        )

    def computeSequentialConditionalQuantile(self, probabilities: Any, ordering: Any = None) -> Any:
        """Return the inverse of `computeSequentialConditionalCDF`."""
        return self._evaluate_sequential(
            probabilities, ordering, lambda density, p: rosenblatt.from_normal(density, compute_normal_scores(p))
        )

    def getRosenblattFunction(self) -> ot.Function:
        """Return the map to a standard normal vector, in column order. A level maps to the midpoint of its CDF jump."""
        return ArrayFunction(
            DensityFunction(callbacks.compute_finite_scores, self.law), self._names, self._normal_names, self.labels
        )

    def getInverseRosenblattFunction(self) -> ot.Function:
        """Return the map that turns a standard normal vector into this distribution, in column order."""
        return ArrayFunction(DensityFunction(rosenblatt.from_normal, self.law), self._normal_names, self._names)

    getIsoProbabilisticTransformation = getRosenblattFunction
    getInverseIsoProbabilisticTransformation = getInverseRosenblattFunction

    def getRandomVector(self) -> ot.RandomVector:
        """Return a replacement for `ot.RandomVector(distribution)` on which FORM, SORM and subset sampling are fast.

        It is the image of a standard normal vector, so OpenTURNS' starting and design points are in that space:
        start from zeros, and give a design point to `getInverseRosenblattFunction()` for its physical values.
        """
        return _RandomVector(self)

    def getMarginal(self, indices: Any) -> TreeTensorDistribution:
        """Return the distribution of one column or of several, in the order given, by index or by name."""
        marginal = self._callbacks.get_marginal_callbacks(columns := read_indices(indices, self._names, "column"))
        return TreeTensorDistribution(marginal.density, marginal.names, select_labels(self.labels, columns))

    def getLabels(self) -> dict[str, list[str]]:
        """Return the labels of each categorical column. In samples and moments, a label is encoded as its index."""
        return get_labels_by_name(self.labels, self._names)

    def getConditionalDistribution(self, indices: Any, values: Any) -> TreeTensorDistribution:
        """Return the distribution of the other columns, given the `values` of those at `indices`."""
        observed_columns = read_indices(indices, self._names, "column")
        values = convert_frame(values, "values")
        if not isinstance(values, Frame | ot.PointWithDescription):
            values = np.array(values, dtype=object).ravel()
        row, names = read_rows(values, 0), [self._names[k] for k in observed_columns]
        if get_table_shape(row) != (1, len(observed_columns)) or len(observed_columns) == self.law.dimension:
            raise ValueError(
                f"expected one value for each index, and a column left free; got {len(observed_columns)} indices and "
                f"{math.prod(get_table_shape(row))} values in dimension {self.law.dimension}"
            )
        row = encode_labels(row, "values", select_labels(self.labels, observed_columns), names)
        table = match_columns(read_table(row, "values"), names, "values")
        check_finite(table, "values")
        free_columns = [k for k in range(self.law.dimension) if k not in observed_columns]
        density = self.law.reduce_to_columns(
            free_columns, dict(zip(observed_columns, table.values.ravel().tolist(), strict=True))
        )
        return TreeTensorDistribution(
            density, [self._names[k] for k in free_columns], select_labels(self.labels, free_columns)
        )

    def getSample(self, size: int) -> ot.Sample:
        """Return independent draws, seeded by `ot.RandomGenerator`."""
        return self._callbacks.getSample(read_count(size, "the size", minimum=0))

    def getSampleByInversion(self, size: int) -> ot.Sample:
        """Return independent draws, through the inverse Rosenblatt map."""
        return self.getInverseRosenblattFunction()(ot.Normal(self.law.dimension).getSample(size))

    def getSampleByQMC(self, size: int) -> ot.Sample:
        """Return Sobol' points, through the inverse Rosenblatt map."""
        return self.computeSequentialConditionalQuantile(ot.SobolSequence(self.law.dimension).generate(size))

    def getSampleByLHS(self, size: int) -> ot.Sample:
        """Return a Latin hypercube, through the inverse Rosenblatt map. It is seeded by `ot.RandomGenerator`."""
        normal = ot.LHSExperiment(ot.Normal(self.law.dimension), read_count(size, "the size")).generate()
        return self.getInverseRosenblattFunction()(normal)

    def getCovariance(self) -> ot.CovarianceMatrix:
        """Return the covariance: like all moments, a contraction of univariate quadratures, to about six digits."""
        return ot.CovarianceMatrix(self._callbacks.covariance)

    def getCorrelation(self) -> ot.CorrelationMatrix:
        """Return Pearson's correlation. That of a constant column is 0."""
        covariance = self._callbacks.covariance
        stds = np.sqrt(np.diag(covariance)) + 1e-150
        correlation = covariance / np.outer(stds, stds)
        np.fill_diagonal(correlation, 1)
        return ot.CorrelationMatrix(correlation)

    getPearsonCorrelation = getCorrelation

    def getCholesky(self) -> ot.TriangularMatrix:
        return self.getCovariance().computeCholesky()

    def getInverseCholesky(self) -> ot.TriangularMatrix:
        return ot.TriangularMatrix(np.tril(np.linalg.inv(np.array(self.getCholesky()))))

    def getSpearmanCorrelation(self) -> ot.CorrelationMatrix:
        """Numerical: from 200,000 fixed draws, to about 0.002."""
        return ot.Sample(self._draw_fixed_sample()).computeSpearmanCorrelation()

    def getKendallTau(self) -> ot.CorrelationMatrix:
        """Numerical: from 200,000 fixed draws, to about 0.002."""
        return ot.Sample(self._draw_fixed_sample()).computeKendallTau()

    def computeEntropy(self) -> float:
        """Numerical: from 200,000 fixed draws, to about 0.01."""
        with limit_blas_threads():
            return float(-self.law.compute_log_density(self._draw_fixed_sample()).mean())

    def getSupport(self, interval: ot.Interval | None = None) -> ot.Sample:
        """Return the points of a distribution whose columns are all discrete."""
        return self._callbacks.getSupport(interval)

    def getProbabilities(self) -> ot.Point:
        """Return the masses of the points of `getSupport`."""
        return ot.Point(callbacks.compute_pdf(self.law, np.array(self.getSupport())))

    def setDescription(self, description: Any) -> None:
        if len(description) != self.law.dimension:
            raise ValueError(f"expected {self.law.dimension} names, not {list(description)}")
        self._callbacks = Callbacks(self.law, description)
        self._reinitialize_base()

    def drawTree(self) -> ot.Graph:
        """Draw the tree and the ranks of the network of highest weight; independent blocks are joined at the root."""
        return graphs.draw_density_tree(self.law, self._names)

    def drawMarginals(self, sample: Any, tails: bool = False) -> ot.GridLayout:
        """Draw each column's density over a histogram of `sample`; with `tails`, both exceedance probabilities."""
        densities = [self._callbacks.get_marginal_callbacks([k]).density for k in range(self.law.dimension)]
        return graphs.draw_marginals(densities, self._read_points(sample, self._names)[0], self._names, tails)

    def drawPDF(self, *arguments: Any) -> Any:
        """As in OpenTURNS; in two dimensions the grid is evaluated in one call."""
        if self.law.dimension != 2 or len(arguments) not in (0, 2, 3):
            return super().drawPDF(*arguments)
        return graphs.draw_contours(self.law, self._names, *arguments)

    def save(self, path: storage.FilePath) -> None:
        """Write the distribution to a file that `ot_ttn.load` reads."""
        storage.save_object(path, "distribution", (self.law, self._names, self.labels))

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.reduce_object("distribution", (self.law, self._names, self.labels))

    def __repr__(self) -> str:
        blocks = (
            f"({', '.join(self._names[k] for k in block.columns)}): ranks "
            f"{', '.join(str(max(network.ranks)) for network in block.networks)}"
            for block in self.law.blocks
        )
        return f"TreeTensorDistribution({'; '.join(blocks)})"

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"

    @property
    def _names(self) -> tuple[str, ...]:
        return self._callbacks.names

    @property
    def _normal_names(self) -> list[str]:
        return [f"X{k}" for k in range(self.law.dimension)]  # the defaults of ot.Normal, which are treated as unnamed

    def _initialize_base(self) -> None:
        ot.Distribution.__init__(self, self._callbacks)
        ot.Distribution.setDescription(self, list(self._names))

    def _draw_fixed_sample(self) -> Array:
        return self.law.draw_sample(_MONTE_CARLO_SIZE, np.random.default_rng(0))

    def _evaluate(self, function: Callable[[Density, Array], Array], x: Any) -> Any:
        points, is_single_point = self._read_points(x, self._names)
        if is_single_point:
            return function(self.law, points).item()
        with limit_blas_threads():
            return create_named_sample(function(self.law, points)[:, None], ["v0"])

    def _evaluate_conditional(self, x: Any, given: Any, function: Callable[[Array, int], Array]) -> Any:
        x, given = convert_frame(x, "x"), convert_frame(given, "given")
        count = np.shape(given)[-1] if np.ndim(given) == np.ndim(x) + 1 or np.ndim(given) == 2 else 1
        if count >= self.law.dimension:
            raise ValueError(f"at most {self.law.dimension - 1} columns can be given, not {count}")
        column = [x] if np.ndim(x) == 0 else x
        labels = select_labels(self.labels, [count])
        values = read_table(encode_labels(column, "x", labels, [self._names[count]]), "x").values
        given_values = self._read_points(given, self._names[:count])[0] if count else np.empty((len(values), 0))
        if values.shape != (len(given_values), 1) or np.isnan(values).any():
            raise ValueError(f"expected one number for each of the {len(given_values)} given rows, not {x!r:.80}")
        with limit_blas_threads():
            result = function(np.hstack([given_values, values]), count)[:, -1]
        return ot.Point(result.copy()) if np.ndim(x) else result.item()

    def _evaluate_sequential(self, x: Any, ordering: Any, function: Callable[[Density, Array], Array]) -> Any:
        if ordering is not None:
            raise ValueError("for another order of the columns, take getMarginal(ordering) first")
        points, is_single_point = self._read_points(x, self._names)
        with limit_blas_threads():
            result = function(self.law, points)
        return ot.Point(result[0]) if is_single_point else create_named_sample(result, self._names)

    def _read_points(self, x: Any, names: Sequence[str]) -> tuple[Array, bool]:
        """Return rows with the columns of `names`, and whether `x` was one point. Values may be infinite."""
        x = [x] if isinstance(x, numbers.Real | str) else convert_frame(x, "the input")
        labels = select_labels(self.labels, range(len(names)))
        rows = encode_labels(read_rows(x, len(names)), "the input", labels, names)
        table = match_columns(read_table(rows, "the input", copy=False), names, "the input")
        if np.isnan(table.values).any():
            check_finite(Table(np.where(np.isinf(table.values), 0, table.values), table.names), "the input")
        return table.values, is_point(x, len(names))


class _RandomVector(ot.RandomVector):
    def __init__(self, distribution: TreeTensorDistribution) -> None:
        normal = ot.RandomVector(ot.Normal(distribution.getDimension()))
        super().__init__(ot.CompositeRandomVector(distribution.getInverseRosenblattFunction(), normal))
        self.getMean, self.getCovariance, self.getSample = (
            distribution.getMean,
            distribution.getCovariance,
            distribution.getSample,
        )
        self._distribution = distribution

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.reduce_object("random vector", None, self._distribution)

    def __deepcopy__(self, memo: Any) -> ot.RandomVector:
        return _RandomVector(self._distribution)


storage.register_reader("random vector")(lambda _, distribution: _RandomVector(distribution))


@storage.register_reader("distribution")
def _load(content: tuple[Any, ...]) -> TreeTensorDistribution:
    return TreeTensorDistribution(*content)
