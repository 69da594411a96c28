"""The gain from active learning. Each part prints Markdown tables; run it on a quiet machine.

    python tests/benchmarks/active.py sequential      # against tensap's PCA on half its runs, and against random rows
    python tests/benchmarks/active.py leaves_to_root  # against tensap's PCA on as many runs
    python tests/benchmarks/active.py untouched       # against random rows, on problems that steered no choice
    python tests/benchmarks/active.py tolerance       # the true error when a tolerance stops the study
    python tests/benchmarks/active.py designs         # boosted designs, against OpenTURNS' own

`--recompute` measures tensap's counts again, which takes long. Seconds are of CPU, on one thread.
"""

import argparse
import time
from collections.abc import Callable
from functools import cache
from statistics import geometric_mean, median

import numpy as np
import openturns as ot
import openturns.experimental
from problems import DEVELOPMENT, PROBLEMS, UNTOUCHED, error

import ot_ttn

ALL_PROBLEMS = PROBLEMS | DEVELOPMENT | UNTOUCHED
ERRORS = (1e-2, 1e-3, 1e-5)
MIN_ERROR, MAX_GAIN = 1e-8, 30

# The fewest evaluations with which tensap 1.8 reaches each of those errors, when its degree and its tolerance are
# picked with hindsight on the test set. It needs more than 5,000 for the errors that are missing.
TENSAP = {
    "borehole": (88, 231, 523),
    "otl_circuit": (145, 226, 385),
    "wing_weight": (157, 224, 370),
    "piston": (773, 3618),
    "anisotropic": (215, 359),
    "henon_heiles": (1617, 1705, 1705),
    "sine_of_sum": (250, 280, 370),
}
TOLERANCES = {
    "borehole": (1e-2, 1e-3, 1e-4),
    "otl_circuit": (1e-2, 1e-3),
    "wing_weight": (1e-2, 1e-3),
    "piston": (3e-2,),
    "ishigami": (1e-2,),
    "undamped_oscillator": (1e-2, 1e-3),
    "franke": (3e-2,),
    "corner_peak": (3e-2,),
    "flood": (1e-2,),
    "dette_exp": (1e-2,),
}
SPACES = [
    (ot.Uniform(), 2, 21),
    (ot.Normal(), 5, 56),
    (ot.Uniform(), 5, 126),
    (ot.Normal(), 10, 200),
    (ot.Uniform(), 19, 200),
]


def measure_tensap_counts(name: str) -> tuple[int, ...]:
    from peers import tensap_pca

    problem, (x, y), trials = ALL_PROBLEMS[name], get_test_set(name), []
    for degree in (1, 2, 3, 4, 5, 6, 8, 10):
        for tolerance in (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8):
            predict, evaluations = tensap_pca(problem.model, problem.distribution, degree, tolerance)
            if evaluations > 5000:
                break
            trials.append((evaluations, error(predict(x), y)))
    counts = (min((count for count, reached in trials if reached <= target), default=0) for target in ERRORS)
    return tuple(filter(None, counts))


@cache
def get_test_set(name: str) -> tuple[np.ndarray, ...]:
    return ALL_PROBLEMS[name].draw(0)[2:]


def compute_test_error(name: str, result: ot_ttn.TreeTensorResult) -> float:
    x, y = get_test_set(name)
    return error(np.array(result.getMetaModel()(x)), y)


def measure_seconds(action: Callable[[], object]) -> float:
    start = time.process_time()
    action()
    return time.process_time() - start


@cache
def fit_active(name: str, seed: int, **options: object) -> tuple[ot_ttn.TreeTensorResult, float]:
    """Return the result, and the seconds spent outside the model."""
    problem, model_seconds = ALL_PROBLEMS[name], []

    def model(x: np.ndarray) -> np.ndarray:
        start = time.process_time()
        y = problem.model(x)
        model_seconds.append(time.process_time() - start)
        return y

    learner = ot_ttn.ActiveTreeTensorAlgorithm(model, problem.distribution, seed=seed, progress=False, **options)
    seconds = measure_seconds(learner.run) - sum(model_seconds)
    return learner.getResult(), seconds


@cache
def fit_passive(name: str, seed: int, size: int) -> tuple[float, float]:
    x, y = ALL_PROBLEMS[name].draw(seed, size)[:2]
    algorithm = ot_ttn.TreeTensorAlgorithm(x, y, ALL_PROBLEMS[name].distribution, seed=seed, progress=False)
    seconds = measure_seconds(algorithm.run)
    return compute_test_error(name, algorithm.getResult()), seconds


