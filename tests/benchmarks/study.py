"""Accuracy and speed of what a study does with a metamodel: `python tests/benchmarks/study.py`."""

import itertools
import math
import resource
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import openturns as ot
from openturns.usecases.ishigami_function import IshigamiModel
from openturns.usecases.wingweight_function import WingWeightModel
from strong_peers import matern_process

import ot_ttn
from ot_ttn.model import Surrogate, TreeFunction
from ot_ttn.plugin.inputs.reading import read_training
from ot_ttn.regression import Fit
from ot_ttn.search import Report
from ot_ttn.tensor import Network, to_dense
from ot_ttn.uncertainty import HeldOut

ISHIGAMI, WING = IshigamiModel(), WingWeightModel()
ISHIGAMI_INDICES = np.array([[ISHIGAMI.S1, ISHIGAMI.S2, ISHIGAMI.S3], [ISHIGAMI.ST1, ISHIGAMI.ST2, ISHIGAMI.ST3]])


def create_unit_cube(dimension):
    return ot.JointDistribution([ot.Uniform(0, 1)] * dimension)


def fit_result(model, distribution, rows, seed, noise=0.0):
    ot.RandomGenerator.SetSeed(seed)
    X = distribution.getSample(rows)
    y = np.ravel(model(np.array(X)))
    algorithm = ot_ttn.TreeTensorAlgorithm(
        X, y + noise * y.std() * np.random.default_rng(seed).normal(size=rows), distribution
    )
    algorithm.run()
    return algorithm.getResult()


def create_random_result(tree, rank, features=8):
    """A result that holds a random network on polynomials."""
    distribution = create_unit_cube(tree.dimension)
    data = read_training(distribution.getSample(20), np.arange(20), distribution)
    bases = (ot_ttn.Polynomials(features - 1).build(data.marginals[0]),) * tree.dimension
    network = Network.random(tree, [features] * tree.dimension, rank, np.random.default_rng(0))
    surrogate = Surrogate((TreeFunction(bases, network * (1 / network.norm()), np.zeros(1), np.eye(1)),))
    return ot_ttn.TreeTensorResult(data, Fit(surrogate, HeldOut(np.arange(20), data.y), (), "", Report((), False)), 0)


def compute_both_indices(result):
    indices = ot_ttn.TreeTensorSobolIndices(result)
    return np.array([indices.getFirstOrderIndices(), indices.getTotalOrderIndices()])


def compute_dense_difference(tree):
    result = create_random_result(tree, rank=4, features=4)
    tensor = to_dense(result.fit.surrogate.submodels[0].network)[..., 0]
    orders = np.array(list(itertools.product(range(4), repeat=tree.dimension))) > 0
    squares, sizes = tensor.ravel()[1:] ** 2, orders[1:].sum(axis=1)
    truth = np.array([squares * (sizes == 1), squares, squares / sizes]) @ orders[1:] / squares.sum()
    actual = np.vstack([compute_both_indices(result), ot_ttn.TreeTensorSobolIndices(result).getShapleyEffects()])
    moments = [result.getMean()[0] - tensor.flat[0], result.getCovariance()[0, 0] - squares.sum()]
    return max(np.abs(actual - truth).max(), np.abs(moments).max())


def measure_seconds(action, number=1, repeat=5):
    return min(timeit.repeat(action, number=number, repeat=repeat, timer=time.process_time)) / number


