"""Time and memory, from small inputs to large: `python tests/benchmarks/scale.py [PART ...]`.

Each measurement runs in a new process, so that its peak memory is its own.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import openturns as ot
from peers import gaussian_process, sparse_chaos
from problems import CUBE, PROBLEMS, Problem, diffusion, error, from_uqtestfuns, iid

import ot_ttn

WING = PROBLEMS["wing_weight"]


def run_in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def get_peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def fit_timed(x, y, distribution):
    start = time.perf_counter()
    algorithm = ot_ttn.TreeTensorAlgorithm(x, y, distribution, seed=0, progress=False)
    algorithm.run()
    return algorithm.getResult().getMetaModel(), time.perf_counter() - start


def measure_fit(problem):
    x, y, x_test, y_test = problem.draw(0)
    metamodel, seconds = fit_timed(x, y, problem.distribution)
    size, relative = f"{x.shape[0]:,} rows of {x.shape[1]} inputs", error(metamodel(x_test), y_test)
    return f"{size} | {seconds:.1f} s | {get_peak_megabytes():.0f} MB | error {relative:.1e}"


def measure_many_rows(rows):
    return measure_fit(Problem(diffusion, iid(CUBE, 20), rows, noise=0.01))


def measure_exact_rows(rows):
    return measure_fit(from_uqtestfuns("Piston20D", rows))


def measure_small_problem():
    return measure_fit(PROBLEMS["borehole"])


def measure_all_inputs_active(rows, inputs):
    return measure_fit(Problem(diffusion, iid(ot.Normal(), inputs), rows))


def measure_many_inputs(inputs):
    marginals = [WING.distribution.getMarginal(k) for k in range(10)] + [CUBE] * (inputs - 10)
    return measure_fit(Problem(lambda x: WING.model(x[:, :10]), ot.JointDistribution(marginals), 1000))


def measure_many_outputs(outputs):
    x = np.random.default_rng(0).uniform(-1, 1, (1200, 5))
    t = np.linspace(0, 1, outputs)
    y = np.exp(-t * (1.5 + x[:, [0]])) * np.cos(t * (4 + x[:, [1]]) + x[:, [2]] / 4) + t * x[:, [3]] * x[:, [4]]
    metamodel, seconds = fit_timed(x[:200], y[:200], iid(CUBE, 5))
    relative = np.linalg.norm(np.array(metamodel(x[200:])) - y[200:]) / np.linalg.norm(y[200:] - y[200:].mean(axis=0))
    return f"200 rows of {outputs:,} outputs | {seconds:.1f} s | {get_peak_megabytes():.0f} MB | error {relative:.1e}"


def measure_calls(x, y, distribution, x_test, y_test):
    """CPU seconds of the fit, of the usual calls on its result, and of the report."""
    times = [time.process_time()]
    algorithm = ot_ttn.TreeTensorAlgorithm(x, y, distribution, seed=0, progress=False)
    algorithm.run()
    result = algorithm.getResult()
    times.append(time.process_time())
    str(result), str(ot_ttn.TreeTensorSobolIndices(result)), result.computePredictionInterval(x_test)
    times.append(time.process_time())
    with tempfile.TemporaryDirectory() as directory:
        result.writeReport(os.path.join(directory, "report.html"))
    times.append(time.process_time())
    errors = np.array(result.getMetaModel()(x_test)) - y_test
    relative = np.linalg.norm(errors) / np.linalg.norm(y_test - y_test.mean(axis=0))
    seconds = "fit {:.0f} s | summary, indices, intervals {:.0f} s | report {:.0f} s".format(*np.diff(times))
    return f"{seconds} | {get_peak_megabytes():.0f} MB | error {relative:.1e}"


FUNCTIONS_OF_MANY_INPUTS = {
    "a + 2bc": lambda x: x[:, 0] + 2 * x[:, 1] * x[:, 2],
    "exp(ab) + sin(3c) / (1.5 + d)": lambda x: np.exp(x[:, 3] * x[:, 70]) + np.sin(3 * x[:, 11]) / (1.5 + x[:, 40]),
    "sum": lambda x: x.sum(axis=1),
}


def measure_input_limit(name, row_count, input_count, has_distribution):
    x = np.random.default_rng(0).random((row_count + 200, input_count))
    y = FUNCTIONS_OF_MANY_INPUTS[name](x)[:, None]
    distribution = iid(ot.Uniform(0, 1), input_count) if has_distribution else None
    measurements = measure_calls(x[:row_count], y[:row_count], distribution, x[row_count:], y[row_count:])
    return f"{name}, {row_count} rows of {input_count:,} inputs, distribution: {has_distribution} | {measurements}"


LARGE_FIELDS = {
    "smooth": lambda x, t: np.exp(-t * (1.5 + x[:, [0]])) * np.cos(t * (4 + x[:, [1]]) + x[:, [2]] / 4),
    "front": lambda x, t: np.tanh(30 * (t - 0.5 - 0.2 * x[:, [0]])) * (1.5 + x[:, [1]] / 2),
    "unrelated": lambda x, t: np.sin(x @ np.random.default_rng(1).normal(0, 2, (3, len(t))) + 1000 * t),
}


def measure_output_limit(name):
    x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
    y = LARGE_FIELDS[name](x, np.linspace(0, 1, 100_000))
    return f"{name}, 40 rows of 100,000 outputs | {measure_calls(x[:40], y[:40], iid(CUBE, 3), x[40:], y[40:])}"


def measure_evaluation():
    x, y, _, _ = WING.draw(0)
    metamodel, _ = fit_timed(x, y, WING.distribution)
    sample = WING.distribution.getSample(5_000_000)
    before = get_peak_megabytes()
    metamodel(sample)
    memory = get_peak_megabytes() - before - sample.getSize() * 8 / 2**20
    sample = WING.distribution.getSample(100_000)
    array = np.array(sample)

    def seconds(function, argument):
        return min(timeit.repeat(lambda: function(argument), number=1, repeat=3))

    package_seconds = seconds(metamodel, sample)
    chaos, kriging = (seconds(peer(x, y, WING.distribution), array) for peer in (sparse_chaos, gaussian_process))
    return (
        f"100,000 evaluations | {package_seconds * 10:.2f} us a row "
        f"| {chaos / package_seconds:.1f}x chaos, {kriging / package_seconds:.1f}x kriging "
        f"| 5 million: {max(memory, 0):.0f} MB beyond input and output"
    )


def measure_one_point():
    """Through a plain `ot.Function`, as OpenTURNS' own algorithms call it, and from Python."""
    metamodel, point = fit_timed(*WING.draw(0)[:2], WING.distribution)[0], WING.distribution.getMean()
    calls = [call for function in (ot.Function(metamodel), metamodel) for call in (function, function.gradient)]
    times = [min(timeit.repeat(partial(call, point), number=1000, repeat=5)) * 1e3 for call in calls]
    return "one point, one gradient | from OpenTURNS {:.0f} us, {:.0f} us | from Python {:.0f} us, {:.0f} us".format(
        *times
    )


