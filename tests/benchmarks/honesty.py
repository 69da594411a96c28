"""The calibration of the error estimate and the intervals, over functions, designs, distributions and sizes.

    python tests/benchmarks/honesty.py --fits 300 --processes 2

Each fit draws its case from its seed. The true error is measured on 20,000 points of the distribution, noise included.

One rule, fixed beforehand, sets a fit aside: no row could have revealed its error. That is so if the design is
random and over half of the squared error lies within the rows' range, in less probability than they may have missed
(3 / rows, as the summary states). The figures are given with and without such fits.
"""

import argparse
import os
import pickle
from multiprocessing import Pool
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OPENTURNS_NUM_THREADS"] = "1"

import numpy as np
import openturns as ot
from scipy import special
from scipy.stats import qmc

import ot_ttn

MIN_ERROR, TEST_SIZE, INDEX_SIZE = 1e-8, 20_000, 2**14
# Each takes inputs that lie mostly in [0, 1]: its number of inputs, its noise, and its formula.
FUNCTIONS = {
    "linear": (4, 0, lambda a, b, c, d: 3 * a - b + 0.5 * c + 0.1 * d),
    "cubic": (3, 0, lambda a, b, c: a**3 + a * b - 2 * c**2 * b),
    "interactions": (4, 0, lambda a, b, c, d: a + b * b + 12 * (a - 0.5) * (b - 0.5) + 8 * (c - 0.5) * (d - 0.5)),
    "ishigami": (3, 0, lambda a, b, c: np.sin(6 * a - 3) * (1 + 8 * (c - 0.5) ** 2) + 4 * np.sin(6 * b - 3) ** 2),
    "wave": (4, 0, lambda a, b, c, d: np.cos(3 * a + 2 * b + c + 0.5 * d)),
    "decay": (2, 0, lambda a, b: np.exp(-a * a) + np.sin(2 * b)),
    "saturation": (3, 0, lambda a, b, c: np.tanh(3 * a - 1) * (1 + b * b) / (1 + c * c)),
    "powers": (3, 0, lambda a, b, c: (0.1 + a * a) ** 0.75 * np.sqrt(0.2 + b * b) + 0.3 * c),
    "distance": (4, 0, lambda a, b, c, d: np.sqrt(0.05 + (a - b) ** 2 + (c * d) ** 2)),
    "many": (8, 0, lambda *x: sum(np.sin(2 * v) / k for k, v in enumerate(x, 1)) + x[0] * x[3]),
    "idle": (6, 0, lambda a, b, *_: np.arctan(3 * a * b) + a),
    "bump": (2, 0, lambda a, b: np.exp(-12 * ((a - 0.6) ** 2 + (b - 0.4) ** 2))),
    "peak": (3, 0, lambda a, b, c: 1 / (1 + 40 * ((a - 0.4) ** 2 + (b - 0.4) ** 2 + (c - 0.4) ** 2))),
    "corner": (3, 0, lambda a, b, c: (1 + 4 * a * a + 2 * b * b + c * c) ** -3.0),
    "ridge": (3, 0, lambda a, b, c: 1 / (0.1 + (a - b * c) ** 2)),
    "kink": (3, 0, lambda a, b, c: np.abs(a - 0.37) * (1 + b) + 0.3 * c),
    "greatest": (4, 0, lambda a, b, c, d: np.maximum(a + 0.5 * b, 0.8 * c + d * a)),
    "floor": (3, 0, lambda a, b, c: np.maximum(a + b * c - 0.7, 0)),
    "step": (2, 0, lambda a, b: (a + 0.5 * b > 0.8) + 0.3 * b),
    "noisy linear": (3, 0.3, lambda a, b, c: a + 2 * b - c),
    "noisy wave": (3, 0.1, lambda a, b, c: np.sin(4 * a) * b + c),
    "noisy kink": (5, 0.03, lambda a, b, c, d, e: np.abs(a - b) + c * d + 0.2 * e),
}
MARGINALS = {"uniform": ot.Uniform(0, 1), "normal": ot.Normal(0.5, 0.2), "log-normal": ot.LogNormal(-1.2, 0.8)}


