"""The function under search: a network on some of the inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.model.pruning import keep_leaves, multiply_networks
from ot_ttn.regression.output_transform import OutputTransform
from ot_ttn.regression.training_set import TrainingSet
from ot_ttn.tensor import Network, Tree
from ot_ttn.tensor.orthogonal import to_singular_form


@dataclass(frozen=True, eq=False)
class NetworkModel:
    """transform(y) = intercept + network, whose leaf k has input `inputs[k]` on its dictionary's basis `choices[k]`."""

    inputs: tuple[int, ...]
    choices: tuple[int, ...]
    network: Network
    intercept: float = 0.0
    transform: OutputTransform | None = None

    @property
    def choice_by_input(self) -> dict[int, int]:
        return dict(zip(self.inputs, self.choices, strict=True))

    def get_features(self, data: TrainingSet) -> list[Array]:
        return data.get_features(self.inputs, self.choices)

    def compute_target(self, data: TrainingSet) -> Array:
        """Return what the network should give for each observation."""
        return data.apply_transform(self.transform) - self.intercept * data.is_value

    def compute_residuals(self, data: TrainingSet) -> Array:
        """Return the residuals on the scale of the transform."""
        return self.compute_target(data) - self.network.evaluate(self.get_features(data))[0]

    def build_constant(self) -> Network:
        """Return the function 1 on this model's tree."""
        return Network.rank_one(self.network.tree, [np.eye(size)[0] for size in self.network.shape])

    def move_intercept(self, intercept: float) -> NetworkModel:
        """Return the same function, with another part of its mean left to the network."""
        network = self.network + self.build_constant() * (self.intercept - intercept)
        return replace(self, network=network, intercept=intercept)

    def truncate_ranks(self, threshold: float, max_rank: int | None) -> NetworkModel:
        """Return the model without the singular values below `threshold`, or past `max_rank`."""
        network, _ = to_singular_form(self.network, lambda _, values: int(np.sum(values[:max_rank] > threshold)))
        return replace(self, network=network)

    def adapt_transform(self, data: TrainingSet) -> NetworkModel:
        """Return the same function, with its transform scaled for the outputs of `data`."""
        if self.transform is None:
            return self
        transform = self.transform.adapt_to_outputs(data.values.y)
        factor = transform.scale / self.transform.scale
        return replace(self, transform=transform, network=self.network * factor, intercept=self.intercept * factor)

    def add_inputs(self, data: TrainingSet, choices: Mapping[int, int]) -> NetworkModel:
        """Return the same function, with a constant leaf on that basis for each input of `choices` that it lacks."""
        new = {k: choice for k, choice in choices.items() if k not in self.inputs}
        if not new:
            return self
        vectors = [np.eye(len(data.dictionaries[k][choice]))[0] for k, choice in new.items()]
        network = multiply_networks(self.network, Network.rank_one(Tree.balanced(len(new)), vectors))
        return replace(self, inputs=(*self.inputs, *new), choices=(*self.choices, *new.values()), network=network)

    def reorder_inputs(self, inputs: Sequence[int]) -> NetworkModel:
        """Return the same function with its leaves numbered as in `inputs`, a permutation of its own."""
        old = [self.inputs.index(k) for k in inputs]
        new = {leaf: position for position, leaf in enumerate(old)}
        children = tuple(tuple(new.get(child, child) for child in group) for group in self.network.tree.children)
        network = Network(
            Tree(children), (*(self.network.cores[leaf] for leaf in old), *self.network.cores[len(old) :])
        )
        return replace(self, inputs=tuple(inputs), choices=tuple(self.choices[leaf] for leaf in old), network=network)

    def compute_leaf_effects(self) -> Array:
        """Return the L2 norm (leaves,) of the part of the function that depends on each leaf."""
        network, values = to_singular_form(self.network)
        return np.array([np.linalg.norm(core[1:] * values[leaf]) for leaf, core in enumerate(network.leaves)])

    def remove_inactive_inputs(self, threshold: float) -> NetworkModel:
        """Return the model without the leaves whose effect is below `threshold`. One leaf always stays."""
        effects = self.compute_leaf_effects()
        leaves = np.flatnonzero(effects > threshold).tolist() or [int(np.argmax(effects))]
        if len(leaves) == len(effects):
            return self
        inputs, choices = (tuple(items[leaf] for leaf in leaves) for items in (self.inputs, self.choices))
        network = keep_leaves(to_singular_form(self.network)[0], leaves)
        return replace(self, inputs=inputs, choices=choices, network=network)
