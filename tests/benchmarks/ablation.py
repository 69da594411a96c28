"""What each tuned rule of the learners buys: the same fits with that rule switched off.

    python tests/benchmarks/ablation.py small ranges simulators tables laws wide_laws --data DIRECTORY --record runs.csv

DIRECTORY holds the real tables, and the simulators in `simulators/`. Runs in `--record` are not made again. A ratio
above 1 says that the error, or the time, is larger without the rule. For distributions, the error is the divergence.
"""

import argparse
import csv
import os
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from multiprocessing import Pool
from pathlib import Path
from unittest.mock import patch

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OPENTURNS_NUM_THREADS"] = "1"

import densities
import numpy as np
import openturns as ot
import problems
import simulators
from regression import FLOOR, LARGEST_GAIN, geometric_mean, timed
from scipy import special, stats

import ot_ttn
from ot_ttn.density.fitting import grids, learner
from ot_ttn.regression import cross_validation, stacking
from ot_ttn.regression.learners import MaternLearner, ProductKernelLearner, TreeNetworkLearner, product_kernel
from ot_ttn.regression.learners.tree_network import growth, paths, steps
from ot_ttn.regression.learners.tree_network import learner as tree_network
from ot_ttn.regression.network import finalization

MIN_DIVERGENCE = 0.01
SUITES = ["closed", "small", "ranges", "simulators", "tables", "laws", "wide_laws"]
RANGES = {  # of inputs that span two decades
    "logarithm": lambda x: np.log(x[:, 0]) * x[:, 1] + x[:, 2] / (1 + x[:, 3]),
    "product": lambda x: np.log(x[:, 0]) * np.sqrt(1.015 - x[:, 1]),
    "roots": lambda x: x[:, 1] / np.sqrt(x[:, 0]) + np.sqrt(x[:, 2]) * x[:, 3],
}


def build_normal_problem(covariance, size):
    return densities.from_law(ot.Normal([0] * len(covariance), ot.CovarianceMatrix(covariance)), size)


def build_common_cause_problem(curves, size):
    """Columns that are curves of one normal variable, plus noise. The mean log-density comes from a quadrature."""

    def draw(seed):
        rng, grid = np.random.default_rng(seed), np.linspace(-5, 5, 201)
        rows = curves(rng.normal(size=(size + 2000, 1)))
        rows += 0.3 * rng.normal(size=rows.shape)
        logs = stats.norm.logpdf(rows[size:, None], curves(grid[:, None]), 0.3).sum(axis=2) + stats.norm.logpdf(grid)
        return rows[:size], rows[size:], np.mean(special.logsumexp(logs, axis=1)) + np.log(grid[1] - grid[0])

    return draw


LOADINGS = np.random.default_rng(0).normal(size=(20, 2))
WIDE_DISTRIBUTIONS = {  # many columns for their rows, or all tied to one cause
    "chain": build_normal_problem(0.7 ** np.abs(np.subtract.outer(range(20), range(20))), 100),
    "two factors": build_normal_problem(LOADINGS @ LOADINGS.T + np.eye(20), 100),
    "bent cause": build_common_cause_problem(lambda z: np.logaddexp(0, 3 * z - np.linspace(-2, 2, 8)) / 2, 2000),
}


def bypass_function(owner, name, position):
    """Make the function return one of its arguments."""
    return patch.object(owner, name, lambda *arguments: arguments[position])


def disable_learner(kind):
    return patch.object(kind, "supports_data", lambda *_: False)


def disable_move(move):
    """Replace the move by the first one."""
    return patch.object(steps, "MOVES", tuple(paths.MOVES[0] if each is move else each for each in paths.MOVES))


def override_config(module, **values):
    return patch.object(module, "CONFIG", replace(module.CONFIG, **values))


def tune_transformed_kernel(*arguments):
    """Replaces the trial of that name, and finds nothing."""


def disable_shapes(*shapes):
    validate = learner._BlockSearch._validate_fit

    def validate_fit(block, fit, folds):
        return None if fit.spec.shape in shapes else (yield from validate(block, fit, folds))

    return patch.object(learner._BlockSearch, "_validate_fit", validate_fit)