def tensor_grid(levels, dimension):
    return np.stack(np.meshgrid(*[levels] * dimension), axis=-1).reshape(-1, dimension)


def get_level_count(size, dimension):
    return max(2, round(size ** (1 / dimension)))


def one_at_a_time(size, dimension, rng):
    steps = np.linspace(0.02, 0.98, 2 * (size // dimension // 2) + 1)
    return np.unique([np.where(moved, step, 0.5) for moved in np.eye(dimension) for step in steps], axis=0).round(12)


def morris(size, dimension, rng):
    rows = []
    for _ in range(max(2, size // (dimension + 1))):
        rows.append(rng.integers(6, size=dimension))
        for k in rng.permutation(dimension):
            rows.append((rows[-1] + 3 * np.eye(dimension, dtype=int)[k]) % 6)
    return (np.array(rows) + 0.5) / 6


def clustered(size, dimension, rng):
    centres = np.repeat(rng.uniform(0.01, 0.99, (size // 4, dimension)), 4, axis=0)
    return (centres + 10 ** rng.uniform(-6, -1.7) * rng.normal(size=centres.shape)).clip(1e-4, 1 - 1e-4)


# Each gives levels in (0, 1).
DESIGNS = {
    "random": lambda size, dimension, rng: rng.random((size, dimension)),
    "latin": lambda size, dimension, rng: qmc.LatinHypercube(dimension, seed=rng).random(size),
    "sobol": lambda size, dimension, rng: qmc.Sobol(dimension, seed=rng).random_base2(round(np.log2(size))),
    "regular grid": lambda size, d, rng: tensor_grid(np.linspace(0.01, 0.99, get_level_count(size, d)), d),
    "gauss grid": lambda size, d, rng: tensor_grid(special.roots_sh_legendre(get_level_count(size, d))[0], d),
    "one at a time": one_at_a_time,
    "morris": morris,
    "clustered": clustered,
}
RANDOM = ("random", "latin", "sobol")


def compute_reference_indices(model, compute_quantiles, dimension):
    """The first-order and total indices, and three times their standard errors, from eight scrambled designs."""
    estimates = []
    for seed in range(8):
        first, second = np.hsplit(compute_quantiles(qmc.Sobol(2 * dimension, seed=seed).random(INDEX_SIZE)), 2)
        start, end = model(*first.T), model(*second.T)
        steps = np.array([model(*np.where(moved, second, first).T) - start for moved in np.eye(dimension)])
        totals = np.sum(steps**2, axis=1)
        estimates.append(np.array([2 * steps @ (end - start) - totals, totals]) / np.sum((end - start) ** 2))
    return np.mean(estimates, axis=0), 3 * np.std(estimates, axis=0, ddof=1) / np.sqrt(8)


def compute_index_coverage(result, truth, tolerance):
    """Return the fraction of the indices that their intervals cover, within `tolerance`, and the mean width."""
    try:
        indices = ot_ttn.TreeTensorSobolIndices(result)
    except ValueError:  # refused, as for columns that look dependent
        return np.nan, np.nan
    getters = indices.getSobolIndexInterval, indices.getSobolTotalIndexInterval
    ends = np.array(
        [[[*get(k).getLowerBound(), *get(k).getUpperBound()] for k in range(truth.shape[1])] for get in getters]
    )
    return np.mean((ends[..., 0] - tolerance - 1e-6 <= truth) & (truth <= ends[..., 1] + tolerance + 1e-6)), np.mean(
        np.diff(ends)
    )


def run_case(seed):
    rng, name = np.random.default_rng(seed), list(FUNCTIONS)[seed % len(FUNCTIONS)]
    design, marginal_name = str(rng.choice([*DESIGNS, *RANDOM])), str(rng.choice(list(MARGINALS)))
    (dimension, noise, model), is_given, is_small = FUNCTIONS[name], rng.random() < 0.6, rng.random() < 0.5

    def compute_quantiles(levels):
        return np.reshape(MARGINALS[marginal_name].computeQuantile(levels.ravel()), levels.shape)

    x = compute_quantiles(DESIGNS[design]((10 if is_small else 30) * dimension + 10, dimension, rng))
    test = compute_quantiles(rng.random((TEST_SIZE, dimension)))
    noise_std = noise * model(*test.T).std()
    y, truth = (model(*z.T) + noise_std * rng.normal(size=len(z)) for z in (x, test))
    distribution = ot.JointDistribution([MARGINALS[marginal_name]] * dimension) if is_given else None
    algorithm = ot_ttn.TreeTensorAlgorithm(x, y, distribution, seed=seed, progress=False, keep_outliers=True)
    algorithm.run()
    case = {"seed": seed, "function": name, "design": design, "law": marginal_name, "given": is_given, "rows": len(x)}
    return case, algorithm.getResult(), test, truth, compute_reference_indices(model, compute_quantiles, dimension)


def score_case(case, result, test, truth, indices):
    x, squares = np.array(result.getInputSample()), (np.ravel(result.getMetaModel()(test)) - truth) ** 2
    worst = np.argsort(-squares)[: 3 * len(test) // len(x)]
    inside = ((test[worst] >= x.min(axis=0)) & (test[worst] <= x.max(axis=0))).all(axis=1)
    lower, upper = (np.ravel(bound) for bound in result.computePredictionInterval(test[:2000].round(12), 0.9))
    error, estimate = np.sqrt(squares.mean()) / truth.std(), result.getErrorEstimate()[0]
    index_coverage, width = compute_index_coverage(result, *indices)
    return case | {
        "error": error,
        "estimate": estimate,
        "ratio": max(error, MIN_ERROR) / max(estimate, MIN_ERROR),
        "aside": case["design"] in RANDOM and squares[worst[inside]].sum() > 0.5 * squares.sum(),
        "coverage": np.mean((lower - 1e-9 <= truth[:2000]) & (truth[:2000] <= upper + 1e-9)),
        "indices": index_coverage,
        "width": width,
    }


def run_and_score_case(seed, cache=None):
    if cache is None:
        return score_case(*run_case(seed))
    if not (path := cache / f"{seed}.pickle").exists():
        path.write_bytes(pickle.dumps(run_case(seed)))
    return score_case(*pickle.loads(path.read_bytes()))


def print_summary(title, runs):
    ratios = np.array([run["ratio"] for run in runs])
    coverage, indices = (np.nanmean([run[key] for run in runs]) for key in ("coverage", "indices"))
    print(
        f"| {title} | {len(runs)} | {np.mean(ratios <= 3):.1%} | {ratios.max():.1f} | {np.mean(ratios > 0.1):.0%} "
        f"| {np.median(ratios):.2f} | {coverage:.0%} | {indices:.0%} |".replace("nan%", "")
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--fits", type=int, default=300)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--cache", type=Path, help="a directory that keeps the fits")
    options = parser.parse_args()
    with Pool(options.processes) as pool:
        runs = pool.starmap(run_and_score_case, [(options.first + k, options.cache) for k in range(options.fits)], 1)
    print("| Designs | Fits | Ratio at most 3 | Largest | Above 1/10 | Median | 90 % intervals | 95 % on indices |")
    print("|---" * 8 + "|")
    for design in DESIGNS:
        print_summary(design, [run for run in runs if run["design"] == design])
    print_summary("The three random kinds", [run for run in runs if run["design"] in RANDOM])
    print_summary("All", runs)
    print_summary("All but those set aside", [run for run in runs if not (run["aside"] and run["ratio"] > 3)])
    for run in sorted(runs, key=lambda run: -run["ratio"]):
        if run["ratio"] > 3 or (run["ratio"] < 0.1 and run["design"] in RANDOM):
            print(*(f"{value:.2g}" if isinstance(value, float) else value for value in run.values()), sep=", ")


if __name__ == "__main__":
    main()
