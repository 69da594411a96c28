"""Sparse expansions: products of features, selected by orthogonal least squares from a growing dictionary."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from ot_ttn.arrays import Array
from ot_ttn.regression.config import EXACT_ERROR, TINY
from ot_ttn.regression.network.canonical import NONZERO_OFFSET

Term = tuple[tuple[int, int], ...]  # (leaf, feature) pairs in order; the other leaves take their feature 0

_ALL_LEAVES = -1  # among many leaves, a term may be the sum of one feature over all of them


@dataclass(frozen=True)
class PursuitConfig:
    max_candidate_count: int = 6000
    max_terms_per_row: float = 0.6
    max_stall_count: int = 12
    initial_feature_count: int = 5  # of each leaf alone
    pair_degree_limits: tuple[int, ...] = (24, 24, 12)  # the most leaves whose pairs start at degree 1, 2 and 3
    # With more leaves, pairs are screened against the residual at some steps.
    pair_screening_steps: range = range(0, 64, 8)
    screened_pair_count: int = 100
    max_quadratic_leaf_count: int = 500
    pair_block_size: int = 256
    collinearity_ridge: float = 0.02
    dependence_tolerance: float = 1e-7
    round_off_score: float = 1e-12


CONFIG = PursuitConfig()


@dataclass(frozen=True, eq=False)
class Expansion:
    """Terms and their coefficients. `score` is the leave-one-out error with a penalty for the selection."""

    terms: list[Term]
    coefficients: Array
    residuals: Array
    loo_residuals: Array
    score: float
    parameter_count: int

    @property
    def leaves(self) -> list[int]:
        return sorted({leaf for term in self.terms for leaf, _ in term})

    def build_factors(self, leaves: Sequence[int], sizes: Sequence[int]) -> list[Array]:
        """Return the terms in the canonical format, on `leaves` with these numbers of features."""
        indices = [dict(term) for term in self.terms]
        pairs = zip(leaves, sizes, strict=True)
        return [np.eye(size)[:, [index.get(leaf, 0) for index in indices]] for leaf, size in pairs]

    def split_main_effects(self, leaves: Sequence[int], sizes: Sequence[int]) -> tuple[list[Array], Expansion]:
        """Return each leaf's coefficients (size,) in the terms of one leaf, and the expansion of the other terms."""
        main_effects = {leaf: np.zeros(size) for leaf, size in zip(leaves, sizes, strict=True)}
        others = {}
        for term, coefficient in zip(self.terms, self.coefficients, strict=True):
            if len(term) == 1:
                ((leaf, feature),) = term
                main_effects[leaf][feature] = coefficient
            else:
                others[term] = coefficient
        remainder = replace(self, terms=list(others), coefficients=np.array(list(others.values())))
        return list(main_effects.values()), remainder


def fit_expansion(
    features: Sequence[Array],
    y: Array,
    sqrt_weights: Array,
    term_counts: tuple[int, int],
    extra_terms: Iterable[Term] = (),
    get_full_features: Callable[[int], Array] | None = None,
    allow_sums: bool = True,
) -> Expansion:
    """Fit y by a number of terms in the range `term_counts`.

    `extra_terms` are candidates from the start, with the terms of low degree. `features` may hold only the first few
    of each leaf if `get_full_features(leaf)` returns them all: it is called for the leaves of the selected terms. With
    `allow_sums`, a term may be the sum of one feature over all the leaves.
    """
    first_features = np.array([values[0] for values in features])
    has_envelope = np.ptp(first_features, axis=1).any()
    envelope = np.prod(first_features + NONZERO_OFFSET, axis=0) + 1e-100 if has_envelope else np.ones(len(y))

    def divide_by_first_feature(values: Array) -> Array:
        """With each feature 0 taken out, a term needs its own leaves alone."""
        return (values + NONZERO_OFFSET) / (values[0] + NONZERO_OFFSET) if has_envelope else values

    def load_features(leaf: int) -> Array:
        return divide_by_first_feature(get_full_features(leaf) if get_full_features else features[leaf])

    candidates = _Candidates(list(map(divide_by_first_feature, features)), sqrt_weights * envelope, load_features)
    initial_terms = dict.fromkeys([*extra_terms, *_list_initial_terms(candidates.sizes, allow_sums)])
    result = _select_terms(candidates, initial_terms, y / envelope, *term_counts)
    if result.score > EXACT_ERROR and term_counts[0] <= len(features) + 1 <= min(term_counts[1], len(y) - 2):
        result = _fit_exact_linear(candidates, y / envelope) or result
    return replace(result, residuals=result.residuals * envelope, loo_residuals=result.loo_residuals * envelope)


