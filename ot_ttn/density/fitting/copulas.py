"""Networks for common parametric copulas. They have few parameters, and extrapolate dependence far beyond the data.

Their maps give standard normal scores, so their marginals are already those of the columns.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from scipy import special

from ot_ttn.arrays import Array
from ot_ttn.density.fitting.covariances import shrink_covariance
from ot_ttn.density.fitting.em import MappedRows
from ot_ttn.density.model.leaves import GaussianLeaf
from ot_ttn.density.model.network import Branches, DensityNetwork

_GRID, _STEP = np.linspace(-5.6, 5.6, 64, retstep=True)
_FEATURE_STD = 0.55 * _STEP
_SHRINKAGE = np.sqrt(1 - _FEATURE_STD**2 - _STEP**2 / 12)  # of the grid, so that its features add up to a variance of 1
_CELL_EDGES = np.concatenate([[-np.inf], (_GRID[1:] + _GRID[:-1]) / 2, [np.inf]])
_TAUS = np.arange(0.025, 0.86, 0.025)
_STUDENT_DOFS = (2.5, 3, 4, 5.5, 8, 12, 20)
_MAX_ROW_COUNT = 4000


def fit_student(leaf: GaussianLeaf, rows: MappedRows) -> DensityNetwork:
    """Fit Student's copula, as a scale mixture of normal distributions."""
    z, weights, size = rows.get_scores(leaf.columns).clip(-8, 8), rows.weights, len(leaf.columns)
    fits = []
    for dof in _STUDENT_DOFS:
        t, robust_weights = _compute_student_scores(z, dof), weights
        for step in range(6):
            covariance = ((t if step else z) * robust_weights) @ (t if step else z).T
            correlation = covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal())) + 1e-9 * np.eye(
                size
            )
            radii = np.einsum("ir,ir->r", t, np.linalg.solve(correlation, t))
            robust_weights = weights / (dof + radii)
        logs = _compute_student_log_density(radii, size, dof) - _compute_student_log_density(t**2, 1, dof).sum(axis=0)
        fits.append((weights @ (logs - np.linalg.slogdet(correlation)[1] / 2), dof, correlation))
    _, dof, correlation = max(fits, key=lambda fit: fit[0])
    correlation = shrink_covariance(correlation * weights.sum(), weights.sum())

    # The logarithm of the scale, on a grid fine enough for the density of the radius not to oscillate.
    ends = np.log(special.gammaincinv(dof / 2, [1e-9, 1 - 1e-4]) / (dof / 2))
    logs = np.linspace(ends[0], ends[1], min(40, 2 + int(np.ptp(ends) * np.sqrt(size + dof) / 2.2)))
    masses = special.softmax(dof / 2 * (logs - np.exp(logs)))
    t = np.sinh(np.linspace(1e-6, np.arcsinh(_compute_student_scores(np.array(5.8), dof)), 100))
    scores = -special.ndtri(masses @ special.ndtr(-t * np.exp(logs / 2)[:, None]))
    tail_knots = np.array([np.append(-scores[::-1], scores), np.append(-t[::-1], t)])
    tail_knots[1, 99:101] = tail_knots[0, 99:101]
    maps = tuple(replace(column_map, tails=tail_knots) for column_map in leaf.maps)
    covariances = np.exp(-logs)[:, None, None] * correlation / correlation[0, 0]
    return DensityNetwork.assemble(
        [GaussianLeaf(leaf.columns, maps, np.zeros((len(logs), size)), covariances)], {}, 0, masses
    )


