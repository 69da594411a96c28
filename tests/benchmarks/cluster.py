"""The speed-up from a cluster. Run each part on a quiet machine; it prints Markdown tables.

    python tests/benchmarks/cluster.py speed      # two worker processes against one process
    python tests/benchmarks/cluster.py path       # work over critical path, and projected speed-ups
    python tests/benchmarks/cluster.py effort --simulators DIRECTORY   # the error at high effort

Parts named in one command share their serial fits.
"""

import argparse
import time
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import simulators
from distributed import Client, LocalCluster
from problems import PROBLEMS, error, from_uqtestfuns, tables

import ot_ttn
from ot_ttn.search import check_workers, critical_path, projected_seconds, total_work

HIGH_EFFORT = 8
LONG_FIT = 20.0  # seconds
ERROR_FLOOR = 1e-8
WORKERS = (8, 32, 128)
LARGE = {name + "_4000": replace(PROBLEMS[name], size=4000) for name in ("damped_oscillator", "diffusion")}
LARGE["piston20d_10000"] = from_uqtestfuns("Piston20D", 10_000)
ALL_PROBLEMS = PROBLEMS | LARGE


@dataclass(frozen=True)
class Measurement:
    seconds: float
    trials: tuple
    predictions: np.ndarray
    error: float


@cache
def measure_fit(name: str, effort: int, seed: int, client: Client | None = None) -> Measurement:
    x, y, x_test, y_test = ALL_PROBLEMS[name].draw(seed)
    distribution = (
        ALL_PROBLEMS[name].distribution()
        if isinstance(ALL_PROBLEMS[name], simulators.Simulator)
        else ALL_PROBLEMS[name].distribution
    )
    algorithm = ot_ttn.TreeTensorAlgorithm(x, y, distribution, seed=seed, effort=effort, client=client, progress=False)
    start = time.perf_counter()
    algorithm.run()
    seconds = time.perf_counter() - start
    result = algorithm.getResult()
    predictions = np.array(result.getMetaModel()(x_test))
    return Measurement(seconds, result.fit.report.trials, predictions, error(predictions, y_test))


def print_header(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def run_speed(names: list[str], seed: int) -> None:
    """The overhead is all the time beyond an ideal schedule of the trials as timed on the workers."""
    title = f"Two workers against serial, with the effort doubled until the fit takes {LONG_FIT:.0f} s"
    print_header(title, "Problem", "Effort", "Serial (s)", "Two workers (s)", "Speed-up", "Overhead", "Same model")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster) as client:
        check_workers(client)  # imports the package there, as it already is here
        for name in names:
            effort = 1
            while (serial := measure_fit(name, effort, seed)).seconds < LONG_FIT and effort < 4 * HIGH_EFFORT:
                effort *= 2
            parallel = measure_fit(name, effort, seed, client)
            overhead = 1 - projected_seconds(parallel.trials, 2) / parallel.seconds
            is_identical = "yes" if np.array_equal(serial.predictions, parallel.predictions) else "NO"
            print_row(
                name,
                effort,
                serial.seconds,
                parallel.seconds,
                serial.seconds / parallel.seconds,
                f"{overhead:.1%}",
                is_identical,
            )


def run_path(names: list[str], seed: int) -> None:
    """The projections count the time outside trials as work that cannot be shared, and transfers as free."""
    columns = ("Problem", "Effort", "Trials", "Work (s)", "Work / critical path", *(f"{n} workers" for n in WORKERS))
    print_header("Parallelism of the recorded trials, and projected speed-ups (not measured)", *columns)
    for effort in (1, HIGH_EFFORT):
        ratios = []
        for name in names:
            fit = measure_fit(name, effort, seed)
            work = total_work(fit.trials)
            speed_ups = [fit.seconds / (fit.seconds - work + projected_seconds(fit.trials, n)) for n in WORKERS]
            ratios.append([work / critical_path(fit.trials), *speed_ups])
            print_row(name, effort, len(fit.trials), work, *ratios[-1])
        print_row("Geometric mean", effort, "", "", *map(geometric_mean, zip(*ratios, strict=True)))


def run_effort(names: list[str], seed: int) -> None:
    columns = ("Problem", "Error by default", "Error at high effort", "Gain", "Times the seconds")
    print_header(f"Effort {HIGH_EFFORT} against the default, with errors floored at {ERROR_FLOOR}", *columns)
    gains = []
    for name in names:
        default, high = measure_fit(name, 1, seed), measure_fit(name, HIGH_EFFORT, seed)
        gains.append(max(default.error, ERROR_FLOOR) / max(high.error, ERROR_FLOOR))
        print_row(name, default.error, high.error, gains[-1], high.seconds / default.seconds)
    print_row("Geometric mean", "", "", geometric_mean(gains), "")


def main() -> None:
    parts = {"speed": run_speed, "path": run_path, "effort": run_effort}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--problems", nargs="+", help="by default, the simulators, or else three with many rows")
    parser.add_argument("--simulators", type=Path)
    parser.add_argument("--tables", type=Path, help="the directory of the real tables, to name them as problems")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    ALL_PROBLEMS.update(tables(options.tables) if options.tables else {})
    stored = simulators.read(options.simulators) if options.simulators else {}
    ALL_PROBLEMS.update(stored)
    names = options.problems or [name for name, simulator in stored.items() if not simulator.is_field] or list(LARGE)
    if unknown := set(names) - set(ALL_PROBLEMS):
        parser.error(f"unknown problems {sorted(unknown)}; choose among {list(ALL_PROBLEMS)}")
    for part in options.parts:
        parts[part](names, options.seed)


if __name__ == "__main__":
    main()
