"""Goal-oriented studies: failure probabilities, quantiles and minima.

    python tests/benchmarks/goals.py half full tolerance quantiles minima kriging --processes 2

"kriging" measures the runs that active kriging needs: those from which it stays within 10 %, by the median of three
seeds, and 600 if it has not settled by 200. `KRIGING_RUN_COUNTS` holds the results.
"""

import argparse
import os
import time
from contextlib import suppress
from multiprocessing import Pool

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OPENTURNS_NUM_THREADS"] = "1"

import numpy as np
import openturns as ot
from active_kriging import active_kriging, map_to_standard_space
from limit_states import LIMIT_STATES
from openturns import experimental

import ot_ttn

KRIGING_RUN_COUNTS = dict.fromkeys(LIMIT_STATES, 20) | {
    "borehole": 40,
    "four_branch": 80,
    "damped": 120,
    "lognormal_sum": 160,
}
KRIGING_RUN_COUNTS |= {"damped_rare": 600, "rp63": 600}
FAILURE, TOLERANCE = ot_ttn.Probability(ot.Less(), 0.0), 0.1
QUANTILE_RUNS = {"four_branch": 60, "rp14_shaft": 30, "rp60": 40, "oscillator": 40, "rp38": 40, "damped": 120}
CENTRES = [[1312, 1696, 5569, 124, 8283, 5886], [2329, 4135, 8307, 3736, 1004, 9991]]
CENTRES += [[2348, 1451, 3522, 2883, 3047, 6650], [4047, 8828, 8732, 5743, 1091, 381]]
RATES = [[10, 3, 17, 3.5, 1.7, 8], [0.05, 10, 17, 0.1, 8, 14], [3, 3.5, 1.7, 10, 17, 8], [17, 8, 0.05, 10, 0.1, 14]]


def branin(x):
    a, b = x.T
    return (b - 5.1 / 4 / np.pi**2 * a**2 + 5 / np.pi * a - 6) ** 2 + 10 * (1 - 1 / 8 / np.pi) * np.cos(a) + 10


def camel(x):
    a, b = x.T
    return (4 - 2.1 * a**2 + a**4 / 3) * a**2 + a * b + (4 * b**2 - 4) * b**2


def hartmann(x):
    return -np.exp(-np.sum(RATES * (x[:, None] - 1e-4 * np.array(CENTRES)) ** 2, axis=2)) @ [1, 1.2, 3, 3.2]


def ackley(x):
    return (
        20 + np.e - 20 * np.exp(-0.2 * np.sqrt(np.mean(x**2, axis=1))) - np.exp(np.mean(np.cos(2 * np.pi * x), axis=1))
    )


# Each has its function, its box, its minimum, and the runs that OpenTURNS gets.
MINIMA = {
    "branin": (branin, [(-5, 10), (0, 15)], 0.3978873577, 50),
    "camel": (camel, [(-2, 2), (-1, 1)], -1.0316284535, 50),
    "ackley": (ackley, [(-10, 20)] * 3, 0.0, 80),
    "rosenbrock": (
        lambda x: np.sum(100 * (x[:, 1:] - x[:, :-1] ** 2) ** 2 + (1 - x[:, :-1]) ** 2, 1),
        [(-2, 2)] * 4,
        0,
        100,
    ),
    "hartmann": (hartmann, [(0, 1)] * 6, -3.3223680114, 120),
    "styblinski": (lambda x: np.sum(x**4 - 16 * x**2 + 5 * x, axis=1) / 2, [(-5, 5)] * 10, -391.6616570377, 160),
}


def run_study(model, distribution, goal, seed, **limits):
    start = time.process_time()
    (
        learner := ot_ttn.ActiveTreeTensorAlgorithm(model, distribution, goal=goal, seed=seed, progress=False, **limits)
    ).run()
    return (result := learner.getResult()), (time.process_time() - start) / result.getInputSample().getSize()


def score_probability(name, seed, limits):
    """Return estimate / truth, whether the interval covers it, the run count, seconds per run, and if it stopped."""
    problem = LIMIT_STATES[name]
    result, seconds = run_study(problem.model, problem.distribution, FAILURE, seed, **limits)
    estimate, runs = result.computeEstimate(), result.getInputSample().getSize()
    overlap = estimate.getInterval().intersect(ot.Interval(0.99 * problem.probability, 1.01 * problem.probability))
    return (
        estimate.getValue() / problem.probability,
        not overlap.isEmpty(),
        runs,
        seconds,
        "tolerance" in result.getStopReason(),
    )


