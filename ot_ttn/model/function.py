"""Functions of many variables: networks on orthonormal features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ot_ttn.arrays import Array, check_size
from ot_ttn.bases import Basis
from ot_ttn.model.alignment import Alignment
from ot_ttn.model.hessian import compute_network_hessian
from ot_ttn.model.link import Link
from ot_ttn.model.packed import Packed
from ot_ttn.model.pruning import binarize_network, keep_leaves
from ot_ttn.tensor import Network

_CURVE_BLOCK_SIZE = 1024  # rows that are aligned at a time


@dataclass(frozen=True, eq=False)
class TreeFunction:
    """x -> offset + network(features of x) @ loadings, with one basis per input.

    `loadings` has shape (network's outputs, outputs) and `offset` shape (outputs,). The bases are orthonormal
    for the product of the marginals and each starts with the constant 1, so moments are contractions.

    If there is an `outer` map, those values go through it. Moments are then those of `flatten_outer_map`.
    """

    bases: tuple[Basis, ...]
    network: Network
    offset: Array
    loadings: Array
    outer: Link | Alignment | None = None

    def __post_init__(self) -> None:
        if tuple(map(len, self.bases)) != self.network.shape:
            raise ValueError(
                f"bases of sizes {tuple(map(len, self.bases))} do not match a network of shape {self.network.shape}"
            )
        if self.loadings.shape != (self.network.outputs, *self.offset.shape):
            raise ValueError(f"loadings of shape {self.loadings.shape} do not match the network and the offset")

    @property
    def dimension(self) -> int:
        return len(self.bases)

    @property
    def outputs(self) -> int:
        return len(self.offset) if self.outer is None else self.outer.outputs

    def __call__(self, x: Array) -> Array:
        """Return the values at x of shape (rows, inputs), with shape (rows, outputs)."""
        if x.shape[1] != len(self.bases):  # the compiled loops check nothing
            raise ValueError(f"x has {x.shape[1]} columns, for {self.dimension} inputs")
        if len(x) > _CURVE_BLOCK_SIZE and isinstance(self.outer, Alignment):
            return np.vstack(
                [self(x[start : start + _CURVE_BLOCK_SIZE]) for start in range(0, len(x), _CURVE_BLOCK_SIZE)]
            )
        values = self._packed(x).dot(self.loadings)
        values += self.offset
        return values if self.outer is None else self.outer(values)

    def compute_gradient(self, point: Array) -> Array:
        """Return the first derivatives at a point of shape (inputs,), with shape (inputs, outputs)."""
        values, gradient = self._packed.evaluate_with_gradient(point.reshape(len(self.bases)))
        if self.outer is None:
            return gradient.dot(self.loadings)
        return gradient.dot(self.loadings).dot(
            self.outer.compute_derivatives(values.dot(self.loadings) + self.offset)[0]
        )

    def compute_hessian(self, point: Array) -> Array:
        """Return the second derivatives at a point of shape (inputs,), with shape (inputs, inputs, outputs)."""
        inputs, pruned = np.array(self.active_inputs), self.compact
        hessian = np.zeros((self.dimension, self.dimension, self.outputs))
        inner = compute_network_hessian(pruned.leaves, pruned.network, point.take(inputs)) @ self.loadings
        if self.outer is not None:
            first, second = self.outer.compute_derivatives(self.inner(point[None])[0])
            inner_gradient = self.inner.compute_gradient(point)[inputs]
            inner = inner @ first + np.einsum("ia,jb,abo->ijo", inner_gradient, inner_gradient, second, optimize=True)
        hessian[inputs[:, None], inputs] = inner
        return hessian

    @cached_property
    def inner(self) -> TreeFunction:
        """The function without its outer map."""
        return replace(self, outer=None)

    def condition_on_inputs(self, inputs: Sequence[int]) -> TreeFunction:
        """Return the function of `inputs`, in this order, whose network is averaged over all other inputs."""
        return replace(self, bases=tuple(self.bases[k] for k in inputs), network=keep_leaves(self.network, inputs))

    def select(self, outputs: Sequence[int]) -> TreeFunction:
        """Return the function restricted to `outputs`."""
        if self.outer is not None:
            return replace(self, outer=self.outer.select(outputs))
        return replace(self, offset=self.offset[list(outputs)], loadings=self.loadings[:, list(outputs)])

    @cached_property
    def leaves(self) -> tuple[Basis, ...]:
        """For each input, the functions that its leaf sends up."""
        return tuple(basis.combine_functions(core) for basis, core in zip(self.bases, self.network.leaves, strict=True))

    @cached_property
    def active_inputs(self) -> tuple[int, ...]:
        """The inputs that have more than the constant feature; the first input if none has."""
        return tuple(k for k, basis in enumerate(self.bases) if len(basis) > 1) or (0,)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return TreeFunction, (self.bases, self.network, self.offset, self.loadings, self.outer)  # no caches

    @cached_property
    def compact(self) -> TreeFunction:
        """The function of its active inputs alone, on a binary tree."""
        pruned = self if len(self.active_inputs) == self.dimension else self.condition_on_inputs(self.active_inputs)
        return replace(pruned, network=binarize_network(pruned.network))

    @cached_property
    def _packed(self) -> Packed:
        return Packed(self.active_inputs, self.compact.leaves, self.compact.network)


@dataclass(frozen=True, eq=False)
class Surrogate:
    """The concatenated outputs of several tree functions of the same inputs. Unrelated outputs get separate trees."""

    submodels: tuple[TreeFunction, ...]

    def __post_init__(self) -> None:
        if len({submodel.dimension for submodel in self.submodels}) != 1:
            raise ValueError("a surrogate needs one or more submodels, all of the same input dimension")

    @property
    def dimension(self) -> int:
        return self.submodels[0].dimension

    @property
    def outputs(self) -> int:
        return sum(submodel.outputs for submodel in self.submodels)

    def __call__(self, x: Array) -> Array:
        """Return the values at x of shape (rows, inputs), with shape (rows, outputs)."""
        return (
            self.submodels[0](x)
            if len(self.submodels) == 1
            else np.hstack([submodel(x) for submodel in self.submodels])
        )

    def compute_gradient(self, point: Array) -> Array:
        """Shape (inputs, outputs)."""
        return _concatenate_outputs([submodel.compute_gradient(point) for submodel in self.submodels])

    def compute_hessian(self, point: Array) -> Array:
        """Shape (inputs, inputs, outputs)."""
        check_size([self.dimension, self.dimension, self.outputs], "the Hessian")
        return _concatenate_outputs([submodel.compute_hessian(point) for submodel in self.submodels])

    def condition_on_inputs(self, inputs: Sequence[int]) -> Surrogate:
        """Return the conditional expectation given `inputs`, as a function of them in this order."""
        return Surrogate(tuple(submodel.condition_on_inputs(inputs) for submodel in self.submodels))

    @cached_property
    def output_locations(self) -> tuple[tuple[int, int], ...]:
        """For each output, the index of its submodel and its index among that submodel's outputs."""
        return tuple(
            (submodel_index, k)
            for submodel_index, submodel in enumerate(self.submodels)
            for k in range(submodel.outputs)
        )

    def select(self, outputs: Sequence[int]) -> Surrogate:
        """Return the surrogate restricted to `outputs`, in this order."""
        groups: list[tuple[int, list[int]]] = []
        for submodel_index, k in (self.output_locations[output] for output in outputs):
            if not groups or groups[-1][0] != submodel_index:
                groups.append((submodel_index, []))
            groups[-1][1].append(k)
        return Surrogate(
            tuple(self.submodels[submodel_index].select(local_outputs) for submodel_index, local_outputs in groups)
        )


def _concatenate_outputs(arrays: list[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=-1)
