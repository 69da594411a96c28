"""Score the package and its peers on stored runs of real simulators.

    python tests/benchmarks/simulators.py DIRECTORY --scores peers.csv

The directory holds `problems.json`, which gives each problem's marginals, training size and number of outputs, and
`<name>.csv`: a header, then Monte Carlo rows, inputs first. `solvers.py` makes one. Each seed splits the
rows anew. The peers' scores are read from `--scores`, and those that it lacks are computed and added to it.
"""

import argparse
import csv
import json
import os
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from multiprocessing import Pool
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OPENTURNS_NUM_THREADS"] = "1"

import numpy as np
import openturns as ot
from regression import PEERS, geometric_mean, timed
from strong_peers import component_kriging, kriging_interval

import ot_ttn

LEVEL = 0.9
# Chaos and boosted trees were the best on none of these problems.
TASKS = {
    "values": {name: peer for name, peer in PEERS.items() if "kriging" in name or "neural" in name},
    "fields": {"kriging": component_kriging},
    "intervals": {"kriging": partial(kriging_interval, log=False), "kriging_log": partial(kriging_interval, log=True)},
}


@dataclass(frozen=True)
class Simulator:
    path: Path
    marginal_specs: list
    size: int
    is_field: bool

    def distribution(self):
        def marginal(name, *values):
            levels = name == "Levels"
            return ot.FiniteDiscreteDistribution([[v] for v in values[0]]) if levels else getattr(ot, name)(*values)

        return ot.JointDistribution([marginal(*item) for item in self.marginal_specs])

    def draw(self, seed):
        """x, y, x_test, y_test."""
        rows = np.random.default_rng(seed).permutation(np.loadtxt(self.path, delimiter=",", skiprows=1))
        x, y = np.split(rows, [len(self.marginal_specs)], axis=1)
        y = y if self.is_field else y[:, 0]
        return x[: self.size], y[: self.size], x[self.size :], y[self.size :]


def read(directory):
    return {
        name: Simulator(directory / f"{name}.csv", spec["law"], spec["size"], spec["outputs"] > 1)
        for name, spec in json.loads((directory / "problems.json").read_text()).items()
    }


def error(predicted, exact):
    """The root of the mean square error over the mean variance, all outputs pooled."""
    return float(np.sqrt(np.mean((np.reshape(predicted, exact.shape) - exact) ** 2) / exact.var(axis=0).mean()))


def compute_winkler_score(bounds, exact):
    """The width of the intervals plus a penalty for each miss, over the output's standard deviation."""
    lower, upper = (np.reshape(bound, exact.shape) for bound in bounds)
    misses = np.maximum(lower - exact, 0) + np.maximum(exact - upper, 0)
    return float(np.mean(upper - lower + 2 / (1 - LEVEL) * misses) / exact.std())


def score_peer(task, method, problem, seed):
    x, y, x_test, y_test = problem.draw(seed)
    try:
        predict, seconds = timed(TASKS[task][method], x, y, problem.distribution())
    except ValueError:  # the logarithm of an output that changes sign
        return "", ""
    return (compute_winkler_score if task == "intervals" else error)(predict(x_test), y_test), seconds


def score_package(problem, seed):
    x, y, x_test, y_test = problem.draw(seed)
    algorithm = ot_ttn.TreeTensorAlgorithm(x, y, problem.distribution(), seed=seed, progress=False)
    seconds, result = timed(algorithm.run)[1], algorithm.getResult()
    predicted = np.reshape(result.getMetaModel()(x_test), y_test.shape)
    lower, upper = (np.reshape(item, y_test.shape) for item in result.computePredictionInterval(x_test, LEVEL))
    covered, variances = (lower <= y_test) & (y_test <= upper), np.atleast_1d(y.var(axis=0))
    estimate = np.sqrt(np.average(np.square(result.getErrorEstimate()), weights=variances))
    return {
        "error": error(predicted, y_test),
        "true / estimated": error(predicted, y_test) / estimate,
        "relative error": np.median(np.abs(predicted - y_test)[y_test != 0] / np.abs(y_test[y_test != 0])),
        "winkler": compute_winkler_score((lower, upper), y_test),
        "coverage": covered.mean(),
        "top coverage": covered[predicted >= np.quantile(predicted, 0.95)].mean(),
        "seconds": seconds,
    }