REGRESSION = {
    "Matern learners": disable_learner(MaternLearner),
    "tree network learner": disable_learner(TreeNetworkLearner),
    "screening": patch.object(cross_validation, "select_learners", lambda task, names, *_: (list(names), [])),
    "relative terms": disable_move(growth.add_relative_terms),
    "spline kernel": override_config(product_kernel, spline_error_threshold=np.inf),
    "start of rank two": override_config(tree_network, rank_two_error=np.inf),
    "transform from a Matern process": patch.object(
        ProductKernelLearner, "tune_transformed_kernel", tune_transformed_kernel
    ),
    "transform along a path": bypass_function(steps, "_try_transform", 1),
    "maps of the inputs": bypass_function(steps, "select_maps", 1),
    "splines along a path": patch.object(steps, "select_families", lambda data, candidate: candidate.model),
    "intercept": bypass_function(steps, "select_intercept", 0),
    "rotations of the tree": bypass_function(steps, "rotate_tree", 0),
    "downweighting divergent networks": bypass_function(stacking, "downweight_divergent_networks", 2),
    "downweighting outlier rows": bypass_function(stacking, "downweight_outlier_rows", 0),
    "score prior": bypass_function(stacking.CrossValidationResiduals, "apply_score_prior", 0),
    "bounded extrapolation": bypass_function(finalization, "bound_extrapolation", 0),
}
DENSITY = {
    "conditional curves": patch.object(grids, "fit_conditional_normal", lambda counts, _: (0 * counts, -np.inf)),
    "latent classes": disable_shapes("classes"),
    "hidden trees": disable_shapes("hidden"),
    "Markov trees": disable_shapes("markov"),
    "covariances of few parameters": disable_shapes("sparse", "loadings"),
    "copulas": disable_shapes("student", "archimedean", "copula tree"),
}


@cache
def list_problems(suite, directory):
    if suite == "wide_laws":
        return WIDE_DISTRIBUTIONS
    if suite == "laws":
        return densities.LAWS | {
            name: densities.from_file(directory / file, size) for name, (file, size) in densities.TABLES.items()
        }
    if suite == "simulators":
        return {name: each for name, each in simulators.read(directory / "simulators").items() if not each.is_field}
    if suite == "ranges":
        return {name: problems.Problem(f, problems.iid(ot.Uniform(0.01, 1), 4), 100) for name, f in RANGES.items()}
    if suite == "small":  # a third of the rows, on which few fits are exact
        return {name: replace(each, size=each.size // 3) for name, each in list_problems("closed", directory).items()}
    return problems.PROBLEMS | problems.DEVELOPMENT if suite == "closed" else problems.tables(directory)


def score_job(job):
    """The job, its error and its seconds. `rules` are joined by a plus sign."""
    suite, name, seed, rules, directory = job
    problem = list_problems(suite, directory)[name]
    with ExitStack() as switches:
        for rule in filter(None, rules.split("+")):
            switches.enter_context((REGRESSION | DENSITY)[rule])
        if suite.endswith("laws"):
            rows, test, exact = problem(seed)
            distribution, seconds = timed(ot_ttn.TreeTensorDistributionFactory(seed=seed, progress=False).build, rows)
            loss = (exact or 0) - np.mean(distribution.computeLogPDF(test))
            # With no known truth, a tenth of a nat counts as a factor e.
            return *job[:4], max(loss, MIN_DIVERGENCE) if exact else np.exp(10 * loss), seconds
        x, y, x_test, y_test = problem.draw(seed)
        distribution = problem.distribution() if suite == "simulators" else problem.distribution
        algorithm = ot_ttn.TreeTensorAlgorithm(x, y, distribution, seed=seed, progress=False)
        seconds = timed(algorithm.run)[1]
    return *job[:4], max(problems.error(algorithm.getResult().getMetaModel()(x_test), y_test), FLOOR), seconds


def read_records(path):
    rows = csv.reader(path.read_text().splitlines()) if path.exists() else ()
    return {(suite, name, int(seed), rules): np.array(figures, float) for suite, name, seed, rules, *figures in rows}


def print_report(runs, suites):
    print("| Without | " + " | ".join(f"{suite}: error (worst), time" for suite in suites) + " |")
    print("|---" * (len(suites) + 1) + "|")
    for rule in dict.fromkeys(key[3] for key in runs if key[3] and key[0] in suites):
        cells = []
        for suite in suites:
            ratios = {}
            for key in (key for key in runs if key[::3] == (suite, rule) and (*key[:3], "") in runs):
                ratio = (runs[key] / runs[*key[:3], ""]).clip(1 / LARGEST_GAIN, LARGEST_GAIN)
                ratios.setdefault(key[1], []).append(ratio)
            if ratios:
                errors, times = np.transpose([np.exp(np.log(each).mean(axis=0)) for each in ratios.values()])
            cells.append(
                f"{geometric_mean(errors):.2f} ({errors.max():.1f}), {geometric_mean(times):.2f}" if ratios else ""
            )
        print(f"| {rule} | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--record", type=Path, required=True)
    parser.add_argument("--rules", nargs="*", help="join several by a plus sign to switch them off together")
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2])
    parser.add_argument("--processes", type=int, default=1)
    options = parser.parse_args()
    records = read_records(options.record)
    jobs = [
        (suite, name, seed, rules, options.data)
        for seed in options.seeds
        for suite in options.suites
        for rules in ["", *(options.rules or (DENSITY if suite.endswith("laws") else REGRESSION))]
        for name in list_problems(suite, options.data)
        if (suite, name, seed, rules) not in records
    ]
    with Pool(options.processes) as pool, options.record.open("a", newline="", buffering=1) as file:
        csv.writer(file).writerows(pool.imap(score_job, jobs))
    print_report(read_records(options.record), options.suites)


if __name__ == "__main__":
    main()
