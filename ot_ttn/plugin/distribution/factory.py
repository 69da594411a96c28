"""The distribution factory, with the OpenTURNS interface."""

from dataclasses import replace
from typing import Any

import numpy as np
import openturns as ot

from ot_ttn import density, storage
from ot_ttn.arrays import Array, limit_blas_threads
from ot_ttn.plugin.copies import CopyMixin
from ot_ttn.plugin.distribution.callbacks import read_interval_bounds
from ot_ttn.plugin.distribution.distribution import TreeTensorDistribution
from ot_ttn.plugin.inputs.arguments import read_count, read_indices, read_settings
from ot_ttn.plugin.inputs.frames import convert_frame
from ot_ttn.plugin.inputs.labels import encode_labels, find_labels
from ot_ttn.plugin.inputs.tables import (
    Table,
    check_finite,
    check_same_rows,
    format_row_indices,
    get_table_shape,
    read_table,
    read_weights,
)
from ot_ttn.search import Report, run_search


class TreeTensorDistributionFactory(CopyMixin, ot.DistributionFactoryImplementation):
    """Learn a joint distribution from a sample, with no hyperparameters to set.

    Parameters
    ----------
    bounds : ot.Interval, optional
        Known bounds of the support. A bound that is infinite, or flagged as not finite, is ignored.
    discrete : sequence of indices or names, optional
        The discrete columns; all others are then continuous. By default a column is discrete if it repeats at most
        12 values, or 40 integers.
    gaussian_leaves : bool
        Whether a leaf may hold several columns. Without such leaves every probability has a closed form, but
        strongly dependent columns are fitted less well.
    seed : int, optional
        By default each build draws one from `ot.RandomGenerator`.
    effort : int
        Higher values validate on more folds, try higher ranks and average more networks.
    client : distributed.Client, optional
        Runs the trials. Without it they run serially, in this process.
    time_limit : float, optional
        Seconds after which the best distribution so far is finished and returned.
    checkpoint : path, optional
        A file from which an interrupted build resumes.
    progress : bool, optional
        Whether to show a progress bar.

    Examples
    --------
    >>> distribution = TreeTensorDistributionFactory(seed=0).build(ot.Normal(2).getSample(2000))
    >>> round(distribution.computeCDF([0.0, 10.0]), 1)
    0.5
    """

    def __init__(
        self,
        *,
        bounds: ot.Interval | None = None,
        discrete: Any = None,
        gaussian_leaves: bool = True,
        seed: int | None = None,
        effort: int = 1,
        client: Any = None,
        time_limit: float | None = None,
        checkpoint: Any = None,
        progress: bool | None = None,
    ) -> None:
        if not isinstance(gaussian_leaves, bool):
            raise TypeError(f"gaussian_leaves must be True or False, not {gaussian_leaves!r}")
        # Validate the settings without drawing a seed.
        read_settings(0 if seed is None else seed, client, time_limit, checkpoint, progress)
        self._bounds, self._client = read_bounds(bounds), client
        self._options = {
            "discrete": discrete,
            "gaussian_leaves": gaussian_leaves,
            "effort": read_count(effort, "effort"),
        }
        self._search = {"seed": seed, "time_limit": time_limit, "checkpoint": checkpoint, "progress": progress}
        self._report: Report | None = None
        self._initialize_base()

    def build(self, sample: Any) -> TreeTensorDistribution:
        """Fit the rows of an `ot.Sample`, array, nested list or data frame, of up to 200 columns."""
        return self.buildWeighted(sample, None)

    def buildWeighted(self, sample: Any, weights: Any) -> TreeTensorDistribution:
        """Like `build`, with a weight per row, on any scale. Rows of weight 0 are ignored, and may hold NaN."""
        sample = convert_frame(sample, "the sample")
        density.check_shape(*get_table_shape(sample))
        labels = find_labels(sample, "the sample")
        table = read_table(encode_labels(sample, "the sample", labels), "the sample")
        rows, row_weights, bounds, names = read_sample(table, weights, self._bounds)
        discrete_columns = self._options["discrete"]
        if discrete_columns is not None:
            discrete_columns = read_indices(discrete_columns, names, "column") if np.size(discrete_columns) else []
        settings = read_settings(client=self._client, **self._search)
        with limit_blas_threads():
            unordered = [k for k, column_labels in enumerate(labels or ()) if column_labels is not None]
            problem = density.prepare_problem(
                rows, row_weights, bounds, discrete_columns, names, np.random.default_rng(settings.seed), unordered
            )
        problem = replace(problem, effort=self._options["effort"], gaussian_leaves=self._options["gaussian_leaves"])
        learned_density, self._report = run_search(density.learn_density(problem), problem, settings)
        return TreeTensorDistribution(learned_density, names, labels)

    def getReport(self) -> Report:
        """Return the trials of the last build, those that failed, and whether the time limit was reached."""
        if self._report is None:
            raise RuntimeError("there is no report yet: call build() first")
        return self._report

    def __repr__(self) -> str:
        return f"TreeTensorDistributionFactory(effort={self._options['effort']}, seed={self._search['seed']})"

    __str__ = __repr__

    def _initialize_base(self) -> None:
        ot.DistributionFactoryImplementation.__init__(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.reduce_object("factory", (self._bounds, self._report), self._options | self._search)


@storage.register_reader("factory")
def _unpickle(content: tuple[Array | None, Report | None], keywords: dict[str, Any]) -> TreeTensorDistributionFactory:
    factory = TreeTensorDistributionFactory(**keywords)
    factory._bounds, factory._report = content
    return factory


def read_bounds(bounds: Any) -> Array | None:
    """Return the bounds of an interval, of shape (2, columns)."""
    if bounds is None:
        return None
    interval_bounds = read_interval_bounds(bounds, "bounds")
    if not (interval_bounds[0] <= interval_bounds[1]).all():
        raise ValueError(
            f"each lower bound must be below its upper bound, not {interval_bounds[0]} and {interval_bounds[1]}"
        )
    return interval_bounds


def read_sample(table: Table, weights: Any, bounds: Array | None) -> tuple[Array, Array, Array, tuple[str, ...]]:
    """Return the rows of positive weight, their weights, the validated bounds, and the column names."""
    size, count = table.values.shape
    if not size or not count:
        raise ValueError(f"the sample is empty: its shape is {table.values.shape}")
    if weights is not None:
        check_same_rows(table, read_table(weights, "weights"), ("the sample", "weights"))
    row_weights = read_weights(weights, size)
    has_weight = row_weights > 0
    check_finite(table, "the sample", has_weight)
    if bounds is None:
        bounds = np.repeat([[-np.inf], [np.inf]], count, axis=1)
    _check_within_bounds(table, has_weight, bounds)
    return (
        table.values[has_weight],
        row_weights[has_weight],
        bounds,
        table.names or tuple(f"X{k}" for k in range(count)),
    )


def _check_within_bounds(table: Table, has_weight: Array, bounds: Array) -> None:
    if bounds.shape[1] != table.values.shape[1]:
        raise ValueError(f"the bounds have dimension {bounds.shape[1]}, but the sample has shape {table.values.shape}")
    outside = ((table.values < bounds[0]) | (table.values > bounds[1])) & has_weight[:, None]
    if outside.any():
        k = int(outside.any(axis=0).argmax())
        raise ValueError(
            f"{table.describe_column(k)} of the sample lies outside its bounds {bounds[:, k].tolist()} "
            f"at {format_row_indices(outside[:, k])}"
        )