def measure_with_threads(count):
    os.environ["OPENBLAS_NUM_THREADS"] = str(count)
    return f"{count} BLAS threads: " + run_in_new_process(measure_many_inputs, 10)


def measure_import():
    code = "import time, openturns; start = time.perf_counter(); import ot_ttn; print(time.perf_counter() - start)"
    seconds = min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(3))
    return f"import beyond OpenTURNS | {seconds:.2f} s"


PARTS = {
    "rows": [(measure_many_rows, rows) for rows in (10_000, 100_000)],
    "exact": [(measure_exact_rows, rows) for rows in (10_000, 100_000)],
    "small": [(measure_small_problem,)],
    "wide": [
        (measure_all_inputs_active, 120, 40),
        (measure_all_inputs_active, 400, 60),
        (measure_all_inputs_active, 800, 100),
    ],
    "point": [(measure_one_point,)],
    "million": [(measure_many_rows, 1_000_000)],
    "inputs": [(measure_many_inputs, inputs) for inputs in (10, 200, 1000)],
    "outputs": [(measure_many_outputs, outputs) for outputs in (100, 1000)],
    "input_limit": [
        *((measure_input_limit, "a + 2bc", 60, 5000, has_distribution) for has_distribution in (True, False)),
        *(
            (measure_input_limit, name, 200, input_count, True)
            for name in list(FUNCTIONS_OF_MANY_INPUTS)[1:]
            for input_count in (1000, 5000)
        ),
    ],
    "output_limit": [(measure_output_limit, name) for name in LARGE_FIELDS],
    "evaluation": [(measure_evaluation,)],
    "threads": [(measure_with_threads, count) for count in (1, os.cpu_count())],
    "import": [(measure_import,)],
}

if __name__ == "__main__":
    for part in sys.argv[1:] or [name for name in PARTS if name != "million"]:
        for job in PARTS[part]:
            print(f"| {run_in_new_process(*job)} |", flush=True)
