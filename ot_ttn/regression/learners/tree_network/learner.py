"""The search: paths start from the networks of earlier learners, and the best go on with more and more rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from numpy.random import Generator

from ot_ttn.regression.config import EXACT_ERROR
from ot_ttn.regression.learners.interface import FittedModel, Learner, Task
from ot_ttn.regression.learners.product_kernel import ProductKernelLearner
from ot_ttn.regression.learners.sparse_polynomial import SparsePolynomialLearner
from ot_ttn.regression.learners.tree_network.config import CONFIG
from ot_ttn.regression.learners.tree_network.paths import grow_paths
from ot_ttn.regression.learners.tree_network.steps import refit_network, start_at_ranks, start_path
from ot_ttn.regression.network.candidate import Candidate
from ot_ttn.regression.network.finalization import finalize_candidate
from ot_ttn.regression.problem import Step
from ot_ttn.regression.training_set import TrainingSet
from ot_ttn.search import Search
from ot_ttn.search.selection import slope_heuristic

NetworkFit = FittedModel[Candidate]


class TreeNetworkLearner(Learner[Candidate]):
    name, stage = "tree network", 3
    reserve_ratio, averaging_ratio = CONFIG.reserve_ratio, CONFIG.averaging_ratio

    def supports_data(self, data: TrainingSet) -> bool:
        return ProductKernelLearner().supports_data(data)

    def search_structure(self, task: Task, start_states: Sequence[Candidate]) -> Search[list[NetworkFit]]:
        options, count, steps = task.problem.options, len(task.data), list[Step]()
        sizes = [count] if start_states else [size for size in CONFIG.subsample_sizes if 1.5 * size < count] + [count]
        starts = list(start_states[: CONFIG.path_counts[0] * options.effort])
        for size in sizes:
            stage, path_count = task.limit_observations(size), CONFIG.path_counts[bool(starts)]
            if size > 1.5 * CONFIG.subsample_sizes[1]:
                stage = replace(stage, tolerance=max(task.tolerance, CONFIG.large_tolerance / options.effort**2))
            calls = [(refit_network, start) for start in starts] or _list_starts(task)
            if not (starts := (yield from stage.run_trials(calls, essential=options.ranks is not None))):
                return []
            paths = yield from grow_paths(stage, starts, path_count, steps)
            starts = [path.best for path in paths[: options.effort]]
        if options.selection == "slope":
            calls = [(self.select_by_slope, [candidate for path in paths for candidate in path.history])]
        else:
            ends = [path.best for path in paths[: 1 if starts[0].error <= EXACT_ERROR else 2 * options.effort]]
            calls = [(self.finalize_network, end) for end in ends if end.path_error <= 2 * ends[0].path_error]
        models = yield from task.run_trials(calls, essential=True)
        return [replace(model, steps=tuple(steps)) for model in models]

    def refit_model(self, data: TrainingSet, rng: Generator, state: Candidate) -> NetworkFit:
        return self.finalize_network(data, rng, refit_network(data, rng, state))

    def finalize_network(self, data: TrainingSet, rng: Generator, candidate: Candidate) -> NetworkFit:
        residuals = candidate.residuals[: data.value_count]
        return FittedModel(self.name, finalize_candidate(data, candidate), candidate.error, residuals, candidate)

    def select_by_slope(self, data: TrainingSet, rng: Generator, candidates: list[Candidate]) -> NetworkFit:
        candidates = sorted(candidates, key=lambda candidate: candidate.error)
        residuals = [data.convert_residuals(c.model.compute_residuals(data), c.model.transform) for c in candidates]
        risks = [data.compute_rms(each) ** 2 for each in residuals]
        index = slope_heuristic(risks, [candidate.effective_dof for candidate in candidates])
        return self.finalize_network(data, rng, candidates[index])


def _list_starts(task: Task) -> list[tuple[Any, ...]]:
    """Return the trials that start the paths. A higher effort adds copies on nearby trees."""
    sparse, later_models = (
        task.sparse_candidate,
        [m for m in task.earlier_models if m.learner_name != SparsePolynomialLearner.name],
    )
    others = [model.predictor.candidate for model in later_models if model.predictor.candidate]
    kernel = others[0] if others else sparse
    if task.problem.options.ranks is not None:
        return [(start_at_ranks, kernel), (start_at_ranks, sparse)]
    sources = [(kernel, 1), *((other, None) for other in others)]
    if kernel.error > CONFIG.rank_two_error:
        sources.append((kernel, 2))
    if sparse.error < CONFIG.max_sparse_error_ratio * kernel.error:
        sources.append((sparse, None))
    return [(start_path, *source, copy > 0) for copy in range(task.problem.options.effort) for source in sources]