def report_probabilities(part, seeds, pool):
    print(f"\n{part}\n\n| Problem | Runs | Over the truth | Intervals that hold | Seconds a run |\n{'|---' * 5}|")
    limits = {"full": {"budget": 400}, "tolerance": {"budget": 150, "tolerance": TOLERANCE}}
    jobs = [
        (name, seed, limits.get(part, {"budget": max(20, KRIGING_RUN_COUNTS[name] // 2)}))
        for name in KRIGING_RUN_COUNTS
        for seed in seeds
    ]
    runs = np.reshape(pool.starmap(score_probability, jobs, 1), (len(KRIGING_RUN_COUNTS), len(seeds), -1))
    for name, (ratios, is_covered, counts, seconds, _) in zip(KRIGING_RUN_COUNTS, runs.transpose(0, 2, 1), strict=True):
        formatted_ratios = ", ".join(f"{ratio:.2f}" for ratio in ratios)
        print(
            f"| {name} | {np.median(counts):.0f} | {formatted_ratios} | {is_covered.sum():.0f} | {seconds.max():.2f} |"
        )
    errors, stopped = np.abs(runs[..., 0] - 1), runs[..., 4] > 0
    print(
        f"\nWithin 10 %: {np.mean(errors < 0.1):.0%} of studies, {np.mean(np.median(errors, 1) < 0.1):.0%} of problems"
    )
    print(f"Intervals hold in {runs[..., 1].mean():.0%}. Stopped: {stopped.sum()}", end=", ")
    print(f"of which within twice the tolerance: {np.sum(errors[stopped] < 2 * TOLERANCE)}", flush=True)


def compute_quantile_errors(name, seed):
    """Of an active and of a passive fit, on the 99.9 % quantile of minus the margin."""
    problem, goal, runs = LIMIT_STATES[name], ot_ttn.Quantile(0.999), QUANTILE_RUNS[name]
    function, rng = map_to_standard_space(problem.model, problem.distribution), np.random.default_rng(0)
    dimension = problem.distribution.getDimension()
    y = -np.concatenate([function(rng.standard_normal((10**6, dimension))) for _ in range(8)])
    active = run_study(lambda x: -problem.model(x), problem.distribution, goal, seed, budget=runs)[0]
    ot.RandomGenerator.SetSeed(seed)
    x = np.array(ot.LHSExperiment(problem.distribution, runs).generate())
    (passive := ot_ttn.TreeTensorAlgorithm(x, -problem.model(x), problem.distribution, seed=seed, progress=False)).run()
    values = [result.computeEstimate(goal).getValue() for result in (active, passive.getResult())]
    return np.abs(np.array(values) - np.quantile(y, 0.999)) / y.std()


def efficient_global_optimisation(function, box, runs, seed):
    """The outputs of OpenTURNS' own search, from a Latin hypercube, on inputs scaled to the unit cube.

    Where it raises or stops early, it is started again from its runs and one at random.
    """
    ot.RandomGenerator.SetSeed(seed)
    dimension, (low, high) = len(box), np.transpose(box)
    cube = ot.JointDistribution([ot.Uniform(0, 1)] * dimension)
    x = np.array(ot.LHSExperiment(cube, 2 * dimension + 6).generate()).tolist()
    scale = function(low + (high - low) * np.array(x)).std()

    def evaluate_scaled(points):
        return function(low + (high - low) * np.array(points))[:, None] / scale

    problem = ot.OptimizationProblem(
        ot.PythonFunction(dimension, 1, lambda p: x.append(list(p)) or evaluate_scaled([p])[0])
    )
    problem.setBounds(ot.Interval(dimension))
    while len(x) < runs:
        kernel, trend = ot.MaternModel([0.5] * dimension, 2.5), ot.ConstantBasisFactory(dimension).build()
        kernel.setNuggetFactor(1e-8)
        with suppress(RuntimeError):
            (fitter := ot.GaussianProcessFitter(x, evaluate_scaled(x), kernel, trend)).run()
            (kriging := ot.GaussianProcessRegression(fitter.getResult())).run()
            search = experimental.EfficientGlobalOptimization(problem, kriging.getResult())
            search.setMaximumCallsNumber(runs - len(x))
            search.setCorrelationLengthFactor(1e9)  # or it may stop long before its budget
            search.run()
        x.append(list(cube.getRealization()))
    return scale * evaluate_scaled(x[:runs])[:, 0]


def compute_regrets(name, seed):
    """Of the best run: the package's on half the runs, then OpenTURNS' on half and on all."""
    function, box, minimum, runs = MINIMA[name]
    distribution = ot.JointDistribution([ot.Uniform(*ends) for ends in box])
    package_best = (
        run_study(function, distribution, ot_ttn.Minimum(), seed, budget=runs // 2)[0].getOutputSample().getMin()[0]
    )
    openturns_values = efficient_global_optimisation(function, box, runs, seed)
    return np.array([package_best, openturns_values[: runs // 2].min(), openturns_values.min()]) - minimum


def count_kriging_runs(name, seed):
    problem, required_count = LIMIT_STATES[name], 600
    function = map_to_standard_space(problem.model, problem.distribution)
    for runs, value in reversed(list(active_kriging(function, problem.distribution.getDimension(), seed))):
        if abs(value / problem.probability - 1) > 0.1:
            break
        required_count = runs
    return required_count


def main():
    medians = {
        "quantiles": (compute_quantile_errors, QUANTILE_RUNS),
        "minima": (compute_regrets, MINIMA),
        "kriging": (count_kriging_runs, KRIGING_RUN_COUNTS),
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=["half", "full", "tolerance", *medians])
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2])
    parser.add_argument("--processes", type=int, default=1)
    options = parser.parse_args()
    ot.Log.Show(ot.Log.NONE)
    with Pool(options.processes) as pool:
        for part in options.parts:
            if part not in medians:
                report_probabilities(part, options.seeds, pool)
                continue
            measure, names = medians[part]
            jobs = {name: [pool.apply_async(measure, (name, seed)) for seed in options.seeds] for name in names}
            print(f"\n{part}: medians over the seeds. {measure.__doc__ or ''}")
            for name, seed_jobs in jobs.items():
                values = np.atleast_1d(np.median([job.get() for job in seed_jobs], axis=0))
                print(f"| {name} |", " | ".join(f"{value:.2g}" for value in values), "|", flush=True)


if __name__ == "__main__":
    main()
