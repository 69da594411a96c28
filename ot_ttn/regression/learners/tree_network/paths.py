"""Paths of growing networks, advanced together and pruned as they fall behind."""

from collections.abc import Sequence

from ot_ttn.regression.learners.interface import Task
from ot_ttn.regression.learners.tree_network.config import CONFIG
from ot_ttn.regression.learners.tree_network.steps import MOVES, advance_path
from ot_ttn.regression.network.candidate import Candidate
from ot_ttn.regression.problem import Options, Step
from ot_ttn.search import Search


class GrowthPath:
    """It repeats a move while that pays, and may go on from a model a little worse than its best."""

    def __init__(self, start: Candidate) -> None:
        self.best = self.current = start
        self.history = [start]
        self.stall_count = self.move = 0

    def record_step(self, results: Sequence[Candidate | None], value_count: int) -> None:
        result = min(filter(None, results), key=lambda candidate: candidate.path_error, default=self.current)
        count = min(len(result.residuals), value_count)  # the derivatives of one evaluation have correlated errors
        fraction, max_count, dof_factor = CONFIG.score_noise_dof
        score_noise = min(1, (min(fraction * count, max_count) + dof_factor * result.effective_dof) / count)
        if result.path_error < CONFIG.progress_ratio**score_noise * self.best.path_error:
            self.stall_count = 0
        else:
            self.stall_count, self.move = self.stall_count + 1, self.move + len(results)
        self.history.append(result)
        self.best = min(self.best, result, key=lambda candidate: candidate.path_error)
        self.current = result if result.path_error < CONFIG.detour_ratio * self.best.path_error else self.best

    def can_reach(self, error: float) -> bool:
        """Return whether four more steps like the last two would reach `error`."""
        if len(self.history) <= 2:
            return True
        rate = self.best.error / min(candidate.error for candidate in self.history[:-2])
        return self.best.error * rate**2 <= error

    def is_dominated_by(self, other: GrowthPath) -> bool:
        """Return whether `other` did as well with no more parameters. A simpler model may lag and still win later."""
        max_error, max_dof = 1.001 * self.best.path_error, CONFIG.dominance_dof_ratio * self.best.effective_dof
        return any(each.path_error < max_error and each.effective_dof <= max_dof for each in other.history)


def grow_paths(task: Task, starts: Sequence[Candidate], path_count: int, steps: list[Step]) -> Search[list[GrowthPath]]:
    """Advance `path_count` paths at a time, more at a higher effort. Return them all, the best first.

    The best model of each round is appended to `steps`.
    """
    options, baseline_error = task.problem.options, task.get_baseline_error(CONFIG.max_baseline_error)
    is_final = task.subset.holdout == (0, 0)
    paths = [GrowthPath(start) for start in starts]
    running, move_count = list(paths), min(1 + (options.effort + 1) // 4, len(MOVES))
    for remaining_count in range(0 if options.ranks else CONFIG.round_counts[options.quick], -1, -1):
        paths.sort(key=lambda path: path.best.path_error)
        best = paths[0].best
        steps.append(Step(best.model.network.complexity, best.error))
        running = _prune_paths(paths, running, path_count, options, baseline_error, is_final)
        if not (running and remaining_count) or best.error < task.tolerance or not paths[0].can_reach(baseline_error):
            break
        moves = [(path.current, (path.move + k) % len(MOVES)) for path in running for k in range(move_count)]
        results = yield [task.create_trial(advance_path, *move) for move in moves]
        for k, path in enumerate(running):
            path.record_step(results[k * move_count : (k + 1) * move_count], task.data.value_count)
    return paths


def _prune_paths(
    paths: list[GrowthPath],
    running: list[GrowthPath],
    path_count: int,
    options: Options,
    baseline_error: float,
    is_final: bool,
) -> list[GrowthPath]:
    """Return the running paths that have neither stalled nor been dominated. `paths` are sorted, the best first."""
    effort, best = options.effort, paths[0].best
    complexity = min(best.model.network.complexity, CONFIG.max_costed_complexity)
    is_costly = len(best.residuals) * complexity**2 > CONFIG.max_step_cost * effort
    max_stall_counts = [1] * len(paths)
    if best.error < baseline_error and not is_costly:
        max_stall_counts[0] = CONFIG.slope_stall_count if options.selection == "slope" else CONFIG.max_stall_count
        max_stall_counts[0] += effort // 8 + is_final * CONFIG.final_stall_count
    survivors = [
        path
        for index, path in enumerate(paths)
        if path in running
        and path.stall_count < max_stall_counts[index]
        and sum(path.is_dominated_by(other) for other in paths[:index]) < (effort + 1) // 2
    ]
    return survivors[: (1 if is_costly else path_count) + 2 * (effort - 1)]
