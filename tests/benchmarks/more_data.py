"""The gain from gradients, low-fidelity data and a warm start.

    python tests/benchmarks/more_data.py gradients coarse formulas large start --simulators DIRECTORY

A simulator's gradients and coarse runs are in `<name>.gradient.csv` and `<name>.coarse.csv`, row for row.
"""

import argparse
import os
import resource
from multiprocessing import Pool
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OPENTURNS_NUM_THREADS"] = "1"

import numpy as np
import openturns as ot
import simulators
from problems import PROBLEMS, Problem, diffusion, error, iid
from regression import FLOOR, LARGEST_GAIN, geometric_mean, timed
from strong_peers import gradient_kriging, two_level_kriging

import ot_ttn


def fit_timed(x, y, distribution, seed, **keywords):
    def fit():
        algorithm = ot_ttn.TreeTensorAlgorithm(x, y, distribution, seed=seed, progress=False, **keywords)
        algorithm.run()
        return algorithm.getResult()

    return timed(fit)


def score_result(x_test, y_test, result, seconds):
    """The error, its ratio to the estimate, and the seconds."""
    true = max(error(result.getMetaModel()(x_test), y_test), FLOOR)
    return true, true / max(result.getErrorEstimate()[0], FLOOR), seconds


def compute_differences(problem, x):
    """Central differences, to about ten digits."""
    steps = np.diag(4e-6 * x.std(axis=0))
    return np.transpose([problem.model(x + step) - problem.model(x - step) for step in steps]) / (2 * steps.diagonal())


def read_paired_rows(problem, seed, kind):
    rows = np.loadtxt(problem.path.with_suffix(f".{kind}.csv"), delimiter=",", skiprows=1, ndmin=2)
    return np.random.default_rng(seed).permutation(rows)


def run_gradients(problem, seed):
    """A fifth of the rows, against the better of two gradient-enhanced krigings."""
    (x, y, *test), distribution, subsample = problem.draw(seed), problem.distribution(), slice(problem.size // 5)
    data = x[subsample], y[subsample], read_paired_rows(problem, seed, "gradient")[subsample]
    peers = [error(gradient_kriging(*data, distribution, log)(test[0]), test[1]) for log in (False, True)]
    return *score_result(*test, *fit_timed(*data[:2], distribution, seed, gradients=data[2])), *peers


def run_coarse(problem, seed):
    """A tenth of the rows and twice as many coarse ones, against the better of two co-krigings."""
    (x, y, *test), distribution = (
        simulators.Simulator(problem.path, problem.marginal_specs, 2 * problem.size, False).draw(seed),
        problem.distribution(),
    )
    fine, low_fidelity = (
        (x[: problem.size // 10], y[: problem.size // 10]),
        (x, read_paired_rows(problem, seed, "coarse")[: len(x), 0]),
    )
    peers = [
        error(two_level_kriging(*fine, *low_fidelity, distribution, log)(test[0]), test[1]) for log in (False, True)
    ]
    return *score_result(*test, *fit_timed(*fine, distribution, seed, coarse=low_fidelity)), *peers


def run_formulas(problem, seed):
    """A quarter of the rows with gradients, against a fit without them on all."""
    (x, y, *test), distribution, subsample = problem.draw(seed), problem.distribution, slice(problem.size // 4)
    package_scores = score_result(
        *test,
        *fit_timed(
            x[subsample], y[subsample], distribution, seed, gradients=compute_differences(problem, x[subsample])
        ),
    )
    return *package_scores, score_result(*test, *fit_timed(x, y, distribution, seed))[0]


def run_large(problem, seed):
    """200 runs of 50 inputs with gradients, against the same without."""
    (x, y, *test), distribution = problem.draw(seed), problem.distribution
    package_scores = score_result(
        *test, *fit_timed(x, y, distribution, seed, gradients=compute_differences(problem, x))
    )
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB", flush=True)
    return *package_scores, score_result(*test, *fit_timed(x, y, distribution, seed))[0]


def run_start(problem, seed):
    """From five sixths of the rows to all, against a new fit. The time is a fraction of the new fit's."""
    (x, y, *test), subsample = problem.draw(seed), slice(problem.size * 5 // 6)
    distribution = problem.distribution if isinstance(problem, Problem) else problem.distribution()
    package_scores = score_result(
        *test, *fit_timed(x, y, distribution, seed, start=fit_timed(x[subsample], y[subsample], distribution, seed)[0])
    )
    cold_scores = score_result(*test, *fit_timed(x, y, distribution, seed))
    return *package_scores[:2], package_scores[2] / cold_scores[2], cold_scores[0]


def list_problems(task, directory):
    stored = {
        name: problem
        for name, problem in (simulators.read(directory) if directory else {}).items()
        if not problem.is_field
    }
    if task in (run_gradients, run_coarse):
        suffix = ".gradient.csv" if task is run_gradients else ".coarse.csv"
        return {name: problem for name, problem in stored.items() if problem.path.with_suffix(suffix).exists()}
    if task is run_large:
        ridges = np.random.default_rng(0).normal(size=(50, 12)) / 7
        waves = Problem(lambda x: np.sin(x @ ridges).sum(axis=1), iid(ot.Normal(), 50), 200)
        return {"diffusion": Problem(diffusion, iid(ot.Normal(), 50), 200), "twelve ridges": waves}
    return {name: problem for name, problem in PROBLEMS.items() if not problem.noise} | (
        stored if task is run_start else {}
    )


def run_job(job):
    task, directory, name, seed = job
    return task(list_problems(task, directory)[name], seed)


def main():
    tasks = {
        task.__name__.removeprefix("run_"): task
        for task in (run_gradients, run_coarse, run_formulas, run_large, run_start)
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="+", choices=tasks)
    parser.add_argument("--simulators", type=Path)
    parser.add_argument("--problems", nargs="*")
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2])
    parser.add_argument("--processes", type=int, default=1)
    options = parser.parse_args()
    for task in map(tasks.get, options.tasks):
        print(f"\n{task.__doc__}\n\n| Problem | Error | Rival | Gain | True / estimated | Time |\n{'|---' * 6}|")
        names, rows = [n for n in list_problems(task, options.simulators) if n in (options.problems or [n])], []
        with Pool(options.processes) as pool:
            runs = pool.imap(
                run_job, [(task, options.simulators, name, seed) for name in names for seed in options.seeds]
            )
            for name in names:
                package_error, error_ratio, time, *baselines = map(
                    geometric_mean, np.transpose([next(runs) for _ in options.seeds])
                )
                rows.append([np.clip(min(baselines) / package_error, 1 / LARGEST_GAIN, LARGEST_GAIN), time])
                print(
                    f"| {name} | {package_error:.3g} | {min(baselines):.3g} | {rows[-1][0]:.2f} "
                    f"| {error_ratio:.2f} | {time:.2f} |",
                    flush=True,
                )
        print("\nGeometric means: gain {:.2f}, time {:.2f}".format(*map(geometric_mean, np.transpose(rows))))


if __name__ == "__main__":
    main()
