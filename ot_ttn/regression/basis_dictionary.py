"""The bases among which each input chooses."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.bases import Basis, Family, Map, Marginal, Polynomials, Splines
from ot_ttn.bases.families import build_indicator_basis, build_natural_splines


@dataclass(frozen=True)
class DictionaryConfig:
    degree: int = 20
    low_degree: int = 3  # always offered, even if the distribution lacks the moments
    spline_level_count: int = 5
    screening_size: int = 5  # features by which an input is judged before its full basis is built
    max_unordered_level_count: int = 12
    # From the bound, in widths of a bounded support; or else in distances from the bound to the median.
    pole_distances: tuple[float, ...] = (0.004, 0.015, 0.05, 0.12, 0.25, 0.45, 0.8, 1.3, 2.2, 4.5)
    half_line_pole_distances: tuple[float, ...] = (0, 0.1, 0.4, 1.5, 5)
    negligible_shape_penalty: float = 0.1
    max_tail_variance: float = 1e-3


CONFIG = DictionaryConfig()


class BasisDictionary:
    """One input's bases, built on first use. A `choice` is the index of one; 0 is the polynomials of the input itself.

    Poles are placed from the support alone, so the choice does not depend on units or offsets.
    """

    def __init__(self, marginal: Marginal, imposed: Basis | None, max_degree: int | None, is_unordered: bool) -> None:
        self.marginal = marginal
        has_few_levels = marginal.is_discrete and len(marginal.nodes) <= CONFIG.max_unordered_level_count
        self.is_unordered = is_unordered or has_few_levels
        if is_unordered and imposed is None:  # every contrast between levels is as simple as any other
            contrasts = build_indicator_basis(marginal)
            imposed = replace(contrasts, name="levels", levels=contrasts.levels.clip(0, 1))
        self._bases: dict[int, Basis] = {} if imposed is None else {0: imposed}
        self._screening_bases = {k: basis.take_first(CONFIG.screening_size) for k, basis in self._bases.items()}
        self._node_values: dict[int, Array] = {}
        degree = CONFIG.degree if max_degree is None else max_degree
        self._families: list[Family] = [Polynomials(degree)]
        is_free = imposed is None and len(marginal.nodes) > CONFIG.low_degree
        is_unbounded = is_free and np.isinf(marginal.upper - marginal.lower)
        if is_free:
            self._families += [Polynomials(degree, "log", pole) for pole in _list_poles(marginal)]
        if is_unbounded and len(self[0]) <= min(degree, CONFIG.degree // 2):  # heavy tails have few moments
            self._families.append(Polynomials(degree, "asinh"))
        self.polynomial_choices = range(len(self._families))
        if is_free and max_degree is None:
            has_moments = len(self.get_screening_basis(0)) == CONFIG.screening_size or marginal.is_discrete
            kind = "affine" if has_moments else "asinh"
            self._families += [Splines(order, CONFIG.spline_level_count, kind) for order in (1, CONFIG.low_degree)]
        self.spline_choices = range(len(self.polynomial_choices), len(self._families))
        self.monomial_choice = 0  # the basis that holds the first powers of the input
        if is_unbounded and len(self[0]) <= (low_degree := min(degree, CONFIG.low_degree)):
            self.monomial_choice = len(self._families)
            basis = Polynomials(low_degree).build(marginal, guaranteed_degree=CONFIG.low_degree)
            self._bases[self.monomial_choice] = self._screening_bases[self.monomial_choice] = basis

    def __getitem__(self, choice: int) -> Basis:
        if choice not in self._bases:
            self._bases[choice] = self._families[choice].build(self.marginal)
        return self._bases[choice]

    def get_screening_basis(self, choice: int) -> Basis:
        """Return the first features of `self[choice]`, at a fraction of the cost of building them all."""
        if choice not in self._screening_bases:
            family = self._families[choice]
            if isinstance(family, Polynomials):
                basis = replace(family, degree=min(family.degree, CONFIG.screening_size - 1)).build(self.marginal)
            else:
                basis = self[choice].take_first(CONFIG.screening_size)
            self._screening_bases[choice] = basis
        return self._screening_bases[choice]

    def has_basis(self, choice: int, feature_count: int) -> bool:
        return (choice < len(self._families) or choice in self._bases) and len(self[choice]) == feature_count

    def get_node_values(self, choice: int) -> Array:
        """Return the features (features, nodes) times the square roots of the quadrature weights: orthonormal rows."""
        if choice not in self._node_values:
            self._node_values[choice] = self[choice](self.marginal.nodes) * np.sqrt(self.marginal.weights)
        return self._node_values[choice]

    @cached_property
    def polynomial_node_values(self) -> Array:
        """`get_node_values` for all the polynomial bases, padded with zeros: shape (choices, features, nodes)."""
        tables = [self.get_node_values(choice) for choice in self.polynomial_choices]
        return np.array([np.pad(table, ((0, max(map(len, tables)) - len(table)), (0, 0))) for table in tables])

    def project_core(self, core: Array, old: int, new: int) -> Array:
        """Return the coordinates on basis `new` of the columns of `core`, which are on basis `old`."""
        return core if old == new else self.get_node_values(new) @ (self.get_node_values(old).T @ core)

    def compute_unit_steps(self, x: Array) -> Array:
        """Return the change of the input at x that moves the default variable by its std; 0 for a discrete input."""
        basis = self.get_screening_basis(self.default_choice)
        if self.marginal.is_discrete or len(basis) < 2:
            return np.zeros(len(x))
        std = np.sqrt(np.cov(basis.map(self.marginal.nodes), aweights=self.marginal.weights, ddof=0))
        return np.full(len(x), std) / np.abs(basis.map.compute_derivatives(x)[0])

    @cached_property
    def natural_splines(self) -> Basis:
        variable = self[self.default_choice].map
        return build_natural_splines(self.marginal, variable.kind, variable.centre)

    @cached_property
    def default_choice(self) -> int:
        """The polynomials whose variable is closest to symmetric with light tails; 0 if the input nearly is."""
        if len(self.polynomial_choices) == 1 or self._compute_shape_penalty(0) < CONFIG.negligible_shape_penalty:
            return 0
        return min(self.polynomial_choices, key=self._compute_shape_penalty)

    def _compute_shape_penalty(self, choice: int) -> float:
        """Return |skewness| + max(excess kurtosis, 0) / 4 of the mapped variable; infinite if it has no variance."""
        family, weights = self._families[choice], self.marginal.weights
        assert isinstance(family, Polynomials)
        variable = Map.from_marginal(family.map, self.marginal, family.pole)(self.marginal.nodes)
        variable = variable - weights @ variable
        variable /= np.sqrt(weights @ variable**2)
        squares = variable**2
        if family.degree == 0 or (self.marginal.get_tail_mask() * weights) @ squares > CONFIG.max_tail_variance:
            return np.inf
        return abs(weights @ (squares * variable)) + max(weights @ squares**2 - 3, 0) / 4


def _list_poles(marginal: Marginal) -> list[float]:
    low, high = marginal.get_effective_support()
    poles = []
    for bound, side, other_bound in ((marginal.lower, -1, marginal.upper), (marginal.upper, 1, marginal.lower)):
        if np.isinf(bound):
            continue
        if np.isinf(other_bound):  # such as a log-normal distribution, whose natural pole is the bound itself
            unit = abs(float(marginal.quantile(np.array(0.5))) - bound)
            poles += [bound + side * unit * distance for distance in CONFIG.half_line_pole_distances]
        else:
            poles += [bound + side * (high - low) * distance for distance in CONFIG.pole_distances]
    return poles
