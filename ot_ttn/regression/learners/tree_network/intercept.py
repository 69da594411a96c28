"""The constant to take out of a network. A product plus a constant has rank two; without the constant, rank one."""

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.regression.learners.tree_network.config import CONFIG
from ot_ttn.regression.network.model import NetworkModel
from ot_ttn.tensor import Network, orthonormalize
from ot_ttn.tensor.factorisations import qr


def select_intercept(model: NetworkModel, threshold: float) -> NetworkModel:
    """Return the same function, with the intercept that leaves the fewest singular values above `threshold`."""
    from scipy import optimize

    if model.network.tree.dimension == 1:
        return model
    constant = model.build_constant()
    mean = float(model.network.inner(constant)[0, 0])
    unfoldings, constant_unfoldings = _compute_unfoldings(model.network.stacked(constant))

    def compute_costs(shifts: Array) -> Array:
        spectra = np.linalg.svd(unfoldings + np.multiply.outer(shifts, constant_unfoldings), compute_uv=False)
        lengths = np.log1p((spectra[..., 1:] / threshold) ** 2).sum(axis=(-2, -1))
        return lengths + CONFIG.intercept_penalty * np.abs(mean + shifts)

    shifts = np.sinh(np.linspace(*CONFIG.intercept_grid)) - mean
    best = int(np.argmin(compute_costs(shifts)))
    options = {"xatol": threshold, "maxiter": CONFIG.intercept_iteration_count}
    result = optimize.minimize_scalar(
        compute_costs, bounds=shifts.take([best - 1, best + 1], mode="clip"), options=options
    )
    if result.fun < compute_costs(np.zeros(())) - 1:
        return model.move_intercept(model.intercept - float(result.x))
    return model


def _compute_unfoldings(pair: Network) -> Array:
    """Return, for each of two outputs, its unfolding at every node in small orthonormal bases that the two share."""
    tree, cores = pair.tree, orthonormalize(pair).cores
    blocks = {tree.root: np.eye(2)[:, :, None]}  # shape (rank, outputs, functions of the other inputs)
    for node in reversed(tree.interior):
        block = np.tensordot(cores[node], blocks.pop(node) if node == tree.root else blocks[node], 1)
        for axis, child in enumerate(tree.children[node]):
            matrix = np.moveaxis(block, (axis, -2), (0, 1))
            blocks[child] = qr(matrix.reshape(2 * len(matrix), -1).T)[1].T.reshape(len(matrix), 2, -1)
    rank = max(map(len, blocks.values()))
    padded = np.zeros((2, tree.root, rank, 2 * rank))
    for node, block in blocks.items():
        padded[:, node, : len(block), : block.shape[2]] = block.swapaxes(0, 1)
    return padded
