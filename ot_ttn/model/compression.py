"""Compression of an inexpensive function into a network, by higher-order principal component analysis.

From the leaves to the root, each node evaluates the function on a grid of its children's points, at a few settings of
the other inputs. It projects those values on the products of its children's functions, and keeps their principal
components (Nouy, Numerische Mathematik 141, 2019).
"""

import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
from scipy.linalg import lapack

from ot_ttn.arrays import Array
from ot_ttn.bases import Basis, Marginal
from ot_ttn.data.draws import draw_systematic_indices
from ot_ttn.model.grid import Grid
from ot_ttn.tensor import Network, Tree
from ot_ttn.tensor.contraction import multiply_mode, send_up
from ot_ttn.tensor.factorisations import select_rank, svd

SAMPLE_SIZE = 2000  # rows of `TargetFunction.sample`
_MAX_LEAF_TASK_COUNT = 8

Task = Callable[[np.random.Generator], Any]
type TaskGenerator[T] = Generator[list[Task], list[Any], T]  # yields independent tasks and receives their results


@dataclass(frozen=True, eq=False)
class TargetFunction:
    """A `function` from a grid to its values (rows, outputs), and a `sample` (count, inputs) of the input distribution.

    `importance_weights` (count,), of mean 1, weight the squared error at each row of the sample.
    """

    function: Callable[[Grid], Array]
    marginals: Sequence[Marginal]
    sample: Array
    importance_weights: Array

    @staticmethod
    def from_magnitudes(
        function: Callable[[Grid], Array], marginals: Sequence[Marginal], sample: Array, magnitudes: Array
    ) -> TargetFunction:
        """Two thirds of the importance weights are proportional to `magnitudes` (count,), and the rest is uniform."""
        weights = (1 + 2 * magnitudes / (magnitudes.mean() or 1)) / (1 + 2 * magnitudes.any())
        return TargetFunction(function, marginals, sample, weights)


