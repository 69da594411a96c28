"""The variance of a tree function and its split among groups of inputs, under the product of the marginals.

Write V_u for the variance of the pure interaction of the inputs u. Everything here is a sum of the V_u with weights
that factor over the inputs, which is the network's squared norm with each leaf's features reweighted.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from scipy import special

from ot_ttn.arrays import Array
from ot_ttn.model.function import TreeFunction
from ot_ttn.tensor import Network
from ot_ttn.tensor.contraction import contract_downward, iter_row_blocks, multiply_mode

_BATCH_ENTRIES = 2**22


class Anova:
    """A tree function as `mean + (orthonormal functions of mean 0) @ factor`.

    It is rewritten on a binary tree of its active inputs, on which every node sends up the constant 1, then
    orthonormal functions of mean 0. So variances are sums of squares, and the mean never cancels out of them.
    Methods that take `weights`, of shape (outputs,), give the weighted sum over the outputs.
    """

    def __init__(self, function: TreeFunction) -> None:
        self._dimension, self._active = function.dimension, list(function.active_inputs)
        self._bases = tuple(function.bases[k] for k in self._active)
        self._network, coordinates = _separate_constants(function.compact.network)
        coordinates = coordinates @ function.loadings
        self.mean: Array = function.offset + coordinates[0]
        self.factor: Array = coordinates[1:]
        self.variances: Array = np.einsum("ko,ko->o", self.factor, self.factor)
        coordinates = np.pad(self.factor, [(1, 0), (0, 0)])
        self._centred = TreeFunction(self._bases, self._network, np.zeros(function.outputs), coordinates)

    def build_centred_expectation(self, inputs: Sequence[int]) -> TreeFunction:
        """Return the conditional expectation given some active `inputs`, minus the mean."""
        if list(inputs) == self._active:
            return self._centred
        return self._centred.condition_on_inputs(np.searchsorted(self._active, inputs).tolist())

    def compute_first_and_total_variances(self, weights: Array) -> Array:
        """Return for each input k the variance V_{k}, and the sum of the V_u with k in u: shape (2, inputs)."""
        return self._sum_discounted_variances(np.array([0.0, 1.0]), weights)

    def compute_shapley_variances(self, weights: Array) -> Array:
        """Return for each input the sum of V_u / |u| over the u that contain it.

        As 1 / |u| is the integral of t^(|u| - 1) over [0, 1], Gauss' rule gives it exactly. Up to the degree n,
        4 sqrt(n) nodes reach round-off too, since t^n is that close to a polynomial of degree 8 sqrt(n).
        """
        count = len(self._active)
        nodes, quadrature_weights = special.roots_sh_legendre(min(count // 2, 4 * math.isqrt(count)) + 1)
        entries = sum(rank**2 for rank in self._network.ranks) + max(core.size for core in self._network.cores)
        length = max(1, _BATCH_ENTRIES // entries)
        batches = [slice(start, start + length) for start in range(0, len(nodes), length)]
        return np.sum(
            [quadrature_weights[batch] @ self._sum_discounted_variances(nodes[batch], weights) for batch in batches],
            axis=0,
        )

    def sum_interaction_variances(self, required: Iterable[int], allowed: Iterable[int] | None = None) -> Array:
        """Return for each output the sum of the V_u over the u that contain `required` and lie within `allowed`."""
        required, allowed = set(required), set(self._active if allowed is None else allowed)
        if not required <= set(self._active):
            return np.zeros(len(self.mean))
        constant = [np.array([float(k not in required)]) for k in self._active]
        varying = [np.array([float(k in allowed)]) for k in self._active]
        gram = self._compute_node_grams(constant, varying)[-1][0, 1:, 1:]
        return np.einsum("ko,ko->o", gram @ self.factor, self.factor).clip(0)

    def evaluate_effects(self, x: Array, output: int) -> tuple[Array, Array, Array]:
        """Return the centred output (rows,) at x, then each input's main and total effects, both (inputs, rows)."""
        tree, cores = self._network.tree, self._network.cores
        root = self._centred.loadings[:, [output]]
        main_down = contract_downward(tree, cores, [np.eye(rank, 1) for rank in self._network.ranks], root)
        values, (main, total) = np.empty(len(x)), np.zeros((2, self._dimension, len(x)))
        for rows in iter_row_blocks(len(x), sum(self._network.ranks)):
            up = self._network.messages([basis(x[rows, k]) for basis, k in zip(self._bases, self._active, strict=True)])
            down = contract_downward(tree, cores, up, root)
            values[rows] = root[:, 0] @ up[-1]
            for leaf, k in enumerate(self._active):
                main[k, rows] = (main_down[leaf] * up[leaf])[1:].sum(axis=0)
                total[k, rows] = (down[leaf] * up[leaf])[1:].sum(axis=0)
        return values, main, total

    def _compute_node_grams(self, constant_weights: list[Array], varying_weights: list[Array]) -> list[Array]:
        """Return each node's Gram matrices (batch, rank, rank), given weights (batch,) for each leaf's functions."""
        grams = []
        for rank, constant_weight, varying_weight in zip(
            self._network.ranks, constant_weights, varying_weights, strict=False
        ):
            grams.append(
                np.where(np.arange(rank), varying_weight[:, None], constant_weight[:, None])[:, None] * np.eye(rank)
            )
        for node in self._network.tree.interior:
            grams.append(
                _contract_gram(
                    self._network.cores[node], *(grams[child] for child in self._network.tree.children[node])
                )
            )
        return grams

    def _sum_discounted_variances(self, t: Array, weights: Array) -> Array:
        """Return for each t and each input the sum of t^(|u| - 1) V_u over the u that contain the input."""
        tree, count = self._network.tree, len(self._active)
        grams = self._compute_node_grams([np.ones(len(t))] * count, [t] * count)
        weighted_outputs = np.flatnonzero(weights)
        root = self._centred.loadings[:, weighted_outputs] * np.sqrt(weights[weighted_outputs])
        down = {tree.root: np.broadcast_to(root @ root.T, grams[-1].shape)}
        for node in reversed(tree.interior):
            core, (left, right), outside = self._network.cores[node], tree.children[node], down.pop(node)
            down[left] = _contract_gram(core.transpose(1, 2, 0), grams[right], outside)
            down[right] = _contract_gram(core.transpose(0, 2, 1), grams[left], outside)
        sums = np.zeros((len(t), self._dimension))
        sums[:, self._active] = np.transpose([np.einsum("tkk->t", down[leaf][:, 1:, 1:]) for leaf in range(count)])
        return sums.clip(0)


def _contract_gram(core: Array, first: Array, second: Array) -> Array:
    """Contract two copies of a core through a batch of matrices on each of its first two axes."""
    a, b, rank = core.shape
    weighted = second[:, None] @ (first @ core.reshape(a, -1)).reshape(-1, a, b, rank)
    return core.reshape(-1, rank).T @ weighted.reshape(-1, a * b, rank)


def _separate_constants(network: Network) -> tuple[Network, Array]:
    """Return the form that `Anova` works on, and the coordinates of the network's outputs on that form's outputs."""
    cores, coordinates = [], list[Array]()
    for core, children in zip(network.cores, network.tree.children, strict=True):
        for axis, child in enumerate(children):
            core = multiply_mode(core, coordinates[child], axis)
        matrix = core.reshape(-1, core.shape[-1])
        q, r = np.linalg.qr(matrix[1:])
        q = np.pad(q, [(1, 0), (1, 0)])
        q[0, 0] = 1
        cores.append(q.reshape(*core.shape[:-1], -1))
        coordinates.append(np.vstack([matrix[:1], r]))
    return Network(network.tree, tuple(cores)), coordinates[-1]