def _select_terms(
    candidates: _Candidates, initial_terms: Iterable[Term], y: Array, min_count: int, max_count: int
) -> Expansion:
    row_count, max_count = len(y), max(1, min(max_count, int(CONFIG.max_terms_per_row * len(y))))
    leaf_count, sqrt_weights = len(candidates.features), candidates.sqrt_weights
    basis, triangle = np.empty((max_count, row_count)), np.zeros((max_count, max_count))
    residuals, leverages = y * sqrt_weights, np.zeros(row_count)
    candidates.add_terms(initial_terms, basis[:0])
    selected: list[Term] = []
    best = (np.inf, 0, residuals, residuals)
    for step in range(max_count):
        term = candidates.select_term(residuals, basis[step - 1]) if step else ()
        column = candidates.evaluate_term(term)
        for _ in range(2):
            overlap = basis[:step] @ column
            column = column - overlap @ basis[:step]
            triangle[:step, step] += overlap
        triangle[step, step] = np.linalg.norm(column)
        if triangle[step, step] <= CONFIG.dependence_tolerance * np.linalg.norm(triangle[:, step]):
            break
        basis[step] = column / triangle[step, step]
        residuals = residuals - basis[step] * (basis[step] @ residuals)
        leverages += basis[step] ** 2
        selected.append(term)
        loo_residuals = residuals / np.maximum(1 - leverages, EXACT_ERROR)
        penalty = max(len(candidates.terms), leaf_count**2) ** (step / row_count)
        score = np.sqrt(loo_residuals @ loo_residuals / row_count) * penalty
        if score < best[0] or step < min_count:
            best = (score, step + 1, residuals, loo_residuals)
        if step > best[1] + CONFIG.max_stall_count or score < CONFIG.round_off_score:
            break
        candidates.complete_features(term)
        leaves: Iterable[int] = range(leaf_count)
        if has_many_leaves := leaf_count > CONFIG.pair_degree_limits[0]:
            leaves = sorted({leaf for term in selected for leaf, _ in term} - {_ALL_LEAVES})
        candidates.add_terms(_list_neighbours(term, candidates.sizes, leaves), basis[:step])
        if has_many_leaves and step in CONFIG.pair_screening_steps:
            candidates.add_terms(_screen_pairs(candidates.features, residuals * sqrt_weights), basis[:step])
    score, count, residuals, loo_residuals = best
    coefficients = linalg.solve_triangular(triangle[:count, :count], basis[:count] @ (y * sqrt_weights))
    terms: dict[Term, float] = defaultdict(float)
    for term, coefficient in zip(selected, coefficients, strict=False):
        for expanded in itertools.product(*([(k, f) for k in candidates.list_leaves(leaf, f)] for leaf, f in term)):
            terms[expanded] += coefficient
    coefficients = np.array(list(terms.values()))
    return Expansion(list(terms), coefficients, residuals / sqrt_weights, loo_residuals / sqrt_weights, score, count)


def _fit_exact_linear(candidates: _Candidates, y: Array) -> Expansion | None:
    """Return the fit on all the terms of degree 1, if it is exact. On few rows, greedy selection misses it."""
    terms: list[Term] = [(), *(((leaf, 1),) for leaf, size in enumerate(candidates.sizes) if size > 1)]
    sqrt_weights = candidates.sqrt_weights
    basis, triangle = linalg.qr(np.transpose([candidates.evaluate_term(term) for term in terms]), mode="economic")
    if np.any(np.abs(triangle.diagonal()) <= CONFIG.dependence_tolerance * np.linalg.norm(triangle, axis=0)):
        return None
    projections = basis.T @ (y * sqrt_weights)
    residuals = y * sqrt_weights - basis @ projections
    loo_residuals = residuals / np.maximum(1 - np.sum(basis**2, axis=1), EXACT_ERROR)
    if (score := float(np.sqrt(np.mean(loo_residuals**2)))) > EXACT_ERROR:
        return None
    coefficients = linalg.solve_triangular(triangle, projections)
    return Expansion(terms, coefficients, residuals / sqrt_weights, loo_residuals / sqrt_weights, score, len(terms))