def fit_archimedean(leaves: Sequence[GaussianLeaf], rows: MappedRows) -> DensityNetwork:
    """Fit Clayton's, Gumbel's and Frank's copulas and their reflections, and return the most likely.

    The columns are independent given a hidden frailty (Marshall and Olkin's construction).
    """
    z, weights = rows[:_MAX_ROW_COUNT].get_scores([leaf.columns[0] for leaf in leaves]), rows.weights[:_MAX_ROW_COUNT]
    eigenvalues, eigenvectors = np.linalg.eigh(np.corrcoef(z))
    initial_index = np.abs(_TAUS - np.arcsin(min((eigenvalues[-1] - 1) / (len(z) - 1), 1)) * 2 / np.pi).argmin()
    fits = []
    for family, side in (("clayton", 1), ("clayton", -1), ("gumbel", 1), ("gumbel", -1), ("frank", 1)):
        signs = np.where(eigenvectors[:, -1] < 0, -side, side)
        cells = _find_cells(z * signs[:, None])
        for tau_index in range(max(initial_index - 2, 0), min(initial_index + 4, len(_TAUS))):
            masses, table = _build_frailty_table(family, tau_index)
            logs = np.log(table / (table @ masses)[:, None])
            values = special.logsumexp(np.log(masses) + sum(logs[column_cells] for column_cells in cells), axis=1)
            fits.append((weights @ values, masses, table, signs))
    _, masses, table, signs = max(fits, key=lambda fit: fit[0])
    branches = [(index, table[::sign]) for index, sign in enumerate(signs.tolist())]
    return DensityNetwork.assemble(_set_grid_features(leaves), {len(leaves): branches}, len(leaves), masses)


def fit_copula_tree(
    leaves: Sequence[GaussianLeaf], edges: Sequence[tuple[int, int]], rows: MappedRows
) -> DensityNetwork:
    """Fit a Markov tree. Each (parent, child) pair averages common bivariate copulas, weighted by likelihood."""
    cells, (logs, tables), size = (
        _find_cells(rows.get_scores([leaf.columns[0] for leaf in leaves])),
        _build_pair_tables(),
        len(_GRID),
    )
    parents = {parent for parent, _ in edges}
    node_ids = [index + len(leaves) * (index in parents) for index in range(len(leaves))]
    nodes: dict[int, Branches] = {node_ids[index]: [(index, np.eye(size))] for index in sorted(parents)}
    reflections = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    for parent, child in edges:
        counts = np.bincount(cells[child] * size + cells[parent], rows.weights, size**2).reshape(size, size)
        probabilities = special.softmax([logs @ counts[::a, ::b].ravel() for a, b in reflections])
        averages = (probabilities @ tables).reshape(-1, size, size)
        joint = np.sum([average[::a, ::b] for average, (a, b) in zip(averages, reflections, strict=True)], axis=0)
        nodes[node_ids[parent]].append((node_ids[child], joint / joint.sum(axis=0)))
    return DensityNetwork.assemble(_set_grid_features(leaves), nodes, node_ids[edges[0][0]], _compute_cell_masses())


def _set_grid_features(leaves: Sequence[GaussianLeaf]) -> list[GaussianLeaf]:
    features = {"means": _SHRINKAGE * _GRID[:, None], "covariances": np.full((len(_GRID), 1, 1), _FEATURE_STD**2)}
    return [replace(leaf, **features) for leaf in leaves]  # type: ignore[arg-type]


def _find_cells(z: Array) -> Array:
    return _CELL_EDGES[1:-1].searchsorted(z)


