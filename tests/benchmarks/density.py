"""The distribution factory beside kernel smoothing, Gaussian mixtures and vine copulas, as Markdown tables.

    python tests/benchmarks/density.py [DIRECTORY]

DIRECTORY holds the real tables that `densities.TABLES` names; without it they are skipped. Times are CPU seconds.
"""

import argparse
import os
import time
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OPENTURNS_NUM_THREADS"] = "1"

import numpy as np
import openturns as ot
from densities import DENSITY_PEERS, LAWS, TABLES, from_file

from ot_ttn import TreeTensorDistributionFactory

KERNEL_ROWS = 1000  # kernel smoothing is too slow for a whole test set: its gap to the factory is measured on these
MIN_DIVERGENCE = 0.01


def time_call(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def print_row(*cells):
    print(
        "| " + " | ".join(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def print_header(title, *names):
    print(f"\n{title}\n")
    print_row(*names)
    print("|---" * len(names) + "|")


def compare_with_peers(problems, seed):
    """Print the scores and the times, and return the fitted distributions."""
    print_header(
        "Kullback-Leibler divergence, or on a real table minus the test log-density",
        *("Problem", "Rows x columns", "ot_ttn", "One column a leaf", "Kernel", "Mixture", "Vine", "Gain"),
    )
    distributions, gains, times = {}, [], []
    for name, draw in problems.items():
        rows, test, exact = draw(seed)
        distributions[name], fit_time = time_call(TreeTensorDistributionFactory(seed=seed, progress=False).build, rows)
        logs, log_time = time_call(distributions[name].computeLogPDF, ot.Sample(np.ascontiguousarray(test)))
        logs = np.ravel(logs)
        divergence = (exact or 0.0) - logs.mean()
        single_column_leaves = TreeTensorDistributionFactory(seed=seed, progress=False, gaussian_leaves=False).build(
            rows
        )
        scores = [(exact or 0.0) - np.mean(single_column_leaves.computeLogPDF(test))]
        kernel_logs, kernel_time = time_call(DENSITY_PEERS["kernel_smoothing"](rows), test[:KERNEL_ROWS])
        scores.append(divergence + np.mean(logs[:KERNEL_ROWS] - kernel_logs))
        peer_times = []
        for peer in ("gaussian_mixture", "vine_copula"):
            log_density, seconds = time_call(DENSITY_PEERS[peer], rows)
            scores.append((exact or 0.0) - log_density(test).mean())
            peer_times.append(seconds)
        if exact is not None:
            gains.append(
                float(np.clip(max(min(scores[1:]), MIN_DIVERGENCE) / max(divergence, MIN_DIVERGENCE), 1 / 30, 30))
            )
        gain = f"{min(scores[1:]) - divergence:+.2f} nats" if exact is None else f"{gains[-1]:.1f}"
        print_row(name, " x ".join(map(str, rows.shape)), divergence, *scores, gain)
        speed_up = kernel_time / KERNEL_ROWS / (log_time / len(test))
        seconds = [f"{value:.1f}" for value in (fit_time, *peer_times, 1e6 * log_time / len(test))]
        times.append((name, *seconds, f"{speed_up:.0f}"))
    if gains:
        print(f"\nGeometric mean of the gains: {np.exp(np.log(gains).mean()):.1f}")
    print_header(
        "Times", "Problem", "Fit (s)", "Mixture (s)", "Vine (s)", "Log-PDF (us a row)", "Times faster than kernel"
    )
    for cells in times:
        print_row(*cells)
    return distributions


def measure_sampling(distributions):
    print_header("100,000 rows", "Law", "Draw (s)", "Inverse Rosenblatt (s)", "Round trip out to 7 deviations")
    rng = np.random.default_rng(0)
    for name, distribution in distributions.items():
        if distribution.getDimension() == 10:
            forward, inverse = distribution.getRosenblattFunction(), distribution.getInverseRosenblattFunction()
            scores = rng.uniform(-7, 7, (2000, 10))
            error = np.abs(np.array(forward(inverse(scores))) - scores).max()
            seconds = (
                time_call(distribution.getSample, 100_000)[1],
                time_call(inverse, rng.standard_normal((100_000, 10)))[1],
            )
            print_row(name, *(f"{value:.2f}" for value in seconds), f"{error:.0e}")


def measure_tails():
    print_header("Exceedance over the truth, from 10,000 rows: median (range) of 9 seeds", "Law", "1e-3", "1e-5")
    for name, truth in {"normal": ot.Normal(), "Gumbel": ot.Gumbel(), "log-normal": ot.LogNormal()}.items():
        levels, ratios = np.array([1e-3, 1e-5]), []
        for seed in range(9):
            ot.RandomGenerator.SetSeed(seed)
            distribution = TreeTensorDistributionFactory(progress=False).build(truth.getSample(10_000))
            ratios.append(np.ravel(distribution.computeComplementaryCDF(truth.computeQuantile(levels, True))) / levels)
        print_row(name, *(f"{np.median(r):.2f} ({min(r):.2f} to {max(r):.2f})" for r in np.transpose(ratios)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, nargs="?")
    parser.add_argument("--problems", nargs="*")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    ot.Log.Show(ot.Log.ERROR)
    problems = dict(LAWS)
    if options.directory:
        problems |= {name: from_file(options.directory / file, size) for name, (file, size) in TABLES.items()}
    measure_sampling(compare_with_peers({name: problems[name] for name in options.problems or problems}, options.seed))
    measure_tails()
