"""Score the package and its peers on error, fit time and evaluation time.

    python tests/benchmarks/regression.py reference tables --tables DIRECTORY

Each fit runs in a process of its own, on one thread, for at most 300 s. Times are CPU seconds, and ratios of them
come from the same run. `--scores` adds errors from earlier runs of the peers, to spare the slow ones; `--record`
writes this run's in the same form.
"""

import argparse
import csv
import multiprocessing
import os
import resource
import time
from collections import defaultdict
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OPENTURNS_NUM_THREADS"] = "1"

import numpy as np
import openturns as ot
from peers import PEERS as USUAL_PEERS
from peers import bounding_box
from problems import DEVELOPMENT, PROBLEMS, UNTOUCHED, error, tables
from strong_peers import STRONG_PEERS

import ot_ttn

PEERS = USUAL_PEERS | STRONG_PEERS
TIME_LIMIT, FLOOR, LARGEST_GAIN = 300, 1e-8, 30


def timed(function, *arguments):
    """The process clock turns coarse under a CPU limit; the thread clock does not."""
    start = time.thread_time()
    return function(*arguments), time.thread_time() - start


def time_evaluation(function, points):
    """The values, and the time of a second call: the first may build tables."""
    return function(points), timed(function, points)[1]


def score_package(problem, seed, size):
    x, y, x_test, y_test = problem.draw(seed, size)

    def fit():
        algorithm = ot_ttn.TreeTensorAlgorithm(x, y, problem.distribution, seed=seed, progress=False)
        algorithm.run()
        return algorithm.getResult()

    result, seconds = timed(fit)
    predicted, evaluation = time_evaluation(result.getMetaModel(), ot.Sample(x_test))
    # The estimate and the intervals are about new observations, noise included.
    observed = y_test + getattr(problem, "noise", 0) * y_test.std() * np.random.default_rng(seed).normal(
        size=len(y_test)
    )
    lower, upper = (np.ravel(bound) for bound in result.computePredictionInterval(x_test, 0.9))
    return {
        "score": error(predicted, y_test),
        "fit": seconds,
        "evaluation": evaluation,
        "error ratio": max(error(predicted, observed), FLOOR) / max(result.getErrorEstimate()[0], FLOOR),
        "coverage": np.mean((lower <= observed) & (observed <= upper)),
    }


def score_peer(problem, seed, size, method):
    x, y, x_test, y_test = problem.draw(seed, size)
    predict, seconds = timed(PEERS[method], x, y, problem.distribution or bounding_box(x))
    predicted, evaluation = time_evaluation(predict, x_test)
    return {"score": error(predicted, y_test), "fit": seconds, "evaluation": evaluation}


def run_isolated(function, *arguments):
    """The function's result, or None if it fails or passes the time limit."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def run_child():
        resource.setrlimit(resource.RLIMIT_CPU, (TIME_LIMIT, TIME_LIMIT))
        sender.send(function(*arguments))

    process = context.Process(target=run_child)
    process.start()
    process.join()
    return receiver.recv() if receiver.poll() else None


def geometric_mean(values):
    return np.exp(np.mean(np.log(values))) if len(values) else np.nan


def run_suite(title, problems, options, recorded_scores):
    print(f"\n### {title}\n")
    columns = "Problem|Rows|Error|Best peer|Gain|True / estimated|Coverage|Fit (s)|Fit speed-up|Evaluation speed-up"
    print(f"| {columns.replace('|', ' | ')} |\n{'|---' * 10}|")
    totals = defaultdict(list)
    for name, problem in problems.items():
        for seed in options.seeds if name in (options.problems or problems) else ():
            size = int(problem.size * options.scale)
            package = run_isolated(score_package, problem, seed, size)
            peers = {method: run_isolated(score_peer, problem, seed, size, method) for method in options.peers}
            peers = {method: run for method, run in peers.items() if run and np.isfinite(run["score"])}
            if options.record:
                with options.record.open("a", newline="") as file:
                    csv.writer(file).writerows(
                        [name, method, seed, size, run["score"]] for method, run in peers.items()
                    )
            scores = recorded_scores[name, seed, size] | {method: run["score"] for method, run in peers.items()}
            gains = {
                method: np.clip(max(score, FLOOR) / max(package["score"], FLOOR), 1 / LARGEST_GAIN, LARGEST_GAIN)
                for method, score in scores.items()
            }
            best = min(scores, key=scores.get, default=None)
            row = package | {
                "gain": gains.get(best, np.nan),
                "gain over tensap": gains.get("tensap", np.nan),
                "speed-up over tensap": peers.get("tensap", {}).get("fit", np.nan) / package["fit"],
                "evaluation speed-up": min((run["evaluation"] for run in peers.values()), default=np.nan)
                / package["evaluation"],
            }
            for key, value in row.items():
                totals[key] += [value] * bool(np.isfinite(value))
            print(
                f"| {name} | {size} | {row['score']:.1e} | {scores.get(best, np.nan):.1e} ({best}) | {row['gain']:.2f} "
                f"| {row['error ratio']:.2f} | {row['coverage']:.0%} | {row['fit']:.1f} "
                f"| {row['speed-up over tensap']:.1f} | {row['evaluation speed-up']:.1f} |".replace("nan", ""),
                flush=True,
            )
    if totals:
        error_ratios, coverage = np.array(totals["error ratio"]), np.array(totals["coverage"])
        means = ("gain", "gain over tensap", "fit", "speed-up over tensap", "evaluation speed-up")
        print("\nGeometric means:", ", ".join(f"{key} {geometric_mean(totals[key]):.2f}" for key in means))
        print(f"Least gain {min(totals['gain'], default=np.nan):.2f}; largest error {max(totals['score']):.2f}")
        print(
            f"True / estimated: at most 3 in {np.mean(error_ratios <= 3):.0%}, largest {error_ratios.max():.1f}",
            end=", ",
        )
        print(f"median {np.median(error_ratios):.2f}")
        print(f"Coverage: 85 % or more in {np.mean(coverage >= 0.85):.0%}")


def main():
    suites = {"reference": PROBLEMS, "development": DEVELOPMENT, "untouched": UNTOUCHED}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="+", choices=[*suites, "tables"])
    parser.add_argument("--tables", type=Path, help="the directory of the real tables")
    parser.add_argument("--problems", nargs="*")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--seeds", nargs="*", type=int, default=[0])
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of rows")
    parser.add_argument("--scores", type=Path, help="CSV rows of problem, method, seed, rows, score")
    parser.add_argument("--record", type=Path)
    options = parser.parse_args()
    if "tables" in options.suites and options.tables is None:
        parser.error("the suite 'tables' needs --tables")
    recorded_scores = defaultdict(dict)
    for name, method, seed, size, score in (
        csv.reader(options.scores.read_text().splitlines()) if options.scores else ()
    ):
        recorded_scores[name, int(seed), int(size)][method] = float(score)
    for suite in options.suites:
        run_suite(suite, tables(options.tables) if suite == "tables" else suites[suite], options, recorded_scores)


if __name__ == "__main__":
    main()