def compress_to_network(
    target: TargetFunction, bases: Sequence[Basis], tree: Tree | None, tolerance: float, max_rank: int
) -> TaskGenerator[Network]:
    """Return the network on `bases` whose root mean square distance to `target` is about `tolerance`.

    If `tree` is None, the inputs are chained by increasing effect.
    """
    node_tolerance = tolerance / math.sqrt(2 * sum(len(basis) > 1 for basis in bases) or 1)

    def create_task(method: Callable[..., Any], *arguments: Any) -> Task:
        return _Task((target, node_tolerance, max_rank), method, arguments)

    if len(bases) == 1:
        (core,) = yield [create_task(_Compressor.compute_univariate_core, bases[0])]
        return Network(Tree.balanced(1), (core,))
    batches = np.array_split(np.arange(len(bases)), min(1 + len(bases) // 4, _MAX_LEAF_TASK_COUNT))
    batch_bases = [{k: bases[k] for k in batch.tolist()} for batch in batches]
    batch_leaves = yield [create_task(_Compressor.build_leaf_spaces, batch) for batch in batch_bases]
    leaves = [leaf for batch in batch_leaves for leaf in batch]
    tree = tree or _build_chain_tree([leaf.effect for leaf in leaves])
    subtrees = yield [create_task(_Compressor.build_subtree, tree, child, leaves) for child in tree.children[-1]]
    (root_core,) = yield [create_task(_Compressor.compute_root_core, [space for space, _ in subtrees])]
    cores = {node: core for _, subtree_cores in subtrees for node, core in subtree_cores}
    return Network(tree, (*(cores[node] for node in range(tree.root)), root_core))


def run_tasks_serially[T](generator: TaskGenerator[T], rng: np.random.Generator) -> T:
    """Run every task of `generator` in this process, and return its result."""
    results: Any = None
    while True:
        try:
            tasks = generator.send(results)
        except StopIteration as stop:
            return stop.value
        results = [task(rng) for task in tasks]


@dataclass(frozen=True, eq=False)
class _Task:
    """A picklable call of a `_Compressor` method."""

    compressor_arguments: tuple[TargetFunction, float, int]
    method: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __call__(self, rng: np.random.Generator) -> Any:
        return self.method(_Compressor(*self.compressor_arguments, rng), *self.arguments)


def _build_chain_tree(effects: Sequence[float]) -> Tree:
    """Return two chains that meet at the root. Each adds one input at a time, by increasing effect."""
    order = np.argsort(effects, kind="stable").tolist()
    return Tree.from_nested([reduce(lambda group, leaf: [group, leaf], half) for half in (order[::2], order[1::2])])


@dataclass(frozen=True, eq=False)
class _Space:
    """Orthonormal functions of some `inputs`, with their values on the target's sample and on a leaf's quadrature.

    `projector` (functions, count) maps values at `points` (count, those inputs) to coordinates. `core` gives the
    functions from those of the node's children. `effect` is the norm of the target's variation with a leaf's input.
    """

    inputs: list[int]
    sample_values: Array
    points: Array
    projector: Array
    quadrature_values: Array | None = None
    core: Array = field(default_factory=lambda: np.empty(0))
    effect: float = 0.0


class _Compressor:
    def __init__(self, target: TargetFunction, tolerance: float, max_rank: int, rng: np.random.Generator) -> None:
        self.target, self.tolerance, self.max_rank, self.rng = target, tolerance, max_rank, rng

    def compute_univariate_core(self, basis: Basis) -> Array:
        return self.compute_root_core([self._build_feature_space(0, basis)])

    def build_leaf_spaces(self, bases: dict[int, Basis]) -> list[_Space]:
        return [self._build_principal_space([self._build_feature_space(k, basis)]) for k, basis in bases.items()]

    def build_subtree(
        self, tree: Tree, subtree_root: int, leaves: list[_Space]
    ) -> tuple[_Space, list[tuple[int, Array]]]:
        """Return the space of `subtree_root`, and the core of each node of its subtree."""
        nodes, spaces = [subtree_root], dict(enumerate(leaves))
        for node in nodes:
            nodes += tree.children[node]
        for node in sorted(set(nodes) - set(spaces)):
            spaces[node] = self._build_principal_space([spaces[child] for child in tree.children[node]])
        return spaces[subtree_root], [(node, spaces[node].core) for node in nodes]

    def compute_root_core(self, children: list[_Space]) -> Array:
        return self._project_target(children, self.target.sample[:1])

    def _build_feature_space(self, input_index: int, basis: Basis) -> _Space:
        marginal = self.target.marginals[input_index]
        quadrature_values = basis(marginal.nodes)
        indices, projector = self._select_points(quadrature_values, marginal.weights)
        sample_values = basis(self.target.sample[:, input_index])
        return _Space([input_index], sample_values, marginal.nodes[indices, None], projector, quadrature_values)

    def _build_principal_space(self, children: list[_Space]) -> _Space:
        """Return the target's principal components, within the tensor product of `children`."""
        target = self.target
        shape = [len(space.projector) for space in children]
        inputs = [k for space in children for k in space.inputs]
        if math.prod(shape) == 1 or sorted(shape)[-2:-1] == [1]:  # a constant factor leaves nothing to reduce
            components, effect = np.eye(math.prod(shape)), 0.0
        else:
            components, effect = self._compute_components(children, math.prod(shape))
        core = components.reshape(*shape, -1)
        sample_values = send_up(core, [space.sample_values for space in children])
        if (quadrature_values := children[0].quadrature_values) is not None and len(children) == 1:
            marginal = target.marginals[inputs[0]]
            indices, projector = self._select_points(core.T @ quadrature_values, marginal.weights)
            return _Space(inputs, sample_values, marginal.nodes[indices, None], projector, None, core, effect)
        indices, projector = self._select_points(sample_values, target.importance_weights / len(target.sample))
        return _Space(inputs, sample_values, target.sample[indices][:, inputs], projector, None, core)

    def _compute_components(self, children: list[_Space], product_size: int) -> tuple[Array, float]:
        """Return the components (product_size, rank), and the norm of the non-constant coordinates.

        Settings of the other inputs are added until they number about twice the rank.
        """
        target, blocks, setting_count = self.target, [], 0
        rank = 4 if len(children) == 1 else max(len(space.projector) for space in children)
        while setting_count < (required_count := 2 * rank + 12) * 0.8:
            rows = draw_systematic_indices(target.importance_weights, required_count - setting_count, self.rng)
            settings = target.sample[self.rng.permutation(rows)]
            blocks.append(self._project_target(children, settings).reshape(product_size, -1))
            setting_count = required_count
            coordinates = np.hstack(blocks) / math.sqrt(setting_count)
            components, spectrum, _ = svd(coordinates)
            rank = min(select_rank(spectrum, self.tolerance), self.max_rank)
        return components[:, :rank], float(np.linalg.norm(coordinates[1:]))

    def _project_target(self, children: list[_Space], settings: Array) -> Array:
        """Return the target's coordinates on the product of `children`, with a last axis of settings and outputs."""
        shape = [len(space.points) for space in children]
        points = np.tile(settings[0], (math.prod(shape), 1))
        is_point_input = np.zeros(settings.shape[1], bool)
        for space, indices in zip(children, np.indices(shape).reshape(len(shape), -1), strict=True):
            points[:, space.inputs] = space.points[indices]
            is_point_input[space.inputs] = True
        coordinates = self.target.function(Grid(points, settings, is_point_input)).reshape(*shape, -1)
        for axis, space in enumerate(children):
            coordinates = multiply_mode(coordinates, space.projector, axis)
        return coordinates

    def _select_points(self, values: Array, weights: Array) -> tuple[Array, Array]:
        """Return a few column indices of `values` (functions, points) on which least squares is stable, and its matrix.

        Candidates are drawn from the Christoffel density. Two pivoted QR factorisations select among them.
        """
        rank = len(values)
        squared_norms = np.maximum(np.einsum("fp,fp->p", values, values), 1e-300)
        candidates = np.unique(draw_systematic_indices(weights * squared_norms, 10 * rank + 20, self.rng))
        directions, selected = values[:, candidates] / np.sqrt(squared_norms[candidates]), []
        for count in (rank, rank + 1):
            if len(candidates):
                pivots = lapack.dgeqp3(directions)[1] - 1
                selected += candidates[pivots[:count]].tolist()
                candidates, directions = candidates[pivots[count:]], directions[:, pivots[count:]]
        sqrt_weights = 1 / np.sqrt(squared_norms[selected])
        return np.array(selected), np.linalg.pinv((values[:, selected] * sqrt_weights).T) * sqrt_weights
