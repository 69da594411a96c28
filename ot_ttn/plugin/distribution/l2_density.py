"""The L2-contrast density estimator, as an OpenTURNS function."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import openturns as ot

from ot_ttn import storage
from ot_ttn.arrays import Array
from ot_ttn.bases import Family, Splines
from ot_ttn.density import Density
from ot_ttn.density.contrast import ContrastProblem, learn_density_ratio
from ot_ttn.model import TreeFunction
from ot_ttn.plugin.distribution.distribution import TreeTensorDistribution
from ot_ttn.plugin.distribution.factory import TreeTensorDistributionFactory, read_sample
from ot_ttn.plugin.functions import ArrayFunction
from ot_ttn.plugin.inputs.arguments import read_count, read_settings
from ot_ttn.plugin.inputs.frames import convert_frame
from ot_ttn.plugin.inputs.labels import Labels, check_label_marginals, encode_labels, find_labels
from ot_ttn.plugin.inputs.marginals import is_independent, read_distribution, tabulate_marginals
from ot_ttn.plugin.inputs.tables import get_user_names, match_columns, read_table
from ot_ttn.search import run_search

_MIN_ROW_COUNT = 10


class L2Density(ArrayFunction):
    """A density of mass one that may be negative: the density of `reference` times `ratio`, a tree tensor network."""

    def __init__(
        self, ratio: TreeFunction, reference: ot.Distribution, names: Sequence[str], labels: Labels | None = None
    ) -> None:
        self.ratio, self.reference = ratio, reference
        super().__init__(_Product(ratio, reference), names, ["density"], labels)

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.reduce_object(
            "l2 density", (self.ratio, list(self.getInputDescription()), self._labels), self.reference
        )

    def __deepcopy__(self, memo: Any) -> L2Density:
        return L2Density(self.ratio, self.reference, self.getInputDescription(), self._labels)


def estimate_l2_density(
    sample: Any,
    reference: Any = None,
    *,
    weights: Any = None,
    basis: Family | None = None,
    seed: int | None = None,
    effort: int = 1,
    client: Any = None,
    time_limit: float | None = None,
    checkpoint: Any = None,
    progress: bool | None = None,
) -> L2Density:
    """Estimate a density by the L2 contrast, with adaptive ranks and tree.

    The estimate can be negative, so it is a function and not a distribution.

    `reference` is the measure of the L2 norm: a distribution with independent components whose support holds the
    sample, by default the product of the distributions learned from each column. `basis` gives every column's features,
    by default quadratic splines. The other keywords are those of `TreeTensorDistributionFactory`.
    """
    if basis is not None and not isinstance(basis, Family):
        raise TypeError(f"basis must be a family such as Polynomials() or Splines(), not {basis!r}")
    effort, settings = read_count(effort, "effort"), read_settings(seed, client, time_limit, checkpoint, progress)
    sample, bounds = convert_frame(sample, "the sample"), None
    reference = None if reference is None else read_distribution(reference)
    reference_names = [] if reference is None else list(reference.getDescription())
    labels = find_labels(sample, "the sample", reference_names, getattr(reference, "labels", None))
    table = read_table(encode_labels(sample, "the sample", labels, reference_names), "the sample")
    if reference is not None:
        if not is_independent(reference):
            raise ValueError("the reference must have independent components: the features are products")
        marginals = tabulate_marginals(reference)
        table = match_columns(table, reference_names, "the sample")
        check_label_marginals(labels, reference, table.names or reference_names)
        table = replace(table, names=table.names or get_user_names(reference.getDescription()))
        bounds = np.array([(marginal.lower, marginal.upper) for marginal in marginals]).T
    rows, row_weights, _, names = read_sample(table, weights, bounds)
    if len(rows) < _MIN_ROW_COUNT:
        raise ValueError(f"the estimator needs at least {_MIN_ROW_COUNT} rows of positive weight, not {len(rows)}")
    if reference is None:
        densities = []
        for k, column in enumerate(rows.T):
            discrete = [0] if labels and labels[k] is not None else None
            factory = TreeTensorDistributionFactory(discrete=discrete, seed=settings.seed, progress=False)
            densities.append(factory.buildWeighted(column, row_weights).law)
        reference = TreeTensorDistribution(Density.product(densities), names, labels)
        marginals = tabulate_marginals(reference)
    bases = tuple((basis or Splines(degree=2, depth=4)).build(marginal) for marginal in marginals)
    order = np.random.default_rng(settings.seed).permutation(len(rows))
    problem = ContrastProblem(rows[order].T.copy(), row_weights[order], bases, effort)
    return L2Density(run_search(learn_density_ratio(problem), problem, settings)[0], reference, names, labels)


@dataclass(frozen=True, eq=False)
class _Product:
    ratio: TreeFunction
    reference: ot.Distribution

    def __call__(self, points: Array) -> Array:
        return self.ratio(points) * np.array(self.reference.computePDF(np.ascontiguousarray(points)))

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.reduce_object("l2 product", self.ratio, self.reference)


storage.register_reader("l2 product")(_Product)
storage.register_reader("l2 density")(lambda content, reference: L2Density(content[0], reference, *content[1:]))
