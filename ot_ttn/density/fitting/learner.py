"""The search for a density: increase the ranks of several network structures, then stack them on held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.data.folds import FOLD_COUNT, get_fold_slice
from ot_ttn.density.fitting.dependence import (
    find_independent_blocks,
    find_spanning_tree,
    group_dependent_columns,
    has_weak_dependence,
    measure_dependence,
)
from ot_ttn.density.fitting.problem import DensityProblem
from ot_ttn.density.fitting.stacking import allocate_copies, fit_stacking_weights
from ot_ttn.density.fitting.trials import (
    MapsByColumn,
    NetworkSpec,
    fit_column_maps,
    fit_final_network,
    validate_on_fold,
)
from ot_ttn.density.model.density import Density, Mixture
from ot_ttn.density.model.network import DensityNetwork
from ot_ttn.search import Search, Trial

_STAR_RANKS = (1, 2, 3, 4, 6, 9, 14, 22, 36, 60, 100, 160, 250)
_SMALL_SAMPLE_STAR_RANKS = (1, 2, 4, 8, 16, 32, 60)  # a small sample cannot distinguish close ranks
_HIDDEN_RANKS = (6, 12, 24, 48)
_GROUP_SIZES = (1, 3, 8)
_COPULA_EQUIVALENT_RANK = 12  # the rank that stacking uses as a copula's complexity
# At effort 1. The first two bound a mixture, and so its evaluation cost; the third sets the number of folds.
_MAX_FEATURE_COUNT, _MAX_NETWORK_COUNT, _HOLDOUT_ROW_COUNT = 240, 8, 1400

Candidates = list[tuple[NetworkSpec, Sequence[int]]]  # network specifications, each with the ranks to try


@dataclass(frozen=True, eq=False)
class _ValidatedFit:
    """A specification, with its networks and its held-out log-densities on the first folds."""

    spec: NetworkSpec
    networks: tuple[DensityNetwork, ...]
    log_densities: Array


def learn_density(problem: DensityProblem) -> Search[Density | None]:
    """Search for the density of `problem`, which must also be the data passed to the trials."""
    count = len(problem.values)
    continuous = [column for column in range(count) if problem.levels[column] is None]
    *fitted, dependence = yield [
        *(Trial(fit_column_maps, (column,), essential=True) for column in continuous),
        Trial(measure_dependence, essential=True),
    ]
    if dependence is None or any(column_maps is None for column_maps in fitted):
        return None
    information, significant = dependence
    marginal_maps = dict(zip(continuous, fitted, strict=True))

    def create_search(columns: tuple[int, ...]) -> _BlockSearch:
        block_maps = tuple(marginal_maps.get(column) if column in columns else None for column in range(count))
        return _BlockSearch(problem, columns, block_maps, information)

    searches = [create_search(columns) for columns in find_independent_blocks(significant)]
    yield [search.evaluate_candidates() for search in searches]
    # Pairwise tests can miss a dependence, so a joint model is compared with the product of the blocks.
    varying = tuple(column for column, levels in enumerate(problem.levels) if levels is None or len(levels) > 1)
    constants = [search for search in searches if search.columns[0] not in varying]
    if len(searches) - len(constants) > 1 and all(search.validated_fits for search in searches):
        joint_search = create_search(varying)
        first_fold = get_fold_slice(len(problem.weights), 0)
        (is_dependent,) = yield [Trial(has_weak_dependence, ([search.columns for search in searches],))]
        if is_dependent or (
            yield from joint_search.is_better_than(
                np.sum([search.compute_stacked_log_densities()[first_fold] for search in searches], axis=0)
            )
        ):
            yield from joint_search.evaluate_candidates()
            searches = (
                [joint_search, *constants]
                if joint_search.validated_fits and not joint_search.is_worse_than(searches)
                else searches
            )
    mixtures = yield [search.finalize_fit() for search in searches]
    return None if any(mixture is None for mixture in mixtures) else Density(tuple(mixtures), problem.atoms)


class _BlockSearch:
    """The search on a block of columns. `validated_fits` holds the fits that were validated on all the folds."""

    def __init__(
        self, problem: DensityProblem, columns: tuple[int, ...], marginal_maps: MapsByColumn, information: Array
    ) -> None:
        self.problem, self.columns, self.marginal_maps, self.information = problem, columns, marginal_maps, information
        self.size = problem.weights.sum()
        self.continuous = tuple(column for column in columns if marginal_maps[column] is not None)
        self.effective_dof = sum(column_maps.effective_dof for column_maps in marginal_maps if column_maps is not None)
        target_count = _HOLDOUT_ROW_COUNT * problem.effort * (1.5 if len(columns) <= 2 else 1)  # small blocks are cheap
        self.folds = int(np.clip(round(FOLD_COUNT * target_count / len(problem.weights)), 1, FOLD_COUNT))
        self.default_spec = NetworkSpec(
            "star", self._group_columns(len(columns) if problem.gaussian_leaves else 1), normal=True
        )
        max_rank = min(self.size / 8, 100 * problem.effort)
        if len(columns) == 1 and self.effective_dof < 3:  # the marginal fit is sufficient
            max_rank = 1
        ranks = _STAR_RANKS if self.size * problem.effort > 1500 else _SMALL_SAMPLE_STAR_RANKS
        self.ranks = [rank for rank in ranks if rank <= max(1, max_rank)]
        self.validated_fits: list[_ValidatedFit] = []

    def evaluate_candidates(self) -> Search[None]:
        if len(self.problem.weights) < 2 * FOLD_COUNT:
            return
        base_specs = [self.default_spec, replace(self.default_spec, normal=False)][: 1 + (self.effective_dof > 0.5)]
        for base_spec in base_specs:
            baseline = self._get_best_fit().log_densities if self.validated_fits else None
            self.validated_fits += yield from self._search_ranks(
                base_spec, self.ranks, self.folds, baseline, max_stall_count=1
            )
        if self.validated_fits and len(self.columns) > 1:
            best_star = self._get_best_fit().spec
            results = yield [
                self._validate_fit(_ValidatedFit(spec, (), np.empty(0)), self.folds)
                for spec in self._list_parametric_specs(base_specs)
            ]
            self.validated_fits += [fit for fit in results if fit is not None]
            for list_candidates in (self._list_first_candidates, self._list_second_candidates):
                results = yield [
                    self._screen_candidate(*entry, self._get_best_fit().log_densities)
                    for entry in list_candidates(base_specs, best_star)
                ]
                self.validated_fits += [fit for fit in results if fit is not None]

    def is_better_than(self, baseline: Array) -> Search[bool]:
        """Return whether a star is significantly better than the log-densities `baseline`, on the first fold."""
        fits = yield from self._search_ranks(self.default_spec, self.ranks, 1, baseline, max_stall_count=1)
        return any(self._is_significant(fit.log_densities - baseline[: len(fit.log_densities)]) for fit in fits)

    def is_worse_than(self, searches: Sequence[_BlockSearch]) -> bool:
        """Return whether the product of the blocks of `searches` is significantly better."""
        log_densities = [search.compute_stacked_log_densities() for search in (self, *searches)]
        count = min(map(len, log_densities))
        return self._is_significant(
            np.sum([block_values[:count] for block_values in log_densities[1:]], axis=0) - log_densities[0][:count]
        )

    def _is_significant(self, gains: Array) -> bool:
        return self._compute_mean(gains) > 1.5 * np.sqrt(
            self._compute_mean(gains**2) / self.problem.weights[: len(gains)].sum()
        )

    def compute_stacked_log_densities(self) -> Array:
        log_densities = np.array([fit.log_densities for fit in self.validated_fits])
        return np.logaddexp.reduce(log_densities + np.log(self._fit_weights() + 1e-300)[:, None])

    def finalize_fit(self) -> Search[Mixture | None]:
        """Refit the members of the stack on all rows."""
        members, weights = [_ValidatedFit(self.default_spec, (), np.empty(0))], np.ones(1)
        if self.validated_fits:
            weights = self._fit_weights()
            order = [k for k in np.argsort(-weights, kind="stable") if weights[k] > 0]
            members, weights = [self.validated_fits[k] for k in order], weights[order]
        is_stochastic = np.array([fit.spec.shape in ("star", "hidden") and fit.spec.rank > 4 for fit in members])
        effort = self.problem.effort
        copies = allocate_copies(
            weights, _count_features(members), is_stochastic, _MAX_FEATURE_COUNT * effort, _MAX_NETWORK_COUNT * effort
        )
        # The first copy is warm-started from a validated network; the others start at random, for diversity.
        trial_arguments = [
            (fit.spec, self.marginal_maps, fit.networks[0] if fit.networks and not copy else None)
            for fit, count in zip(members, copies, strict=True)
            for copy in range(count)
        ]
        networks = yield [
            Trial(fit_final_network, entry, essential=not index) for index, entry in enumerate(trial_arguments)
        ]
        succeeded = [k for k, network in enumerate(networks) if network is not None]
        copy_weights = np.repeat(weights / copies, copies)[succeeded]
        return Mixture(copy_weights / copy_weights.sum(), tuple(networks[k] for k in succeeded)) if succeeded else None

    def _list_parametric_specs(self, base_specs: list[NetworkSpec]) -> list[NetworkSpec]:
        """Return the specifications with few parameters, which are always validated on all the folds."""
        singletons, count = self._group_columns(1), len(self.columns)
        if len(self.continuous) < count:
            has_few_levels = (
                sum(len(levels) for k in self.columns if (levels := self.problem.levels[k]) is not None) <= 40
            )
            return [
                replace(base_spec, shape="strata") for base_spec in base_specs if self.continuous and has_few_levels
            ]
        specs = [NetworkSpec("copula tree", singletons, True, _COPULA_EQUIVALENT_RANK, self._find_edges(singletons))]
        specs += [NetworkSpec("archimedean", singletons, True, _COPULA_EQUIVALENT_RANK)] * (count > 2)
        return (
            specs
            + [replace(self.default_spec, shape="student", rank=_COPULA_EQUIVALENT_RANK)] * self.problem.gaussian_leaves
        )

    def _list_first_candidates(self, base_specs: list[NetworkSpec], best_spec: NetworkSpec) -> Candidates:
        singletons, count = self._group_columns(1), len(self.columns)
        candidates: Candidates = []
        if len(self.continuous) > 2 and self.problem.gaussian_leaves:
            shapes = ("sparse", "loadings")[: 1 + (len(self.continuous) > 4)]
            candidates += [(replace(base_spec, shape=shape), [1]) for base_spec in base_specs for shape in shapes]
        if self.continuous and best_spec.rank > 1 and count > 2:
            candidates.append(
                (NetworkSpec("classes", singletons, best_spec.normal), [r for r in self.ranks if 1 < r <= 22])
            )
        grid = int(np.clip(3.2 * self.size ** (1 / 3), 40, 64))
        if self.size >= 100 and (best_spec.rank > 1 or count > 10):
            candidates += [(NetworkSpec("markov", singletons, True, 1, self._find_edges(singletons)), [grid])]
        # A high-rank star on the other maps has different errors, so it may improve the stack even with a worse score.
        tried = [fit.spec for fit in self.validated_fits]
        if best_spec.rank > 20:
            others = [replace(base_spec, rank=best_spec.rank) for base_spec in base_specs]
            candidates += [(spec, [best_spec.rank]) for spec in others if spec not in tried]
        return candidates

    def _list_second_candidates(self, base_specs: list[NetworkSpec], best_spec: NetworkSpec) -> Candidates:
        count = len(self.columns)
        markov = [fit.spec for fit in self.validated_fits if fit.spec.shape == "markov" and len(base_specs) > 1]
        candidates: Candidates = [(replace(spec, normal=False), [spec.rank]) for spec in markov]
        for size in _GROUP_SIZES if self.problem.gaussian_leaves else (1,):
            if count > 2 and 2 * size <= count and (best_spec.rank > 1 or count > 10):
                groups, ranks = self._group_columns(size), [rank for rank in _HIDDEN_RANKS if rank**2 <= self.size / 6]
                candidates.append((NetworkSpec("hidden", groups, best_spec.normal, 1, self._find_edges(groups)), ranks))
        return candidates

    def _search_ranks(
        self, spec: NetworkSpec, ranks: Sequence[int], folds: int, baseline: Array | None, max_stall_count: int = 0
    ) -> Search[list[_ValidatedFit]]:
        """Increase the rank until the score stops improving, or its extrapolation stays below that of `baseline`."""
        fits: list[_ValidatedFit] = []
        means: list[float] = []
        for rank in ranks:
            fit = yield from self._validate_fit(_ValidatedFit(replace(spec, rank=rank), (), np.empty(0)), folds)
            if fit is None:
                break
            fits.append(fit)
            means.append(self._compute_mean(fit.log_densities))
            if np.argmax(means) < len(means) - 1 - max_stall_count * (rank < 8):
                break
            if baseline is not None and len(means) > 1 + max_stall_count:
                optimistic_mean = (
                    means[-1] + min(4, len(ranks) - len(means)) * (means[-1] - means[-2]) + 0.04 * len(self.columns)
                )
                if optimistic_mean < self._compute_mean(baseline[: len(fit.log_densities)]):
                    break
        return fits

    def _screen_candidate(
        self, spec: NetworkSpec, ranks: Sequence[int], baseline: Array
    ) -> Search[_ValidatedFit | None]:
        """Search the ranks on one fold; validate on the others only if mixing in the best improves `baseline`."""
        fits = yield from self._search_ranks(spec, ranks, 1, baseline)
        if not fits:
            return None
        best = max(fits, key=lambda fit: self._compute_mean(fit.log_densities))
        # The gains of a mixture in which `best` has a quarter of the weight.
        gains = np.logaddexp(best.log_densities - baseline[: len(best.log_densities)], np.log(3)) - np.log(4)
        if self._compute_mean(gains) < -0.5 / len(gains):
            return None
        return (yield from self._validate_fit(best, self.folds))

    def _validate_fit(self, fit: _ValidatedFit, folds: int) -> Search[_ValidatedFit | None]:
        results = yield [
            Trial(validate_on_fold, (fit.spec, self.marginal_maps, fold)) for fold in range(len(fit.networks), folds)
        ]
        if any(result is None for result in results):
            return None
        log_densities = np.concatenate([fit.log_densities, *(log_densities for log_densities, _ in results)])
        return _ValidatedFit(fit.spec, (*fit.networks, *(network for _, network in results)), log_densities)

    def _fit_weights(self) -> Array:
        """Return each validated fit's weight. The first, of rank one, covers the gaps between narrow features."""
        log_densities = np.array([fit.log_densities for fit in self.validated_fits])
        features = _count_features(self.validated_fits)
        weights = fit_stacking_weights(
            log_densities,
            self.problem.weights[: log_densities.shape[1]],
            features,
            len(self.columns),
            _MAX_FEATURE_COUNT * self.problem.effort,
        )
        if not any(
            weight and fit.spec.rank == 1 and fit.spec.normal
            for weight, fit in zip(weights, self.validated_fits, strict=True)
        ):
            weights[0] += 0.3 / self.size
        return weights / weights.sum()

    def _get_best_fit(self) -> _ValidatedFit:
        return max(self.validated_fits, key=lambda fit: self._compute_mean(fit.log_densities))

    def _group_columns(self, max_size: int) -> tuple[tuple[int, ...], ...]:
        discrete = [(column,) for column in self.columns if column not in self.continuous]
        return (*group_dependent_columns(self.information, self.continuous, max_size), *discrete)

    def _find_edges(self, groups: tuple[tuple[int, ...], ...]) -> tuple[tuple[int, int], ...]:
        between = np.array([self.information[list(group)].max(axis=0) for group in groups])
        return tuple(find_spanning_tree(np.array([between[:, group].max(axis=1) for group in groups])))

    def _compute_mean(self, log_densities: Array) -> float:
        return float(np.average(log_densities, weights=self.problem.weights[: len(log_densities)]))


def _count_features(fits: Sequence[_ValidatedFit]) -> Array:
    return np.array([fit.spec.rank for fit in fits])