def _compute_cell_masses() -> Array:
    lower = np.diff(special.ndtr(_CELL_EDGES))[: len(_GRID) // 2]
    return np.append(lower, lower[::-1])


def _compute_student_scores(z: Array, dof: float) -> Array:
    depths = np.linspace(0, 8, 161)
    table = np.arcsinh(-special.stdtrit(dof, special.ndtr(-depths)))
    return np.sign(z) * np.sinh(np.interp(np.abs(z), depths, table))


def _compute_student_log_density(radii: Array, size: int, dof: float) -> Array:
    constant = special.gammaln((dof + size) / 2) - special.gammaln(dof / 2) - size / 2 * np.log(np.pi * dof)
    return constant - (dof + size) / 2 * np.log1p(radii / dof)


@cache
def _build_frailty_table(family: str, tau_index: int) -> tuple[Array, Array]:
    """Return the masses of a frailty's states, and the distribution (cells, states) of a column given each."""
    tau, log_u = _TAUS[tau_index], special.log_ndtr(_CELL_EDGES[1:-1])
    fine_grid = np.linspace(-5.8, 5.8, 233)
    if family == "clayton":
        theta = 2 * tau / (1 - tau)
        small = theta * (special.log_ndtr(fine_grid) + special.gammaln(1 + 1 / theta))  # where the quantile underflows
        quantiles = np.maximum(special.gammainccinv(1 / theta, special.ndtr(-fine_grid)), 1e-300)
        atoms, masses = np.where(small < -15, small, np.log(quantiles)), special.softmax(-(fine_grid**2) / 2)
        log_rates = -theta * log_u + np.log(-np.expm1(theta * log_u))
    elif family == "gumbel":  # a positive stable distribution, by Kanter's formula
        alpha, angles, exponentials = 1 - tau, np.pi * special.ndtr(fine_grid)[:, None], -special.log_ndtr(fine_grid)
        atoms = np.log(np.sin(alpha * angles)) - np.log(np.sin(angles)) / alpha
        atoms = (atoms + tau / alpha * np.log(np.sin(tau * angles) / exponentials)).ravel()
        masses, log_rates = (
            special.softmax(-(fine_grid[:, None] ** 2 + fine_grid**2) / 2).ravel(),
            np.log(-log_u) / alpha,
        )
    else:  # a logarithmic distribution; theta approximates Kendall's tau well enough for a search
        theta = tau * (9 - 5 * tau) / (1 - tau)
        counts = np.unique(np.geomspace(1, 20 * np.exp(theta), 400).round())
        atoms = np.log(counts)
        masses = special.softmax(counts * np.log1p(-np.exp(-theta)) + np.log(np.gradient(counts) / counts))
        beyond = np.exp(-theta) * np.expm1(-theta * np.expm1(log_u)) / -np.expm1(-theta)
        log_rates = np.log(-np.log1p(-np.minimum(beyond, 1 - 1e-16)))
    order = np.argsort(atoms)
    atoms, masses = atoms[order], masses[order]
    states = np.unique(_find_cells(special.ndtri((np.cumsum(masses) - masses / 2).clip(0, 1))), return_inverse=True)[1]
    totals = np.bincount(states, masses)
    below = np.exp(-np.exp(np.minimum(log_rates[:, None] + np.bincount(states, masses * atoms) / totals, 50)))
    return totals, _rescale_to_marginals(
        (np.diff(below, axis=0, prepend=0, append=1).clip(0)) * totals, totals
    ) / totals


def _rescale_to_marginals(joint: Array, second: Array) -> Array:
    """Rescale `joint` (cells, states) to normal marginals on its cells; an independent term prevents zeros."""
    first = _compute_cell_masses()
    joint = joint + 1e-7 * np.outer(first, second)
    for _ in range(20):
        joint *= (first / joint.sum(axis=1))[:, None]
        joint *= second / joint.sum(axis=0)
    return joint


@cache
def _build_pair_tables() -> tuple[Array, Array]:
    """Return the logarithms and the values of the joint probabilities (copulas, cells x cells) of two columns."""
    masses, tables = _compute_cell_masses(), []
    for tau_index, rho in enumerate(np.sin(np.pi / 2 * _TAUS)):
        for family in ("clayton", "gumbel", "frank"):
            states, table = _build_frailty_table(family, tau_index)
            tables.append((table * states) @ table.T)
        for dof in (3, 5, 10, 1e4):
            t = _compute_student_scores(_GRID, dof)
            radii = (t[:, None] ** 2 + t**2 - 2 * rho * np.outer(t, t)) / (1 - rho**2)
            log_marginal = _compute_student_log_density(t**2, 1, dof) - np.log(masses)
            tables.append(
                _rescale_to_marginals(
                    special.softmax(_compute_student_log_density(radii, 2, dof) - log_marginal - log_marginal[:, None]),
                    masses,
                )
            )
    flat = np.reshape(tables, (len(tables), -1))
    return np.log(flat), flat