class _Candidates:
    """The terms that may be selected. Single precision is enough to rank them."""

    def __init__(self, features: list[Array], sqrt_weights: Array, load_features: Callable[[int], Array]) -> None:
        self.features, self.sqrt_weights, self._load_features = features, sqrt_weights, load_features
        self.sizes = [len(values) for values in features]
        self.terms: list[Term] = []
        self._term_set: set[Term] = set()
        capacity = CONFIG.max_candidate_count + CONFIG.initial_feature_count * len(features)
        self._columns = np.empty((capacity, len(sqrt_weights)), dtype=np.float32)
        self._unexplained = np.empty(capacity)  # each column's squared norm outside the span of the selected terms

    def complete_features(self, term: Term) -> None:
        """Load all the features of the leaves of `term`, so that its neighbours can be candidates."""
        for leaf, _ in term:
            if leaf != _ALL_LEAVES:
                self.features[leaf] = self._load_features(leaf)
                self.sizes[leaf] = len(self.features[leaf])

    def list_leaves(self, leaf: int, feature: int) -> list[int]:
        return [k for k, size in enumerate(self.sizes) if feature < size] if leaf == _ALL_LEAVES else [leaf]

    def evaluate_term(self, term: Term) -> Array:
        column = self.sqrt_weights
        for leaf, feature in term:
            if leaf == _ALL_LEAVES:
                return column * sum(self.features[k][feature] for k in self.list_leaves(leaf, feature))
            column = column * self.features[leaf][feature]
        return column

    def add_terms(self, terms: Iterable[Term], basis: Array) -> None:
        new = [term for term in terms if term not in self._term_set][: len(self._columns) - len(self.terms)]
        if new:
            columns = np.array([self.evaluate_term(term) for term in new])
            columns /= np.maximum(np.linalg.norm(columns, axis=1, keepdims=True), TINY)
            indices = slice(len(self.terms), len(self.terms) + len(new))
            self._columns[indices], self._unexplained[indices] = columns, 1 - ((columns @ basis.T) ** 2).sum(axis=1)
            self.terms += new
            self._term_set.update(new)

    def select_term(self, residuals: Array, last_direction: Array) -> Term:
        """Return the term that lowers `residuals` most, once `last_direction` is accounted for."""
        columns, unexplained = self._columns[: len(self.terms)], self._unexplained[: len(self.terms)]
        unexplained -= (columns @ last_direction.astype(np.float32)) ** 2
        gains = (columns @ (residuals / np.linalg.norm(residuals)).astype(np.float32)) ** 2
        return self.terms[np.argmax(gains / (np.maximum(unexplained, 0) + CONFIG.collinearity_ridge))]


def _list_initial_terms(sizes: Sequence[int], allow_sums: bool) -> Iterator[Term]:
    yield ()
    if allow_sums and len(sizes) > CONFIG.pair_degree_limits[-1]:
        yield from (((_ALL_LEAVES, feature),) for feature in range(1, min(max(sizes), CONFIG.initial_feature_count)))
    for leaf, size in enumerate(sizes):
        yield from (((leaf, feature),) for feature in range(1, min(size, CONFIG.initial_feature_count)))
    degrees = [degree for degree, limit in enumerate(CONFIG.pair_degree_limits, 1) if len(sizes) <= limit]
    for i, j in itertools.product(degrees, repeat=2):
        for first, second in itertools.combinations(range(len(sizes)), 2):
            if i < sizes[first] and j < sizes[second]:
                yield (first, i), (second, j)


def _screen_pairs(features: Sequence[Array], weighted_residuals: Array) -> Iterator[Term]:
    """Yield the products of two features of degree 1 or 2 that are most correlated with the residuals."""
    degrees = (1, 2) if len(features) <= CONFIG.max_quadratic_leaf_count else (1,)
    keys = [(leaf, k) for leaf, values in enumerate(features) for k in degrees if k < len(values)]
    if not keys:
        return
    table, leaves = np.array([features[leaf][k] for leaf, k in keys]), np.array([leaf for leaf, _ in keys])
    # The strongest pairs lie in the rows of the matrix of correlations that have the largest maxima.
    count = CONFIG.screened_pair_count
    rows = np.sort(np.argsort(-_compute_row_maxima(table, weighted_residuals, leaves), kind="stable")[:count])
    correlations = (np.abs((table[rows] * weighted_residuals) @ table.T) * (leaves[rows, None] < leaves)).ravel()
    for index in np.sort(np.argpartition(-correlations, min(count, len(correlations) - 1))[:count]):
        first, second = keys[rows[index // len(keys)]], keys[index % len(keys)]
        if first[0] < second[0]:
            yield first, second


def _compute_row_maxima(table: Array, weights: Array, leaves: Array) -> Array:
    """Return, up to a factor, each row's largest |table[i] * table[j] @ weights| over j with leaves[j] > leaves[i].

    `table` has shape (features, rows) and `leaves` is sorted. This is the one step that is quadratic in the number of
    leaves, so it uses single precision and never holds the whole matrix.
    """
    scaled = table * np.sqrt(np.abs(weights))
    scaled = (scaled / (np.abs(scaled).max() or 1)).astype(np.float32)
    signs, maxima = np.sign(weights).astype(np.float32), np.empty(len(table))
    for start in range(0, len(table), CONFIG.pair_block_size):
        stop = start + CONFIG.pair_block_size
        products = (scaled[start:stop] * signs) @ scaled[start:].T
        overlap = leaves.searchsorted(leaves[start:stop][-1], "right") - start
        products[:, :overlap] *= leaves[start:stop, None] < leaves[start : start + overlap]
        maxima[start:stop] = np.maximum(products.max(axis=1), -products.min(axis=1))
    return maxima


def _list_neighbours(term: Term, sizes: Sequence[int], leaves: Iterable[int]) -> Iterator[Term]:
    """Yield the terms one or two degrees away on one of `leaves`: symmetric functions skip every other degree."""
    index = dict(term)
    for leaf in () if _ALL_LEAVES in index else leaves:
        current = index.get(leaf, 0)
        for feature in (current + 1, current + 2, current - 1, current - 2):
            if 0 <= feature < sizes[leaf]:
                yield tuple(sorted(pair for pair in (index | {leaf: feature}).items() if pair[1]))