def print_row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:.2g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def compare_with_random_rows(cases: list[tuple[str, int, float | None]], seed: int) -> None:
    print_header("Problem", "Runs", "Target", "Error", "Estimate", "Random rows", "Gain", "Seconds", "In passive fits")
    reached, gains, costs = [], [], []
    for name, budget, target in cases:
        result, seconds = fit_active(name, seed, budget=budget)
        active_error, (passive_error, passive_seconds) = (
            compute_test_error(name, result),
            fit_passive(name, seed, budget),
        )
        gains.append(
            float(np.clip(max(passive_error, MIN_ERROR) / max(active_error, MIN_ERROR), 1 / MAX_GAIN, MAX_GAIN))
        )
        costs.append(seconds / passive_seconds)
        reached += [active_error <= target] if target else []
        print_row(
            name,
            budget,
            target or "",
            active_error,
            result.getErrorEstimate()[0],
            passive_error,
            gains[-1],
            seconds,
            costs[-1],
        )
    if reached:
        print(f"\nReached on half of tensap's runs: {sum(reached)} of {len(reached)}.")
    print(f"\nGain over random rows: {geometric_mean(gains):.2f}, at least {min(gains):.2f}.")
    print(f"Time in passive fits: median {median(costs):.1f}, at most {max(costs):.1f}.")


def list_targets(names: list[str]) -> list[tuple[str, int, float]]:
    return [(name, *pair) for name in TENSAP if name in names for pair in zip(TENSAP[name], ERRORS, strict=False)]


def run_sequential(names: list[str], seed: int) -> None:
    compare_with_random_rows([(name, count // 2, target) for name, count, target in list_targets(names)], seed)


def run_untouched(names: list[str], seed: int) -> None:
    compare_with_random_rows([(name, ALL_PROBLEMS[name].size // 2, None) for name in UNTOUCHED if name in names], seed)


def run_leaves_to_root(names: list[str], seed: int) -> None:
    print_header("Problem", "tensap's runs", "Target", "Runs", "Error", "Estimate", "Seconds")
    reached = []
    for name, count, target in list_targets(names):
        result, seconds = fit_active(name, seed, budget=count, strategy="leaves_to_root")
        active_error = compute_test_error(name, result)
        reached.append(active_error <= target)
        print_row(
            name, count, target, len(result.getInputSample()), active_error, result.getErrorEstimate()[0], seconds
        )
    print(f"\nReached on no more runs than tensap's: {sum(reached)} of {len(reached)}.")


def run_tolerance(names: list[str], seed: int) -> None:
    print_header("Problem", "Tolerance", "Runs", "Estimate", "Error", "Error / tolerance")
    ratios = []
    cases = [(name, target_error) for name in TOLERANCES if name in names for target_error in TOLERANCES[name]]
    for name, target_error in cases:
        result, _ = fit_active(name, seed, tolerance=target_error, budget=2000)
        active_error = compute_test_error(name, result)
        ratios.append(active_error / target_error)
        print_row(
            name, target_error, len(result.getInputSample()), result.getErrorEstimate()[0], active_error, ratios[-1]
        )
    print(f"\nWithin 3 times the tolerance: {sum(ratio <= 3 for ratio in ratios)} of {len(ratios)}.")


def run_designs(names: list[str], seed: int) -> None:
    """OpenTURNS takes as many functions as points, so it is timed both for as many functions and for as many points."""
    print_header("Law", "Functions", "Points", "Distance", "Seconds", "OpenTURNS, m points", "OpenTURNS, 3m points")
    for marginal, dimension, count in SPACES:
        basis = ot.OrthogonalBasis(ot.OrthogonalProductPolynomialFactory([marginal] * dimension))
        experiment = ot_ttn.OptimalSamplingExperiment((basis, count), 3 * count, seed=seed)
        seconds = measure_seconds(experiment.generateWithWeights)
        points, weights = experiment.generateWithWeights()
        values = np.hstack([basis.build(k)(points) for k in range(count)])
        distance = float(np.linalg.norm((values.T * np.array(weights)) @ values - np.eye(count), 2))
        peers = [
            measure_openturns_seconds(basis, size) if size < 180 else "" for size in (count, 3 * count)
        ]  # or else minutes
        print_row(f"{marginal.getClassName()}, {dimension} inputs", count, len(points), distance, seconds, *peers)


def measure_openturns_seconds(basis: ot.OrthogonalBasis, size: int) -> float:
    return measure_seconds(lambda: openturns.experimental.ChristoffelSubsampleExperiment(basis, size).generate())


def main() -> None:
    functions = run_sequential, run_leaves_to_root, run_untouched, run_tolerance, run_designs
    parts = {function.__name__.removeprefix("run_"): function for function in functions}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--problems", nargs="+", choices=ALL_PROBLEMS, default=list(ALL_PROBLEMS), metavar="NAME")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--recompute", action="store_true")
    arguments = parser.parse_args()
    ot.Log.Show(ot.Log.NONE)
    if arguments.recompute:
        TENSAP.update({name: measure_tensap_counts(name) for name in TENSAP if name in arguments.problems})
    for name in arguments.parts:
        parts[name](arguments.problems, arguments.seed)


if __name__ == "__main__":
    main()