def find_best_peers(problems, seeds, path, pool):
    """For each task and problem, the lowest score of a peer, and its name."""
    if not path.exists():
        path.write_text("task,problem,method,seed,score,seconds\n")
    cached_scores = {tuple(row[:4]): row[4] for row in csv.reader(path.read_text().splitlines())}
    scores = defaultdict(lambda: defaultdict(list))
    for name, problem in problems.items():
        for task in ["fields"] if problem.is_field else ["values", "intervals"]:
            keys = [(task, name, method, str(seed)) for method in TASKS[task] for seed in seeds]
            if missing := [key for key in keys if key not in cached_scores]:
                new_scores = pool.starmap(score_peer, [(task, key[2], problem, int(key[3])) for key in missing])
                with path.open("a", newline="") as file:
                    csv.writer(file).writerows([*key, *row] for key, row in zip(missing, new_scores, strict=True))
                cached_scores |= {key: row[0] for key, row in zip(missing, new_scores, strict=True)}
            for key in filter(cached_scores.get, keys):
                scores[task, name][key[2]].append(float(cached_scores[key]))
    return {key: min((geometric_mean(item), method) for method, item in runs.items()) for key, runs in scores.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--scores", type=Path, required=True)
    parser.add_argument("--problems", nargs="*")
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2])
    parser.add_argument("--processes", type=int, default=1)
    options = parser.parse_args()
    problems = {name: item for name, item in read(options.directory).items() if name in (options.problems or [name])}
    with Pool(options.processes) as pool:
        peers = find_best_peers(problems, options.seeds, options.scores, pool)
        jobs = {
            name: [pool.apply_async(score_package, (p, seed)) for seed in options.seeds] for name, p in problems.items()
        }
        runs = {name: [job.get() for job in item] for name, item in jobs.items()}
    columns = "Problem|Rows x inputs|Error|Best peer|Gain|True / estimated|Median relative error"
    columns += "|Winkler gain|Coverage|Top 5 %|Fit (s)"
    for is_field in sorted({problem.is_field for problem in problems.values()}):
        print(f"\n| {columns.replace('|', ' | ')} |\n{'|---' * 11}|")
        rows = []
        for name, problem in ((name, p) for name, p in problems.items() if p.is_field == is_field):
            package = {key: geometric_mean([run[key] for run in runs[name]]) for key in runs[name][0]}
            peer, method = peers["fields" if is_field else "values", name]
            gains = peer / package["error"], peers.get(("intervals", name), [np.nan])[0] / package["winkler"]
            rows.append([*gains, package["coverage"], package["top coverage"], package["seconds"]])
            print(
                f"| {name} | {problem.size} x {len(problem.marginal_specs)} | {package['error']:.3g} "
                f"| {peer:.3g} ({method}) | {gains[0]:.2f} | {package['true / estimated']:.2f} "
                f"| {package['relative error']:.1%} | {gains[1]:.2f} "
                f"| {package['coverage']:.0%} | {package['top coverage']:.0%} | {package['seconds']:.1f} |".replace(
                    "nan", ""
                )
            )
        gains, intervals, *rest = np.transpose(rows)
        print(
            f"\nGain {geometric_mean(gains):.2f}, least {gains.min():.2f}; Winkler gain {geometric_mean(intervals):.2f}"
        )
        print("Medians: coverage {:.0%}, of the top 5 % {:.0%}; fit {:.1f} s".format(*np.median(rest, axis=1)))


if __name__ == "__main__":
    main()
