"""The input and the result of a regression."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.bases import Basis, Marginal
from ot_ttn.data.draws import draw_latin_hypercube
from ot_ttn.data.tails import extrapolate_marginal_tails
from ot_ttn.model import Surrogate
from ot_ttn.regression.basis_dictionary import BasisDictionary
from ot_ttn.regression.config import CONFIG
from ot_ttn.search import Report
from ot_ttn.tensor import Tree
from ot_ttn.uncertainty import HeldOut

SOLVERS = ("auto", "joint", "alternating")
SELECTIONS = ("validation", "slope")


@dataclass(frozen=True, eq=False)
class Options:
    """What experts may fix or bound. None leaves the choice to the search.

    `ranks` has one entry per node of `tree`, and `bases` one per input. `validate=False` skips cross-validation, so
    the fit has no held-out rows. `quick` shortens a search that has a warm start.
    """

    effort: int = 1
    tree: Tree | None = None
    ranks: tuple[int, ...] | None = None
    max_rank: int | None = None
    bases: tuple[Basis | None, ...] | None = None
    max_degree: int | None = None
    solver: str = "auto"
    selection: str = "validation"
    validate: bool = True
    quick: bool = False

    @property
    def requires_network_search(self) -> bool:
        """Whether the options describe the returned network, so that no other learner's model will do."""
        return self.ranks is not None or self.selection == "slope"

    @property
    def allows_compression(self) -> bool:
        """Whether the model may be an ensemble or have a link. Compression needs free ranks and a binary tree."""
        return not self.requires_network_search and (self.tree is None or self.tree.arity <= 2)

    def allows_link(self, row_count: int) -> bool:
        return self.allows_compression and row_count >= CONFIG.min_link_row_count


@dataclass(frozen=True, eq=False)
class Problem:
    """Finite rows x (rows, inputs) and y (rows, outputs), with positive weights (rows,), and a marginal per input.

    `output_weights` multiply each output's squared error; None scales each output to unit variance. If the marginals
    are inferred from the rows, new points may fall outside them. If the inputs are independent, their distribution is
    the product of the marginals. `positions` (outputs,) are the abscissas of the outputs, if they may form a curve.
    `entry_weights` (rows, outputs) multiply the weights for each output. `focus_points` (points, inputs) sample a
    region that matters more than its probability. `gradients` (rows, inputs, outputs) has NaN for an unknown
    derivative, as y has where an entry's weight is 0. Preprocessing sets `cluster_labels` (rows,), which are equal
    for near duplicates and along one-at-a-time trajectories.
    """

    x: Array
    y: Array
    weights: Array
    marginals: tuple[Marginal, ...]
    output_weights: Array | None = None
    options: Options = field(default_factory=Options)
    is_inferred: bool = False
    is_independent: bool = False
    positions: Array | None = None
    entry_weights: Array | None = None
    focus_points: Array | None = None
    unordered_inputs: tuple[int, ...] = ()
    gradients: Array | None = None
    first_holdout_rows: Array | None = None
    cluster_labels: Array | None = None

    @property
    def is_high_dimensional(self) -> bool:
        return len(self.marginals) > CONFIG.max_unscreened_dimension

    def get_weights(self, output: int) -> Array:
        """Return the weights (rows,) for one output."""
        return self.weights if self.entry_weights is None else self.weights * self.entry_weights[:, output]

    @cached_property
    def derivative_steps(self) -> Array:
        """The change (rows, inputs) of each input over which an error changes by about its own size."""
        units = [d.compute_unit_steps(column) for d, column in zip(self.dictionaries, self.x.T, strict=True)]
        return CONFIG.derivative_step * np.sqrt(len(units)) * np.column_stack(units)

    @cached_property
    def dictionaries(self) -> list[BasisDictionary]:
        imposed_bases = self.options.bases or [None] * len(self.marginals)
        pairs = enumerate(zip(self.marginals, imposed_bases, strict=True))
        return [BasisDictionary(*pair, self.options.max_degree, k in self.unordered_inputs) for k, pair in pairs]

    @cached_property
    def test_marginals(self) -> Sequence[Marginal]:
        """The marginals of new points: inferred ones get tails past the rows."""
        has_unknown_tails = [self.is_inferred and not marginal.is_discrete for marginal in self.marginals]
        return extrapolate_marginal_tails(self.x, self.weights, self.marginals, has_unknown_tails)

    @cached_property
    def test_points(self) -> Array:
        """A fixed Latin hypercube (points, inputs) of `test_marginals`."""
        return draw_latin_hypercube(self.test_marginals, CONFIG.test_point_count, np.random.default_rng(0))


@dataclass(frozen=True)
class Step:
    """A model on the search's path: its number of parameters, and the relative error by which it was ranked."""

    complexity: int
    score: float


@dataclass(frozen=True, eq=False)
class Fit:
    """A surrogate, its held-out predictions, the path that led to each submodel, and why the search stopped.

    `warm_start_states` has a `WarmStartState` for each submodel, or is None.
    """

    surrogate: Surrogate
    held_out: HeldOut
    paths: tuple[tuple[Step, ...], ...]
    stop_reason: str
    report: Report
    warm_start_states: Any = None