def measure_evaluation_memory(metamodel, rows=5_000_000):
    """Megabytes beyond the input, which needs converting, and the output. Run it while the process is still small."""
    x = np.full((rows, metamodel.getInputDimension()), np.array(WING.distribution.getMean()), order="F")
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    metamodel(x)
    return ((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 - 8 * rows) / 1e6


def measure_file_sizes(result):
    """The bytes of the file, and those of the rows, the held-out predictions, the cores and the bases."""
    submodels = result.fit.surrogate.submodels
    arrays = [result.training.x, result.training.y, result.fit.held_out.predictions]
    arrays += [basis.coefficients for submodel in submodels for basis in submodel.bases]
    with tempfile.TemporaryDirectory() as directory:
        result.save(path := Path(directory) / "result.ttn")
        return path.stat().st_size, sum(array.nbytes for array in arrays) + 8 * result.getComplexity()


def measure_targets():
    wing = fit_result(WING.model, WING.distribution, 150, seed=0)
    yield "Evaluation of 5 million rows", "Under 300 MB", f"{measure_evaluation_memory(wing.getMetaModel()):.0f} MB"
    trees = [ot_ttn.Tree.balanced(6), ot_ttn.Tree.linear(6), ot_ttn.Tree.star(6)]
    yield "Indices and moments against a dense tensor", "1e-10", f"{max(map(compute_dense_difference, trees)):.0e}"
    results = [fit_result(ISHIGAMI.model, ISHIGAMI.distribution, 200, seed) for seed in range(5)]
    gap = max(np.abs(compute_both_indices(result) - ISHIGAMI_INDICES).max() for result in results)
    yield "Ishigami indices from 200 rows, worst of 5 designs", "1e-4", f"{gap:.0e}"

    for dimension, target in ((100, "Under 1 s"), (1000, "")):
        large = create_random_result(ot_ttn.Tree.balanced(dimension), rank=5)

        def create_indices(result=large):
            return ot_ttn.TreeTensorSobolIndices(ot_ttn.TreeTensorResult(result.training, result.fit, 0))

        elapsed = measure_seconds(lambda: create_indices().getTotalOrderIndices())
        yield f"All first-order and total indices, {dimension} inputs, rank 5", target, f"{elapsed:.3f} s"
        yield (
            f"All Shapley effects, {dimension} inputs, rank 5",
            "",
            f"{measure_seconds(lambda: create_indices().getShapleyEffects()):.3f} s",
        )
    size, arrays = measure_file_sizes(wing)
    yield (
        f"A saved file with {arrays / 1e3:.0f} kB of arrays",
        f"{2 * arrays / 1e3 + 50:.0f} kB",
        f"{size / 1e3:.0f} kB",
    )

    point, sample = WING.distribution.getMean(), WING.distribution.getSample(100_000)
    for caller, function in (
        ("from Python", wing.getMetaModel()),
        ("from OpenTURNS", ot.Function(wing.getMetaModel())),
    ):
        for quantity, target, method in (
            ("point", "About 100 us", function),
            ("gradient", "About 200 us", function.gradient),
            ("Hessian", "", function.hessian),
        ):
            elapsed = measure_seconds(lambda method=method: method(point), 300)
            yield f"One {quantity} of the wing weight, {caller}", target, f"{1e6 * elapsed:.0f} us"
        elapsed = measure_seconds(lambda function=function: function(sample))
        yield f"One row of 100,000, {caller}", "", f"{10 * elapsed:.2f} us"


def measure_variances():
    """Against kriging, on a function that no network fits exactly."""
    for dimension, rows in ((4, 100), (10, 400)):
        distribution, weights = create_unit_cube(dimension), np.arange(dimension)
        result = fit_result(
            lambda x, weights=weights: np.abs(x[:, 0] - x[:, 1]) * np.sqrt(1 + x @ weights), distribution, rows, 0
        )
        kriging = matern_process(result.training.x, result.training.y[:, 0], distribution, 0)
        x = np.array(distribution.getSample(100_000))
        package_seconds, kriging_seconds = (
            measure_seconds(partial(function, x), repeat=2) for function in (result.computePredictionVariance, kriging)
        )
        yield (
            f"Variance at 100,000 points, {rows} rows",
            "Kriging's time",
            f"{package_seconds:.2f} s; kriging {kriging_seconds:.2f} s",
        )


def measure_dependent_shapley(size=10):
    """Of linear Gaussian models, against the sum over all subsets."""
    rng, subsets = np.random.default_rng(0), [s for k in range(size) for s in itertools.combinations(range(size), k)]
    chain = 0.8 ** np.abs(np.subtract.outer(range(size), range(size)))
    for name, correlation in (
        ("a chain", chain),
        ("random correlations", np.corrcoef(rng.normal(size=(size, size + 5)))),
    ):
        coefficients, correlation = rng.normal(size=size), np.round((correlation + correlation.T) / 2, 12)
        covariances, exact = correlation @ coefficients, np.zeros(size)

        def compute_explained_variance(s, covariances=covariances, correlation=correlation):
            return covariances[s] @ np.linalg.solve(correlation[s][:, s], covariances[s])

        for s in map(list, subsets):
            for k in set(range(size)) - set(s):
                exact[k] += (
                    (compute_explained_variance([*s, k]) - compute_explained_variance(s))
                    / size
                    / math.comb(size - 1, len(s))
                )
        distribution = ot.Normal([0] * size, ot.CovarianceMatrix(correlation))
        result, start = (
            fit_result(lambda x, coefficients=coefficients: x @ coefficients, distribution, 100, 0),
            time.process_time(),
        )
        gap = np.abs(ot_ttn.TreeTensorSobolIndices(result).getShapleyEffects() - exact / exact.sum()).max()
        yield (
            f"Shapley effects of 10 inputs, {name}",
            "0.005 in 10 s",
            f"{gap:.4f} in {time.process_time() - start:.1f} s",
        )


def measure_form_on_learned_distributions():
    marginals = [ot.Gumbel(1, 5), ot.LogNormal(1, 0.3), ot.WeibullMin(4, 2), ot.Normal(5, 1), ot.Gamma(5, 1)]
    dependent = ot.JointDistribution(marginals, ot.NormalCopula(ot.CorrelationMatrix(np.where(np.eye(5), 1, 0.4))))
    for name, truth in (
        ("one copula", dependent),
        ("two regimes", ot.Mixture([dependent, ot.Normal([7] * 5, [1] * 5)])),
    ):
        distribution = ot_ttn.TreeTensorDistributionFactory(seed=0).build(truth.getSample(3000))
        total = ot.CompositeRandomVector(
            ot.SymbolicFunction(list("abcde"), ["a+b+c+d+e"]), distribution.getRandomVector()
        )
        for threshold in (42, 48):
            (solver := ot.AbdoRackwitz()).setStartingPoint([0] * 5)
            try:
                algorithm = ot.FORM(solver, ot.ThresholdEvent(total, ot.Greater(), threshold))
                elapsed = f"{measure_seconds(algorithm.run, repeat=1):.2f} s"
            except RuntimeError:
                elapsed = "no convergence"
            yield f"FORM on a learned law of 5 columns, {name}, threshold {threshold}", "Under 1 s", elapsed


def print_table(header, rows):
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()


if __name__ == "__main__":
    print_table(
        ["What", "Target", "Measured"],
        itertools.chain(
            measure_targets(), measure_variances(), measure_dependent_shapley(), measure_form_on_learned_distributions()
        ),
    )
